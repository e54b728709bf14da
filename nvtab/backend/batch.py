"""The rows of one partition."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from nvtab import logical_types
from nvtab.backend import coded
from nvtab.backend.base import Backend
from nvtab.backend.choice import host_backend, usable
from nvtab.backend.columns import Array, Column, ListColumn, all_valid
from nvtab.backend.gpu.spilling import MayBeOnDevice
from nvtab.errors import ColumnError
from nvtab.schema import ColumnSchema, Schema


@dataclass(slots=True, eq=False)
class Batch(Mapping[str, Column], MayBeOnDevice):
    """An ordered mapping of name to column, with no index.

    `positions` holds each row's place in the source, when an op or statistic has asked for it.
    `origin` names the files that the rows came from, for error messages.
    """

    columns: Mapping[str, Column]
    num_rows: int
    backend: Backend
    positions: Array = None
    origin: str = ""

    def __getitem__(self, name: str) -> Column:
        return self.columns[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)

    @property
    def plain_nbytes(self) -> int:
        """The bytes that the columns take, or would once their codes are spelt out."""
        return sum(map(self.backend.nbytes, self.columns.values()))

    def __sizeof__(self) -> int:  # Dask decides from this what to spill
        if self.backend is not host_backend():
            return self.plain_nbytes
        return sum(column.nbytes for column in self.columns.values())

    def __reduce__(self) -> tuple[Any, ...]:
        if self.backend is not host_backend():
            return _arrived, (self.on(host_backend()), self.backend)
        columns = {name: self.backend.compact(column) for name, column in self.items()}
        return Batch, (columns, self.num_rows, self.backend, self.positions, self.origin)

    @staticmethod
    def empty(schema: Schema, backend: Backend) -> Batch:
        return Batch({c.name: backend.nulls(c.arrow_type, 0) for c in schema}, 0, backend)

    @staticmethod
    def from_arrow(table: pa.Table | pa.RecordBatch, backend: Backend) -> Batch:
        columns = map(backend.from_arrow, table.columns)
        return Batch(dict(zip(table.column_names, columns, strict=True)), len(table), backend)

    @staticmethod
    def concat(batches: Sequence[Batch]) -> Batch:
        first, backend = batches[0], batches[0].backend
        if len(batches) == 1:
            return first
        columns = {name: backend.concat([batch[name] for batch in batches]) for name in first}
        positions = None
        if first.positions is not None:
            positions = backend.xp.concatenate([batch.positions for batch in batches])
        last = batches[-1].origin
        origin = first.origin if last == first.origin else f"{first.origin} to {last}"
        return Batch(columns, sum(b.num_rows for b in batches), backend, positions, origin)

    def on(self, backend: Backend) -> Batch:
        """The same rows on another backend."""
        own = self.backend
        if backend is own:
            return self
        moved = map(backend.uploaded, own.downloaded(list(self.values())))
        columns = dict(zip(self, moved, strict=True))
        positions = (
            None if self.positions is None else backend.xp.asarray(own.to_host(self.positions))
        )
        return Batch(columns, self.num_rows, backend, positions, self.origin)

    def with_columns(self, columns: Mapping[str, Column]) -> Batch:
        """The same rows with other columns."""
        return Batch(columns, self.num_rows, self.backend, self.positions, self.origin)

    def plain(self) -> Batch:
        """The same rows with no dictionary codes, as users' code gets them."""
        return self.with_columns({n: coded.plain(self.backend, c) for n, c in self.items()})

    def select(self, names: Iterable[str]) -> Batch:
        return self.with_columns({name: self.columns[name] for name in names})

    def take(self, rows: Array) -> Batch:
        columns = {name: self.backend.take(column, rows) for name, column in self.items()}
        positions = None if self.positions is None else self.positions[rows]
        return replace(self, columns=columns, num_rows=len(rows), positions=positions)

    def slice(self, start: int, stop: int) -> Batch:
        stop = min(stop, self.num_rows)
        start = min(start, stop)
        if stop - start == self.num_rows:
            return self
        columns = {name: self.backend.slice(column, start, stop) for name, column in self.items()}
        positions = None if self.positions is None else self.positions[start:stop]
        return replace(self, columns=columns, num_rows=stop - start, positions=positions)

    def conform(self, schema: Schema) -> Batch:
        """The schema's columns in the schema's types. Any loss is an error."""
        return self.with_columns({column.name: self._conformed(column) for column in schema})

    def _conformed(self, wanted: ColumnSchema) -> Column:
        try:
            column = self.backend.cast(self[wanted.name], wanted.arrow_type)
            if not wanted.nullable and self.backend.null_count(column):
                raise ColumnError("it holds nulls, though its schema says that it cannot.")
            if wanted.list_length is not None and isinstance(column, ListColumn):
                odd = all_valid(column.lengths != wanted.list_length, column.valid)
                if odd is not None and odd.any():
                    raise ColumnError(
                        f"its lists should hold {wanted.list_length} values each, but one holds "
                        f"{int(column.lengths[odd][0])}."
                    )
        except ColumnError as error:
            where = f" ({self.origin})" if self.origin else ""
            raise ColumnError(f"Column {wanted.name!r}{where}: {error}") from None
        return column

    def to_arrow(self) -> pa.Table:
        host = host_backend()
        return pa.table({name: host.to_arrow(column) for name, column in self.on(host).items()})

    def to_table(self, schema: Schema) -> pa.Table:
        """An Arrow table of the schema's columns, with their extension types and order."""
        arrays, fields = [], []
        for column, field in zip(schema, schema.to_arrow(), strict=True):
            array = logical_types.as_type(
                self.backend.to_arrow(self._conformed(column)), field.type
            )
            arrays.append(logical_types.restored(array, column.properties))
            marked = logical_types.storage_field(field, column.properties)
            fields.append(marked.with_type(arrays[-1].type))
        return pa.table(arrays, schema=pa.schema(fields))

    def to_frame(self, schema: Schema) -> Any:
        """A pandas or cuDF frame of the schema's columns, which shares no memory with them."""
        return self.backend.to_frame(self.conform(schema).plain(), schema, self.num_rows)


def _arrived(batch: Batch, backend: Backend) -> Batch:
    """A client with no GPU can still take what its workers send."""
    return batch.on(usable(backend))
