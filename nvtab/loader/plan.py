"""Which rows a rank gets in an epoch, and in which batches. It is arithmetic, with no I/O."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from nvtab.errors import ArgumentError

Span = tuple[int, int, int]  # a partition, and the start and stop of some of its rows


@dataclass(frozen=True)
class Chunk:
    """Spans that are read and mixed together. Rows `start` to `stop` of the mix are wanted."""

    spans: Sequence[Span]
    seed: Sequence[int] | None
    start: int
    stop: int


@dataclass(frozen=True)
class Plan:
    """The partitions are laid end to end, and each rank takes one stretch of that line."""

    counts: Sequence[int]
    batch_size: int
    shuffle: bool = False
    seed: int = 0
    parts_per_chunk: int = 1
    drop_last: bool = False
    rank: int = 0
    ranks: int = 1

    def __post_init__(self) -> None:
        total, ranks = sum(self.counts), self.ranks
        least = ranks * (self.batch_size if self.drop_last else max(self.steps, 1))
        if ranks > 1 and total < least:
            raise ArgumentError(
                f"{total:,} rows are too few to give each of {ranks} ranks the same number of "
                f"{'full' if self.drop_last else 'non-empty'} batches of {self.batch_size}. "
                "Use fewer ranks, or change batch_size or drop_last."
            )

    @property
    def steps(self) -> int:
        full, rest = divmod(sum(self.counts), self.batch_size * self.ranks)
        return full + bool(rest and not self.drop_last)

    def _stretch(self) -> tuple[int, int]:
        total = self.steps * self.batch_size * self.ranks if self.drop_last else sum(self.counts)
        return total * self.rank // self.ranks, total * (self.rank + 1) // self.ranks

    def _last_sizes(self) -> list[int]:
        """The sizes of the batches that follow this rank's full ones."""
        (start, stop), steps, size = self._stretch(), self.steps, self.batch_size
        if not steps:
            return []
        count, rows = 1, stop - start - (steps - 1) * size
        # Batch norm fails on one row, and a rank that fails or skips a step hangs the others.
        least = 0 if self.ranks == 1 else 2 if stop - start >= 2 * steps else 1
        while rows < least * count:
            count, rows = count + 1, rows + size
        return [rows // count + (i < rows % count) for i in range(count)]

    def sizes(self, first: int, last: int) -> Iterator[int]:
        """The sizes of the batches from step `first` to just before `last`."""
        tail = self._last_sizes()
        full = self.steps - len(tail)
        return (self.batch_size if s < full else tail[s - full] for s in range(first, last))

    def _rows_before(self, step: int) -> int:
        tail = self._last_sizes()
        full = self.steps - len(tail)
        return min(step, full) * self.batch_size + sum(tail[: max(step - full, 0)])

    def _line(self, epoch: int) -> list[Span]:
        line = [(index, 0, count) for index, count in enumerate(self.counts) if count]
        if not self.shuffle or not line:
            return line
        random = np.random.default_rng([self.seed, epoch])
        line = [line[index] for index in random.permutation(len(line))]
        if self.ranks == 1 and not self.drop_last:
            return line
        # The line starts anywhere, or the same rows would always share a rank or be dropped.
        total = sum(self.counts)
        turn = int(random.integers(total))
        return _between(line, turn, total) + _between(line, 0, turn)

    def chunks(self, epoch: int, first: int, last: int) -> Iterator[Chunk]:
        """What to read for the batches from step `first` to just before `last`."""
        own = _between(self._line(epoch), *self._stretch())
        start, stop = self._rows_before(first), self._rows_before(last)
        for index in range(0, len(own), self.parts_per_chunk):
            spans = own[index : index + self.parts_per_chunk]
            rows = sum(end - begin for _, begin, end in spans)
            if max(start, 0) < min(stop, rows):
                seed = (self.seed, epoch, self.rank, index + 1) if self.shuffle else None
                yield Chunk(spans, seed, max(start, 0), min(stop, rows))
            start, stop = start - rows, stop - rows


def _between(line: Sequence[Span], start: int, stop: int) -> list[Span]:
    edges, found = list(accumulate((end - begin for _, begin, end in line), initial=0)), []
    while start < stop:
        place = bisect_right(edges, start) - 1
        (index, begin, _), until = line[place], min(stop, edges[place + 1])
        found.append((index, begin + start - edges[place], begin + until - edges[place]))
        start = until
    return found
