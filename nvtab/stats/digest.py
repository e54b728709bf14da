"""Fingerprints of rows and their order that do not depend on how they are partitioned."""

from collections.abc import Sequence
from dataclasses import dataclass

from nvtab import dtypes
from nvtab.backend import Array, ArrayColumn, Backend, Batch, Column, ListColumn
from nvtab.stats.base import Statistic

State = tuple[int, ...]  # the rows, and sums of hashes


@dataclass(frozen=True)
class Digest(Statistic):
    """Gives a column's `rows`, a digest of its `values` in any order, and one of their `order`."""

    uses_positions = True

    def partial(self, batch: Batch) -> State:
        backend = batch.backend
        hashes = backend.hash(_hashable(batch[self.columns[0]], backend))
        weights = backend.hash(ArrayColumn(batch.positions))
        weights *= hashes
        return batch.num_rows, int(hashes.sum()), int(weights.sum())

    def merge(self, states: Sequence[State]) -> State:
        return tuple(sum(totals) % 2**64 for totals in zip(*states, strict=True))

    def finalize(self, state: State) -> dict[str, object]:
        return {"rows": state[0], "values": f"{state[1]:016x}", "order": f"{state[2]:016x}"}


@dataclass(frozen=True)
class RowsDigest(Digest):
    """One digest for several columns, as workflows saved in format 1 have it."""

    def partial(self, batch: Batch) -> State:
        columns = (_hashable(batch[name], batch.backend) for name in self.columns)
        hashes = batch.backend.hash_rows([ArrayColumn(batch.positions), *columns])
        return batch.num_rows, int(hashes.sum())

    def finalize(self, state: State) -> dict[str, object]:
        return {"rows": state[0], "digest": f"{state[1]:016x}"}


def _hashable(column: Column, backend: Backend) -> Column:
    if isinstance(column, ListColumn):
        hashes: Array = backend.hash(_hashable(column.values, backend))
        sums = backend.offsets(hashes.view("int64"))[column.offsets]
        return ArrayColumn(sums[1:] - sums[:-1])
    if dtypes.is_key(column.dtype):
        return column
    return ArrayColumn(backend.xp.zeros(len(column), "int8"), backend.valid(column))
