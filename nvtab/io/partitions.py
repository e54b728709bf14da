"""Cutting a source's fragments into partitions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import NamedTuple

from nvtab.arithmetic import ceil_div, even_ranges
from nvtab.errors import ArgumentError
from nvtab.io.sizes import MAX_PARTITIONS, as_bytes, as_count
from nvtab.io.source import Fragment

# Large enough to hide the cost of a task, small enough that a column stays in the cache.
_BEST_BYTES = 32_000_000
_MOST_BYTES = 256_000_000
_LEAST_BYTES = 8_000_000
_GPU_SCALE = 16  # a GPU needs far more rows at once to be kept busy
# A task holds its input, its output and a shuffled copy, beside the fitted tables.
_PARTITIONS_IN_MEMORY = 12
# Partitions of a given size stay whole up to these, as the order for a seed depends on them.
_TOLERATED, _LEAST_SPLIT_BYTES = 4, 64_000_000


@dataclass(frozen=True)
class Span:
    """The rows of a fragment from `start` to just before `stop`."""

    fragment: Fragment
    start: int
    stop: int

    @property
    def rows(self) -> int:
        return self.stop - self.start

    @property
    def is_whole(self) -> bool:
        return self.rows == self.fragment.rows


Partition = Sequence[Span]


class Capacity(NamedTuple):
    """The workers that data is cut for.

    Attributes:
        memory: What one thread may use.
        ignores_widening: Whether to cut as the first release did, to resume a loader's state.
    """

    threads: int
    memory: int
    is_gpu: bool = False
    ignores_widening: bool = False


@dataclass(frozen=True)
class PartitionSize:
    """What the user asked for. With nothing asked, the size follows from the workers."""

    nbytes: int | None = None
    memory_fraction: float | None = None
    count: int | None = None
    row_groups: int | None = None

    @staticmethod
    def parse(
        part_size: object, fraction: float | None, count: object, row_groups: object = None
    ) -> "PartitionSize":
        if sum(each is not None for each in (part_size, fraction, count, row_groups)) > 1:
            raise ArgumentError(
                "Give only one of part_size, part_mem_fraction, npartitions and "
                "row_groups_per_part."
            )
        if fraction is not None and not (isinstance(fraction, float | int) and 0 < fraction <= 1):
            raise ArgumentError(f"part_mem_fraction must lie in (0, 1], but is {fraction!r}.")
        return PartitionSize(
            None if part_size is None else as_bytes("part_size", part_size),
            fraction,
            None if count is None else as_count("npartitions", count, most=MAX_PARTITIONS),
            None if row_groups is None else as_count("row_groups_per_part", row_groups),
        )

    def cut(
        self, fragments: Sequence[Fragment], capacity: Capacity, sliceable: bool
    ) -> list[Partition]:
        """Return the partitions, of which there is always at least one."""
        fragments = [fragment for fragment in fragments if fragment.rows]
        if self.count:
            return _cut_evenly(fragments, self.count)
        if self.row_groups:
            return _cut_within_files(fragments, self.row_groups)
        if not capacity.ignores_widening:
            fragments = [
                replace(each, nbytes=each.nbytes + each.hidden_bytes) for each in fragments
            ]
        size, limit = self._sizes(capacity, sum(fragment.nbytes for fragment in fragments))
        # Splitting a fragment costs time, so by default it is done only to save memory.
        return _cut_by_size(fragments, size, size if sliceable else limit)

    def narrowed(self, old: Sequence[Fragment], capacity: Capacity) -> list[Partition] | None:
        """Split the partitions that steps will make too large. Return None if there are none."""
        size, limit = self._sizes(capacity, sum(each.nbytes for each in old))
        if self.nbytes or self.memory_fraction:
            limit = max(_TOLERATED * size, _LEAST_SPLIT_BYTES)
        is_fixed = self.count or self.row_groups or capacity.ignores_widening
        if is_fixed or all(each.nbytes <= limit for each in old):
            return None
        return [part for each in old for part in _cut_by_size([each], size, limit)]

    def _sizes(self, capacity: Capacity, total: int) -> tuple[int, int]:
        """Return the bytes that a partition should have, and the most that it may."""
        if self.nbytes or self.memory_fraction:
            size = self.nbytes or max(int(capacity.memory * (self.memory_fraction or 0)), 1)
            return size, size
        scale = _GPU_SCALE if capacity.is_gpu else 1
        limit = min(capacity.memory // _PARTITIONS_IN_MEMORY, _MOST_BYTES * scale)
        share = total // (2 * capacity.threads)
        # An index of a partition's keys takes several times their size.
        return min(max(share, _LEAST_BYTES * scale), _BEST_BYTES * scale, limit // 5 or 1), limit


def _cut_by_size(fragments: Sequence[Fragment], size: int, limit: int) -> list[Partition]:
    partitions: list[list[Span]] = []
    room = -1
    for fragment in fragments:
        if fragment.nbytes > limit:
            count = min(ceil_div(fragment.nbytes, size), fragment.rows)
            if len(partitions) + count > MAX_PARTITIONS:
                raise ArgumentError(
                    f"Partitions of {size:,} bytes would number more than {MAX_PARTITIONS:,}, "
                    "which is the limit. Pass a larger part_size."
                )
            pieces = even_ranges(fragment.rows, count)
            partitions += [[Span(fragment, rows.start, rows.stop)] for rows in pieces]
            room = -1
            continue
        if fragment.nbytes > room:
            partitions.append([])
            room = size
        partitions[-1].append(Span(fragment, 0, fragment.rows))
        room -= fragment.nbytes
    return [*partitions] or [[]]


def _cut_within_files(fragments: Sequence[Fragment], count: int) -> list[Partition]:
    partitions: list[Partition] = []
    for _, of_file in groupby(fragments, lambda each: each.file and each.file.path):
        spans = [Span(each, 0, each.rows) for each in of_file]
        partitions += [spans[start : start + count] for start in range(0, len(spans), count)]
    return partitions or [[]]


def _cut_evenly(fragments: Sequence[Fragment], count: int) -> list[Partition]:
    total = sum(fragment.rows for fragment in fragments)
    edges = (ceil_div(total * i, count) for i in range(count + 1))
    return cut_to_lengths(fragments, [last - first for first, last in pairwise(edges)])


def cut_to_lengths(fragments: Sequence[Fragment], lengths: Sequence[int]) -> list[Partition]:
    """Return a partition of each length, from fragments of which none is empty."""
    partitions: list[Partition] = []
    index = used = 0
    for missing in lengths:
        spans = []
        while missing:
            taken = min(missing, fragments[index].rows - used)
            spans.append(Span(fragments[index], used, used + taken))
            missing, used = missing - taken, used + taken
            if used == fragments[index].rows:
                index, used = index + 1, 0
        partitions.append(spans)
    return partitions


def follows(partition: Partition) -> bool:
    """Return whether reading this partition alone means reading through the one before."""
    return bool(partition) and (partition[0].start > 0 or partition[0].fragment.follows)
