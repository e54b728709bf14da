"""TargetEncoding's records: smoothed means by key, and the folds that they leave out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import Array, ArrayColumn, Backend, Batch, Column
from nvtab.backend.columns import flat_values
from nvtab.graph.bound.base import Bound
from nvtab.graph.bound.lookups import Keyed
from nvtab.stats.groups import fold_of
from nvtab.stats.table import Table

_MOST_KEYS_PER_ROW = 8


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
        backend = batch.backend
        folds = None if self.fold_seed is None else fold_of(batch, self.folds, self.fold_seed)
        rows, table = self._look_up(batch)
        if table is not self.table or len(table) > _MOST_KEYS_PER_ROW * batch.num_rows:
            return self._means(table, rows, folds, backend)
        # One look into a table of means costs less than one into each table of totals.
        cells = backend.shift(rows, 1, pa.int64())
        if folds is not None:
            cells *= self.folds
            cells += folds
        means = self.means_by_key(table, backend)
        return {name: backend.take(column, cells) for name, column in means.items()}

    def means_by_key(self, table: Table, backend: Backend) -> Mapping[str, ArrayColumn]:
        """Return the means for an unseen key and then for each of the table's, fold by fold."""
        recipe = (backend.name, self.targets, self.smoothing, self.fold_seed is None, self.dtype)
        return table.derived(repr(recipe), lambda: self._all_means(table, backend))

    def _all_means(self, table: Table, backend: Backend) -> Mapping[str, Column]:
        xp, rows = backend.xp, backend.xp.arange(-1, len(table), dtype="int32")
        if self.fold_seed is None:
            return self._means(table, rows, None, backend)
        folds = xp.tile(xp.arange(self.folds), len(rows))
        return self._means(table, xp.repeat(rows, self.folds), folds, backend)

    def _means(
        self, table: Table, rows: Array, folds: Array | None, backend: Backend
    ) -> Mapping[str, Column]:
        smoothing = self.smoothing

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
class Folds(Bound):
    """The fold that TargetMeans leaves out for each row, as int32. With no `fold_seed`, null."""

    output: str
    folds: int
    fold_seed: int | None

    @property
    def outputs(self) -> Sequence[str]:
        return (self.output,)

    def apply(self, batch: Batch) -> Mapping[str, Column]:
        if self.fold_seed is None:
            return {self.output: batch.backend.nulls(pa.int32(), batch.num_rows)}
        return {
            self.output: ArrayColumn(fold_of(batch, self.folds, self.fold_seed).astype("int32"))
        }
