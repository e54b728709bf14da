"""What every source of rows offers."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import Backend, Batch
from nvtab.errors import DataError, NvtabWarning
from nvtab.io.files import File
from nvtab.schema import ColumnSchema, Schema

# Calls a function on each item, on whatever workers there are.
Spread = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]

MAX_COLUMNS = 50_000
MAX_NESTING = 32


@dataclass(frozen=True)
class Unit:
    """Rows that are decoded from their start: a row group, say, or a stretch of a CSV file.

    `nbytes` estimates their size in memory. `follows` means that they can be reached only by
    reading through the unit before.
    """

    handle: Any
    rows: int
    nbytes: int
    follows: bool = False


class Reader(Protocol):
    """Small enough to travel with a task, which reads its units in order with its own copy."""

    def read(self, handle: Any, max_rows: int, backend: Backend) -> Iterator[Batch]:
        """A unit's rows in their own types; at most `max_rows` at a time, if that saves memory."""

    def close(self) -> None: ...


class Source(ABC):
    files: Sequence[File] = ()
    columnar = False  # whether reading fewer columns costs less
    sliceable = False  # whether `slice` works

    @property
    @abstractmethod
    def schema(self) -> Schema: ...

    @abstractmethod
    def units(self, spread: Spread) -> Sequence[Unit]: ...

    @abstractmethod
    def reader(self, names: Sequence[str]) -> Reader: ...

    def slice(self, unit: Unit, start: int, stop: int, names: Sequence[str]) -> Unit:
        """A unit of just these rows and columns."""
        raise NotImplementedError

    def expecting(self, names: Collection[str], fitted: Schema) -> Source:
        """The source as a workflow reads it, where the data itself leaves names or types open."""
        return self

    def fingerprint(self) -> str | None:
        """A digest of the content, if one can be had without reading it all."""
        return None


def check_shape(schema: pa.Schema, file: File | str) -> None:
    if len(schema) > MAX_COLUMNS:
        raise DataError(f"{file} has {len(schema):,} columns; the limit is {MAX_COLUMNS:,}.")
    if len(set(schema.names)) < len(schema):
        twice = Counter(schema.names).most_common(1)[0][0]
        raise DataError(f"{file} has two columns named {twice!r}.")
    for column in schema:
        level = [column.type]
        for _ in range(MAX_NESTING + 1):
            level = [dtype.field(i).type for dtype in level for i in range(dtype.num_fields)]
            if not level:
                break
        else:
            raise DataError(f"{column.name!r} in {file} nests more than {MAX_NESTING} levels deep.")


def unify_schemas(schemas: Sequence[tuple[File, Schema]]) -> Schema:
    """One schema that holds every file's values. Columns keep the order of first appearance."""
    distinct: dict[int, tuple[File, Schema]] = {}
    for file, schema in schemas:
        distinct.setdefault(id(schema), (file, schema))
    merged: dict[str, tuple[File, ColumnSchema]] = {}
    for file, schema in distinct.values():
        for column in schema:
            first, known = merged.setdefault(column.name, (file, column))
            if known != column:
                both = _unify_columns(known, first, column, file)
                merged[column.name] = (file if pa.types.is_null(known.dtype) else first, both)
    for name, (first, column) in merged.items():
        if lacking := next((f for f, schema in distinct.values() if name not in schema), None):
            message = f"{first} has a column {name!r} that {lacking} lacks. It is null there."
            warnings.warn(message, NvtabWarning, stacklevel=2)
            merged[name] = (first, replace(column, nullable=True))
    return Schema(column for _, column in merged.values())


def _unify_columns(left: ColumnSchema, one: File, right: ColumnSchema, other: File) -> ColumnSchema:
    dtype = dtypes.unify(left.arrow_type, right.arrow_type)
    if dtype is None:
        raise DataError(
            f"Column {left.name!r} is {dtypes.type_name(left.arrow_type)} in {one}, but "
            f"{dtypes.type_name(right.arrow_type)} in {other}. To read both as one type, pass "
            f"dtypes={{{left.name!r}: ...}}; or leave the column out with columns=."
        )
    shared = {k: v for k, v in left.properties.items() if right.properties.get(k) == v}
    fixed = left.list_length is not None and left.list_length == right.list_length
    tags, nullable = left.tags | right.tags, left.nullable or right.nullable
    return ColumnSchema(left.name, dtype, tags, shared, is_ragged=not fixed, nullable=nullable)
