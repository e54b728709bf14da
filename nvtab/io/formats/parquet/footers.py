"""Parquet footers: reading them, and the schema that nvtab keeps there."""

import json
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nvtab.backend.cpu.parquet_format import chunk_start
from nvtab.errors import DataError
from nvtab.io import hive
from nvtab.io.failures import raise_unless_damage
from nvtab.io.files import File
from nvtab.io.formats.parquet import footer_checks, int96
from nvtab.io.schemas import check_shape
from nvtab.schema import ColumnSchema, Schema, schema_from_json, schema_to_json

FORMAT_VERSION = 1
SUMMARY = "_metadata"
_KEY = b"nvtab"


@dataclass(frozen=True)
class Footer:
    file: File
    arrow_schema: pa.Schema
    groups: Sequence[pq.RowGroupMetaData]
    int96: tuple[str, ...]  # the columns that hold such times
    origin: File  # where it was read: the file itself, or the folder's summary


@contextmanager
def naming(file: File) -> Iterator[None]:
    """Name the file in pyarrow's errors, which do not say which one they are about."""
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise_unless_damage(error)
        if "decrypt" in str(error).lower():
            raise DataError(f"{file} is encrypted, which nvtab cannot read: {error}") from None
        raise DataError(f"{file} is cut short, corrupt or not parquet: {error}") from None


def read_metadata(file: File) -> pq.FileMetaData:
    with naming(file), file.open() as opened:
        metadata = pq.read_metadata(opened)
        footer_checks.check_chunks(metadata)
        return metadata


def check_statistics(file: File) -> None:
    """Raise a DataError where reading bounds from the file's footer would end the process."""
    metadata = read_metadata(file)
    size = int.from_bytes(file.read(file.size - 8, 4), "little")
    with naming(file):
        footer_checks.check_statistics(metadata, file.read(file.size - 8 - size, size))


@lru_cache(maxsize=256)
def cached_metadata(file: File, listing: str) -> pq.FileMetaData:
    """Read a footer once for all the scans of a file. `listing` tells one Dataset from the next."""
    return read_metadata(file)


def footer_of(file: File, metadata: pq.FileMetaData) -> Footer:
    with naming(file):
        schema = metadata.schema.to_arrow_schema().with_metadata(_own_metadata(metadata))
        times = tuple(int96.columns_of(metadata))
        check_shape(schema, file)
    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    counts = [group.num_rows for group in groups]
    # Some old writers leave the file's own count at 0.
    if min(counts, default=0) < 0 or metadata.num_rows not in (0, sum(counts)):
        raise DataError(f"{file} is corrupt: its row groups do not add up to its row count.")
    return Footer(file, schema, groups, times, file)


def _own_metadata(metadata: pq.FileMetaData) -> dict[bytes, bytes]:
    return {key: value for key, value in (metadata.metadata or {}).items() if key == _KEY}


def is_ours(footer: Footer) -> bool:
    return _KEY in (footer.arrow_schema.metadata or {})


def chunks_named(group: pq.RowGroupMetaData, names: Container[str]) -> Iterator[Any]:
    """Yield the chunks that belong to these columns."""
    for chunk in map(group.column, range(group.num_columns)):
        # A dot leads into a list or a struct, or is part of the name.
        starts = accumulate(chunk.path_in_schema.split("."), "{}.{}".format)
        if any(start in names for start in starts):
            yield chunk


def data_end(group: pq.RowGroupMetaData) -> int:
    if not group.num_columns:
        return 0
    last = group.column(group.num_columns - 1)
    return chunk_start(last) + last.total_compressed_size


def with_saved_schema(arrow: pa.Schema, schema: Schema) -> pa.Schema:
    saved = {"format_version": FORMAT_VERSION, "columns": schema_to_json(schema)}
    return arrow.with_metadata({_KEY: json.dumps(saved)})


def schema_of(footer: Footer) -> Schema:
    """Return the file's columns. If nvtab wrote it, they and its hive keys are as described."""
    stored, keys = Schema.from_arrow(footer.arrow_schema), hive.keys_of(footer.file)
    columns = {column.name: column for column in stored}
    saved = {c.name: c for c in _saved_schema(footer) if c.name in stored or c.name in keys}
    for name, column in saved.items():
        if name not in stored:
            columns[name] = column
        # Another tool may have rewritten the file and carried the description along.
        elif _as_stored(column) == stored[name].arrow_type:
            columns[name] = replace(column, nullable=stored[name].nullable)
    puts_keys_back = len(saved) == len(columns.keys() | keys.keys()) > len(stored)
    return Schema(columns[name] for name in (saved if puts_keys_back else columns))


def _as_stored(column: ColumnSchema) -> pa.DataType:
    """Parquet has no timestamps in seconds."""
    if pa.types.is_timestamp(column.dtype) and column.dtype.unit == "s":
        return replace(column, dtype=pa.timestamp("ms", column.dtype.tz)).arrow_type
    return column.arrow_type


def _saved_schema(footer: Footer) -> Schema:
    text = (footer.arrow_schema.metadata or {}).get(_KEY)
    if text is None:
        return Schema()
    try:
        saved = json.loads(text)
        if saved["format_version"] <= FORMAT_VERSION:
            return schema_from_json(saved["columns"])
    except (ValueError, LookupError, TypeError) as error:
        raise DataError(
            f"The schema that nvtab saved in {footer.file} is damaged: {error}"
        ) from None
    raise DataError(
        f"{footer.file} was written in format {saved['format_version']}, but this nvtab reads "
        f"formats up to {FORMAT_VERSION}. Upgrade nvtab."
    )
