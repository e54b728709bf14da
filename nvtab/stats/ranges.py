"""Exact least and greatest values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nvtab.backend import Array, Batch, ListColumn
from nvtab.backend.columns import flat_values
from nvtab.stats.base import Statistic


@dataclass(frozen=True)
class Range(Statistic):
    """Gives `[least, greatest]` of a column's finite numbers, or `[]` if it has none."""

    def _values(self, batch: Batch) -> Array:
        backend = batch.backend
        numbers = backend.numbers(flat_values(batch[self.columns[0]]))
        is_float = numbers.values.dtype.kind == "f"
        known = backend.xp.isfinite(numbers.values) if is_float else numbers.valid
        return numbers.values if known is None else numbers.values[known]

    def partial(self, batch: Batch) -> list[Any]:
        values = self._values(batch)
        return [values.min().item(), values.max().item()] if len(values) else []

    def merge(self, states: Sequence[list[Any]]) -> list[Any]:
        bounds = [bound for state in states for bound in state]
        return [min(bounds), max(bounds)] if bounds else []


@dataclass(frozen=True)
class LengthRange(Range):
    """The same for the lengths of a column's lists. A null list counts as empty."""

    def _values(self, batch: Batch) -> Array:
        column = batch[self.columns[0]]
        assert isinstance(column, ListColumn)
        return column.lengths


@dataclass(frozen=True)
class IsBinary(Statistic):
    """Whether every value that is not null is 0 or 1."""

    def partial(self, batch: Batch) -> bool:
        values = batch.backend.floats(flat_values(batch[self.columns[0]]))
        return bool(((values == 0) | (values == 1) | (values != values)).all())

    def merge(self, states: Sequence[bool]) -> bool:
        return all(states)
