"""Groupby's aggregates over rows that are all at hand."""

from collections.abc import Sequence
from functools import cached_property

import pyarrow as pa

from nvtab.backend import Array, ArrayColumn, Backend, Column, ListColumn, coded
from nvtab.stats import totals


class Grouping:
    def __init__(
        self,
        keys: Sequence[Column],
        order_by: Sequence[Column],
        falling: Sequence[bool],
        backend: Backend,
    ) -> None:
        index = backend.key_index([key.dtype for key in keys])
        self._groups = index.add(keys)
        self._order_by, self._falling, self._backend = order_by, falling, backend
        self.keys, self.size = index.keys(), len(index)

    @cached_property
    def _offsets(self) -> Array:
        return self._backend.offsets(self._count(self._groups, None))

    @cached_property
    def _order(self) -> Array:
        return self._sorted(self._order_by, self._falling)

    @property
    def first_rows(self) -> Array:
        return self._sorted([], [])[self._offsets[:-1]]

    def aggregate(self, name: str, column: Column, how: str) -> Column:
        backend = self._backend
        if how == "list":
            return ListColumn(self._offsets, backend.take(column, self._order))
        if how in ("first", "last"):
            return self._end(column, self._order, is_last=how == "last")
        if how == "nunique":
            pairs = backend.key_index([pa.int32(), column.dtype])
            pairs.add([ArrayColumn(self._groups), column])
            groups, values = pairs.keys()
            return ArrayColumn(self._count(backend.numbers(groups).values, backend.valid(values)))
        if how == "median":
            return self._median(backend.floats(column))
        column = coded.plain(backend, column)
        if how in ("min", "max") and not isinstance(column, ArrayColumn):
            return self.extreme(column, column, how)
        running = totals.Totals(backend)
        running.size = self.size
        running.add_values(name, column, self._groups, [how])
        return totals.aggregate(running.arrays(), name, how, column.dtype, backend)

    def extreme(self, column: Column, ranks: Column, how: str) -> Column:
        """Return each group's value whose rank is the "min" or the "max"."""
        return self._end(column, self._sorted([ranks], []), is_last=how == "max")

    def _sorted(self, columns: Sequence[Column], falling: Sequence[bool]) -> Array:
        if not columns:
            return self._backend.group_order(self._groups, self.size)[0]
        return self._backend.sort_order([ArrayColumn(self._groups), *columns], [False, *falling])

    def _count(self, groups: Array, valid: Array | None) -> Array:
        counts = self._backend.xp.zeros(self.size, "int64")
        self._backend.reduce_at(
            "add", counts, groups, None if valid is None else valid.view("uint8")
        )
        return counts

    def _end(self, column: Column, order: Array, is_last: bool) -> Column:
        """Return each group's first or last value that is not null."""
        backend, offsets, valid = self._backend, self._offsets, self._backend.valid(column)
        if valid is not None:
            order, offsets = order[valid[order]], backend.offsets(self._count(self._groups, valid))
        places = offsets[1:] - 1 if is_last else offsets[:-1]
        if valid is None:
            return backend.take(column, backend.gather(order, places))
        filled = offsets[1:] > offsets[:-1]
        rows = backend.gather(order, backend.xp.where(filled, places, -1))
        return backend.take(column, backend.xp.where(filled, rows, -1), missing=True)

    def _median(self, values: Array) -> Column:
        column = ArrayColumn(values.astype("float64", copy=False))
        ordered = column.values[self._sorted([column], [])]
        counts, starts = self._count(self._groups, self._backend.valid(column)), self._offsets[:-1]
        low = ordered[starts + self._backend.xp.maximum(counts - 1, 0) // 2]
        return ArrayColumn(low / 2 + ordered[starts + counts // 2] / 2)
