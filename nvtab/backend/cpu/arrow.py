"""Columns from and to Arrow arrays, without a copy where the layouts agree.

Text is held as a large_string or large_binary array. A dictionary of text stays coded.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.types as pat

from nvtab import dtypes
from nvtab.backend.columns import ArrayColumn, CodedColumn, Column, ListColumn, NativeColumn
from nvtab.backend.cpu import arrays
from nvtab.deferred import pc

_LARGE = {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}
_UNCASTABLE = (pa.RunEndEncodedType, pa.ListViewType, pa.LargeListViewType)


def held_type(dtype: pa.DataType) -> pa.DataType:
    return _LARGE.get(dtype, dtype)


def from_arrow(array: pa.Array | pa.ChunkedArray) -> Column:
    dtype = dtypes.canonical(array.type)
    if isinstance(array, pa.ChunkedArray):
        array = _one_array(array, dtype)
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if pat.is_run_end_encoded(array.type):
        return from_arrow(pc.run_end_decode(array))
    if pat.is_dictionary(array.type):
        is_kept = dtype in _LARGE and not array.dictionary.null_count
        return _coded_text(array) if is_kept else from_arrow(array.dictionary_decode())
    if dtypes.is_list(dtype):
        return _list_column(array)
    if array.type != held_type(dtype):
        array = array.cast(held_type(dtype))
    return NativeColumn(array, dtype) if dtypes.storage(dtype) is None else _array_column(array)


def _one_array(chunked: pa.ChunkedArray, dtype: pa.DataType) -> pa.Array:
    if chunked.num_chunks == 1:
        return chunked.chunk(0)
    if chunked.num_chunks == 0:
        return pa.nulls(0, dtype)
    if isinstance(chunked.type, _UNCASTABLE) or dtype == pa.list_(pa.null()):
        return pa.concat_arrays(chunked.chunks)
    return pa.concat_arrays(chunked.cast(held_type(dtype)).chunks)


def _coded_text(array: pa.DictionaryArray) -> CodedColumn:
    dtype, codes = dtypes.canonical(array.type), _array_column(array.indices.cast(pa.int32()))
    entries = array.dictionary.cast(_LARGE[dtype])
    if codes.valid is None:
        return CodedColumn(codes.values, NativeColumn(entries, dtype))
    with_null = NativeColumn(pa.concat_arrays([entries, pa.nulls(1, entries.type)]), dtype)
    return CodedColumn(arrays.fill(codes.values, codes.valid, len(entries)), with_null)


def _array_column(array: pa.Array) -> ArrayColumn:
    dtype, storage = array.type, np.dtype(dtypes.storage(array.type))
    if not len(array):
        return ArrayColumn(np.empty(0, storage), None, dtype)
    if storage.kind == "b":
        values = _unpack(array.buffers()[1], array.offset, len(array))
    else:
        skipped = array.offset * storage.itemsize
        values = np.frombuffer(array.buffers()[1], storage, len(array), skipped)
    valid = validity(array)
    if valid is not None and storage.kind == "f":
        return ArrayColumn(arrays.fill(values, valid, np.nan), None, dtype)
    return ArrayColumn(values, valid, dtype)


def _list_column(array: pa.Array) -> ListColumn:
    has_offsets = pat.is_list(array.type) or pat.is_large_list(array.type)
    if array.null_count or not has_offsets or not len(array):
        offsets = np.zeros(len(array) + 1, "int64")
        np.cumsum(pc.list_value_length(array).fill_null(0).to_numpy(), out=offsets[1:])
    else:
        offsets = _array_column(array.offsets).values.astype("int64")
        offsets -= offsets[0]
    return ListColumn(offsets, from_arrow(array.flatten()), validity(array))


def _unpack(bits: pa.Buffer, offset: int, size: int) -> np.ndarray:
    first, skip = divmod(offset, 8)
    packed = np.frombuffer(bits, "uint8")[first:]
    return np.unpackbits(packed, count=skip + size, bitorder="little")[skip:].view(bool)


def _pack(flags: np.ndarray | None) -> pa.Buffer | None:
    return None if flags is None else pa.py_buffer(np.packbits(flags, bitorder="little"))


def validity(array: pa.Array) -> np.ndarray | None:
    if not array.null_count:
        return None
    if array.null_count == len(array):
        return np.zeros(len(array), bool)
    return _unpack(array.buffers()[0], array.offset, len(array))


def to_arrow(column: Column) -> pa.Array:
    """The column in its schema's type."""
    if isinstance(column, NativeColumn):
        return column.data.cast(column.dtype)
    if isinstance(column, CodedColumn):
        return to_arrow(column.entries).take(to_arrow(ArrayColumn(column.codes)))
    if isinstance(column, ListColumn):
        offsets = to_arrow(ArrayColumn(column.offsets)).cast(pa.int32())
        buffers = [_pack(column.valid), offsets.buffers()[1]]
        children = [to_arrow(column.values)]
        return pa.Array.from_buffers(column.dtype, len(column), buffers, children=children)
    values, valid = np.ascontiguousarray(column.values), column.valid
    if values.dtype.kind == "f" and len(values) and np.isnan(values.min()):
        valid = values == values
    data = _pack(values) if values.dtype.kind == "b" else pa.py_buffer(values)
    return pa.Array.from_buffers(column.dtype, len(values), [_pack(valid), data])


def text_buffers(array: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and bytes of a large_string or large_binary array."""
    if not len(array):
        return np.zeros(1, "int64"), np.empty(0, "uint8")
    _, offsets, data = array.buffers()
    ends = np.frombuffer(offsets, "int64", len(array) + 1, array.offset * 8)
    return ends, np.frombuffer(data or b"", "uint8")


def text_column(
    offsets: np.ndarray, data: np.ndarray, valid: np.ndarray | None, dtype: pa.DataType
) -> NativeColumn:
    buffers = [_pack(valid), pa.py_buffer(offsets), pa.py_buffer(data)]
    return NativeColumn(pa.Array.from_buffers(_LARGE[dtype], len(offsets) - 1, buffers), dtype)


def take(column: NativeColumn, rows: np.ndarray) -> NativeColumn:
    valid = rows >= 0 if len(rows) and rows.min() < 0 else None
    return NativeColumn(column.data.take(to_arrow(ArrayColumn(rows, valid))), column.dtype)


def concat(columns: Sequence[NativeColumn]) -> NativeColumn:
    return NativeColumn(pa.concat_arrays([column.data for column in columns]), columns[0].dtype)


def compact(column: Any) -> Any:
    # Pickling a slice of an Arrow array would send the whole array.
    if isinstance(column, ListColumn):
        return ListColumn(column.offsets, compact(column.values), column.valid)
    if isinstance(column, CodedColumn):
        return column.with_entries(compact(column.entries))
    return concat([column]) if isinstance(column, NativeColumn) else column


def nbytes(column: Column) -> int:
    if isinstance(column, ListColumn):
        return column.offsets.nbytes + nbytes(column.values)
    if not isinstance(column, CodedColumn):
        return column.nbytes
    size, count = column.entries.nbytes, len(column.entries)
    if isinstance(column.entries, NativeColumn) and dtypes.family(column.dtype) == "text":
        # Partitions are cut by this estimate, so the order of rows for a seed depends on it.
        offsets, _ = text_buffers(column.entries.data)
        count -= column.entries.data.null_count
        size = 8 * count + int(offsets[-1] - offsets[0])
    return len(column) * size // max(count, 1)
