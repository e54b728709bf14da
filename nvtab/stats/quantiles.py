"""Quantiles that do not depend on how the data is partitioned."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from nvtab.backend import Array, ArrayColumn, Backend, Batch, ListColumn
from nvtab.backend.columns import flat_values
from nvtab.stats.base import Statistic

EXACT_DISTINCT = 65_536
# The sample is halved whenever it passes twice this size.
SAMPLE_SIZE = 1_000_000


@dataclass(frozen=True)
class _State:
    backend: Backend
    counted: tuple[Array, Array] | None  # distinct values and their counts, while they are few
    sample: Array
    draws: Array
    limit: int  # the sample is every value whose draw lies below this

    def __sizeof__(self) -> int:
        return self.sample.nbytes + self.draws.nbytes


@dataclass(frozen=True)
class Quantiles(Statistic):
    """The values that cut a column into `parts` equal shares, interpolated as in pandas.

    They are exact up to 65,536 distinct values or two million rows; beyond both, they come from
    over a million rows sampled by a hash of their position. Each is given as the two values
    around it, and how many parts of the way between them it lies. No values give no cuts.
    """

    parts: int

    uses_positions = True
    _is_kept = True  # quantiles cannot be merged, and ids that are cut by them must not change

    def partial(self, batch: Batch) -> _State:
        backend, column, places = batch.backend, batch[self.columns[0]], batch.positions
        if isinstance(column, ListColumn):
            within = backend.expand_ranges(backend.xp.zeros(len(column), "int64"), column.offsets)
            places = backend.repeat(places, column.offsets) + (within << 40)
        numbers = backend.numbers(flat_values(column))
        values, draws = numbers.values, backend.draw(places, 0, 2**32).astype("uint32")
        if (valid := backend.valid(numbers)) is not None:
            values, draws = values[valid], draws[valid]
        return _bounded(_State(backend, _counted(values, None, backend), values, draws, 2**32))

    def merge(self, states: Sequence[_State]) -> _State:
        backend, counted = states[0].backend, None
        join = backend.xp.concatenate
        if all(each := [state.counted for state in states]):
            values, counts = map(join, zip(*each, strict=True))
            counted = _counted(values, counts, backend)
        sample, draws = join([s.sample for s in states]), join([s.draws for s in states])
        return _bounded(_State(backend, counted, sample, draws, min(s.limit for s in states)))

    def finalize(self, state: _State) -> list[list[Any]]:
        xp = state.backend.xp
        if state.counted is None:
            values, ends = xp.sort(state.sample), xp.arange(1, len(state.sample) + 1)
        else:
            order = xp.argsort(state.counted[0])
            values, ends = state.counted[0][order], xp.cumsum(state.counted[1][order])
        cuts = []
        for part in range(1, self.parts) if len(values) else ():
            rank, rest = divmod((int(ends[-1]) - 1) * part, self.parts)
            rows = xp.searchsorted(ends, xp.asarray([rank, rank + bool(rest)]), side="right")
            cuts.append([*values[rows].tolist(), rest])
        return cuts


def interpolate(cut: Sequence[Any], parts: int) -> Fraction | float:
    """Return a cut's value, with no rounding."""
    low, high, rest = cut
    if float("inf") in (abs(low), abs(high)):
        return low if abs(low) >= abs(high) else high
    return Fraction(low) + (Fraction(high) - Fraction(low)) * Fraction(rest, parts)


def _counted(values: Array, weights: Array | None, backend: Backend) -> tuple[Array, Array] | None:
    column = ArrayColumn(values)
    index = backend.key_index([column.dtype])
    groups = index.add([column])
    if len(index) > EXACT_DISTINCT:
        return None
    counts = backend.xp.zeros(len(index), "int64")
    backend.reduce_at("add", counts, groups, weights)
    return backend.numbers(index.keys()[0]).values, counts


def _bounded(state: _State) -> _State:
    limit, kept = state.limit, state.draws <= state.limit - 1
    while limit > 1 and int(state.backend.xp.count_nonzero(kept)) > 2 * SAMPLE_SIZE:
        limit //= 2
        kept = state.draws < limit
    return _State(state.backend, state.counted, state.sample[kept], state.draws[kept], limit)
