"""What every source of rows offers."""

from __future__ import annotations

import copy
import re
import warnings
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Protocol, runtime_checkable

import pyarrow as pa

from nvtab import dtypes, logical_types
from nvtab.backend import Backend, Batch
from nvtab.errors import ArgumentError, DataError, NvtabWarning
from nvtab.io import hive
from nvtab.io.files import File, fingerprint
from nvtab.io.options import ReadOptions
from nvtab.schema import ColumnSchema, Schema, have_other_extensions, retyped

# Calls a function on each item, on whatever workers there are.
Spread = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]

MAX_COLUMNS = 50_000
MAX_NESTING = 32
_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


@dataclass(frozen=True)
class Fragment:
    """Rows that are decoded from their start, such as a row group or a block of a CSV file.

    Attributes:
        handle: What the format's decoder needs to find them.
        nbytes: An estimate of their size in memory.
        file: The file that they lie in, if they lie in one.
        follows: Whether they can be reached only by reading through the fragment before.
        hidden_bytes: What long values add to `nbytes` once they are out of their dictionaries.
    """

    handle: Any
    rows: int
    nbytes: int
    file: File | None = None
    follows: bool = False
    hidden_bytes: int = 0


class Decoder(Protocol):
    """Decodes fragments in order. It is small, as each task travels with its own copy."""

    def read(self, handle: Any, max_rows: int, backend: Backend) -> Iterator[Batch]:
        """Yield a fragment's stored columns; `max_rows` at a time, if that saves memory."""

    def close(self) -> None: ...


@runtime_checkable
class BulkDecoder(Decoder, Protocol):
    """A decoder that cuDF can do the work of, and best with many fragments at once."""

    def joined(self, first: Any, second: Any) -> Any:
        """Return one handle for both fragments, or None if they must be read apart."""


class Source(ABC):
    """Rows in files or in memory, and the options that they are to be read with."""

    files: Sequence[File] = ()
    options: ReadOptions
    columnar = False  # whether reading fewer columns costs less
    is_parsed = False  # whether decoding costs so much that a fit should keep what it decodes
    sliceable = False  # whether `slice` works
    keeps_codes = True  # whether to decode to dictionary codes, where the files have them
    fitted_types: Mapping[str, pa.DataType] = {}  # of loosely typed columns

    @property
    @abstractmethod
    def schema(self) -> Schema: ...

    @cached_property
    def index_columns(self) -> set[str]:
        """The columns in which pandas or Dask has stored an index that had no name."""
        return {name for name in self.schema.column_names if _INDEX.fullmatch(name)}

    def shown_schema(self, named: Collection[str] = ()) -> Schema:
        """Return the columns that a Dataset has. An index is among them only if it is asked for."""
        schema = retyped(self.options.chosen(self.schema), self.fitted_types)
        hidden = self.index_columns - {*named, *self.options.types, *(self.options.columns or ())}
        return Schema(column for column in schema if column.name not in hidden)

    @property
    def needs_survey(self) -> bool:
        """Whether `fragments` has yet to read through the data."""
        return False

    @abstractmethod
    def fragments(self, spread: Spread) -> Sequence[Fragment]: ...

    @abstractmethod
    def decoder(self, names: Sequence[str]) -> Decoder: ...

    def slice(self, fragment: Fragment, start: int, stop: int, names: Sequence[str]) -> Fragment:
        """Return a fragment of just these rows and columns."""
        raise NotImplementedError

    def expecting(self, names: Collection[str], fitted: Schema) -> Source:
        """Return the source with a workflow's names and types, where the data leaves them open."""
        return self

    def fingerprint(self) -> str | None:
        """Return a digest of the content, if one can be had without reading it all."""
        return None


class FileSource(Source):
    """Files of one format. Hive keys and one schema for all the files are settled here."""

    title: ClassVar[str]  # what messages call the format

    def __init__(
        self, files: Sequence[File], options: ReadOptions, format_options: Mapping[str, Any]
    ) -> None:
        """Refuse `format_options`. A format that has options of its own takes them out first."""
        refuse_options(format_options, self.title)
        self.files = files
        self.options = options

    @abstractmethod
    def stored_schemas(self) -> Sequence[Schema]:
        """Return each file's own columns. Files that are alike may share one object."""

    @cached_property
    def schema(self) -> Schema:
        stored = zip(self.files, self.stored_schemas(), strict=True)
        return unify_schemas(hive.with_keys(list(stored), self.options.retyped))

    def expecting(self, names: Collection[str], fitted: Schema) -> Source:
        """Give inferred columns their fitted types: `month=10` is text if `month=09` made it so."""
        keys = self._loosely_typed() if len(fitted) else ()
        types = {
            name: fitted[name].dtype
            for name in keys
            if name in fitted
            and self.options.type_of(name) is None
            and not fitted[name].is_list
            and _would_be_refused(self.schema[name].dtype, fitted[name].dtype)
        }
        if not types:
            return self
        source = copy.copy(self)
        source.fitted_types = types
        return source

    def _loosely_typed(self) -> set[str]:
        """Return the columns whose types are only inferred: by default the hive keys."""
        keys = {name for file in self.files for name in hive.keys_of(file) if name in self.schema}
        return keys and keys.difference(*(schema.column_names for schema in self.stored_schemas()))

    def fingerprint(self) -> str:
        return fingerprint(self.files, map(hive.keys_of, self.files))


def _would_be_refused(key: pa.DataType, fitted: pa.DataType) -> bool:
    """Return whether a key must be read as the fitted type. A count is never taken for a time."""
    families = dtypes.family(key), dtypes.family(fitted)
    return families in (("numbers", "text"), ("text", "numbers"), ("text", "times"))


def refuse_options(options: Mapping[str, Any], what: str) -> None:
    if options:
        raise ArgumentError(f"{next(iter(options))}= is no option for {what}.")


def check_shape(schema: pa.Schema, file: File | str) -> None:
    if len(schema) > MAX_COLUMNS:
        raise DataError(f"{file} has {len(schema):,} columns; the limit is {MAX_COLUMNS:,}.")
    if len(set(schema.names)) < len(schema):
        twice = Counter(schema.names).most_common(1)[0][0]
        raise DataError(f"{file} has two columns named {twice!r}.")
    for column in schema:
        level = [column.type]
        for _ in range(MAX_NESTING + 1):
            for zone in filter(None, (getattr(dtype, "tz", None) for dtype in level)):
                if not dtypes.is_zone(zone):
                    raise DataError(
                        f"{column.name!r} in {file} has the unknown time zone {zone!r}."
                    )
            level = [dtype.field(i).type for dtype in level for i in range(dtype.num_fields)]
            if not level:
                break
        else:
            raise DataError(f"{column.name!r} in {file} nests more than {MAX_NESTING} levels deep.")


def unify_schemas(schemas: Sequence[tuple[File, Schema]]) -> Schema:
    """Return a schema that holds every file's values, with columns in order of appearance."""
    distinct: dict[int, tuple[File, Schema]] = {}
    for file, schema in schemas:
        distinct.setdefault(id(schema), (file, schema))
    merged: dict[str, tuple[File, ColumnSchema]] = {}
    for file, schema in distinct.values():
        for column in schema:
            first, known = merged.setdefault(column.name, (file, column))
            if known != column:
                both = unify_columns(known, first, column, file)
                merged[column.name] = (file if pa.types.is_null(known.dtype) else first, both)
    for name, (first, column) in merged.items():
        if lacking := next((f for f, schema in distinct.values() if name not in schema), None):
            message = f"{first} has a column {name!r} that {lacking} lacks. It is null there."
            if not _INDEX.fullmatch(name):
                warnings.warn(message, NvtabWarning, stacklevel=2)
            merged[name] = (first, replace(column, nullable=True))
    return Schema(column for _, column in merged.values())


def unify_columns(
    left: ColumnSchema, one: File | str, right: ColumnSchema, other: File | str, advice: str = ""
) -> ColumnSchema:
    """Return a column for the values of both. By default, errors advise on reading files."""
    dtype = dtypes.unify(left.arrow_type, right.arrow_type)
    if dtype is None or have_other_extensions(left, right):
        retyping = f"To read both as one type, pass dtypes={{{left.name!r}: ...}}; or leave"
        leave = "Leave" if left._extension or right._extension else retyping
        raise DataError(
            f"Column {left.name!r} is {left._type_name} in {one}, but {right._type_name} in "
            f"{other}. {advice or f'{leave} the column out with columns=.'}"
        )
    shared = {k: v for k, v in left.properties.items() if right.properties.get(k, ()) == v}
    if dtype in (left.arrow_type, right.arrow_type):
        shared |= _shared_meaning(left, one, right, other)
    fixed = left.list_length is not None and left.list_length == right.list_length
    tags, nullable = left.tags | right.tags, left.nullable or right.nullable
    return ColumnSchema(left.name, dtype, tags, shared, is_ragged=not fixed, nullable=nullable)


def _shared_meaning(
    left: ColumnSchema, one: File | str, right: ColumnSchema, other: File | str
) -> dict[str, Any]:
    """Return what either file says that the values mean. One may know fewer categories."""
    meaning = logical_types.kept({**right.properties, **left.properties})
    fewer, more = sorted(
        (c.properties.get(logical_types.CATEGORIES, []) for c in (left, right)), key=len
    )
    known = set(fewer)
    if [each for each in more if each in known] == fewer:
        return meaning | ({logical_types.CATEGORIES: more} if more else {})
    message = (
        f"Column {left.name!r} has other ordered categories in {one} than in {other}, so it is "
        "read as plain values, which sort alphabetically."
    )
    warnings.warn(message, NvtabWarning, stacklevel=2)
    return {}
