"""Count, mean, spread and range of a column of numbers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import pyarrow as pa

from nvtab.backend import Batch, CodedColumn, coded
from nvtab.backend.columns import flat_values
from nvtab.stats.base import Statistic

# The mean is a Fraction, and the least and greatest are integers, if floats would blur them.
State = tuple[int, Any, float, float, float]

# Values that lie further from zero than so many times their range count as far.
_FAR = 2**20


@dataclass(frozen=True)
class Moments(Statistic):
    """Gives `count`, `mean`, `std` (ddof=1), `squares` (centred), `min` and `max`.

    Nulls are skipped. What too few values leave undefined is NaN. Large integers that differ by
    little also get a `mean_error`, which is what rounding took from the mean, and an exact range.
    """

    def partial(self, batch: Batch) -> State:
        backend, values, counts = batch.backend, flat_values(batch[self.columns[0]]), None
        if isinstance(values, CodedColumn):
            counted = coded.counted(backend, values)
            values, counts = counted.entries, counted.counts
        state = backend.moments(backend.floats(values), counts)
        are_whole = pa.types.is_integer(values.dtype) or getattr(values.dtype, "scale", 1) == 0
        if not are_whole or not _is_far(state):
            return state
        origin, distances = int(state[3]), backend.distances(values, state[3])
        count, mean, squares, least, greatest = backend.moments(distances, counts)
        return count, origin + Fraction(mean), squares, origin + int(least), origin + int(greatest)

    def merge(self, states: Sequence[State]) -> State:
        filled = [state for state in states if state[0]] or states[:1]
        count, mean, squares, least, greatest = filled[0]
        # Centred sums: raw sums of squares cancel to nonsense on timestamps.
        for more, their_mean, their_squares, their_least, their_greatest in filled[1:]:
            gap, share = their_mean - mean, more / (count + more)
            squares += their_squares + gap * gap * count * share
            mean += Fraction(gap * share) if isinstance(gap, Fraction) else gap * share
            count += more
            least, greatest = min(least, their_least), max(greatest, their_greatest)
        return count, mean, squares, least, greatest

    def finalize(self, state: State) -> dict[str, Any]:
        count, mean, squares, least, greatest = state
        is_exact = isinstance(mean, Fraction) and _is_far(state)
        if least == greatest:
            mean, squares = least, 0.0
        std = math.sqrt(max(squares, 0.0) / (count - 1)) if count > 1 else math.nan
        result = {"count": count, "mean": float(mean), "std": std, "squares": squares}
        if not is_exact:
            return {**result, "min": float(least), "max": float(greatest)}
        error = float(mean - Fraction(float(mean)))
        return {**result, "min": least, "max": greatest, "mean_error": error}

    def resume(self, result: dict[str, Any]) -> State:
        mean = result["mean"]
        if "mean_error" in result:
            mean = Fraction(mean) + Fraction(result["mean_error"])
        return result["count"], mean, result["squares"], result["min"], result["max"]


def _is_far(state: State) -> bool:
    count, mean, _, least, greatest = state
    return count > 0 and abs(mean) > _FAR * (greatest - least + 1)
