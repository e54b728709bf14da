"""The record that multiplies rows of two sparse matrices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nvtab.backend import Array, ArrayColumn, Backend, Batch, Column
from nvtab.graph.bound.base import Bound
from nvtab.stats.table import Table

# Matrix entries handled at a time, which bounds memory however dense the rows are.
_ENTRIES = 1 << 21


@dataclass(frozen=True)
class RowProduct(Bound):
    """left[a] · right[b] as float32, where the two `inputs` hold the row numbers a and b.

    `left` has lists of `columns` and `weights` by row. `right` has `weights` by flat place.
    """

    inputs: tuple[str, ...]
    output: str
    left: Table
    right: Table
    right_shape: tuple[int, int]

    @property
    def outputs(self) -> Sequence[str]:
        return (self.output,)

    def apply(self, batch: Batch) -> Mapping[str, Column]:
        backend, xp = batch.backend, batch.backend.xp
        ours = self.left.find([batch[self.inputs[0]]], backend)
        ids = backend.floats(batch[self.inputs[1]])
        valid = (ours >= 0) & (ids >= 0) & (ids < self.right_shape[0]) & (ids == xp.floor(ids))
        ours, theirs = xp.where(valid, ours, -1), xp.where(valid, ids, 0).astype("int64")
        lists: Any = self.left.column("columns", backend)
        entries = int(backend.gather(lists.lengths, ours).sum())
        size = max(_ENTRIES * len(ours) // max(entries, 1), 1)
        sums = xp.zeros(len(ours))
        for start in range(0, len(ours), size):
            rows = slice(start, start + size)
            self._add_products(sums[rows], ours[rows], theirs[rows], backend)
        return {self.output: ArrayColumn(sums.astype("float32"), valid)}

    def _add_products(self, sums: Array, ours: Array, theirs: Array, backend: Backend) -> None:
        columns: Any = backend.take(self.left.column("columns", backend), ours)
        weights: Any = backend.take(self.left.column("weights", backend), ours)
        owners = backend.repeat(backend.xp.arange(len(ours)), columns.offsets)
        cells = theirs[owners] * self.right_shape[1] + columns.values.values
        found = self.right.find([ArrayColumn(cells)], backend)
        matching = backend.gather(backend.floats(self.right.column("weights", backend)), found)
        backend.reduce_at("add", sums, owners, weights.values.values * matching)
