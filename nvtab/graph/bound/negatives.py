"""Records that draw items which a row's key does not have, and add a row for each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from nvtab.backend import Array, ArrayColumn, Backend, Batch, Column, ListColumn, host_backend
from nvtab.backend.columns import all_valid
from nvtab.errors import ColumnError
from nvtab.graph.bound.base import Bound
from nvtab.stats.sharded import ShardedTable
from nvtab.stats.table import Table

_MOST_TRIES = 32  # after which a key's own items are taken out of the draw
_STEPS = 2**26


def no_negative(keys: Sequence[str], values: Sequence[Column], backend: Backend) -> ColumnError:
    """Return the error for the first row of `values`."""
    shown = (backend.to_arrow(column)[0].as_py() for column in values)
    key = ", ".join(f"{name}={value!r}" for name, value in zip(keys, shown, strict=True))
    return ColumnError(
        f"the rows with {key} have every fitted item, so no negative exists for them. Filter them "
        "out; or if that is one id for many keys, put NegativeSample before their encoding."
    )


@dataclass(frozen=True)
class DrawItems(Bound):
    """A list of `count` of the fitted `items` for each row, by their counts to the `power`.

    A row never gets its own item; nor one that its `keys` have in the batch, or in the fitted
    `pairs`. What it gets depends on its position, and not on the other keys in the batch.
    """

    item: str
    keys: tuple[str, ...]
    output: str
    items: Table | ShardedTable
    pairs: Table | ShardedTable | None
    count: int
    power: float
    seed: int

    @property
    def outputs(self) -> Sequence[str]:
        return (self.output,)

    @cached_property
    def table(self) -> Table:
        return self.items.gathered() if isinstance(self.items, ShardedTable) else self.items

    @cached_property
    def weights(self) -> np.ndarray:
        return self.table.array("count", host_backend()).astype("float64") ** self.power

    def apply(self, batch: Batch) -> Mapping[str, Column]:
        backend, xp = batch.backend, batch.backend.xp
        offsets = xp.arange(batch.num_rows + 1) * (self.count if len(self.table) else 0)
        drawn = _Drawing(self, batch, offsets).ranks()
        items = backend.take(self.table.column("key_0", backend), drawn)
        return {self.output: ListColumn(offsets, items)}


class _Drawing:
    """The draws of one batch. Items are known by their ranks in the fitted table."""

    def __init__(self, record: DrawItems, batch: Batch, offsets: Array) -> None:
        backend, xp, items = batch.backend, batch.backend.xp, batch[record.item]
        self._record, self._backend = record, backend
        self._names = record.keys or (record.item,)
        self._keys = [batch[name] for name in self._names]
        self._owners = backend.key_index([key.dtype for key in self._keys]).add(self._keys)
        self._has_key = all_valid(*map(backend.valid, self._keys))
        if self._has_key is not None:  # a row with a null key shares items with no other
            alone = batch.num_rows + xp.arange(batch.num_rows)
            self._owners = xp.where(self._has_key, self._owners, alone)
        self._in_batch = backend.key_index([pa.int64()], batch.num_rows)
        ranks = record.table.find([items], backend)
        self._in_batch.add([self._paired(xp.arange(batch.num_rows), ranks)])
        self._rows = backend.repeat(xp.arange(batch.num_rows), offsets)
        # With the item, as rows that an earlier op has repeated share one position.
        by_row = backend.hash_rows([ArrayColumn(batch.positions), items]).view("int64")
        self._seeds = by_row[self._rows] + xp.arange(len(self._rows)) % record.count

    def ranks(self) -> Array:
        """Draw again wherever the item is taken, which is seldom."""
        xp = self._backend.xp
        ranks, ends = (
            xp.zeros(len(self._rows), "int64"),
            xp.cumsum(xp.asarray(self._record.weights)),
        )
        waiting = xp.arange(len(ranks))
        for attempt in range(_MOST_TRIES):
            if not len(waiting):
                return ranks
            ranks[waiting] = self._drawn(ends, waiting, attempt)
            waiting = waiting[self._are_taken(self._rows[waiting], ranks[waiting])]
        owners = self._owners[self._rows[waiting]]
        order, offsets = self._backend.group_order(owners, 2 * len(self._owners))
        for owner in xp.flatnonzero(offsets[1:] > offsets[:-1]).tolist():
            draws = waiting[order[int(offsets[owner]) : int(offsets[owner + 1])]]
            ranks[draws] = self._among_the_free(draws)
        return ranks

    def _among_the_free(self, draws: Array) -> Array:
        """Draw for one key from just the items that it lacks."""
        xp, weights = self._backend.xp, self._backend.xp.asarray(self._record.weights)
        rows = xp.full(len(weights), int(self._rows[draws[0]]), "int64")
        free = xp.flatnonzero(~self._are_taken(rows, xp.arange(len(weights))))
        if not len(free):
            raise no_negative(self._names, self._keys_at(rows[:1]), self._backend)
        return free[self._drawn(xp.cumsum(weights[free]), draws, _MOST_TRIES)]

    def _drawn(self, ends: Array, draws: Array, attempt: int) -> Array:
        """Return for each draw the span that a random point falls into."""
        backend, seeds = self._backend, self._seeds[draws] + attempt * self._record.count
        # One draw has too few bits for the rarest of many items.
        high, low = (backend.draw(each, self._record.seed, _STEPS) for each in (seeds, ~seeds))
        points = (high + low / _STEPS) / _STEPS * ends[-1]
        return backend.xp.minimum(backend.xp.searchsorted(ends, points, "right"), len(ends) - 1)

    def _are_taken(self, rows: Array, ranks: Array) -> Array:
        record, backend = self._record, self._backend
        taken = self._in_batch.find([self._paired(rows, ranks)]) >= 0
        if record.pairs is not None:
            items = backend.take(record.table.column("key_0", backend), ranks)
            is_fitted = record.pairs.find([*self._keys_at(rows), items], backend) >= 0
            taken |= is_fitted if self._has_key is None else is_fitted & self._has_key[rows]
        return taken

    def _paired(self, rows: Array, ranks: Array) -> Column:
        return ArrayColumn((self._owners[rows].astype("int64") << 32) + ranks)

    def _keys_at(self, rows: Array) -> list[Column]:
        return [self._backend.take(key, rows) for key in self._keys]


@dataclass(frozen=True)
class AddNegatives(Bound):
    """Each row, and then a copy with label 0 for each item in its list `drawn`, if there is one."""

    item: str
    label: str
    drawn: str
    names: tuple[str, ...]

    @property
    def outputs(self) -> Sequence[str]:
        return self.names

    def apply(self, batch: Batch) -> Mapping[str, Column]:
        drawn, own = batch.columns.get(self.drawn), batch.select(self.names)
        if not isinstance(drawn, ListColumn):
            return own
        backend, xp, size = batch.backend, batch.backend.xp, batch.num_rows
        offsets = drawn.offsets + xp.arange(size + 1)
        rows = backend.repeat(xp.arange(size), offsets)
        made = own.take(rows)
        is_copy = xp.ones(len(rows), bool)
        is_copy[offsets[:-1]] = False
        columns = dict(made)
        if self.item in own:
            items = [backend.cast(own[self.item], drawn.values.dtype), drawn.values]
            places = xp.where(is_copy, size - 1 + xp.cumsum(is_copy), rows)
            columns[self.item] = backend.take(backend.concat(items), places)
        if self.label in own:
            zero = backend.cast(ArrayColumn(xp.zeros(1, "int8")), own[self.label].dtype)
            labels = backend.concat([own[self.label], zero])
            columns[self.label] = backend.take(labels, xp.where(is_copy, size, rows))
        return made.with_columns(columns)
