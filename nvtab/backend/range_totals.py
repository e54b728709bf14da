"""Merging the totals of two adjacent runs of rows, from which a window's totals are built.

A window is never the difference of two running totals, so rows outside it leave no rounding error.
Totals are four floats, and zeros stand for no rows. The arithmetic has no branches, so the same
functions are compiled for single values on the CPU and run on whole arrays on a GPU.
"""

from typing import Any, Literal

Merging = Literal["sums", "spreads", "greatest"]


def sums(a: Any, b: Any) -> Any:
    """Merge a sum, and what rounding has taken from it."""
    total = a[0] + b[0]
    from_b = total - a[0]
    lost = (a[0] - (total - from_b)) + (b[0] - from_b)
    return total, a[1] + b[1] + lost, 0.0, 0.0


def spreads(a: Any, b: Any) -> Any:
    """Merge a count, the first value, the mean's distance from that, and centred squares."""
    count, first = a[0] + b[0], a[1] + (a[0] == 0) * b[1]
    gap = (b[1] - first) + (b[2] - a[2])
    drift = gap * (b[0] / (count + (count == 0)))
    return count, first, a[2] + drift, a[3] + b[3] + drift * gap * a[0]


def greatest(a: Any, b: Any) -> Any:
    """Merge the two halves of the greatest word, and its row. All three are small whole numbers."""
    is_b = (b[0] > a[0]) | ((b[0] == a[0]) & (b[1] > a[1]))
    return (
        a[0] + is_b * (b[0] - a[0]),
        a[1] + is_b * (b[1] - a[1]),
        a[2] + is_b * (b[2] - a[2]),
        0.0,
    )


MERGES = {"sums": sums, "spreads": spreads, "greatest": greatest}
