"""The records that look each row's key up in a fitted table, as nodes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import ArrayColumn, Batch, host_backend
from nvtab.export import casts
from nvtab.export.columns import Column, Flat, Lists, add_at, owners, search, stored, take
from nvtab.export.hashes import hash_rows
from nvtab.export.indexes import Index, index_of
from nvtab.export.values import Value, constant, either, where
from nvtab.graph import bound
from nvtab.graph.bound.lookups import FIRST_UNSEEN_ID, NULL_ID
from nvtab.stats import versions
from nvtab.stats.sharded import ShardedTable
from nvtab.stats.table import Table

_FOUND = "\0found"


class Tables:
    """Gathers each table and indexes it once, however many columns share it."""

    def __init__(self) -> None:
        self._gathered: dict[ShardedTable, Table] = {}
        self._indexes: dict[tuple[Any, ...], Index] = {}

    def whole(self, table: Table | ShardedTable) -> Table:
        if isinstance(table, Table):
            return table
        if table not in self._gathered:
            self._gathered[table] = table.gathered()
        return self._gathered[table]

    def find(self, table: Table | ShardedTable, keys: Sequence[Flat]) -> Value:
        """Return each key's row in the table, counted from 1, or 0 if it has none."""
        whole, types = self.whole(table), [key.dtype for key in keys]
        recipe = (whole, *map(str, types))
        if recipe not in self._indexes:
            self._indexes[recipe] = index_of([_column(whole, key) for key in whole.keys], types)
        return self._indexes[recipe](keys)


def _column(table: Table, name: str) -> Any:
    return host_backend().from_arrow(table.data[name])


def _by_place(table: Table, name: str) -> Column:
    """Return a table's column after a null, which is the row of the keys that it lacks."""
    return stored(
        host_backend().take(_column(table, name), np.arange(-1, len(table)), missing=True)
    )


def _numbers_by_place(table: Table, name: str) -> np.ndarray:
    return np.r_[0, table.data[name].to_numpy()]


def ids(record: bound.Lookup, tables: Tables, keys: Sequence[Flat]) -> Flat:
    # A null key gets its id last, so a single column's mask need not be read twice.
    places = tables.find(record.table, keys if len(keys) > 1 else [replace(keys[0], mask=None)])
    # Place 0 lands on the last unseen id, which is right when there is only one.
    found = places + (record.first_known_id - 1)
    if record.buckets > 1:
        unseen = (hash_rows(keys) % record.buckets).astype("int64")
        found = where(places.equals(0), unseen + (record.offset + FIRST_UNSEEN_ID), found)
    nulls = [mask for key in keys if (mask := key.nulls)]
    if len(nulls) == len(keys):  # a tuple is null only if all its parts are
        found = where(reduce(Value.__and__, nulls), record.offset + NULL_ID, found)
    return Flat.of(found.astype(dtypes.storage(record.dtype)))


def group_values(
    record: bound.GroupValues | bound.TargetMeans, tables: Tables, places: Value
) -> Mapping[str, Column]:
    """The outputs follow from a key's row alone, so the record itself works them out for all."""
    table = tables.whole(record.table)
    rows = Batch({_FOUND: ArrayColumn(np.arange(-1, len(table)))}, len(table) + 1, host_backend())
    made = replace(record, table=table, found=_FOUND).apply(rows)
    return {name: take(stored(column), places) for name, column in made.items()}


def joined(record: bound.Join, places: Value) -> dict[str, Column]:
    return {name: take(_by_place(record.rows, name), places) for name in record.joined}


def as_of(
    record: bound.AsOf, tables: Tables, keys: Sequence[Flat], time: Flat, subject: str
) -> Mapping[str, Column]:
    index, rows = versions.gathered(record.table)
    starts, stops = (_numbers_by_place(index, name) for name in ("start", "stop"))
    places, times = tables.find(index, keys), rows.data[versions.TIME].to_numpy()
    first, longest = constant(starts)[places], int((stops - starts).max())
    now = casts.cast(time, record.tick_type, subject).values
    limits = (now if record.exact else now - 1) // record.scale
    # The place after a key's last row before the limit is that row, counted from 1.
    found = search(times, limits, (first, constant(stops)[places], longest))
    is_unknown = either(found.equals(first), time.nulls)
    if record.tolerance is not None:
        oldest = where(now < record.tolerance - 2**63 + 1, 1 - 2**63, now - record.tolerance)
        then = constant(np.r_[0, times])[found]
        is_unknown = either(is_unknown, then <= (oldest - 1) // record.scale)
    found = where(is_unknown, 0, found)
    return {name: take(_by_place(rows, held), found) for name, held in record.joined.items()}


def row_product(record: bound.RowProduct, tables: Tables, ours: Flat, theirs: Flat) -> Flat:
    places, numbers = tables.find(record.left, [ours]), casts.floats(theirs)
    height, width = record.right_shape
    is_row = (numbers >= 0) & (numbers < height) & numbers.equals(numbers.call("Floor"))
    columns, weights = (take(_by_place(record.left, n), places) for n in ("columns", "weights"))
    assert isinstance(columns, Lists) and isinstance(weights, Lists)
    rows = owners(columns.offsets)
    cells = where(is_row, numbers, 0).astype("int64")[rows] * width
    cells += columns.items.values.astype("int64")
    found = tables.find(record.right, [Flat(cells, None, pa.int64())])
    matching = constant(_numbers_by_place(record.right, "weights"), "float64")[found]
    sums = add_at(places.measure(), rows, weights.items.values.astype("float64") * matching)
    return Flat.of(sums.astype("float32"), ~is_row | places.equals(0))
