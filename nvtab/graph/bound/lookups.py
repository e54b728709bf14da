"""Records that look each row's key up in a fitted table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import Array, ArrayColumn, Backend, Batch, CodedColumn, Column
from nvtab.backend.columns import code_type
from nvtab.backend.keys import paired_rows
from nvtab.graph.bound.base import Bound, each_value
from nvtab.stats.sharded import ShardedTable
from nvtab.stats.table import Table
from nvtab.stats.vocabulary import any_valid

NULL_ID = 1
FIRST_UNSEEN_ID = 2
_LEAST_ROWS_PER_CODE = 8


@dataclass(frozen=True)
class Keyed(Bound):
    """The columns `keys` together form a key of `table`.

    `found` names a column that holds each key's row in the table, if FindRows has made one.
    """

    keys: tuple[str, ...]
    table: Table | ShardedTable
    found: str | None = field(default=None, kw_only=True)

    def _keys_of(self, batch: Batch) -> list[Column]:
        return [batch[name] for name in self.keys]

    def _look_up(self, batch: Batch) -> tuple[Array, Table]:
        if self.found is not None and isinstance(self.table, Table):
            return batch.backend.numbers(batch[self.found]).values, self.table
        return self.table.look_up(self._keys_of(batch), batch.backend)


@dataclass(frozen=True)
class FindRows(Keyed):
    """Each key's row in the table, or -1."""

    output: str

    @property
    def outputs(self) -> Sequence[str]:
        return (self.output,)

    def apply(self, batch: Batch) -> Mapping[str, Column]:
        return {self.output: ArrayColumn(self.table.find(self._keys_of(batch), batch.backend))}


@dataclass(frozen=True)
class Lookup(Keyed):
    """Ids from a vocabulary. From `offset` on come padding, null, unseen keys and then the table.

    Unseen keys share `buckets` ids, by their hash.
    """

    output: str
    buckets: int
    offset: int
    dtype: pa.DataType

    @property
    def outputs(self) -> Sequence[str]:
        return (self.output,)

    @cached_property
    def first_known_id(self) -> int:
        return self.offset + FIRST_UNSEEN_ID + self.buckets

    def apply(self, batch: Batch) -> Mapping[str, Column]:
        if len(self.keys) > 1:
            return {self.output: self._ids(self._keys_of(batch), batch.backend)}
        return {self.output: each_value(self._ids_of, batch.columns[self.keys[0]], batch.backend)}

    def _ids_of(self, key: Column, backend: Backend) -> Column:
        count = len(self.table) + 2
        if self.buckets > 1 or not backend.keeps_codes or len(key) < _LEAST_ROWS_PER_CODE * count:
            return self._ids([key], backend)
        # The ids of null, of an unseen key and of the table's rows follow one another.
        ids = backend.xp.arange(count) + (self.offset + NULL_ID)
        codes = backend.shift(self.table.find([key], backend), 2, dtypes.to_type(code_type(count)))
        codes = backend.fill_array(ArrayColumn(codes, backend.valid(key)), 0)
        return CodedColumn(codes, ArrayColumn(ids.astype(dtypes.storage(self.dtype))))

    def _ids(self, keys: list[Column], backend: Backend) -> Column:
        rows = self.table.find(keys, backend)
        unseen = backend.xp.flatnonzero(rows < 0) if self.buckets > 1 else None
        # Row -1 lands on the last unseen id, which is right when there is only one.
        ids = backend.shift(rows, self.first_known_id, self.dtype)
        if unseen is not None:
            hashes = backend.hash_rows([backend.take(key, unseen) for key in keys])
            ids[unseen] = hashes % self.buckets + (self.offset + FIRST_UNSEEN_ID)
        valid = any_valid(keys, backend)
        column = ArrayColumn(ids, valid, self.dtype)
        return column if valid is None else backend.fill_null(column, self.offset + NULL_ID)


@dataclass(frozen=True)
class GroupValues(Keyed):
    """The key's values in the table. `columns` gives the table's column for each output.

    An unseen key gets 0 from the column "rows", and null from the others.
    """

    columns: Mapping[str, str]

    @property
    def outputs(self) -> Sequence[str]:
        return tuple(self.columns)

    def apply(self, batch: Batch) -> Mapping[str, Column]:
        backend = batch.backend
        rows, table = self._look_up(batch)

        def taken(stored: str) -> Column:
            column = table.column(stored, backend)
            if stored == "rows":
                return ArrayColumn(backend.gather(backend.numbers(column).values, rows))
            return backend.take(column, rows, missing=True)

        return {name: taken(stored) for name, stored in self.columns.items()}


@dataclass(frozen=True)
class Join(Keyed):
    """The `joined` columns of `rows`, for each row of that table that has the key.

    `table` gives each key's `start` and `count` in `rows`. A join that can drop or repeat rows
    also gives the `carried` inputs, with the new rows.
    """

    table: Table
    rows: Table
    how: str
    changes_rows: bool
    carried: tuple[str, ...]
    joined: tuple[str, ...]

    @property
    def outputs(self) -> Sequence[str]:
        return (*self.carried, *self.joined)

    def apply(self, batch: Batch) -> Mapping[str, Column]:
        backend = batch.backend
        theirs = self.table.find(self._keys_of(batch), backend)
        batch = batch.select(self.carried)
        if self.changes_rows:
            starts, counts = (self.table.array(name, backend) for name in ("start", "count"))
            ours, theirs = paired_rows(theirs, starts, counts, self.how == "left", backend)
            batch = batch.take(ours)
        joined = {
            name: backend.take(self.rows.column(name, backend), theirs, missing=True)
            for name in self.joined
        }
        return batch.with_columns({**batch, **joined})
