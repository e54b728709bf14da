"""A graph resolved for one schema, and which of its steps and inputs some columns need."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Collection, Container, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from nvtab.graph.nodes import Node, Select
from nvtab.graph.resolve import Fitted, PlannedStep, Ref, Resolver, RowSet, say_nothing
from nvtab.schema import Schema


@dataclass(frozen=True, eq=False)
class NeededStep:
    """A step, cut down to the outputs that are wanted and the columns that those need."""

    planned: PlannedStep
    reads: Mapping[str, Ref]
    writes: Mapping[str, Ref]


@dataclass(frozen=True)
class Trace:
    """The input columns that making some columns takes, and the steps in running order."""

    inputs: list[str]
    needed: list[NeededStep]

    @property
    def steps(self) -> list[PlannedStep]:
        return [each.planned for each in self.needed]


class Plan:
    """A graph resolved for one input schema and one state of its fit.

    Args:
        absent: Input columns that the schema lists but the data at hand lacks.
        removed: Absent too, and the outputs that need them are left out.
        casts: The types to read inputs in, where the data at hand has others.
        has_state: Whether rows look back into a serving state, for which keys and times suffice.
        has_helpers: If False, helpers' outputs count as absent, so NegativeSample adds no rows.
    """

    def __init__(
        self,
        output: Node,
        schema: Schema,
        fitted: Fitted,
        warn: Callable[[str], None] = say_nothing,
        *,
        out_of_fold: bool = False,
        absent: Collection[str] = (),
        removed: Collection[str] = (),
        casts: Mapping[str, pa.DataType] | None = None,
        has_state: bool = False,
        has_helpers: bool = True,
    ) -> None:
        resolver = Resolver(schema, fitted, warn, out_of_fold)
        branch = resolver.resolve(output)
        self.casts = casts or {}
        self.source = resolver.source.columns
        self.outputs = dict(branch.columns)
        self.row_set = branch.row_set
        self.steps = resolver.steps
        self.hidden = list(dict.fromkeys(resolver.hidden))
        self._has_state = has_state
        self._places = {name: place for place, name in enumerate(self.source)}
        self._lacking = {name: name for name in [*absent, *removed]}
        if not has_helpers:
            helped = (step for step in self.steps if step.op._helper)
            self._lacking |= {step.reads[n].slot: n for step in helped for n in step.optional}
        if self._lacking:
            self._find_lacking()
        if removed:
            kept = (item for item in self.outputs.items() if not self._needs_any(item[1], removed))
            self.outputs = dict(kept)

    @staticmethod
    def of_columns(schema: Schema) -> Plan:
        """Return a plan with no steps, for measuring the data as it is."""
        return Plan(Select(None), schema, {})

    def lacks(self, ref: Ref) -> str | None:
        """Return an absent input without which this column cannot be made, if there is one."""
        return self._lacking.get(ref.slot)

    @cached_property
    def used(self) -> Trace:
        """What the outputs need, in the fit or after it."""
        return self.trace(self.outputs.values(), self.row_set, with_statistics=True)

    @cached_property
    def looking_back(self) -> list[NeededStep]:
        """The steps that look into a key's past, of those that a transform runs."""
        needed = self.trace(self.outputs.values(), self.row_set).needed
        return [each for each in needed if each.planned.row_needs.timeline]

    def trace(self, refs: Iterable[Ref], *row_sets: RowSet, with_statistics: bool = False) -> Trace:
        """Return what it takes to make these columns and to arrive at these rows."""
        wanted: dict[PlannedStep, set[str]] = {}
        inputs: set[str] = set()
        waiting: list[int] = []  # a heap that gives the last step first

        def names_wanted_of(step: PlannedStep) -> set[str]:
            if step not in wanted:
                heapq.heappush(waiting, -step.number)
            return wanted.setdefault(step, set())

        def want(more: Iterable[Ref], *row_sets: RowSet) -> None:
            for step in filter(None, row_sets):
                names_wanted_of(step)
            for ref in more:
                if ref.maker is None:
                    inputs.add(ref.slot)
                else:
                    names_wanted_of(ref.maker).add(ref.made_as)

        want(refs, *row_sets)
        needed = []
        while waiting:
            planned = self.steps[-heapq.heappop(waiting)]
            writes = {name: ref for name, ref in planned.outputs.items() if name in wanted[planned]}
            needed.append(NeededStep(planned, self._reads(planned, writes.keys()), writes))
            want(needed[-1].reads.values(), planned.row_set)
            if with_statistics:
                want(planned.measured)
        return Trace(sorted(inputs, key=self._places.__getitem__), needed[::-1])

    def measured_after(self, unfitted: Container[PlannedStep]) -> set[PlannedStep]:
        """Return the steps whose statistics need columns or rows that one of these steps makes."""
        slots: set[str] = set()
        row_sets: set[RowSet] = set()

        def are_late(refs: Iterable[Ref]) -> bool:
            return any(ref.slot in slots for ref in refs)

        for step in self.steps:
            if (
                step in unfitted
                or step.row_set in row_sets
                or are_late(self._reads(step, ()).values())
            ):
                row_sets.add(step)
                slots.update(ref.slot for ref in step.outputs.values())
            elif are_late(step.reads.values()):
                for name, ref in step.outputs.items():
                    if are_late(step.reads[read] for read in self._required(step, [name])):
                        slots.add(ref.slot)
        return {step for step in self.steps if step.row_set in row_sets or are_late(step.measured)}

    def _reads(self, planned: PlannedStep, wanted: Collection[str]) -> dict[str, Ref]:
        required = self._required(planned, wanted)
        return {
            name: ref
            for name, ref in planned.reads.items()
            if name in required or (name in planned.optional and not self.lacks(ref))
        }

    def _find_lacking(self) -> None:
        for planned in self.steps:
            for name, ref in planned.outputs.items():
                reads = (planned.reads[read] for read in self._required(planned, [name]))
                if column := next(filter(None, map(self.lacks, reads)), None):
                    self._lacking[ref.slot] = column

    def _needs_any(self, ref: Ref, inputs: Collection[str]) -> bool:
        return bool(self.lacks(ref)) and any(name in inputs for name in self.trace([ref]).inputs)

    def _required(self, planned: PlannedStep, wanted: Collection[str]) -> Collection[str]:
        if self._has_state and planned.row_needs.timeline:
            return planned.row_needs.timeline
        required = planned.op.required(planned.step, wanted)
        return dict.fromkeys([*required, *planned.row_needs.regroups_by])
