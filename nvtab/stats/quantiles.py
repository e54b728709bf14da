"""Quantiles that do not depend on how the data is partitioned."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from nvtab.backend import Array, ArrayColumn, Backend, Batch, ListColumn
from nvtab.backend.columns import flat_values
from nvtab.backend.gpu.spilling import MayBeOnDevice
from nvtab.stats.base import Statistic

EXACT_DISTINCT = 65_536
# The sample is halved whenever it passes twice this size.
SAMPLE_SIZE = 1_000_000


@dataclass(frozen=True)
class _State(MayBeOnDevice):
    backend: Backend
    counted: tuple[Array, Array] | None  # distinct values and their counts, while they are few
    sample: Array
    draws: Array
    limit: int  # the sample is every value whose draw lies below this
    size: int  # how many values there were, nulls included
    range: list[Any]  # the least and greatest of them all, if there are any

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
        ends = [values.min().item(), values.max().item()] if len(values) else []
        counted = _counted(values, None, backend)
        return _bounded(_State(backend, counted, values, draws, 2**32, len(numbers), ends))

    def merge(self, states: Sequence[_State]) -> _State:
        backend, counted = states[0].backend, None
        join = backend.xp.concatenate
        if all(each := [state.counted for state in states]):
            values, counts = map(join, zip(*each, strict=True))
            counted = _counted(values, counts, backend)
        sample, draws = join([s.sample for s in states]), join([s.draws for s in states])
        limit, size = min(s.limit for s in states), sum(s.size for s in states)
        ends = sorted(end for state in states for end in state.range)
        return _bounded(_State(backend, counted, sample, draws, limit, size, ends[:1] + ends[-1:]))

    def finalize(self, state: _State) -> Any:
        ordered, cuts = _Ordered(state), []
        for part in range(1, self.parts) if ordered.count else ():
            rank, rest = divmod((ordered.count - 1) * part, self.parts)
            cuts.append([*ordered.at([rank, rank + bool(rest)]), rest])
        return cuts


@dataclass(frozen=True)
class QuantilesAndRange(Quantiles):
    """Gives the `cuts`, and as `range` the exact least and greatest value, if there are any."""

    def finalize(self, state: _State) -> dict[str, list[Any]]:
        return {"cuts": super().finalize(state), "range": state.range}


@dataclass(frozen=True)
class QuantileGrid(Quantiles):
    """Gives the quantiles as floats, from the exact least value to the exact greatest.

    There are `parts` + 1, but no more than there were values and nulls; and none without values.
    """

    def finalize(self, state: _State) -> list[float]:
        ordered, size = _Ordered(state), min(self.parts + 1, state.size)
        if not ordered.count:
            return []
        # Rounded step by step as scikit-learn's percentiles are. The last digit decides whether a
        # quantile belongs to a tie, and so moves that tie's share by half a step.
        ranks = (ordered.count - 1) * (np.linspace(0, 1, size) * 100 / 100)
        below = ranks.astype("int64")
        above, way = np.minimum(below + 1, ordered.count - 1), ranks - below
        low, high = (np.array(ordered.at(each), "float64") for each in (below, above))
        with np.errstate(invalid="ignore", over="ignore"):  # the op refuses such a range
            grid = np.where(way < 0.5, low + (high - low) * way, high - (high - low) * (1 - way))
        grid[-1], grid[0] = state.range[::-1]
        return grid.tolist()


class _Ordered:
    """A state's values in rising order: all of them, or else its sample."""

    def __init__(self, state: _State) -> None:
        xp = self._xp = state.backend.xp
        if state.counted is None:
            self._values, self._ends = xp.sort(state.sample), None
            self.count = len(self._values)
        else:
            values, counts = state.counted
            order = xp.argsort(values)
            self._values, self._ends = values[order], xp.cumsum(counts[order])
            self.count = int(counts.sum())

    def at(self, ranks: Any) -> list[Any]:
        rows = self._xp.asarray(ranks)
        if self._ends is not None:
            rows = self._xp.searchsorted(self._ends, rows, side="right")
        return self._values[rows].tolist()


def interpolate(cut: Sequence[Any], parts: int) -> Fraction | float:
    """Return a cut's value, with no rounding."""
    low, high, rest = cut
    if float("inf") in (abs(low), abs(high)):
        return low if abs(low) >= abs(high) else high
    return Fraction(low) + (Fraction(high) - Fraction(low)) * Fraction(rest, parts)


def _counted(values: Array, weights: Array | None, backend: Backend) -> tuple[Array, Array] | None:
    column = ArrayColumn(values)
    index = backend.key_index([column.dtype])
    if len(values) > 4 * EXACT_DISTINCT:  # most columns with too many values show it early
        index.add([ArrayColumn(values[: 2 * EXACT_DISTINCT])])
        if len(index) > EXACT_DISTINCT:
            return None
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
    if kept.all():
        return replace(state, limit=limit)
    rows = state.backend.xp.flatnonzero(kept)  # quicker than a mask that has no pattern
    return replace(state, sample=state.sample[rows], draws=state.draws[rows], limit=limit)
