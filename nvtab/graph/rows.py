"""What a step needs to see of the rows, and whether it changes them."""

from __future__ import annotations

from dataclasses import dataclass

from nvtab.graph.op import Op
from nvtab.graph.step import Step
from nvtab.schema import as_names


@dataclass(frozen=True)
class RowNeeds:
    """What `Op` declares under the same names. The default suits a step that maps each row."""

    changes_rows: bool = False
    regroups_by: tuple[str, ...] = ()
    neighbours: tuple[int, int] = (0, 0)
    uses_positions: bool = False
    timeline: tuple[str, ...] = ()

    @staticmethod
    def of(op: Op, step: Step) -> RowNeeds:
        keys = as_names(op.regroups_by)
        # Once a key's rows are together, a row's neighbours within the key are there too.
        before, after = (0, 0) if keys else op.neighbours
        is_numbered, timeline = op.uses_positions(step), op._timeline(step)
        return RowNeeds(bool(op.changes_rows), keys, (before, after), is_numbered, timeline)

    @property
    def sees_neighbours(self) -> bool:
        return any(self.neighbours)

    @property
    def shuffles(self) -> bool:
        return bool(self.regroups_by or self.timeline)

    @property
    def sees_other_rows(self) -> bool:
        return self.shuffles or self.sees_neighbours

    @property
    def serves_one_row(self) -> bool:
        """Whether a row alone is enough, given a state for its key's past."""
        return bool(self.timeline) or not self.sees_other_rows
