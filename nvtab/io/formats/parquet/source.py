"""Parquet files as a source: a fragment is a row group."""

import uuid
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nvtab import dtypes, logical_types
from nvtab.backend import Backend, Batch
from nvtab.errors import DataError, NvtabWarning
from nvtab.io import hive
from nvtab.io.files import File, for_each_file
from nvtab.io.formats.parquet import footers, int96, pruning, sizes, summary
from nvtab.io.formats.parquet.prefetch import Prefetched
from nvtab.io.options import ReadOptions
from nvtab.io.source import Decoder, FileSource, Fragment, Spread
from nvtab.io.storage import is_local
from nvtab.schema import Schema, retyped


@dataclass(frozen=True)
class _RowGroups:
    """Adjacent row groups of a file. A fragment is one, but a GPU reads several at once."""

    file: File
    count_in_file: int
    outlines: Mapping[int, tuple[int, int]]  # by number: the rows, and the end in the file
    stored_names: Mapping[str, str] | None  # the file's name for each column, if they may differ
    int96: Sequence[str]


def outline(group: pq.RowGroupMetaData) -> tuple[int, int]:
    """Return a row group's rows and its end in the file, by which a stale summary shows."""
    return group.num_rows, footers.data_end(group)


class ParquetSource(FileSource):
    title = "parquet"

    def __init__(
        self, files: Sequence[File], options: ReadOptions, format_options: Mapping[str, Any]
    ) -> None:
        super().__init__(files, options, format_options)
        self._listing = uuid.uuid4().hex
        # Elsewhere a request costs more than its bytes, so columns are better read together.
        self.columnar = all(is_local(file.fs) for file in files)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the footers out, as pyarrow's row groups cannot be unpickled."""
        return {k: v for k, v in vars(self).items() if k not in ("_footers", "_with_categories")}

    def __copy__(self) -> "ParquetSource":
        source = object.__new__(type(self))
        vars(source).update(vars(self))
        return source

    @cached_property
    def _footers(self) -> list[footers.Footer]:
        return summary.read_footers(self.files, self._listing)

    def stored_schemas(self) -> Sequence[Schema]:
        return self._stored_schemas

    @cached_property
    def _stored_schemas(self) -> list[Schema]:
        summary.warn_of_lost_parts(self.files, self._listing)
        schemas, known = [], {}
        orders = for_each_file(self._categories, [each.file for each in self._with_categories])
        by_file = dict(zip((each.file for each in self._with_categories), orders, strict=True))
        for footer in self._footers:
            order = by_file.get(footer.file, {})
            stored = footer.arrow_schema.serialize().to_pybytes()
            same = (stored, footer.int96, repr(order), *hive.keys_of(footer.file))
            if same not in known:
                schema = retyped(footers.schema_of(footer), self._time_types(footer))
                known[same] = Schema(c.with_properties(order.get(c.name, {})) for c in schema)
            schemas.append(known[same])
        return schemas

    @cached_property
    def _with_categories(self) -> list[footers.Footer]:
        return [each for each in self._footers if each.groups and self._ordered(each.arrow_schema)]

    def _ordered(self, schema: pa.Schema) -> list[str]:
        ordered = (each.name for each in schema if logical_types.is_ordered(each.type))
        return list(filter(self.options.may_read, ordered))

    def _categories(self, file: File) -> dict[str, Any]:
        """Return the order of categories, which only a column's first page tells."""
        metadata = footers.cached_metadata(file, self._listing)
        with footers.naming(file), file.open() as opened:
            reader = pq.ParquetFile(opened, metadata=metadata, pre_buffer=False)
            names = self._ordered(reader.schema_arrow)
            first = next(reader.iter_batches(1, columns=names, use_threads=False), None)
        if first is None:
            return {}
        found = {name: logical_types.of_field(first.field(name)) for name in names}
        for name in (name for name in names if not found[name]):
            if all(
                c.has_dictionary_page for c in footers.chunks_named(metadata.row_group(0), [name])
            ):
                found[name] = logical_types.of_array(first[name])
            elif first[name].null_count < len(first):
                message = (
                    f"{file} does not store the order of the categories of {name!r}, so they "
                    "sort alphabetically."
                )
                warnings.warn(message, NvtabWarning, stacklevel=2)
        return found

    def _time_types(self, footer: footers.Footer) -> dict[str, pa.DataType]:
        """Return the types of INT96 columns, as the first row group shows them."""
        if not (names := list(filter(self.options.may_read, footer.int96))):
            return {}
        file = next((f.file for f in self._footers if f.groups and f.int96 == footer.int96), None)
        if file is None:
            return {}
        with footers.naming(file), file.open() as opened:
            metadata = footers.cached_metadata(file, self._listing)
            columns = int96.read(opened, metadata, 0, names, str(file))
        return {name: dtypes.canonical(column.type) for name, column in columns.items()}

    @cached_property
    def index_columns(self) -> set[str]:
        """None in files that nvtab wrote, which hold an index only if a user asked for it."""
        found = super().index_columns
        return set() if found and all(map(footers.is_ours, self._footers)) else found

    def _stored_names(self, footer: footers.Footer) -> Mapping[str, str] | None:
        """Return the file's name for each column, or None if they are the same."""
        return None

    def fragments(self, spread: Spread) -> Sequence[Fragment]:
        return self._fragments

    @cached_property
    def _fragments(self) -> list[Fragment]:
        fragments, groups = [], []
        for footer in self._footers:
            names = self._stored_names(footer)
            counted = self.schema if names is None else set(names.values())
            with footers.naming(footer.file):
                for number, group in enumerate(footer.groups):
                    outlines = {number: outline(group)}
                    handle = _RowGroups(
                        footer.file, len(footer.groups), outlines, names, footer.int96
                    )
                    groups.append(sizes.Group(footer.file, number, group, counted))
                    nbytes = sizes.memory_size(group, counted)
                    fragments.append(Fragment(handle, group.num_rows, nbytes, footer.file))
        kept = self._may_match() or [True] * len(fragments)
        hidden = sizes.hidden_sizes(list(compress(groups, kept)), self._listing)
        pairs = zip(compress(fragments, kept), hidden, strict=True)
        return [replace(fragment, hidden_bytes=nbytes) for fragment, nbytes in pairs]

    def _may_match(self) -> list[bool] | None:
        """Return whether the filter may keep rows of each row group, if it can tell."""
        row_filter = self.options.row_filter
        if row_filter is None or row_filter.alternatives is None:
            return None
        tested = self.schema.select_by_name(filter(row_filter.may_read, self.schema.column_names))
        stored = {name for each in self._footers for name in self._names_in(each)}
        if stored.intersection(tested.column_names):
            for_each_file(footers.check_statistics, list({each.origin for each in self._footers}))
        bounds = [each for footer in self._footers for each in self._bounds(footer, tested)]
        return list(pruning.may_match(bounds, row_filter.stored_tests(tested), tested))

    def _names_in(self, footer: footers.Footer) -> Mapping[str, str]:
        stored = self._stored_names(footer)
        return {name: name for name in footer.arrow_schema.names} if stored is None else stored

    def _bounds(self, footer: footers.Footer, tested: Schema) -> list[pruning.Bounds]:
        """Return the bounds of each of a file's row groups, its hive keys among them."""
        stored = self._names_in(footer)
        keys = hive.key_values(footer.file, (c for c in tested if c.name not in stored))
        of_keys = {name: (value.as_py(), value.as_py()) for name, value in keys.items()}
        # A file's statistics say nothing of a column that is read in another type.
        names = {
            stored[name]: name
            for name in tested.column_names
            if name in stored and self.options.type_of(name) is None
        }
        with footers.naming(footer.file):
            found = [pruning.bounds_of(group, names) for group in footer.groups]
        return [{**{names[name]: ends for name, ends in each.items()}, **of_keys} for each in found]

    def decoder(self, names: Sequence[str]) -> Decoder:
        inferred = (name for name in names if self.options.type_of(name) is None)
        coarse = [name for name in inferred if getattr(self.schema[name].dtype, "unit", "") == "us"]
        return _ParquetDecoder(names, self._listing, coarse, self.keeps_codes)


@dataclass(frozen=True)
class _ParquetDecoder:
    names: Sequence[str]
    listing: str
    in_microseconds: Sequence[str]
    keeps_codes: bool

    def joined(self, first: _RowGroups, second: _RowGroups) -> _RowGroups | None:
        is_next = first.file == second.file and max(first.outlines) + 1 == min(second.outlines)
        if not is_next or first.int96:
            return None
        return replace(first, outlines={**first.outlines, **second.outlines})

    def read(self, handle: _RowGroups, max_rows: int, backend: Backend) -> Iterator[Batch]:
        file, numbers = handle.file, list(handle.outlines)
        footer = footers.cached_metadata(file, self.listing)
        is_as_long = footer.num_row_groups == handle.count_in_file
        groups = list(map(footer.row_group, numbers)) if is_as_long else []
        if list(map(outline, groups)) != list(handle.outlines.values()):
            raise DataError(f"{file} does not match the folder's {footers.SUMMARY}. Delete that.")
        rows = sum(group.num_rows for group in groups)
        stored, done = handle.stored_names, 0
        names = {
            n if stored is None else stored[n]: n
            for n in self.names
            if stored is None or n in stored
        }
        with footers.naming(file), file.open() as opened:
            if not is_local(file.fs) and rows <= max_rows:
                opened = Prefetched(opened, file.size, groups, names)
            timed = [name for name in handle.int96 if name in names]
            times = int96.read(opened, footer, numbers[0], timed, str(file)) if timed else {}
            self._check_times({names[name]: column for name, column in times.items()}, file)
            others = [name for name in names if name not in times]
            decoded = backend.read_row_groups(
                opened, footer, numbers, others, max_rows, self.keeps_codes
            )
            for columns in decoded:
                lengths = set(map(len, columns.values())) or {min(max_rows, rows - done)}
                size, done = max(lengths), done + max(lengths)
                if len(lengths) > 1 or done > rows or not size:
                    break
                columns |= {n: backend.from_arrow(t[done - size : done]) for n, t in times.items()}
                columns = {names[name]: column for name, column in columns.items()}
                yield Batch(columns, size, backend, origin=str(file))
        # The caller stops once it has the declared rows, so only a corrupt file gets this far.
        raise DataError(f"{file} is corrupt: a row group does not hold the rows that it declares.")

    def _check_times(self, times: Mapping[str, pa.ChunkedArray], file: File) -> None:
        for name in (name for name in self.in_microseconds if name in times):
            if getattr(times[name].type, "unit", "") == "ns":
                raise DataError(
                    f"Column {name!r} has nanoseconds in {file}, unlike its first rows. Pass "
                    f"dtypes={{{name!r}: 'datetime64[ns]'}}."
                )

    def close(self) -> None:
        pass
