"""Searching and totalling ranges of sorted rows. Both are quickest when ranges move forwards."""

from typing import Any

import numpy as np
from numpy import uint64

from nvtab.backend import range_totals
from nvtab.backend.cpu.kernels.jit import helper, kernel

_LEAST, _MOST = -(2**63), 2**63 - 1
_BLOCK = 256
_NEAR = 8
_sums, _spreads, _greatest = map(helper, range_totals.MERGES.values())


@helper
def _shifted(target: int, shift: int) -> int:
    return (max(target, _LEAST + shift) if shift >= 0 else min(target, _MOST + shift)) - shift


@helper
def _bisect(values: np.ndarray, low: int, size: int, target: int) -> int:
    while size > 1:
        half = size >> 1
        low += half * (values[uint64(low + half - 1)] < target)
        size -= half
    return low + (size == 1 and values[uint64(low)] < target)


@helper
def _belongs_at(values: np.ndarray, row: int, start: int, target: int) -> bool:
    is_beyond = (row == start) | (values[uint64(max(row - 1, 0))] < target)
    return is_beyond & (values[uint64(row)] >= target)


@helper
def _gallop(values: np.ndarray, at: int, stop: int, target: int) -> int:
    if at + _NEAR <= stop:
        passed = 0
        for ahead in range(_NEAR):  # with no branch, as no count of rows is the usual one
            passed += values[uint64(at + ahead)] < target
        if passed < _NEAR:
            return at + passed
    step = 1
    while at + step <= stop and values[uint64(at + step - 1)] < target:
        at += step
        step += step
    return _bisect(values, at, min(step - 1, stop - at), target)


@kernel("out")
def search_all(values: np.ndarray, targets: np.ndarray, shift: int, out: np.ndarray) -> None:
    """A block of targets takes each step together, so that none waits for a load or a branch."""
    for first in range(0, len(targets), _BLOCK):
        block, size = range(first, min(first + _BLOCK, len(targets))), len(values)
        for i in block:
            out[uint64(i)] = 0
        while size:
            half = (size + 1) >> 1
            for i in block:
                low, target = out[uint64(i)], _shifted(targets[uint64(i)], shift)
                out[uint64(i)] = low + half * (values[uint64(low + half - 1)] < target)
            size >>= 1


@kernel("out")
def search(
    values: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    targets: np.ndarray,
    shift: int,
    out: np.ndarray,
) -> None:
    """Go on from the last answer, which is mostly a few rows away at most."""
    at, last_start, last_stop, last_target = 0, -1, -1, 0
    for i in range(len(targets)):
        start, stop, target = starts[i], stops[i], _shifted(targets[i], shift)
        if shift == 0 and start <= i < stop and _belongs_at(values, i, start, target):
            at = i  # as when rows look for their own times
        else:
            goes_on = (start == last_start) & (stop == last_stop) & (target >= last_target)
            at = _gallop(values, at if goes_on else start, stop, target)
        out[i], last_start, last_stop, last_target = at, start, stop, target


@kernel("before", "out")
def sum_ranges(
    values: np.ndarray, starts: np.ndarray, stops: np.ndarray, before: np.ndarray, out: np.ndarray
) -> None:
    before[0] = total = 0
    for row in range(len(values)):
        total += values[row]
        before[row + 1] = total
    for window in range(len(starts)):
        for i in range(len(stops)):
            out[window, i] = before[uint64(stops[i])] - before[uint64(starts[window, i])]


@helper
def _merged(how: int, a: Any, b: Any) -> Any:
    if how == 0:
        return _sums(a, b)
    return _spreads(a, b) if how == 1 else _greatest(a, b)


@helper
def _total_ranges(
    how: int, parts: Any, starts: np.ndarray, stops: np.ndarray, tails: np.ndarray, out: np.ndarray
) -> None:
    """A range is a tail of the rows from `base` to `middle`, and the `head` from there to `end`.

    The tails are totalled afresh only once a range starts beyond them, so each row is read twice.
    """
    nothing = head = (0.0, 0.0, 0.0, 0.0)
    base = middle = end = 0
    for window in range(len(starts)):
        for i in range(len(stops)):
            start, stop, total = starts[window, i], stops[i], nothing
            if start < stop:
                if start >= middle or start < base or stop < end:
                    base, middle, end, head = start, stop, stop, nothing
                    for row in range(stop - 1, start - 1, -1):
                        total = _merged(how, _row(parts, uint64(row)), total)
                        _store(how, tails, uint64(row - base), total)
                while end < stop:
                    head = _merged(how, head, _row(parts, uint64(end)))
                    end += 1
                total = _merged(how, _stored(how, tails, uint64(start - base)), head)
            _store(how, out, uint64(window * len(stops) + i), total)


@helper
def _row(parts: Any, at: uint64) -> Any:
    return parts[0][at], parts[1][at], parts[2][at], parts[3][at]


@helper
def _store(how: int, totals: np.ndarray, at: uint64, total: Any) -> None:
    totals[0, at], totals[1, at] = total[0], total[1]
    if how:
        totals[2, at], totals[3, at] = total[2], total[3]


@helper
def _stored(how: int, totals: np.ndarray, at: uint64) -> Any:
    if how:
        return totals[0, at], totals[1, at], totals[2, at], totals[3, at]
    return totals[0, at], totals[1, at], 0.0, 0.0


@kernel("tails", "out")
def total_ranges(
    how: int,
    first: np.ndarray,
    second: np.ndarray,
    third: np.ndarray,
    fourth: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    tails: np.ndarray,
    out: np.ndarray,
) -> None:
    """`how` is a place in `MERGES`. Sums fill two rows of `tails` and `out`, and the rest four."""
    parts = (first, second, third, fourth)
    if how == 0:  # a loop of its own, without the parts that sums do not have
        _total_ranges(0, parts, starts, stops, tails, out)
    else:
        _total_ranges(how, parts, starts, stops, tails, out)
