"""Decoding a row group: each column by `page_reader` if it can, and otherwise by pyarrow."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nvtab import dtypes
from nvtab.arithmetic import ceil_div
from nvtab.backend.columns import Column
from nvtab.backend.cpu import arrow
from nvtab.backend.cpu.parquet.page_reader import Leaf, read_chunk

_STREAM_BUFFER = 1 << 20
_LIST_ITEM = re.compile(r"\.list\.(element|item)$")


def read_row_groups(
    file: Any,
    footer: pq.FileMetaData,
    groups: Sequence[int],
    names: Sequence[str],
    max_rows: int,
    keep_codes: bool = True,
) -> Iterator[dict[str, Column]]:
    (group,) = groups
    details, stored = footer.row_group(group), leaves_of(footer)
    present = [name for name in names if name in stored]
    decoded: dict[str, Column] = {}
    for name in present if keep_codes and details.num_rows <= max_rows else ():
        if (column := read_chunk(file, details, stored[name][0])) is not None:
            decoded[name] = column
    left = [leaf.index for name in present if name not in decoded for leaf in stored[name]]
    for piece in _through_pyarrow(file, footer, group, left, max_rows):
        yield {n: decoded[n] if n in decoded else arrow.from_arrow(piece[n]) for n in present}


@lru_cache(maxsize=256)
def leaves_of(footer: pq.FileMetaData) -> Mapping[str, Sequence[Leaf]]:
    """Return each column's leaves. Finding them takes as long as decoding a small chunk."""
    reader = pq.ParquetFile(pa.BufferReader(b""), metadata=footer)
    types = {field.name: dtypes.canonical(field.type) for field in reader.schema_arrow}
    leaves: dict[str, list[Leaf]] = {}
    # By position, because pyarrow would take a dot in a name for a path into a struct.
    for index, (name, *within) in enumerate(reader.reader.column_paths):
        levels = footer.schema.column(index)
        is_flat = not within and not levels.max_repetition_level
        leaf = Leaf(index, types[name] if is_flat else None, levels.max_definition_level > 0)
        leaves.setdefault(name, []).append(leaf)
    return leaves


def _through_pyarrow(
    file: Any, footer: pq.FileMetaData, group: int, leaves: Sequence[int], max_rows: int
) -> Any:
    """Return the leaves' columns, as tables of at most `max_rows` rows."""
    details = footer.row_group(group)
    if not leaves:
        return [{}] * ceil_div(details.num_rows, max_rows)
    is_whole = details.num_rows <= max_rows
    repetitive = [c.path_in_schema for c in map(details.column, leaves) if _is_repetitive(c)]
    reader = pq.ParquetFile(
        file,
        metadata=footer,
        read_dictionary=repetitive or None,
        buffer_size=0 if is_whole else _STREAM_BUFFER,
        pre_buffer=False,
        page_checksum_verification=True,
    ).reader
    if is_whole:
        return [reader.read_row_group(group, leaves, use_threads=False)]
    return reader.iter_batches(max_rows, [group], leaves, use_threads=False)


def _is_repetitive(chunk: pq.ColumnChunkMetaData) -> bool:
    """Whether it is text with a dictionary so small that pyarrow had better keep it."""
    if chunk.physical_type != "BYTE_ARRAY" or not chunk.has_dictionary_page:
        return False
    is_struct = "." in _LIST_ITEM.sub("", chunk.path_in_schema)
    dictionary_bytes = chunk.data_page_offset - chunk.dictionary_page_offset
    return not is_struct and 0 < dictionary_bytes < chunk.num_values
