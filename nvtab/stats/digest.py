"""A fingerprint of rows and their order that does not depend on how they are partitioned."""

from collections.abc import Sequence
from dataclasses import dataclass

from nvtab import dtypes
from nvtab.backend import Array, ArrayColumn, Backend, Batch, Column, ListColumn
from nvtab.stats.base import Statistic


@dataclass(frozen=True)
class Digest(Statistic):
    uses_positions = True

    def partial(self, batch: Batch) -> tuple[int, int]:
        backend = batch.backend
        parts = [
            ArrayColumn(batch.positions),
            *(_hashable(batch[n], backend) for n in self.columns),
        ]
        return batch.num_rows, int(backend.hash_rows(parts).sum())

    def merge(self, states: Sequence[tuple[int, int]]) -> tuple[int, int]:
        return sum(rows for rows, _ in states), sum(total for _, total in states) % 2**64

    def finalize(self, state: tuple[int, int]) -> dict[str, object]:
        return {"rows": state[0], "digest": f"{state[1]:016x}"}


def _hashable(column: Column, backend: Backend) -> Column:
    if isinstance(column, ListColumn):
        hashes: Array = backend.hash(_hashable(column.values, backend))
        sums = backend.offsets(hashes.view("int64"))[column.offsets]
        return ArrayColumn(sums[1:] - sums[:-1])
    if dtypes.is_key(column.dtype):
        return column
    return ArrayColumn(backend.xp.zeros(len(column), "int8"), backend.valid(column))
