"""What every source of rows offers."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Protocol, runtime_checkable

import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import Backend, Batch
from nvtab.errors import ArgumentError
from nvtab.io import hive
from nvtab.io.files import File, fingerprint
from nvtab.io.options import ReadOptions
from nvtab.io.schemas import UNNAMED_INDEX, unify_schemas
from nvtab.schema import Schema, retyped

# Calls a function on each item, on whatever workers there are.
Spread = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]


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
        return {name for name in self.schema.column_names if UNNAMED_INDEX.fullmatch(name)}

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
