"""How a line of rows is dealt out to ranks, and cut into their batches."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Deal:
    """Each rank takes one stretch of the line, and all take the same number of steps.

    The steps are numbered from `first_step`, which is 0 unless the rows are the rest of an epoch.
    """

    rows: int
    batch_size: int
    drop_last: bool
    ranks: int
    first_step: int = 0

    @cached_property
    def dealt(self) -> int:
        """How many rows the ranks get. The others lie at the end of the line."""
        # No batch is empty, so with a batch size of 1 all are full.
        if self.drop_last or self.batch_size == 1:
            return self.rows - self.rows % (self.batch_size * self.ranks)
        return self.rows if self.rows >= self.ranks else 0

    @cached_property
    def steps(self) -> range:
        full, rest = divmod(self.dealt, self.batch_size * self.ranks)
        return range(self.first_step, self.first_step + full + bool(rest))

    def stretch(self, rank: int) -> tuple[int, int]:
        return self.dealt * rank // self.ranks, self.dealt * (rank + 1) // self.ranks

    def sizes(self, rank: int, first: int, last: int) -> Iterator[int]:
        """The sizes of a rank's batches from step `first` to just before `last`."""
        tail = self._last_sizes(rank)
        full = self.steps.stop - len(tail)
        return (self.batch_size if s < full else tail[s - full] for s in range(first, last))

    def places(self, rank: int, first: int, last: int) -> tuple[int, int]:
        """Where the rows of those batches start and stop in the line."""
        (start, _), tail = self.stretch(rank), self._last_sizes(rank)
        full = self.steps.stop - len(tail)

        def place(step: int) -> int:
            in_full_batches = (min(step, full) - self.first_step) * self.batch_size
            return start + in_full_batches + sum(tail[: max(step - full, 0)])

        return place(first), place(last)

    def _last_sizes(self, rank: int) -> list[int]:
        """The sizes of the batches that follow a rank's full ones."""
        (start, stop), steps, size = self.stretch(rank), len(self.steps), self.batch_size
        if not steps:
            return []
        count, rows = 1, stop - start - (steps - 1) * size
        # Batch norm fails on one row, and a rank that fails or skips a step hangs the others.
        # A whole epoch on one rank is cut plainly, so its user knows what the last batch is.
        is_plain = self.ranks == 1 and not self.first_step
        least = 0 if is_plain else 2 if stop - start >= 2 * steps else 1
        while rows < least * count:
            count, rows = count + 1, rows + size
        return [rows // count + (i < rows % count) for i in range(count)]
