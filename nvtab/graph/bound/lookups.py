"""Records that look each row's key up in a fitted table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import Array, ArrayColumn, Backend, Batch, Column
from nvtab.backend.columns import flat_values
from nvtab.graph.bound.base import Bound, each_value
from nvtab.stats.groups import fold_of
from nvtab.stats.sharded import ShardedTable
from nvtab.stats.table import Table
from nvtab.stats.vocabulary import any_valid

NULL_ID = 1
FIRST_UNSEEN_ID = 2


@dataclass(frozen=True)
class Keyed(Bound):
    """The columns `keys` together form a key of `table`."""

    keys: tuple[str, ...]
    table: Table | ShardedTable

    def _keys_of(self, batch: Batch) -> list[Column]:
        return [batch[name] for name in self.keys]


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
        return self._ids([key], backend)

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
        rows, table = self.table.look_up(self._keys_of(batch), backend)

        def taken(stored: str) -> Column:
            column = table.column(stored, backend)
            if stored == "rows":
                return ArrayColumn(backend.gather(backend.numbers(column).values, rows))
            return backend.take(column, rows, missing=True)

        return {name: taken(stored) for name, stored in self.columns.items()}


@dataclass(frozen=True)
class Target:
    """One output of TargetMeans. `sums` and `counts` name the table's lists of totals by fold.

    `priors` holds the target's mean without each fold in turn, and last with all of them.
    """

    output: str
    sums: str
    counts: str
    priors: tuple[float, ...]


@dataclass(frozen=True)
class TargetMeans(Keyed):
    """(sum + smoothing * prior) / (count + smoothing) for the key, for each target.

    With a `fold_seed`, each row's own fold is left out of all three.
    """

    targets: tuple[Target, ...]
    smoothing: float
    folds: int
    fold_seed: int | None
    dtype: pa.DataType

    @property
    def outputs(self) -> Sequence[str]:
        return [target.output for target in self.targets]

    def apply(self, batch: Batch) -> Mapping[str, Column]:
        backend, smoothing = batch.backend, self.smoothing
        folds = None if self.fold_seed is None else fold_of(batch, self.folds, self.fold_seed)
        rows, table = self.table.look_up(self._keys_of(batch), backend)

        def summed(name: str) -> Array:
            cells = backend.numbers(flat_values(table.column(name, backend))).values
            return backend.sum_rows(cells, self.folds, rows, folds)

        made: dict[str, Column] = {}
        divisors: dict[str, tuple[Array, Any]] = {}
        for target in self.targets:
            if target.counts not in divisors:
                counts = summed(target.counts)
                # With no smoothing, a key with no rows still gets the prior.
                weight = smoothing or counts == 0
                counts += weight
                divisors[target.counts] = counts, weight
            (divisor, weight), means = divisors[target.counts], summed(target.sums)
            # A weight that all rows share scales the few priors, which spares a pass over the rows.
            priors = backend.xp.asarray(target.priors) * (smoothing or 1)
            prior = priors[-1] if folds is None else backend.gather(priors, folds)
            means += prior if smoothing else weight * prior
            means /= divisor
            made[target.output] = ArrayColumn(means.astype(dtypes.storage(self.dtype), copy=False))
        return made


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
            ours, theirs = self._pairs(theirs, backend)
            batch = batch.take(ours)
        joined = {
            name: backend.take(self.rows.column(name, backend), theirs, missing=True)
            for name in self.joined
        }
        return batch.with_columns({**batch, **joined})

    def _pairs(self, found: Array, backend: Backend) -> tuple[Array, Array]:
        """Return our row and the table's (or -1) for each row of the output."""
        xp = backend.xp
        starts, counts = (
            backend.gather(backend.numbers(self.table.column(name, backend)).values, found)
            for name in ("start", "count")
        )
        if self.how == "left":
            starts, counts = xp.where(found < 0, -1, starts), xp.maximum(counts, 1)
        offsets = backend.offsets(counts)
        ours = backend.repeat(xp.arange(len(found)), offsets)
        return ours, backend.expand_ranges(starts, offsets)
