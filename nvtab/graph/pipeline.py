"""The stages that partitions go through within one pass over the data."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import pyarrow as pa

from nvtab.graph.binding import records_to_run
from nvtab.graph.blame import Label
from nvtab.graph.bound import Opaque, ReadAs
from nvtab.graph.optimize import optimize
from nvtab.graph.plan import NeededStep, Plan
from nvtab.graph.program import Instruction, Program
from nvtab.graph.resolve import PlannedStep, Ref, RowSet
from nvtab.graph.rows import RowNeeds
from nvtab.graph.windows import Windows

# The slot that tells where each row was before a Regroup.
ORIGINAL_PLACE = "\0original place"


@dataclass(frozen=True)
class Map:
    """Run steps on each partition by itself. Inputs in `casts` are first read in those types."""

    inputs: Sequence[str]
    steps: Sequence[NeededStep]
    outputs: Mapping[str, str]
    casts: Mapping[str, pa.DataType] = field(default_factory=dict)
    is_before_shuffle: bool = False

    @property
    def changes_rows(self) -> bool:
        return any(each.planned.row_needs.changes_rows for each in self.steps)

    def program(self) -> Program:
        """Bind the steps, which must be fitted by now."""
        instructions = [
            Instruction(ReadAs(name, dtype), {name: name}, {name: name}, Label(f"Column {name!r}"))
            for name, dtype in self.casts.items()
        ]
        for run in _runs(self.steps):
            if run[0].planned.row_needs.timeline:
                instructions += map(_as_instruction, Windows.of(run))
            else:
                instructions += _instructions(run[0], self.is_before_shuffle)
        results = (result for each in self.steps for result in each.planned.step.stats.values())
        fitted_bytes = sum(map(sys.getsizeof, results))
        return optimize(Program(self.inputs, instructions, self.outputs, fitted_bytes))


@dataclass(frozen=True)
class Regroup:
    """Shuffle rows with equal `keys` into one partition, with all the columns still needed."""

    keys: tuple[str, ...]
    is_undone_later: bool = False

    @property
    def names(self) -> list[str]:
        """The keys as users know them, which is how their slots begin."""
        return [slot.partition("\0")[0] for slot in self.keys]


@dataclass(frozen=True)
class RestoreOrder:
    """Shuffle each row back to the partition and the place that it had before the Regroup."""


@dataclass(frozen=True)
class LookBack:
    """Add the outputs of steps that look into a key's past. None reads what another makes.

    Only the columns that they read are shuffled, once for all steps with the same keys and time.
    The columns `carried` wait where they are.
    """

    steps: Sequence[NeededStep]
    carried: Sequence[str] = ()


Stage = Map | Regroup | RestoreOrder | LookBack


@dataclass(frozen=True)
class Pipeline:
    """How some columns are made from the input columns.

    `whole` is all of it as one Map, which is enough for data that is one partition.
    `is_numbered` means that rows must be given their positions as they are read.
    """

    whole: Map
    stages: Sequence[Stage]
    is_numbered: bool

    @staticmethod
    def of(
        plan: Plan, outputs: Mapping[str, Ref], row_set: RowSet, is_numbered: bool = False
    ) -> Pipeline:
        trace = plan.trace(outputs.values(), row_set)
        slots = {name: ref.slot for name, ref in outputs.items()}
        casts = {name: plan.casts[name] for name in trace.inputs if name in plan.casts}
        whole = Map(trace.inputs, _windows_together(trace.needed), slots, casts)
        is_numbered = is_numbered or any(step.row_needs.uses_positions for step in trace.steps)
        return Pipeline(whole, _stages(whole), is_numbered)

    @property
    def inputs(self) -> Sequence[str]:
        return self.whole.inputs

    @property
    def shuffles(self) -> bool:
        return len(self.stages) > 1


def _windows_together(steps: Sequence[NeededStep]) -> list[NeededStep]:
    """Put off the steps that look back until all that do not wait for them have run."""
    rounds: dict[PlannedStep | None, int] = {None: 0}
    for each in steps:
        earlier = [each.planned.row_set, *(ref.maker for ref in each.reads.values())]
        rounds[each.planned] = max(map(rounds.__getitem__, earlier)) + _looks_back(each)
    return sorted(steps, key=lambda each: (rounds[each.planned], not _looks_back(each)))


def _looks_back(step: NeededStep) -> bool:
    return bool(step.planned.row_needs.timeline)


def _runs(steps: Sequence[NeededStep]) -> Iterator[list[NeededStep]]:
    """Yield the steps singly, but together those that can look back at once."""
    for looks_back, alike in groupby(steps, _looks_back):
        run: list[NeededStep] = []
        for each in alike:
            makers = {ref.maker for ref in each.reads.values()}
            if run and (not looks_back or any(other.planned in makers for other in run)):
                yield run
                run = []
            run.append(each)
        yield run


def _stages(whole: Map) -> list[Stage]:
    """Cut the steps at each shuffle, and work out backwards which slots must cross each cut."""
    runs, shuffles = _cut_at_shuffles(whole.steps)
    stages: list[Stage] = []
    outputs = whole.outputs
    for steps, shuffle in zip(runs[:0:-1], shuffles[::-1], strict=True):
        live = _needed_before(steps, outputs.values())
        stages.append(Map(list(live), steps, outputs, is_before_shuffle=bool(stages)))
        match shuffle:
            case Regroup(keys):
                shuffle = Regroup(keys, is_undone_later=ORIGINAL_PLACE in live)
                live.pop(ORIGINAL_PLACE, None)
            case RestoreOrder():
                live[ORIGINAL_PLACE] = None
            case LookBack(looking):
                made = {ref.slot for each in looking for ref in each.writes.values()}
                shuffle = LookBack(looking, [slot for slot in live if slot not in made])
                live = _needed_before(looking, live)
        stages.append(shuffle)
        outputs = {slot: slot for slot in live}
    return [Map(whole.inputs, runs[0], outputs, whole.casts, bool(stages)), *reversed(stages)]


def _needed_before(steps: Sequence[NeededStep], needed_after: Iterable[str]) -> dict[str, None]:
    live = dict.fromkeys(needed_after)
    for each in reversed(steps):
        for ref in each.writes.values():
            live.pop(ref.slot, None)
        live.update(dict.fromkeys(ref.slot for ref in each.reads.values()))
    return live


def _cut_at_shuffles(steps: Sequence[NeededStep]) -> tuple[list[list[NeededStep]], list[Stage]]:
    """Return the runs of steps that need no shuffle, and the stages between them.

    Rows stay regrouped until a step cares about their order, so steps with the same keys share
    one shuffle.
    """
    runs: list[list[NeededStep]] = [[]]
    shuffles: list[Stage] = []

    def shuffle(stage: Stage) -> None:
        shuffles.append(stage)
        runs.append([])

    grouped_by: tuple[str, ...] = ()
    for run in _runs(steps):
        needs = run[0].planned.row_needs
        keys = tuple(run[0].reads[name].slot for name in needs.regroups_by)
        if keys != grouped_by and (needs.sees_other_rows or needs.changes_rows):
            if grouped_by:
                shuffle(RestoreOrder())
            if keys:
                shuffle(Regroup(keys))
            grouped_by = keys
        if needs.changes_rows:
            grouped_by = ()  # these are new rows, with no earlier order to go back to
        if needs.timeline:
            shuffle(LookBack(run))
        else:
            runs[-1] += run
    if grouped_by:
        shuffle(RestoreOrder())
    return runs, shuffles


def _as_instruction(windows: Windows) -> Instruction:
    reads, writes = ({s: s for s in slots} for slots in (windows.inputs, windows.outputs))
    needs = RowNeeds(timeline=(*windows.keys, windows.time))
    return Instruction(windows, reads, writes, windows.label, needs)


def _instructions(needed: NeededStep, is_before_shuffle: bool) -> Iterator[Instruction]:
    planned, needs = needed.planned, needed.planned.row_needs
    records = records_to_run(planned.op, planned.step_for(needed.writes))
    for bound in records:
        writes = {name: needed.writes[name].slot for name in bound.outputs if name in needed.writes}
        if writes or needs.changes_rows:
            names = needed.reads if len(records) == 1 else planned.op.required(planned.step, writes)
            reads = {name: needed.reads[name].slot for name in names}
            yield Instruction(bound, reads, writes, planned.label, needs, planned.key)
        if is_before_shuffle and isinstance(bound, Opaque):
            # Pieces of many partitions will meet, so all must have the declared types by then.
            for name, slot in writes.items():
                column = needed.writes[name].schema
                if name not in bound.copies and not pa.types.is_null(column.dtype):
                    cast = ReadAs(name, column.arrow_type)
                    yield Instruction(cast, {name: slot}, {name: slot}, planned.label)
