"""Elementwise arithmetic, moments and grouped reductions."""

import math

import numpy as np
from numpy import uint64

from nvtab.backend.cpu.kernels.jit import helper, kernel, load_like, prefetch, scratch

_AHEAD = 32
_BLOCK = 512
_CACHED_TOTALS = 1 << 16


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
    steps: np.ndarray,
    small_logs: np.ndarray,
    out: np.ndarray,
) -> int:
    """Apply each Rescaling to its equal share. Returns how many values have no logarithm."""
    undefined, block, size = 0, scratch(_BLOCK, np.float64), len(values) // len(steps)
    blocks = (size + _BLOCK - 1) // _BLOCK
    # A loop for each step over a small block, as the compiler vectorises only simple loops.
    for number in range(len(steps) * blocks):
        lane, done = number // blocks, number % blocks * _BLOCK
        start, count = lane * size + done, _BLOCK if done + _BLOCK < size else size - done
        fill, low, high = steps[lane, 0], steps[lane, 1], steps[lane, 2]
        takes_log, centre, spread = steps[lane, 3] != 0, steps[lane, 4], steps[lane, 5]
        for i in range(count):
            block[i] = values[uint64(start + i)]
        for i in range(count if len(valid) else 0):
            x = block[i]
            block[i] = x if valid[uint64(start + i)] else np.nan
        for i in range(count):
            x = block[i]
            x = x if x == x else fill
            x = low if x < low else x
            block[i] = high if x > high else x
        for i in range(count if takes_log else 0):
            x = block[i]
            if 0.0 <= x < len(small_logs) and np.int64(x) == x:
                block[i] = small_logs[uint64(np.int64(x))]
            elif x <= -1.0:
                block[i], undefined = np.nan, undefined + 1
            else:  # 1 + x would round a tiny x away, for which the series is exact enough
                block[i] = np.float32(x - 0.5 * x * x if -1e-5 < x < 1e-5 else math.log(x + 1.0))
        for i in range(count):
            out[uint64(start + i)] = (block[i] - centre) / spread
    return undefined


@kernel("out")
def buckets(values: np.ndarray, edges: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    """Count the lane's edges that are at most each value. NaN gets one more than there are."""
    for lane in range(out.shape[0]):
        first, stop = offsets[lane], offsets[lane + 1]
        for i in range(out.shape[1]):
            x, low, high = values[uint64(lane * out.shape[1] + i)], first, stop
            while low < high:
                middle = (low + high) >> 1
                if edges[uint64(middle)] <= x:
                    low = middle + 1
                else:
                    high = middle
            out[lane, i] = (low if x == x else stop + 1) - first


@kernel("out")
def gather_lanes(
    addresses: np.ndarray, absent: np.ndarray, rows: np.ndarray, out: np.ndarray
) -> None:
    for lane in range(out.shape[0]):
        for i in range(out.shape[1]):
            row = rows[lane, i]
            out[lane, i] = load_like(out, addresses[lane], row) if row >= 0 else absent[lane]


@kernel(reorder_sums=True)
def centred_sums(
    values: np.ndarray, weights: np.ndarray, centre: float
) -> tuple[int, float, float]:
    """The count, and the sums of x - centre and of its square. No weights means ones."""
    count, total, squares = 0, 0.0, 0.0
    for i in range(len(values)):
        weight, gap = weights[i] if len(weights) else 1, np.float64(values[i]) - centre
        known = gap if gap == gap else 0.0
        count += weight if values[i] == values[i] else 0
        total += weight * known
        squares += weight * known * known
    return count, total, squares


@helper
def _fetched_rows(totals: np.ndarray, groups: np.ndarray) -> int:
    """Fetching ahead pays only if the totals are too many for the cache."""
    return len(groups) - _AHEAD if len(totals) > _CACHED_TOTALS else 0


@kernel("totals")
def count_at(totals: np.ndarray, groups: np.ndarray) -> None:
    fetched = _fetched_rows(totals, groups)
    for i in range(len(groups)):
        if i < fetched:
            prefetch(totals, np.int64(groups[uint64(i + _AHEAD)]))
        totals[uint64(groups[i])] += 1


@kernel("totals")
def add_at(totals: np.ndarray, groups: np.ndarray, values: np.ndarray) -> None:
    fetched = _fetched_rows(totals, groups)
    for i in range(len(groups)):
        if i < fetched:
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
