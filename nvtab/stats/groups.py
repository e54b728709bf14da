"""Aggregates of some columns for each key of others. The key columns are named first."""

from dataclasses import dataclass

import pyarrow as pa

from nvtab.backend import Array, ArrayColumn, Backend, Batch, Column, ListColumn
from nvtab.stats.keyed import KeyedState, KeyedStatistic, Tally
from nvtab.stats.table import Table
from nvtab.stats.totals import ROWS, aggregate


@dataclass(frozen=True)
class _ByKey(KeyedStatistic):
    @property
    def measured(self) -> tuple[str, ...]:
        return self.columns[len(self.key_types) :]

    def number(self, tally: Tally, batch: Batch) -> Array:
        return tally.number([batch[name] for name in self.columns[: len(self.key_types)]])


@dataclass(frozen=True)
class GroupAggregates(_ByKey):
    """Gives a Table with each key's `rows`, and `{how}_{i}` for the i-th measured column."""

    value_types: tuple[pa.DataType, ...]
    aggregates: tuple[str, ...]

    def update(self, tally: Tally, batch: Batch) -> None:
        groups = self.number(tally, batch)
        tally.totals.add_rows(groups)
        for name in self.measured:
            tally.totals.add_values(name, batch[name], groups, self.aggregates)

    def finalize(self, state: KeyedState) -> Table:
        backend = state.keys.backend
        values: dict[str, Column] = {"rows": ArrayColumn(state.totals[ROWS])}
        for i, (name, dtype) in enumerate(zip(self.measured, self.value_types, strict=True)):
            for how in self.aggregates:
                values[f"{how}_{i}"] = aggregate(state.totals, name, how, dtype, backend)
        return Table.from_columns(list(state.keys.values()), values, backend)


@dataclass(frozen=True)
class FoldTotals(_ByKey):
    """Gives a `table` with the lists `count_{i}` and `sum_{i}`, which have an item for each fold,
    and the same two over all keys as `counts` and `sums`."""

    folds: int
    seed: int

    uses_positions = True

    @property
    def width(self) -> int:
        return self.folds

    def update(self, tally: Tally, batch: Batch) -> None:
        backend = batch.backend
        groups = backend.shift(self.number(tally, batch), 0, pa.int64())
        groups *= self.folds
        groups += fold_of(batch, self.folds, self.seed)
        for name in self.measured:
            tally.totals.add_values(name, batch[name], groups, ["mean"])

    def finalize(self, state: KeyedState) -> dict[str, object]:
        backend, values = state.keys.backend, {}
        overall: dict[str, list[list[float]]] = {"counts": [], "sums": []}
        offsets = backend.xp.arange(state.keys.num_rows + 1) * self.folds
        for i, name in enumerate(self.measured):
            for title, part in (("count", "count"), ("sum", "total")):
                totals = state.totals[name, part]
                values[f"{title}_{i}"] = ListColumn(offsets, ArrayColumn(totals))
                overall[f"{title}s"].append(_by_fold(totals, self.folds, backend))
        return {"table": Table.from_columns(list(state.keys.values()), values, backend), **overall}


def fold_of(batch: Batch, folds: int, seed: int) -> Array:
    return batch.backend.draw(batch.positions, seed, folds)


def _by_fold(totals: Array, folds: int, backend: Backend) -> list[float]:
    rows = totals.reshape(-1, folds)
    return backend.xp.einsum("ij->j", rows).tolist()  # `sum` is slow over so short a last axis
