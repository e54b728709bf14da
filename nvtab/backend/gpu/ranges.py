"""Searching and totalling ranges of sorted rows, in as many rounds as their lengths have bits."""

from collections.abc import Sequence
from typing import Any

from nvtab.backend.columns import Array
from nvtab.backend.range_totals import MERGES, Merging

_LEAST, _MOST = -(2**63), 2**63 - 1


def search(
    xp: Any, values: Array, targets: Array, shift: int, within: tuple[Array, Array] | None
) -> Array:
    targets = xp.clip(targets, _LEAST + max(shift, 0), _MOST + min(shift, 0)) - shift
    if within is None:
        return xp.searchsorted(values, targets).astype("int64")
    low, high = within
    for _ in range(int((high - low).max()).bit_length() if len(low) else 0):
        middle = (low + high) >> 1
        is_less = (low < high) & (values[xp.minimum(middle, len(values) - 1)] < targets)
        low, high = xp.where(is_less, middle + 1, low), xp.where(is_less, high, middle)
    return low


def total_ranges(
    xp: Any, how: Merging, parts: Sequence[Array], starts: Array, stops: Array
) -> list[Array]:
    """In round k, `spans` holds the totals of each run of 2**k rows."""

    def merged(a: Sequence[Array], b: Sequence[Array]) -> list[Array]:
        return list(MERGES[how](a, b)[: len(parts)])

    lengths, starts, spans = (stops - starts).ravel(), starts.ravel(), list(parts)
    totals = [xp.zeros(len(starts), "float64") for _ in parts]
    for bit in range(int(lengths.max()).bit_length() if len(lengths) else 0):
        size = 1 << bit
        is_due = (lengths & size) != 0
        rows = xp.where(is_due, starts + (lengths & (size - 1)), 0)
        longer = merged(totals, [span[rows] for span in spans])
        totals = [xp.where(is_due, new, old) for new, old in zip(longer, totals, strict=True)]
        spans = merged([span[:-size] for span in spans], [span[size:] for span in spans])
    return totals
