"""The share of a column's values that are null, unseen or out of range."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from nvtab.backend import Batch
from nvtab.backend.columns import all_valid, flat_values
from nvtab.stats.base import Statistic
from nvtab.stats.vocabulary import any_valid


@dataclass(frozen=True)
class Share(Statistic):
    """Gives a fraction, or NaN if there are no values."""

    title: ClassVar[str]

    @abstractmethod
    def partial(self, batch: Batch) -> tuple[int, int]:
        """Return how many values count towards the share, and how many there are."""

    def merge(self, states: Sequence[tuple[int, int]]) -> tuple[int, int]:
        return sum(found for found, _ in states), sum(total for _, total in states)

    def finalize(self, state: tuple[int, int]) -> float:
        return state[0] / state[1] if state[1] else float("nan")


@dataclass(frozen=True)
class Nulls(Share):
    title = "nulls"

    def partial(self, batch: Batch) -> tuple[int, int]:
        valid = any_valid([batch[name] for name in self.columns], batch.backend)
        return 0 if valid is None else batch.num_rows - int(valid.sum()), batch.num_rows


@dataclass(frozen=True)
class Unseen(Share):
    """Keys that are not null, and that a table lacks."""

    table: Any
    title = "unseen"

    def partial(self, batch: Batch) -> tuple[int, int]:
        keys = [flat_values(batch[name]) for name in self.columns]
        rows, _ = self.table.look_up(keys, batch.backend)
        unseen: Any = all_valid(rows < 0, any_valid(keys, batch.backend))
        return int(unseen.sum()), len(rows)


@dataclass(frozen=True)
class Outside(Share):
    least: float
    greatest: float
    title = "outside_range"

    def partial(self, batch: Batch) -> tuple[int, int]:
        values = batch.backend.floats(flat_values(batch[self.columns[0]])).astype("float64")
        inside = (values >= self.least) & (values <= self.greatest)
        return int((~inside & (values == values)).sum()), len(values)
