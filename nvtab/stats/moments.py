"""Count, mean, spread and range of a column of numbers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nvtab.backend import Batch, CodedColumn, coded
from nvtab.backend.columns import flat_values
from nvtab.stats.base import Statistic

State = tuple[int, float, float, float, float]


@dataclass(frozen=True)
class Moments(Statistic):
    """Gives `count`, `mean`, `std` (ddof=1), `squares` (centred), `min` and `max`.

    Nulls are skipped. What too few values leave undefined is NaN.
    """

    def partial(self, batch: Batch) -> State:
        backend, values = batch.backend, flat_values(batch[self.columns[0]])
        if not isinstance(values, CodedColumn):
            return backend.moments(backend.floats(values))
        values = coded.counted(backend, values)
        return backend.moments(backend.floats(values.entries), values.counts)

    def merge(self, states: Sequence[State]) -> State:
        filled = [state for state in states if state[0]] or states[:1]
        count, mean, squares, least, greatest = filled[0]
        # Centred sums: raw sums of squares cancel to nonsense on timestamps.
        for more, their_mean, their_squares, their_least, their_greatest in filled[1:]:
            gap, share = their_mean - mean, more / (count + more)
            squares += their_squares + gap * gap * count * share
            mean += gap * share
            count += more
            least, greatest = min(least, their_least), max(greatest, their_greatest)
        return count, mean, squares, least, greatest

    def finalize(self, state: State) -> dict[str, Any]:
        count, mean, squares, least, greatest = state
        if least == greatest:
            mean, squares = least, 0.0
        std = math.sqrt(max(squares, 0.0) / (count - 1)) if count > 1 else math.nan
        extremes = {"min": least, "max": greatest}
        return {"count": count, "mean": mean, "std": std, "squares": squares, **extremes}

    def resume(self, result: dict[str, Any]) -> State:
        return result["count"], result["mean"], result["squares"], result["min"], result["max"]
