"""A place in the epochs, and a pass that moves on from one."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

from nvtab.loader.plan import Leg, Range


@dataclass(frozen=True)
class Position:
    """Each rank has had `step` batches of the epoch: in the `earlier` legs, and then on `ranks`."""

    epoch: int
    step: int = 0
    ranks: int = 1
    earlier: tuple[Leg, ...] = ()

    def on(self, ranks: int) -> Self:
        """The same place for this many ranks. A change of their number ends a leg."""
        return self if ranks == self.ranks else replace(self.after([]), ranks=ranks)

    def after(self, taken: list[Range]) -> Self:
        """The start of a new leg, once these steps have been taken too."""
        runs = [(sum(leg.steps for leg in self.earlier), self.step), *taken]
        leg = Leg(self.ranks, tuple((first, last) for first, last in runs if first < last))
        earlier = (*self.earlier, leg) if leg.taken else self.earlier
        return replace(self, step=sum(leg.steps for leg in earlier), earlier=earlier)


@dataclass
class Share:
    """A worker's steps in a pass. It has handed out those from `first` to just before `reached`."""

    first: int
    reached: int
    last: int


@dataclass(frozen=True)
class Pass:
    """The rest of an epoch from `start`, with a share for each worker."""

    start: Position
    shares: list[Share]

    @classmethod
    def of(cls, start: Position, steps: int, workers: int) -> Self:
        left = max(steps - start.step, 0)
        edges = (start.step + left * worker // workers for worker in range(workers + 1))
        return cls(start, [Share(first, first, last) for first, last in pairwise(edges)])

    @property
    def is_over(self) -> bool:
        return all(share.reached == share.last for share in self.shares)

    def position(self) -> Position:
        """Where to go on with the batches that have not been handed out."""
        if self.is_over:
            return Position(self.start.epoch + 1)
        if all(share.reached == share.first for share in self.shares[1:]):
            return replace(self.start, step=self.shares[0].reached)
        return self.start.after([(share.first, share.reached) for share in self.shares])
