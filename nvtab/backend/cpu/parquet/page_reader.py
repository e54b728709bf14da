"""Decoding the usual column chunks of flat columns, with the file's dictionary kept.

pyarrow copies a dictionary's values out for every row, and spaces numbers among nulls a run at a
time. Whatever is unusual or damaged is left to it.
"""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nvtab import dtypes
from nvtab.backend.columns import ArrayColumn, CodedColumn, Column, NativeColumn, code_type
from nvtab.backend.cpu import arrays, arrow
from nvtab.backend.cpu.kernels import numeric, snappy
from nvtab.backend.cpu.kernels import pages as paging
from nvtab.backend.cpu.memory import allocate, zeros
from nvtab.backend.cpu.parquet_format import (
    ABSENT,
    CELLS,
    CHECKSUM,
    COUNT,
    DATA_PAGE,
    DICTIONARY_PAGE,
    ENCODING,
    IS_COMPRESSED,
    KIND,
    LEVEL_SIZE,
    PADDING,
    PLAIN,
    PLAIN_DICTIONARY,
    SECOND_DATA_PAGE,
    SIZE,
    START,
    STORED_SIZE,
    chunk_start,
)

_NUMBERS = {"INT32": "int32", "INT64": "int64", "FLOAT": "float32", "DOUBLE": "float64"}
_CODECS = {"UNCOMPRESSED", "SNAPPY", "ZSTD"}
_ENCODINGS = {"PLAIN", "PLAIN_DICTIONARY", "RLE_DICTIONARY", "RLE", "BIT_PACKED"}
# With fewer values in a chunk or a page, the calls cost more than they save.
_LEAST_VALUES = 1 << 14
_LEAST_PAGE_VALUES = 1 << 9


@dataclass(frozen=True)
class Leaf:
    """One of a file's stored columns. `dtype` is None for one that lies in a list or a struct."""

    index: int
    dtype: pa.DataType | None
    is_nullable: bool


def read_chunk(file: Any, group: pq.RowGroupMetaData, leaf: Leaf) -> Column | None:
    """Return the column, or None if pyarrow must read it."""
    chunk = group.column(leaf.index)
    if chunk.num_values != group.num_rows or not _is_usual(chunk, leaf.dtype):
        return None
    start, size = chunk_start(chunk), chunk.total_compressed_size
    if start <= 0 or not 0 < size <= file.seek(0, 2) - start:
        return None
    stored = allocate(size + PADDING, "uint8")
    file.seek(start)
    pages = _listed(stored[:size], chunk) if file.readinto(stored.data[:size]) == size else None
    data = None if pages is None else _inflated(stored, pages, chunk.compression)
    return None if pages is None or data is None else _decoded(data, pages, chunk, leaf)


def _is_usual(chunk: pq.ColumnChunkMetaData, dtype: pa.DataType | None) -> bool:
    if dtype is None or chunk.num_values < _LEAST_VALUES or chunk.compression not in _CODECS:
        return False
    if not _ENCODINGS.issuperset(chunk.encodings):
        return False
    if chunk.physical_type == "BYTE_ARRAY":
        return dtypes.family(dtype) == "text"
    return chunk.physical_type in _NUMBERS and dtypes.storage(dtype) is not None


def _decoded(
    data: np.ndarray, pages: np.ndarray, chunk: pq.ColumnChunkMetaData, leaf: Leaf
) -> Column | None:
    rows, is_text = chunk.num_values, chunk.physical_type == "BYTE_ARRAY"
    has_dictionary = pages[0, KIND] == DICTIONARY_PAGE
    levels = allocate(rows if leaf.is_nullable else 0, "uint8")
    codes = allocate(rows if has_dictionary else 0, "int32")
    known = paging.decode_codes(data, pages, rows, levels, codes)
    if known <= 0:
        return None
    runs, has_nulls = pages[pages[:, COUNT] > 0], known < rows
    if is_text:
        entries: Any = _texts(data, runs, has_nulls, leaf.dtype)
    else:
        entries = _numbers(data, runs, has_nulls, _NUMBERS[chunk.physical_type], leaf.dtype)
    if entries is None or not (has_dictionary or has_nulls):
        return entries
    return _coded(codes, known, levels, entries) if has_dictionary else _spread(entries, levels)


def _spread(values: Any, levels: np.ndarray) -> Column:
    """Move values, the last of which is null, to the rows that have one."""
    if isinstance(values, NativeColumn):
        offsets, data = arrow.text_buffers(values.data)
        ends = arrays.gather(offsets, np.append(0, np.cumsum(levels, dtype="int64")))
        return arrow.text_column(ends, data, levels.view(bool), values.dtype)
    out, words = allocate(len(levels), values.values.dtype), arrays.bits(values.values)
    paging.spread(words, levels, words[-1:], arrays.bits(out))
    return ArrayColumn(out, None if values.valid is None else levels.view(bool), values.dtype)


def _coded(codes: np.ndarray, known: int, levels: np.ndarray, entries: Any) -> CodedColumn:
    """Count the first `known` codes while they are in the cache, and move them to their rows."""
    counts, narrow = zeros(len(entries), "int64"), allocate(len(codes), code_type(len(entries)))
    numeric.count_at(counts, codes[:known])
    if known < len(codes):
        counts[-1] = len(codes) - known
        paging.spread(codes, levels, np.array([len(entries) - 1], "int32"), narrow)
    else:
        np.copyto(narrow, codes, "unsafe")
    return CodedColumn(narrow, entries, counts if counts.all() else None)


def _listed(stored: np.ndarray, chunk: pq.ColumnChunkMetaData) -> np.ndarray | None:
    """The pages, if they are data pages after at most one dictionary."""
    pages = np.empty((min(chunk.num_values // _LEAST_PAGE_VALUES, len(stored)) + 2, CELLS), "i8")
    pages = pages[: max(paging.list_pages(stored, pages), 0)]
    kinds, counts, sizes, encodings = pages.T[[KIND, COUNT, SIZE, ENCODING]].tolist()
    first = int(kinds[:1] == [DICTIONARY_PAGE])
    is_usual = (
        set(encodings[:first]) <= {PLAIN, PLAIN_DICTIONARY}
        and set(kinds[first:]) <= {DATA_PAGE, SECOND_DATA_PAGE}
        and sum(counts[first:]) == chunk.num_values
        and sum(sizes) <= chunk.total_uncompressed_size
    )
    return pages if is_usual else None


def _inflated(stored: np.ndarray, pages: np.ndarray, codec: str) -> np.ndarray | None:
    """The pages' bodies, if they match their checksums. Their START is moved to match."""
    rows = pages.tolist()
    for page in rows:
        if page[CHECKSUM] != ABSENT:
            body = stored.data[page[START] : page[START] + page[STORED_SIZE]]
            if zlib.crc32(body) != page[CHECKSUM] & 0xFFFFFFFF:
                return None
    if codec == "UNCOMPRESSED":
        return stored if all(page[SIZE] == page[STORED_SIZE] for page in rows) else None
    data, at = allocate(sum(page[SIZE] for page in rows) + PADDING, "uint8"), 0
    if codec == "SNAPPY":
        return data if snappy.inflate_pages(stored, pages, data) else None
    for number, page in enumerate(rows):
        own = stored[page[START] : page[START] + page[STORED_SIZE]]
        kept = page[LEVEL_SIZE] if page[IS_COMPRESSED] else len(own)
        try:
            rest = pa.decompress(own[kept:], page[SIZE] - kept, codec) if kept < page[SIZE] else b""
            np.concatenate([own[:kept], np.frombuffer(rest, "uint8")], out=data[at:][: page[SIZE]])
        except (OSError, ValueError):
            return None
        pages[number, START], at = at, at + page[SIZE]
    return data


def _texts(
    data: np.ndarray, runs: np.ndarray, with_null: bool, dtype: pa.DataType
) -> NativeColumn | None:
    """The entries in these runs of bytes, and perhaps a null after them."""
    if (4 * runs[:, COUNT] > runs[:, SIZE]).any():
        return None
    count = int(runs[:, COUNT].sum())
    offsets = allocate(count + 1 + with_null, "int64")
    heap = allocate(int(runs[:, SIZE].sum()) + PADDING, "uint8")
    if not paging.split_texts(data, runs, offsets, heap):
        return None
    offsets[-1] = offsets[count]
    return arrow.text_column(offsets, heap[: offsets[-1]], _all_but_last(count, with_null), dtype)


def _numbers(
    data: np.ndarray, runs: np.ndarray, with_null: bool, physical: str, dtype: pa.DataType
) -> ArrayColumn | None:
    """As `_texts`."""
    stored, spans = np.dtype(physical), runs[:, [START, SIZE, COUNT]].tolist()
    if any(size != count * stored.itemsize for _, size, count in spans):
        return None
    count = sum(count for _, _, count in spans)
    values = allocate(count + with_null, stored)
    pieces = [data[start : start + size] for start, size, _ in spans]
    np.concatenate(pieces, out=values[:count].view("uint8"))
    values[count:] = np.nan if stored.kind == "f" else 0
    valid = _all_but_last(count, with_null and stored.kind != "f")
    return ArrayColumn(values.astype(np.dtype(dtypes.storage(dtype)), copy=False), valid, dtype)


def _all_but_last(count: int, has_last: bool) -> np.ndarray | None:
    if not has_last:
        return None
    valid = np.ones(count + 1, bool)
    valid[-1] = False
    return valid
