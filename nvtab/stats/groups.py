"""Aggregates of some columns for each key of others. The key columns are named first."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab.backend import Array, ArrayColumn, Batch, Column, ListColumn
from nvtab.backend.columns import flat_values
from nvtab.stats.keyed import KeyedState, KeyedStatistic, Tally
from nvtab.stats.table import Table
from nvtab.stats.totals import ROWS, Arrays, aggregate, totals_behind


@dataclass(frozen=True)
class _ByKey(KeyedStatistic):
    @property
    def measured(self) -> tuple[str, ...]:
        return self.columns[len(self.key_types) :]

    def number(self, tally: Tally, batch: Batch) -> Array:
        return tally.number([batch[name] for name in self.key_columns])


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

    def totals_of(self, rows: Batch) -> Arrays:
        totals = {ROWS: rows.backend.numbers(rows["rows"]).values}
        for i, (name, dtype) in enumerate(zip(self.measured, self.value_types, strict=True)):
            aggregates = {how: rows[f"{how}_{i}"] for how in self.aggregates}
            totals |= totals_behind(aggregates, name, dtype, rows.backend)
        return totals


@dataclass(frozen=True)
class FoldTotals(_ByKey):
    """Gives a `table` of lists with an item for each fold: `rows`, `sum_{i}` for the i-th measured
    column and, only if that has nulls, its own `count_{i}`. `counts` and `sums` are over all keys.
    """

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
        tally.totals.add_rows(groups)
        for name in self.measured:
            tally.totals.add_sum(name, batch[name], groups)

    def finalize(self, state: KeyedState) -> dict[str, object]:
        backend, totals = state.keys.backend, state.totals
        cells = {"rows": totals[ROWS]}
        for i, name in enumerate(self.measured):
            cells[f"sum_{i}"] = totals[name, "total"]
            if (name, "nulls") in totals:
                cells[f"count_{i}"] = totals[ROWS] - totals[name, "nulls"]
        offsets = backend.xp.arange(state.keys.num_rows + 1) * self.folds
        lists = {name: ListColumn(offsets, ArrayColumn(each)) for name, each in cells.items()}
        # NumPy's `sum` is slow over so short a last axis.
        by_fold = {
            n: backend.xp.einsum("ij->j", c.reshape(-1, self.folds)).tolist()
            for n, c in cells.items()
        }
        numbers = range(len(self.measured))
        return {
            "table": Table.from_columns(list(state.keys.values()), lists, backend),
            "counts": [by_fold.get(f"count_{i}", by_fold["rows"]) for i in numbers],
            "sums": [by_fold[f"sum_{i}"] for i in numbers],
        }

    def totals_of(self, rows: Batch) -> Arrays:
        def cells(name: str) -> Array:
            return rows.backend.numbers(flat_values(rows[name])).values

        totals = {ROWS: cells("rows")}
        for i, name in enumerate(self.measured):
            totals[name, "total"] = cells(f"sum_{i}")
            if f"count_{i}" in rows:
                totals[name, "nulls"] = totals[ROWS] - cells(f"count_{i}")
        return totals

    def join_shards(self, results: Sequence[Any], join: Callable[[Sequence[Any]], Any]) -> Any:
        overall = {n: np.sum([r[n] for r in results], axis=0).tolist() for n in ("counts", "sums")}
        return {"table": join([result["table"] for result in results]), **overall}


def fold_of(batch: Batch, folds: int, seed: int) -> Array:
    return batch.backend.draw(batch.positions, seed, folds)
