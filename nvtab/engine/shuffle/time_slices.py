"""Which partition gets which keys, and for a key too large for one, which slice of its time.

Rows are ordered by the hash of their key, their time and their source, and cut into even parts.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from nvtab.backend import Array, ArrayColumn, Backend, Batch, host_backend
from nvtab.backend.columns import all_valid
from nvtab.engine.shuffle.borders import SOURCE, borders_in, weights_of

HASH, TIME = "\0hash", "\0time"
_LAST = 2**63 - 1


@dataclass(frozen=True)
class TimeSlices:
    """Border i lies between partitions i and i + 1. Unless it `cuts` its key, it follows that.

    `edges` are the distances by which rows look back. A slice gets a copy of each row that one of
    its own rows' edges may fall next to. All its rows see any other row alike, so that row can
    reach it condensed.

    Say that a key is cut at times 100, 200 and 300, and that its window is 150. The slice from 300
    on gets copies of the rows from 150 on. Older ones lie before all its windows, and would be in
    every one that has no lower edge, so their totals are enough. Rows at a border's very time may
    lie on both sides of it, so they too are seen only condensed.
    """

    hashes: np.ndarray
    times: np.ndarray
    sources: np.ndarray
    cuts: np.ndarray
    edges: Sequence[int]
    count: int

    @staticmethod
    def of(samples: Sequence[Batch], edges: Sequence[int], count: int) -> TimeSlices:
        rows = Batch.concat([each.on(host_backend()) for each in samples])
        hashes, times = (rows.backend.numbers(rows[name]).values for name in (HASH, TIME))
        # A row counts wherever it has a copy, or the slice after a burst would get all of that.
        later = (np.minimum(times, _LAST - edge) + edge for edge in {0, *edges})
        copies = [rows.with_columns({**rows, TIME: ArrayColumn(each)}) for each in later]
        borders = borders_in(Batch.concat(copies), [HASH, TIME], count)
        at, times, sources = (rows.backend.numbers(borders[n]).values for n in (HASH, TIME, SOURCE))
        keys, groups = np.unique(hashes, return_inverse=True)
        sizes = np.bincount(groups, weights_of(rows))
        cuts = sizes[np.searchsorted(keys, at)] > sizes.sum() / count
        return TimeSlices(at, np.where(cuts, times, _LAST), sources, cuts, edges, count)

    def has_a_slice(self, partition: int) -> bool:
        return bool(self.cuts[max(partition - 1, 0) : partition + 1].any())

    def first_partitions(self, hashes: Array, backend: Backend) -> Array:
        return backend.search(backend.xp.asarray(self.hashes), hashes)[0]

    def rows_of_cut_keys(self, hashes: Array, valid: Array | None, backend: Backend) -> Array:
        if not self.cuts.any():
            return backend.xp.zeros(0, "int64")
        index = backend.key_index([pa.int64()])
        index.add([ArrayColumn(backend.xp.asarray(self.hashes[self.cuts]))])
        return backend.xp.flatnonzero(all_valid(index.find([ArrayColumn(hashes)]) >= 0, valid))

    def cut_at(self, hashes: Array, backend: Backend) -> Iterator[tuple[int, int]]:
        """Yield the number of each of these keys that is cut, with each time that it is cut at."""
        for key in self.rows_of_cut_keys(hashes, None, backend).tolist():
            for time in np.unique(self.times[self.hashes == int(hashes[key])]).tolist():
                yield key, time

    def placement(self, hashes: Array, times: Array, backend: Backend) -> Placement:
        """Return where rows of keys that are cut belong."""
        borders = backend.search(backend.xp.asarray(self.hashes), hashes, (0, -1))
        shifts = (0, -1, *(-edge - 1 for edge in self.edges))
        found = backend.search(
            backend.xp.asarray(self.times), times, shifts, (borders[0], borders[1])
        )
        return Placement(found[0], found[1], [found[i] for i in range(2, len(shifts))])

    def homes(self, placement: Placement, source: int, backend: Backend) -> Array:
        """Return the partition in which each of a source's rows gets its outputs."""
        sources = backend.xp.full(len(placement.first), source + 1, "int64")
        borders = backend.xp.asarray(self.sources)
        return backend.search(borders, sources, within=(placement.first, placement.last))[0]


@dataclass(frozen=True)
class Placement:
    """For each row, the first and last slice that have its time, and the slice for each edge."""

    first: Array
    last: Array
    reached: Sequence[Array]

    @property
    def is_on_border(self) -> Array:
        """Such rows may be too many to copy, but are all of one time, so they are condensed."""
        return self.first < self.last

    def copies(self, backend: Backend) -> tuple[Array, Array]:
        """Return the row and the slice of each copy."""
        xp, rows, slices = backend.xp, [], []
        for before, reached in pairwise([self.last, *self.reached]):
            rows.append(xp.flatnonzero((reached > before) & ~self.is_on_border))
            slices.append(reached[rows[-1]])
        return xp.concatenate(rows), xp.concatenate(slices)

    def is_raw_in(self, partition: int) -> Array:
        """Return whether a slice sees each row itself, and not condensed."""
        is_there = self.last == partition
        for slices in self.reached:
            is_there |= slices == partition
        return is_there & ~self.is_on_border
