"""The exact values that cut a column into shares, in two passes with little in memory."""

from collections.abc import Callable, Sequence

import numpy as np

from nvtab.backend import Array, Batch
from nvtab.engine.flow import Flow
from nvtab.engine.workers import Workers

_MARKS = 1024  # from each partition


def cuts_at(
    flow: Flow,
    name: str,
    words_of: Callable[[Batch], Array],
    shares: Sequence[float],
    workers: Workers,
) -> list[int]:
    """Return for each share the number below which the nearest possible share of rows lies.

    `words_of` gives a partition's values as uint64.
    """
    with flow.job(workers) as job:
        marks = flow.open(job, [name]).map(words_of).map(_marks).computed(job, "Splitting")
    values, weights = map(np.concatenate, zip(*marks, strict=True))
    if not len(values):
        return [0] * len(shares)
    order = np.argsort(values)
    values, reached = values[order], np.cumsum(weights[order])
    ranks = np.array(shares) * reached[-1]
    # Each partition may have rows before a value that no mark has counted yet.
    uncounted = sum(own.max(initial=0) for _, own in marks)
    lows, highs = np.searchsorted(reached, [ranks - uncounted - 1, ranks])
    spans = list(zip(values[lows], values[highs], strict=True))
    with flow.job(workers) as job:
        counted = flow.open(job, [name]).map(words_of).map(_counted, spans)
        by_span = zip(*counted.computed(job, "Splitting"), strict=True)
    return list(map(_nearest_cut, by_span, ranks))


def _marks(words: Array) -> tuple[np.ndarray, np.ndarray]:
    """Return evenly spaced values, and how many rows each is the greatest of."""
    stops = np.unique(np.arange(1, _MARKS + 1) * len(words) // _MARKS)
    stops = stops[stops > 0]
    return np.sort(words)[stops - 1], np.diff(stops, prepend=0)


def _counted(words: Array, spans: Sequence[tuple[int, int]]) -> list[tuple[int, Array, Array]]:
    """Return for each span the rows below it, and its distinct values with their counts."""
    return [
        (
            int((words < low).sum()),
            *np.unique(words[(low <= words) & (words <= high)], return_counts=True),
        )
        for low, high in spans
    ]


def _nearest_cut(parts: Sequence[tuple[int, Array, Array]], rank: float) -> int:
    below, values, counts = zip(*parts, strict=True)
    distinct, groups = np.unique(np.concatenate(values), return_inverse=True)
    before = np.cumsum([sum(below), *np.bincount(groups, np.concatenate(counts))])
    place = int(np.abs(before - rank).argmin())
    return int(distinct[place]) if place < len(distinct) else int(distinct[-1]) + 1
