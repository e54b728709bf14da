"""A quick way through the parquet column chunks that pyarrow decodes slowest.

pyarrow copies dictionary-encoded text out for every row, or else hashes the dictionary anew; and it
spaces numbers among nulls a run at a time. Here text keeps the file's dictionary, so that later
work is done once for each entry. Whatever is unusual or damaged is left to pyarrow.
"""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nvtab import dtypes
from nvtab.backend.columns import ArrayColumn, Column, NativeColumn
from nvtab.backend.cpu import arrays, arrow
from nvtab.backend.cpu.kernels import pages as paging
from nvtab.backend.cpu.kernels.jit import allocate
from nvtab.backend.cpu.kernels.pages import COUNT, ENCODING, KIND, SIZE, START

_PHYSICAL_TYPES = {
    pa.string(): "BYTE_ARRAY",
    pa.binary(): "BYTE_ARRAY",
    pa.int32(): "INT32",
    pa.int64(): "INT64",
    pa.float32(): "FLOAT",
    pa.float64(): "DOUBLE",
}
_CODECS = {"UNCOMPRESSED": None, "SNAPPY": "snappy", "ZSTD": "zstd"}
# With fewer values in a chunk or a page, the calls cost more than they save.
_LEAST_VALUES = 1 << 14
_LEAST_PAGE_VALUES = 1 << 9


def read_columns(
    file: Any,
    reader: pq.ParquetFile,
    group: pq.RowGroupMetaData,
    paths: Mapping[int, Sequence[str]],
) -> dict[str, Column]:
    """Those of the leaves, given by position, that can be read here."""
    found, schema = {}, None
    for index, (name, *within) in paths.items():
        chunk = group.column(index)
        if not within and chunk.num_values == group.num_rows and _is_worthwhile(chunk):
            schema = schema or reader.schema_arrow
            column = _read(
                file, chunk, reader.metadata.schema.column(index), schema.field(name).type
            )
            if column is not None:
                found[name] = column
    return found


def _is_worthwhile(chunk: pq.ColumnChunkMetaData) -> bool:
    if chunk.num_values < _LEAST_VALUES or chunk.compression not in _CODECS:
        return False
    if not chunk.has_dictionary_page or not chunk.dictionary_page_offset > 0:
        return False
    if chunk.physical_type == "BYTE_ARRAY":
        return True
    return chunk.is_stats_set and (chunk.statistics.null_count or 0) > chunk.num_values // 100


def _read(
    file: Any, chunk: pq.ColumnChunkMetaData, leaf: pq.ColumnSchema, dtype: pa.DataType
) -> Column | None:
    """The column, or None if pyarrow must read it."""
    dtype, start = dtypes.canonical(dtype), chunk.dictionary_page_offset
    is_flat = leaf.max_repetition_level == 0 and leaf.max_definition_level <= 1
    if not is_flat or _PHYSICAL_TYPES.get(dtype) != chunk.physical_type:
        return None
    if not 0 < chunk.total_compressed_size <= file.seek(0, 2) - start:
        return None
    file.seek(start)
    stored = np.frombuffer(file.read(chunk.total_compressed_size), "uint8")
    pages = _listed(stored, chunk)
    data = None if pages is None else _inflated(stored, pages, _CODECS[chunk.compression])
    if pages is None or data is None:
        return None
    codes = allocate(chunk.num_values, "int32")
    levels = allocate(len(codes) * leaf.max_definition_level, "uint8")
    known, valid = paging.decode_codes(data, pages, levels, codes), None
    if known <= 0:
        return None
    entries, is_text = pages[pages[:, COUNT] > 0], chunk.physical_type == "BYTE_ARRAY"
    if known < len(codes):
        paging.spread(levels, known, 0 if is_text else int(entries[:, COUNT].sum()), codes)
        valid = levels.view(bool)
    return (_texts if is_text else _numbers)(data, entries, ArrayColumn(codes, valid), dtype)


def _listed(stored: np.ndarray, chunk: pq.ColumnChunkMetaData) -> np.ndarray | None:
    """The pages, if they are a dictionary and then data pages."""
    pages = np.empty(
        (min(chunk.num_values // _LEAST_PAGE_VALUES, len(stored)) + 2, paging.CELLS), "i8"
    )
    pages = pages[: max(paging.list_pages(stored, pages), 0)]
    is_usual = (
        len(pages) > 1
        and pages[0, KIND] == paging.DICTIONARY_PAGE
        and pages[0, ENCODING] in (paging.PLAIN, paging.PLAIN_DICTIONARY)
        and set(pages[1:, KIND].tolist()) <= {paging.DATA_PAGE, paging.SECOND_DATA_PAGE}
        and pages[1:, COUNT].sum() == chunk.num_values
        and pages[:, SIZE].sum() <= chunk.total_uncompressed_size
    )
    return pages if is_usual else None


def _inflated(stored: np.ndarray, pages: np.ndarray, codec_name: str | None) -> np.ndarray | None:
    """The pages' bodies in a row. Their START is moved to match."""
    codec, source = codec_name and pa.Codec(codec_name), stored.data
    data, at = allocate(int(pages[:, SIZE].sum()) + paging.PADDING, "uint8"), 0
    target = data.data.cast("B")
    for start, _, size, stored_size, checksum, *rest in pages.tolist():
        body: Any = source[start : start + stored_size]
        if checksum != paging.ABSENT and zlib.crc32(body) != checksum & 0xFFFFFFFF:
            return None
        # The second version of a page leaves its levels, and perhaps the rest, uncompressed.
        levels, _, is_compressed = rest[-3:]
        target[at : at + levels], body = body[:levels], body[levels:]
        at, size = at + levels, size - levels
        if codec and is_compressed and size:
            if codec_name == "snappy" and _snappy_size(body) != size:  # Arrow lets a short one pass
                return None
            try:
                body = memoryview(codec.decompress(body, size)).cast("B")
            except OSError:
                return None
        if len(body) != size:
            return None
        target[at : at + size], at = body, at + size
    pages[:, START] = np.cumsum(pages[:, SIZE]) - pages[:, SIZE]
    return data


def _snappy_size(body: memoryview) -> int:
    size = 0
    for place, byte in enumerate(body[:5]):
        size |= (byte & 127) << 7 * place
        if byte < 128:
            break
    return size


def _texts(
    data: np.ndarray, entries: np.ndarray, codes: ArrayColumn, dtype: pa.DataType
) -> Column | None:
    if (4 * entries[:, COUNT] > entries[:, SIZE]).any():
        return None
    offsets = allocate(int(entries[:, COUNT].sum()) + 1, "int64")
    heap = allocate(int(entries[:, SIZE].sum()), "uint8")
    if not paging.split_texts(data, entries, offsets, heap):
        return None
    values = arrow.text_column(offsets, heap[: offsets[-1]], None, dtype)
    return NativeColumn(arrow.as_dictionary(arrow.to_arrow(codes), values.data), dtype)


def _numbers(
    data: np.ndarray, entries: np.ndarray, codes: ArrayColumn, dtype: pa.DataType
) -> Column | None:
    storage = np.dtype(dtypes.storage(dtype))
    if (storage.itemsize * entries[:, COUNT] != entries[:, SIZE]).any():
        return None
    pieces = [data[start : start + size] for start, size in entries[:, [START, SIZE]].tolist()]
    is_float = storage.kind == "f"
    null = np.array([np.nan if is_float else 0], storage).view("uint8")  # the entry after the last
    values = arrays.gather(np.concatenate([*pieces, null]).view(storage), codes.values)
    return ArrayColumn(values, None if is_float else codes.valid, dtype)
