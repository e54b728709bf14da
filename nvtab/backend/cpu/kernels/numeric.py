"""Elementwise arithmetic, moments and grouped reductions."""

import math
from typing import Any

import numpy as np
from numpy import uint64

from nvtab.backend.cpu.kernels.jit import kernel, prefetch

_AHEAD = 16


@kernel("out")
def fill_masked(values: np.ndarray, valid: np.ndarray, fill: np.ndarray, out: np.ndarray) -> None:
    other = fill[0]
    for i in range(len(values)):
        value = values[i]
        out[i] = value if valid[i] else other


@kernel("out")
def rescale(
    values: np.ndarray,
    valid: np.ndarray,
    fill: float,
    low: float,
    high: float,
    takes_log: bool,
    centre: float,
    spread: float,
    small_logs: np.ndarray,
    out: np.ndarray,
) -> int:
    """Apply a Rescaling. Returns how many values have no logarithm."""
    undefined = 0
    for i in range(len(values)):
        x: Any = np.float64(values[i])
        x = x if (x == x) & (valid[i] if len(valid) else True) else fill
        x = low if x < low else x
        x = high if x > high else x
        if takes_log:
            if 0.0 <= x < len(small_logs) and np.int64(x) == x:
                x = small_logs[uint64(np.int64(x))]
            elif x <= -1.0:
                x, undefined = np.nan, undefined + 1
            else:  # 1 + x would round a tiny x away, for which the series is exact enough
                x = np.float32(x - 0.5 * x * x if -1e-5 < x < 1e-5 else math.log(x + 1.0))
        out[i] = (x - centre) / spread
    return undefined


@kernel(reorder_sums=True)
def count_and_sum(values: np.ndarray) -> tuple[int, float]:
    count, total = 0, 0.0
    for i in range(len(values)):
        value = np.float64(values[i])
        known = value == value
        count += known
        total += value if known else 0.0
    return count, total


@kernel(reorder_sums=True)
def centred_sums(values: np.ndarray, centre: float) -> tuple[float, float]:
    """The sums of x - centre and of its square."""
    total, squares = 0.0, 0.0
    for i in range(len(values)):
        gap = np.float64(values[i]) - centre
        known = gap if gap == gap else 0.0
        total += known
        squares += known * known
    return total, squares


@kernel("totals")
def count_at(totals: np.ndarray, groups: np.ndarray) -> None:
    for i in range(len(groups)):
        totals[uint64(groups[i])] += 1


@kernel("totals")
def add_at(totals: np.ndarray, groups: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(groups)):
        if i + _AHEAD < len(groups):
            prefetch(totals, np.int64(groups[uint64(i + _AHEAD)]))
        if values[i] == values[i]:
            totals[uint64(groups[i])] += values[i]


@kernel("totals")
def min_at(totals: np.ndarray, groups: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(groups)):
        if values[i] < totals[uint64(groups[i])]:
            totals[uint64(groups[i])] = values[i]


@kernel("totals")
def max_at(totals: np.ndarray, groups: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(groups)):
        if values[i] > totals[uint64(groups[i])]:
            totals[uint64(groups[i])] = values[i]


@kernel("totals")
def first_at(totals: np.ndarray, groups: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(groups)):
        group = uint64(groups[i])
        if totals[group] != totals[group]:
            totals[group] = values[i]


@kernel("out")
def shift(integers: np.ndarray, amount: int, out: np.ndarray) -> None:
    for i in range(len(integers)):
        out[i] = integers[i] + amount


@kernel("out")
def sum_rows(
    cells: np.ndarray,
    unrolled: tuple[int, ...],
    width: int,
    rows: np.ndarray,
    skipped: np.ndarray,
    out: np.ndarray,
) -> None:
    """A tuple's length is known to the compiler: one as long as a row unrolls its sum."""
    width = len(unrolled) if len(unrolled) > 1 else width
    for i in range(len(rows)):
        if i + _AHEAD < len(rows):
            ahead = np.int64(rows[uint64(i + _AHEAD)]) * width
            prefetch(cells, ahead)
            prefetch(cells, ahead + width - 1)
        total, start = 0.0, np.int64(rows[i]) * width
        if start >= 0:
            skip = skipped[i] if len(skipped) else width
            # Stepping over the cell, rather than testing for it, leaves no branch to mispredict.
            for j in range(width - 1):
                total += cells[uint64(start + j + (j >= skip))]
            if skip == width:
                total += cells[uint64(start + width - 1)]
        out[i] = total
