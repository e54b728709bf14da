"""Parquet files as a source: a fragment is a row group."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import pyarrow.parquet as pq

from nvtab.backend import Backend, Batch
from nvtab.errors import DataError
from nvtab.io import hive
from nvtab.io.files import File, is_local
from nvtab.io.formats.parquet import footers, pruning
from nvtab.io.formats.parquet.prefetch import Prefetched
from nvtab.io.options import ReadOptions
from nvtab.io.source import Decoder, FileSource, Fragment, Spread
from nvtab.schema import Schema

_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "FIXED_LEN_BYTE_ARRAY": 16}
_GUESSED_TEXT_BYTES = 16


@dataclass(frozen=True)
class _RowGroup:
    file: File
    number: int
    outline: tuple[int, int, int]  # the file's count of row groups; this one's rows and end


class ParquetSource(FileSource):
    def __init__(
        self, files: Sequence[File], options: ReadOptions, format_options: Mapping[str, Any]
    ) -> None:
        super().__init__(files, options, format_options)
        self._listing = uuid.uuid4().hex
        # Elsewhere a request costs more than its bytes, so columns are better read together.
        self.columnar = all(is_local(file.fs) for file in files)

    @cached_property
    def _footers(self) -> list[footers.Footer]:
        return footers.read_footers(self.files, self._listing)

    def stored_schemas(self) -> Sequence[Schema]:
        schemas, known = [], {}
        for footer in self._footers:
            same = (footer.arrow_schema.serialize().to_pybytes(), *hive.keys_of(footer.file))
            if same not in known:
                known[same] = footers.schema_of(footer)
            schemas.append(known[same])
        return schemas

    def fragments(self, spread: Spread) -> Sequence[Fragment]:
        return self._fragments

    @cached_property
    def _fragments(self) -> list[Fragment]:
        fragments = []
        for footer in self._footers:
            with footers.naming(footer.file):
                for number, group in enumerate(footer.groups):
                    outline = (len(footer.groups), group.num_rows, footers.data_end(group))
                    handle = _RowGroup(footer.file, number, outline)
                    nbytes = memory_size(group, self.schema)
                    fragments.append(Fragment(handle, group.num_rows, nbytes, footer.file))
        row_filter = self.options.row_filter
        if row_filter is None or row_filter.alternatives is None:
            return fragments
        tested = self.schema.select_by_name(filter(row_filter.may_read, self.schema.column_names))
        bounds = [each for footer in self._footers for each in self._bounds(footer, tested)]
        return list(compress(fragments, pruning.may_match(bounds, row_filter.alternatives, tested)))

    def _bounds(self, footer: footers.Footer, tested: Schema) -> list[pruning.Bounds]:
        """Return the bounds of each of a file's row groups, its hive keys among them."""
        stored = set(footer.arrow_schema.names)
        keys = hive.key_values(footer.file, (c for c in tested if c.name not in stored))
        of_keys = {name: (value.as_py(), value.as_py()) for name, value in keys.items()}
        # A file's statistics say nothing of a column that is read in another type.
        names = {name for name in tested.column_names if self.options.type_of(name) is None}
        with footers.naming(footer.file):
            return [{**pruning.bounds_of(group, names), **of_keys} for group in footer.groups]

    def decoder(self, names: Sequence[str]) -> Decoder:
        return _ParquetDecoder(names, self._listing)


def memory_size(group: pq.RowGroupMetaData, schema: Schema) -> int:
    """Estimate the decoded size of a row group's columns that are in the schema."""
    total = 0
    for chunk in footers.chunks_named(group, schema):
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
class _ParquetDecoder:
    names: Sequence[str]
    listing: str

    def read(self, handle: _RowGroup, max_rows: int, backend: Backend) -> Iterator[Batch]:
        file, (groups, rows, end) = handle.file, handle.outline
        footer = footers.cached_metadata(file, self.listing)
        group = footer.row_group(handle.number) if footer.num_row_groups == groups else None
        if group is None or (group.num_rows, footers.data_end(group)) != (rows, end):
            raise DataError(f"{file} does not match the folder's {footers.SUMMARY}. Delete that.")
        done = 0
        with footers.naming(file), file.open() as opened:
            if not is_local(file.fs) and rows <= max_rows:
                opened = Prefetched(opened, file.size, group, set(self.names))
            decoded = backend.read_row_group(opened, footer, handle.number, self.names, max_rows)
            for columns in decoded:
                sizes = set(map(len, columns.values())) or {min(max_rows, rows - done)}
                size, done = max(sizes), done + max(sizes)
                if len(sizes) > 1 or done > rows or not size:
                    break
                yield Batch(columns, size, backend, origin=str(file))
        raise DataError(f"{file} is corrupt: a row group does not hold the rows that it declares.")

    def close(self) -> None:
        pass
