"""How many distinct values a column has, in little memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from nvtab.backend import Array, ArrayColumn, Backend, Batch
from nvtab.backend.columns import flat_values
from nvtab.stats.base import Statistic

EXACT_COUNT = 65_536


@dataclass(frozen=True)
class DistinctCount(Statistic):
    """Gives `count`, without null, and `is_exact`.

    It keeps the least 65,536 distinct hashes. Beyond that many values, how densely those lie gives
    an estimate with a standard error of 0.4%.
    """

    def partial(self, batch: Batch) -> tuple[Backend, Array]:
        backend, values = batch.backend, flat_values(batch[self.columns[0]])
        if pa.types.is_decimal(values.dtype):  # as keys, they have only 64 bits
            values = backend.cast(values, pa.string())
        index = backend.key_index([values.dtype])
        index.add([values])
        (distinct,) = index.keys()
        if isinstance(distinct, ArrayColumn):  # the hash of a time leaves out its nanoseconds
            distinct = ArrayColumn(distinct.values, distinct.valid)
        hashes, valid = backend.hash(distinct), backend.valid(distinct)
        return _least(backend, hashes if valid is None else hashes[valid])

    def merge(self, states: Sequence[tuple[Backend, Array]]) -> tuple[Backend, Array]:
        backend = states[0][0]
        index = backend.key_index([ArrayColumn(states[0][1]).dtype])
        for _, hashes in states:
            index.add([ArrayColumn(hashes)])
        return _least(backend, backend.numbers(index.keys()[0]).values)

    def finalize(self, state: tuple[Backend, Array]) -> dict[str, Any]:
        hashes = state[1]
        if len(hashes) <= EXACT_COUNT:
            return {"count": len(hashes), "is_exact": True}
        return {"count": math.ceil(EXACT_COUNT * 2**64 / int(hashes.max())), "is_exact": False}


def _least(backend: Backend, hashes: Array) -> tuple[Backend, Array]:
    if len(hashes) > EXACT_COUNT + 1:
        hashes = backend.xp.partition(hashes, EXACT_COUNT)[: EXACT_COUNT + 1].copy()
    return backend, hashes
