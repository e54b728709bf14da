"""A partition whose rows are sorted into pieces by their destinations."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from nvtab.backend import Batch
from nvtab.engine.tasks import Task

# Gives an expression that yields the chosen partitions as Pieces.
Split = Callable[[Sequence[int]], Task]


@dataclass(frozen=True)
class Pieces:
    """Partition number `source`. Its rows for destination i lie between borders i and i + 1."""

    source: int
    rows: Batch
    borders: list[int]

    def spans(self) -> Iterator[tuple[int, int, int]]:
        """Yield each piece's destination, start and stop.

        Empty pieces are left out, but for the first partition's, which tell everyone the types.
        """
        for destination, (start, stop) in enumerate(pairwise(self.borders)):
            if stop > start or self.source == 0:
                yield destination, start, stop
