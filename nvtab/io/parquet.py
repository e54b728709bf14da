"""Parquet files as a source: a unit is a row group."""

import contextlib
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import pyarrow.parquet as pq

from nvtab.backend import Backend, Batch
from nvtab.errors import DataError
from nvtab.io import footers, hive
from nvtab.io.choices import Choices
from nvtab.io.files import File, fingerprint
from nvtab.io.source import Reader, Source, Spread, Unit, unify_schemas
from nvtab.schema import Schema

_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "FIXED_LEN_BYTE_ARRAY": 16}
_GUESSED_TEXT_BYTES = 16


@dataclass(frozen=True)
class _RowGroup:
    file: File
    number: int
    outline: tuple[int, int, int]  # the file's count of row groups; this one's rows and end
    keys: Mapping[str, Any]


class ParquetSource(Source):
    columnar = True

    def __init__(self, files: Sequence[File], choices: Choices) -> None:
        self.files = files
        self._choices = choices
        self._listing = uuid.uuid4().hex

    @cached_property
    def footers(self) -> list[footers.Footer]:
        return footers.read_footers(self.files, self._listing)

    @cached_property
    def file_schemas(self) -> list[tuple[File, Schema]]:
        keys, schemas, known = hive.key_schema(self.files), [], {}
        for footer in self.footers:
            own_keys = keys.select_by_name(hive.keys_of(footer.file))
            same = (footer.arrow_schema.serialize().to_pybytes(), *own_keys.column_names)
            if same not in known:
                known[same] = self._choices.retyped(footers.schema_of(footer, own_keys))
            schemas.append((footer.file, known[same]))
        return schemas

    @cached_property
    def schema(self) -> Schema:
        return unify_schemas(self.file_schemas)

    def units(self, spread: Spread) -> Sequence[Unit]:
        return self._units

    @cached_property
    def _units(self) -> list[Unit]:
        units, schema = [], self.schema
        for footer in self.footers:
            stored = set(footer.arrow_schema.names)
            in_folders = (n for n in hive.keys_of(footer.file) if n in schema and n not in stored)
            keys = hive.key_values(footer.file, schema.select_by_name(in_folders))
            with footers.naming(footer.file):
                for number, group in enumerate(footer.groups):
                    if self._may_match(group, keys):
                        outline = (len(footer.groups), group.num_rows, footers.data_end(group))
                        handle = _RowGroup(footer.file, number, outline, keys)
                        units.append(Unit(handle, group.num_rows, memory_size(group, schema)))
        return units

    def _may_match(self, group: pq.RowGroupMetaData, keys: Mapping[str, Any]) -> bool:
        row_filter = self._choices.row_filter
        if row_filter is None:
            return True
        ranges = {name: (value.as_py(), value.as_py()) for name, value in keys.items()}
        for chunk in map(group.column, range(group.num_columns)):
            name = chunk.path_in_schema
            is_useful = row_filter.may_read(name) and self._choices.type_of(name) is None
            if is_useful and chunk.is_stats_set and chunk.statistics.has_min_max:
                # Python cannot hold every bound: a date past 9999, or text cut within a letter.
                with contextlib.suppress(ValueError, OverflowError):
                    ranges.setdefault(name, (chunk.statistics.min, chunk.statistics.max))
        return row_filter.may_match(ranges)

    def reader(self, names: Sequence[str]) -> Reader:
        return _ParquetReader(names, self._listing)

    def fingerprint(self) -> str:
        return fingerprint(self.files, map(hive.keys_of, self.files))


def memory_size(group: pq.RowGroupMetaData, schema: Schema) -> int:
    """An estimate of the decoded size of a row group's columns that are in the schema."""
    total = 0
    for chunk in map(group.column, range(group.num_columns)):
        path = chunk.path_in_schema
        # A dot leads into a list or a struct, or is part of the name.
        names = accumulate(path.split("."), "{}.{}".format)
        if path not in schema and not any(name in schema for name in names):
            continue
        if chunk.physical_type != "BYTE_ARRAY":
            total += chunk.num_values * _WIDTHS.get(chunk.physical_type, 8)
            continue
        # A dictionary hides how long the values are, but the least and greatest hint at it.
        known = chunk.statistics if chunk.is_stats_set else None
        if known is not None and known.has_min_max:
            length = (len(known.min_raw) + len(known.max_raw)) // 2
        else:
            length = _GUESSED_TEXT_BYTES
        total += 8 * chunk.num_values + max(
            chunk.total_uncompressed_size, length * chunk.num_values
        )
    return total


@dataclass(frozen=True)
class _ParquetReader:
    names: Sequence[str]
    listing: str

    def read(self, handle: _RowGroup, max_rows: int, backend: Backend) -> Iterator[Batch]:
        file, (groups, rows, end) = handle.file, handle.outline
        footer = footers.cached_metadata(file, self.listing)
        group = footer.row_group(handle.number) if footer.num_row_groups == groups else None
        if group is None or (group.num_rows, footers.data_end(group)) != (rows, end):
            raise DataError(f"{file} does not match the folder's {footers.SUMMARY}. Delete that.")
        keys = {name: value for name, value in handle.keys.items() if name in self.names}
        done = 0
        with footers.naming(file), file.open() as opened:
            wanted = [name for name in self.names if name not in keys]
            for columns in backend.read_row_group(opened, footer, handle.number, wanted, max_rows):
                sizes = set(map(len, columns.values())) or {min(max_rows, rows - done)}
                size, done = max(sizes), done + max(sizes)
                if len(sizes) > 1 or done > rows or not size:
                    break
                constant = {
                    n: backend.from_arrow(a) for n, a in hive.key_columns(keys, size).items()
                }
                yield Batch({**columns, **constant}, size, backend, origin=str(file))
        raise DataError(f"{file} is corrupt: a row group does not hold the rows that it declares.")

    def close(self) -> None:
        pass
