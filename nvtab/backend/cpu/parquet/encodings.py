"""Choosing the encoding that stores a flat column's values smallest, and applying it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab.arithmetic import ceil_div
from nvtab.backend import coded
from nvtab.backend.base import Backend
from nvtab.backend.columns import ArrayColumn, CodedColumn, NativeColumn, code_type
from nvtab.backend.cpu import arrays, arrow
from nvtab.backend.cpu.kernels import packing
from nvtab.backend.cpu.memory import allocate
from nvtab.backend.cpu.parquet.thrift import varint
from nvtab.backend.cpu.parquet_format import DELTA_BINARY_PACKED, PLAIN, RLE_DICTIONARY
from nvtab.deferred import pc

_SAMPLE_VALUES = 2048
_RUN = 128
_LONGEST_BOUND = 4096  # longer text is left out of the statistics, as in pyarrow
# Codes are quicker to write and to read, so they may take a little more room than deltas.
_CODES_ALLOWANCE = 1.1


@dataclass(frozen=True)
class Encoded:
    """The values that are not null. `page` gives the parts of a page's body from a run of them.

    `dictionary` is the number of entries and their page. `bounds` are the least and greatest value.
    """

    encoding: int
    values: np.ndarray
    page: Callable[[np.ndarray], list[Any]]
    bounds: tuple[bytes, bytes] | None
    dictionary: tuple[int, np.ndarray] | None = None


def encoded(backend: Backend, column: Any, valid: np.ndarray | None) -> Encoded:
    if isinstance(column, ArrayColumn):
        values = column.values if valid is None else arrays.compress(column.values, valid)
        return _from_repeats(backend, values) or _from_numbers(values)
    codes = column.codes if valid is None else arrays.compress(column.codes, valid)
    counts = column.counts if valid is None else None
    known = coded.counted(backend, CodedColumn(codes, column.entries, counts))
    entries = known.entries
    if isinstance(entries, NativeColumn):
        return _from_coded_text(backend, known.codes, entries)
    if len(codes) and _suits_codes(known.codes, entries.values):
        return _from_coded_numbers(backend, known.codes, entries.values)
    return _from_numbers(arrays.gather(entries.values, known.codes), entries.values)


def _from_repeats(backend: Backend, values: np.ndarray) -> Encoded | None:
    """Floats that repeat, such as scaled counts, are quicker to code than to compress."""
    if values.dtype.kind != "f" or len(values) < 4 * _SAMPLE_VALUES:
        return None
    sample = np.sort(values[:_SAMPLE_VALUES])
    if np.count_nonzero(sample[1:] != sample[:-1]) > _SAMPLE_VALUES // 2:
        return None
    column = coded.encoded(backend, ArrayColumn(arrays.bits(values)))
    if not isinstance(column, CodedColumn):
        return None
    entries = backend.numbers(column.entries).values.view(values.dtype)
    return _as_codes(column.codes, len(entries), entries, _bounds(entries))


def _suits_codes(codes: np.ndarray, entries: np.ndarray) -> bool:
    size = _size_as_codes(len(codes), len(entries), entries)
    if entries.dtype.kind == "f":
        return size < len(codes) * entries.itemsize
    span = int(entries.max()) - int(entries.min()) + 1
    as_deltas = _size_as_deltas(len(codes), entries[codes[:_SAMPLE_VALUES]])
    return size <= _CODES_ALLOWANCE * min(as_deltas, _size_as_codes(len(codes), span, entries))


def _from_coded_text(backend: Backend, codes: np.ndarray, entries: NativeColumn) -> Encoded:
    """Repeated entries are merged, or pyarrow would misread the column as a dictionary."""
    index = backend.key_index([entries.dtype], len(entries))
    numbers = index.add([entries])
    if len(index) < len(entries):
        codes = arrays.gather(numbers.astype(codes.dtype), codes)
    distinct: Any = index.keys()[0]
    return _as_codes(codes, len(index), _plain_text(distinct.data), _text_bounds(distinct.data))


def _from_coded_numbers(backend: Backend, codes: np.ndarray, entries: np.ndarray) -> Encoded:
    """Repeated entries are merged if that narrows the codes. By their bits, as -0.0 is not 0.0."""
    words = ArrayColumn(arrays.bits(entries))
    index = backend.key_index([words.dtype], len(entries))
    numbers = index.add([words])
    if _code_width(len(index)) < _code_width(len(entries)):
        codes = arrays.gather(numbers.astype(codes.dtype), codes)
        entries = backend.numbers(index.keys()[0]).values.view(entries.dtype)
    return _as_codes(codes, len(entries), _stored(entries), _bounds(entries))


def _from_numbers(values: np.ndarray, distinct: np.ndarray | None = None) -> Encoded:
    """`distinct` holds the same values in fewer places, where their bounds are found sooner."""
    stored, rows = _stored(values), len(values)
    if not rows:
        return Encoded(PLAIN, stored, _plain_page, None)
    distinct = values if distinct is None else distinct
    ends = np.array([distinct.min(), distinct.max()])
    if values.dtype.kind == "f":
        return Encoded(PLAIN, stored, _plain_page, _bounds(ends))
    span, least = int(ends[1]) - int(ends[0]) + 1, _stored(ends)[0]
    as_deltas = _size_as_deltas(rows, values[:_SAMPLE_VALUES])
    if _size_as_codes(rows, span, values) <= _CODES_ALLOWANCE * as_deltas:
        codes = np.subtract(stored, least, out=allocate(rows, code_type(span)), casting="unsafe")
        return _as_codes(codes, span, np.arange(span, dtype=stored.dtype) + least, _bounds(ends))
    # Hashed ids fill their type, so packing gains nothing, where a codec finds repeats.
    if as_deltas > 0.9 * stored.nbytes:
        return Encoded(PLAIN, stored, _plain_page, _bounds(ends))
    return Encoded(DELTA_BINARY_PACKED, stored, _delta_page, _bounds(ends))


def _as_codes(
    codes: np.ndarray, entries: int, page: np.ndarray, bounds: tuple[bytes, bytes] | None
) -> Encoded:
    width = _code_width(entries)
    return Encoded(
        RLE_DICTIONARY, codes, lambda some: _codes_page(some, width), bounds, (entries, page)
    )


def _code_width(entries: int) -> int:
    return max((entries - 1).bit_length(), 1)


def _size_as_codes(rows: int, entries: int, like: np.ndarray) -> float:
    return entries * max(like.itemsize, 4) + rows * _code_width(entries) / 8


def _size_as_deltas(rows: int, sample: np.ndarray) -> float:
    """A run of differences takes the bits of their range, and a little for its header."""
    deltas = np.diff(_stored(sample)).astype("float64")
    runs = deltas[: len(deltas) // _RUN * _RUN].reshape(-1, _RUN)
    if not len(runs):
        return rows * max(sample.itemsize, 4)
    _, bits = np.frexp(runs.max(axis=1) - runs.min(axis=1))
    return rows * (float(bits.mean()) + 0.3) / 8


def _stored(values: np.ndarray) -> np.ndarray:
    """Return numbers in parquet's types, which has only signed integers of 32 and 64 bits."""
    values = np.ascontiguousarray(values)
    if values.dtype.kind == "f":
        return values
    return values.astype("int32") if values.itemsize < 4 else values.view(f"i{values.itemsize}")


def _bounds(values: np.ndarray) -> tuple[bytes, bytes]:
    least, greatest = values.min(), values.max()
    # Parquet wants a bound of zero to cover both signs.
    ends = _stored(np.array([least or -0.0, greatest or 0.0], object).astype(values.dtype))
    return ends[0].tobytes(), ends[1].tobytes()


def _text_bounds(text: pa.Array) -> tuple[bytes, bytes] | None:
    least, greatest = (end.as_py() for end in pc.min_max(text.view(pa.large_binary())).values())
    is_usable = least is not None and max(len(least), len(greatest)) <= _LONGEST_BOUND
    return (least, greatest) if is_usable else None


def _plain_text(text: pa.Array) -> np.ndarray:
    offsets, data = arrow.text_buffers(text)
    out = allocate(int(offsets[-1] - offsets[0]) + 4 * len(text), "uint8")
    packing.join_texts(offsets, data, out)
    return out


def _plain_page(values: np.ndarray) -> list[Any]:
    return [values]


def _codes_page(codes: np.ndarray, width: int) -> list[Any]:
    """The width, and one bit-packed run of whole groups of eight."""
    groups = ceil_div(len(codes), 8)
    out = allocate(groups * width + packing.SLACK, "uint8")
    out[-width - packing.SLACK :] = 0
    packing.pack_codes(codes, width, out)
    return [bytes([width]), varint(groups << 1 | 1) if groups else b"", out[: groups * width]]


def _delta_page(values: np.ndarray) -> list[Any]:
    out = allocate(9 * (len(values) + packing.BLOCK) + packing.SLACK, "uint8")
    return [out[: packing.pack_deltas(values, out)]]
