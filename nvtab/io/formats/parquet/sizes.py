"""Estimating how much memory the rows of a row group take once they are decoded."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nvtab.deferred import pc
from nvtab.io.files import File
from nvtab.io.formats.parquet import footers
from nvtab.io.storage import in_threads

_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "FIXED_LEN_BYTE_ARRAY": 16}
_GUESSED_TEXT_BYTES = 16
# An estimate that is out by less than this factor stands, as the order for a seed depends on it.
_TOLERATED = 4
_MOST_SAMPLES = 8  # of each column
_SAMPLE_ROWS = 1024


def memory_size(group: pq.RowGroupMetaData, names: Container[str]) -> int:
    """Estimate the decoded size of some of a row group's columns from the footer."""
    return sum(map(_chunk_size, footers.chunks_named(group, names)))


def _chunk_size(chunk: Any) -> int:
    if chunk.physical_type != "BYTE_ARRAY":
        return chunk.num_values * _WIDTHS.get(chunk.physical_type, 8)
    # A dictionary hides how long the values are, but the least and greatest hint at it.
    known = chunk.statistics if chunk.is_stats_set else None
    if known is not None and known.has_min_max:
        length = (len(known.min_raw) + len(known.max_raw)) // 2
    else:
        length = _GUESSED_TEXT_BYTES
    return 8 * chunk.num_values + max(chunk.total_uncompressed_size, length * chunk.num_values)


@dataclass(frozen=True)
class Group:
    """A row group, and the file's names for the columns that are read."""

    file: File
    number: int
    details: pq.RowGroupMetaData
    names: Container[str]


def hidden_sizes(groups: Sequence[Group], listing: str) -> list[int]:
    """Return for each row group the bytes of long, repeated values that `memory_size` misses."""
    suspects: dict[str, list[tuple[int, Any]]] = {}
    for place, group in enumerate(groups):
        for chunk in filter(_may_hide_much, footers.chunks_named(group.details, group.names)):
            suspects.setdefault(chunk.path_in_schema, []).append((place, chunk))
    hidden = [0] * len(groups)
    for path, chunks in suspects.items():
        likeliest = sorted(chunks, key=lambda each: -_longest_mean(each[1]))[:_MOST_SAMPLES]
        sampled = [(groups[place], path, listing) for place, _ in likeliest]
        mean = max(in_threads(groups[0].file.fs, lambda each: _mean_length(*each), sampled))
        for place, chunk in chunks:
            size = int(min(mean, _longest_mean(chunk)) * chunk.num_values)
            if size > _TOLERATED * _chunk_size(chunk):
                hidden[place] += size - _chunk_size(chunk)
    return hidden


def _may_hide_much(chunk: Any) -> bool:
    if "BYTE_ARRAY" not in chunk.physical_type or not chunk.num_values:
        return False
    return _longest_mean(chunk) * chunk.num_values > _TOLERATED * _chunk_size(chunk) + 1_000_000


def _longest_mean(chunk: Any) -> float:
    """Return a bound on the mean length: codes of b bits mean over 2^(b-1) distinct values."""
    if not chunk.has_dictionary_page or not chunk.dictionary_page_offset:
        return chunk.total_uncompressed_size / chunk.num_values
    codes = chunk.total_compressed_size - (chunk.data_page_offset - chunk.dictionary_page_offset)
    bits = min(max(8 * codes / chunk.num_values, 1), 64)
    return max(chunk.total_uncompressed_size - codes, 0) / 2 ** (bits - 1)


def _mean_length(group: Group, path: str, listing: str) -> float:
    """Return the mean size of a column's first values, or of its dictionary's if that is more."""
    metadata = footers.cached_metadata(group.file, listing)
    with footers.naming(group.file), group.file.open() as opened:
        leaf = [each.path for each in metadata.schema].index(path)
        options = {"read_dictionary": [path], "buffer_size": 1 << 16, "pre_buffer": False}
        reader = pq.ParquetFile(opened, metadata=metadata, **options).reader
        first = next(reader.iter_batches(_SAMPLE_ROWS, [group.number], [leaf], False), None)
    if first is None:
        return 0
    values = first.column(0)
    while values.type.num_fields:
        values = values.field(0) if pa.types.is_struct(values.type) else values.values
    if not pa.types.is_dictionary(values.type):
        return values.nbytes / max(len(values), 1)
    lengths = pc.binary_length(values.dictionary)
    return max(pc.mean(each).as_py() or 0 for each in (lengths, lengths.take(values.indices)))
