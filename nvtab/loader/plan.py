"""Which rows a rank gets in an epoch, and in which batches. It is arithmetic, with no I/O."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple, TypeVar

import numpy as np

from nvtab.errors import ArgumentError
from nvtab.loader.deal import Deal

Range = tuple[int, int]  # a start and a stop


class Span(NamedTuple):
    """Some rows of a partition."""

    partition: int
    start: int
    stop: int


class Chunk(NamedTuple):
    """Spans that are read and mixed together. Rows `start` to `stop` of the mix are wanted."""

    spans: Sequence[Span]
    seed: Sequence[int] | None
    start: int
    stop: int


class Leg(NamedTuple):
    """A part of an epoch that is over: how many ranks ran it, and which steps each of them took."""

    ranks: int
    taken: tuple[Range, ...]

    @property
    def steps(self) -> int:
        return sum(last - first for first, last in self.taken)


Piece = TypeVar("Piece", Span, Chunk)


@dataclass(frozen=True)
class Plan:
    """The partitions are laid end to end, and that line is dealt out to the ranks.

    The rows that the `earlier` legs of the epoch took are cut out of the line first.
    """

    counts: Sequence[int]
    batch_size: int
    shuffle: bool = False
    seed: int = 0
    parts_per_chunk: int = 1
    drop_last: bool = False
    rank: int = 0
    ranks: int = 1
    earlier: tuple[Leg, ...] = ()

    def __post_init__(self) -> None:
        if self.ranks > 1 and not self.earlier and (self.stranded or not self.steps):
            raise ArgumentError(
                f"{self.deal.rows:,} rows are too few to give each of {self.ranks} ranks the same "
                f"number of {'full' if self.drop_last else 'non-empty'} batches of "
                f"{self.batch_size}. Use fewer ranks, or change batch_size or drop_last."
            )

    @property
    def deal(self) -> Deal:
        """The deal of the rows that are left to the present ranks."""
        return self._deals[-1]

    @property
    def steps(self) -> int:
        """The steps of the whole epoch, with those of its earlier legs."""
        return self.deal.steps.stop

    @property
    def stranded(self) -> int:
        """How many rows no rank can get, although `drop_last` does not ask for that."""
        return 0 if self.drop_last else self.deal.rows - self.deal.dealt

    def sizes(self, first: int, last: int) -> Iterator[int]:
        """The sizes of the batches from step `first` to just before `last`."""
        return self.deal.sizes(self.rank, first, last)

    def chunks(self, epoch: int, first: int, last: int) -> Iterator[Chunk]:
        """What to read for the batches from step `first` to just before `last`."""
        line = self._mixed_line(epoch)
        for deal, leg in zip(self._deals, self.earlier, strict=False):
            line = [chunk for run in _cut(line, _left_by(leg, deal)) for chunk in run]
        (own,) = _cut(line, [self.deal.places(self.rank, first, last)])
        yield from own

    @cached_property
    def _deals(self) -> list[Deal]:
        """One for each earlier leg, and one for the rest."""
        rows, step, deals = sum(self.counts), 0, []
        for leg in self.earlier:
            deals.append(Deal(rows, self.batch_size, self.drop_last, leg.ranks, step))
            rows = sum(stop - start for start, stop in _left_by(leg, deals[-1]))
            step += leg.steps
        return [*deals, Deal(rows, self.batch_size, self.drop_last, self.ranks, step)]

    def _mixed_line(self, epoch: int) -> list[Chunk]:
        """All the rows, mixed as the ranks that began the epoch mix them."""
        deal, line = self._deals[0], []
        stretches = [*map(deal.stretch, range(deal.ranks)), (deal.dealt, deal.rows)]
        for rank, own in enumerate(_cut(self._line(epoch, deal.ranks), stretches)):
            for index in range(0, len(own), self.parts_per_chunk):
                spans = own[index : index + self.parts_per_chunk]
                seed = (self.seed, epoch, rank, index + 1) if self.shuffle else None
                line.append(Chunk(spans, seed, 0, sum(s.stop - s.start for s in spans)))
        return line

    def _line(self, epoch: int, ranks: int) -> list[Span]:
        line = [Span(index, 0, count) for index, count in enumerate(self.counts) if count]
        if not self.shuffle or not line:
            return line
        random = np.random.default_rng([self.seed, epoch])
        line = [line[index] for index in random.permutation(len(line))]
        if ranks == 1 and not self.drop_last:
            return line
        # The line starts anywhere, or the same rows would always share a rank or be dropped.
        total = sum(self.counts)
        turn = int(random.integers(total))
        after, before = _cut(line, [(turn, total), (0, turn)])
        return after + before


def _left_by(leg: Leg, deal: Deal) -> list[Range]:
    """The places in a leg's line whose rows it did not take."""
    taken = (deal.places(rank, *steps) for rank in range(deal.ranks) for steps in leg.taken)
    edges = [0, *(edge for places in taken for edge in places), deal.rows]
    return list(zip(edges[::2], edges[1::2], strict=True))


def _cut(line: Sequence[Piece], places: Iterable[Range]) -> Iterator[list[Piece]]:
    """For each range of places in the line, the pieces that hold just those rows."""
    edges = list(accumulate((piece.stop - piece.start for piece in line), initial=0))
    for start, stop in places:
        found = []
        while start < stop:
            index = bisect_right(edges, start) - 1
            piece, until = line[index], min(stop, edges[index + 1])
            shift = piece.start - edges[index]
            found.append(piece._replace(start=start + shift, stop=until + shift))
            start = until
        yield found
