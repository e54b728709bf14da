"""Writing the column chunk of a flat column.

pyarrow takes ready dictionary codes only for text, and packs numbers several times as slowly.
Field numbers are those of `parquet.thrift`.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab import dtypes
from nvtab.backend.base import Backend
from nvtab.backend.columns import ArrayColumn, CodedColumn, Column
from nvtab.backend.cpu.parquet import thrift
from nvtab.backend.cpu.parquet.encodings import Encoded, encoded
from nvtab.backend.cpu.parquet.thrift import binary, int32, int64, list_of, struct, varint
from nvtab.backend.cpu.parquet_format import DATA_PAGE, DICTIONARY_PAGE, PLAIN, RLE

_PAGE_ROWS = 1 << 18
_MOST_DICTIONARY_BYTES = 1 << 24
_SAMPLE_BYTES = 1 << 14
_CODEC_NUMBERS = {"none": 0, "snappy": 1, "gzip": 2, "brotli": 4, "zstd": 6, "lz4": 7}
_PHYSICAL_TYPES = {"i4": 1, "i8": 2, "f4": 4, "f8": 5, "text": 6}


@dataclass(frozen=True)
class Chunk:
    """A leaf's bytes in parts, and its ColumnMetaData, with offsets from the chunk's start."""

    parts: Sequence[Any]
    metadata: thrift.Struct


def can_write(column: Column, field: pa.Field) -> bool:
    if field.type != column.dtype:  # an extension type
        return False
    if dtypes.family(column.dtype) == "text":
        return isinstance(column, CodedColumn) and column.entries.nbytes < _MOST_DICTIONARY_BYTES
    # pyarrow stores booleans as bits, and a timestamp in seconds as milliseconds.
    is_converted = column.dtype in (
        pa.bool_(),
        pa.timestamp("s", getattr(column.dtype, "tz", None)),
    )
    entries = column.entries if isinstance(column, CodedColumn) else column
    return isinstance(entries, ArrayColumn) and not is_converted


def chunk_of(backend: Backend, column: Column, field: pa.Field, compression: str) -> Chunk:
    valid = backend.valid(column)
    if valid is not None and not field.nullable and not valid.all():
        raise ValueError(f"Column {field.name!r} holds nulls, but is declared to have none.")
    values = encoded(backend, column, valid)
    pages = list(_data_pages(values, valid, len(column), field.nullable))
    is_text = dtypes.family(field.type) == "text"
    if compression == "auto":
        _, _, (*_, first_values) = pages[0]
        sample = first_values.view("uint8")[:_SAMPLE_BYTES]
        compression = "snappy" if is_text or shrinks(sample) else "none"
    if values.dictionary is not None:
        entries, body = values.dictionary
        pages.insert(0, (DICTIONARY_PAGE, {1: int32(entries), 2: int32(PLAIN)}, [body]))
    framed = [_framed(*page, compression) for page in pages]
    sizes = [sum(map(_size, parts)) for parts, _ in framed]
    statistics = {3: int64(len(column) - len(values.values))}
    if values.bounds is not None:
        statistics |= {5: binary(values.bounds[1]), 6: binary(values.bounds[0])}
    metadata = {
        1: int32(_physical_type(field.type)),
        2: list_of(thrift.INT32, sorted({PLAIN, RLE, values.encoding})),
        3: list_of(thrift.BINARY, [field.name.encode()]),
        4: int32(_CODEC_NUMBERS[compression]),
        5: int64(len(column)),
        6: int64(sum(uncompressed for _, uncompressed in framed)),
        7: int64(sum(sizes)),
        9: int64(sizes[0] if values.dictionary else 0),  # the first data page
        12: struct(statistics),
    }
    if values.dictionary is not None:
        metadata[11] = int64(0)
    return Chunk([part for parts, _ in framed for part in parts], metadata)


def _physical_type(dtype: pa.DataType) -> int:
    storage = dtypes.storage(dtype)
    if storage is None:
        return _PHYSICAL_TYPES["text"]
    return _PHYSICAL_TYPES[f"{'f' if storage.kind == 'f' else 'i'}{max(storage.itemsize, 4)}"]


def _data_pages(
    values: Encoded, valid: np.ndarray | None, rows: int, is_nullable: bool
) -> Iterator[tuple[int, thrift.Struct, list[Any]]]:
    """Yield each page's kind, the fields of its own header, and the parts of its body."""
    done = 0
    for start in range(0, max(rows, 1), _PAGE_ROWS):
        count = min(_PAGE_ROWS, rows - start)
        own = None if valid is None else valid[start : start + count]
        known = count if own is None else int(np.count_nonzero(own))
        levels = [_levels(own, count)] if is_nullable else []
        header = {1: int32(count), 2: int32(values.encoding), 3: int32(RLE), 4: int32(RLE)}
        yield DATA_PAGE, header, [*levels, *values.page(values.values[done : done + known])]
        done += known


def _levels(valid: np.ndarray | None, count: int) -> bytes:
    """Which rows have a value: one run of ones, or one run of packed bits."""
    if valid is None:
        run = varint(count << 1) + b"\1"
    else:
        bits = np.packbits(valid, bitorder="little").tobytes()
        run = varint(len(bits) << 1 | 1) + bits
    return len(run).to_bytes(4, "little") + run


def shrinks(sample: np.ndarray) -> bool:
    """Return whether snappy saves enough on such values to be worth its time."""
    return len(pa.compress(sample, "snappy")) < 0.8 * sample.nbytes


def _framed(
    kind: int, own: thrift.Struct, body: list[Any], compression: str
) -> tuple[list[Any], int]:
    """Return a page's header and body, and their size without compression."""
    size, checksum = sum(map(_size, body)), 0
    if compression != "none":
        body = [pa.compress(b"".join(body), "lz4_raw" if compression == "lz4" else compression)]
    for part in body:  # or a damaged page would decode to wrong numbers
        checksum = zlib.crc32(part, checksum)
    fields = {1: int32(kind), 2: int32(size), 3: int32(sum(map(_size, body)))}
    fields[4] = int32((checksum ^ 1 << 31) - (1 << 31))
    fields[5 if kind == DATA_PAGE else 7] = struct(own)
    header = thrift.encode(fields)
    return [header, *body], len(header) + size


def _size(part: Any) -> int:
    return memoryview(part).nbytes
