"""The kernels for ranges of sorted rows, with their allocation."""

from collections.abc import Sequence

import numpy as np

from nvtab.backend.cpu.kernels import ranges
from nvtab.backend.cpu.memory import allocate
from nvtab.backend.range_totals import MERGES, Merging

_NUMBERS = {how: number for number, how in enumerate(MERGES)}
_FEW = 100  # values, which are quicker to sum than to look through


def search(
    values: np.ndarray,
    targets: np.ndarray,
    shifts: Sequence[int] = (0,),
    within: tuple[np.ndarray, np.ndarray] | None = None,
) -> np.ndarray:
    out = allocate(len(shifts) * len(targets), "int64").reshape(len(shifts), len(targets))
    for number, shift in enumerate(shifts):
        if within is None:
            ranges.search_all(values, targets, shift, out[number])
        else:
            ranges.search(values, *within, targets, shift, out[number])
    return out


def sum_ranges(values: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    out = allocate(starts.size, "int64")
    if len(values) > _FEW and values.min() == values.max() == 1:  # a count, with no nulls
        np.subtract(stops, starts, out=out.reshape(starts.shape))
    else:
        before = allocate(len(values) + 1, "int64")
        ranges.sum_ranges(values, starts, stops, before, out.reshape(starts.shape))
    return out


def total_ranges(
    how: Merging, parts: Sequence[np.ndarray], starts: np.ndarray, stops: np.ndarray
) -> list[np.ndarray]:
    width, size = 2 if how == "sums" else 4, len(parts[0])
    tails = allocate(width * size, "float64").reshape(width, size)
    out = allocate(width * starts.size, "float64").reshape(width, starts.size)
    four = [*parts, *parts][:4]
    ranges.total_ranges(_NUMBERS[how], *four, starts, stops, tails, out)
    return [out[number] for number in range(len(parts))]
