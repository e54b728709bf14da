"""Which passes a fit or a transform makes over the data, and in what order.

These functions read no data and run nothing. `fit`, `explain`, the diagram and the engine all
take their passes from here.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from nvtab.arithmetic import even_ranges
from nvtab.graph.passes import (
    CountPass,
    EdgePass,
    FramePass,
    Measurement,
    OutputPass,
    Pass,
    SamplePass,
    Scan,
    ScanPass,
    SurveyPass,
    pipelines_of,
)
from nvtab.graph.pipeline import Pipeline
from nvtab.graph.plan import NeededStep, Plan
from nvtab.graph.resolve import PlannedStep, Ref, RowSet, StepKey
from nvtab.stats import FrameStatistic, SampleStatistic, Statistic

T = TypeVar("T")

# Each scan opens every file, at a cost that grows with the number of columns there.
_MOST_SCANS = 64


@dataclass(frozen=True)
class Known:
    """What is known of the data without a further pass. The default describes parquet files.

    Attributes:
        is_columnar: Whether reading fewer columns costs less.
        has_partitions: Whether it is known where the partitions start and end.
        has_lengths: Whether it is known how many rows each partition has.
        edges: For steps that see neighbours, the columns whose edges have been gathered.
    """

    is_columnar: bool = True
    has_partitions: bool = True
    has_lengths: bool = True
    edges: Mapping[StepKey, frozenset[str]] = field(default_factory=dict)

    def after(self, passes: Iterable[Pass]) -> Known:
        known = self
        for each in passes:
            match each:
                case SurveyPass():
                    known = replace(known, has_partitions=True)
                case CountPass():
                    known = replace(known, has_lengths=True)
                case EdgePass(steps=steps):
                    gathered = {step.planned.key: frozenset(step.reads) for step in steps}
                    known = replace(known, edges={**known.edges, **gathered})
        return known


def schedule_fit(
    plan: Plan, measurements: Sequence[Measurement], known: Known
) -> Iterator[list[Pass]]:
    """Yield the passes of a fit in rounds. A round needs only the results of those before it.

    A measurement that no step asks for joins the first scan of the input's rows.
    """
    waiting = _grouped((each for each in measurements if each.step), lambda each: each.step)
    extras = [each for each in measurements if not each.step]
    while waiting or extras:
        held_up = plan.measured_after(waiting)
        ready = [step for step in waiting if step not in held_up]
        # Samples go first, so that what waits only for them can share a pass with the rest.
        ready = [step for step in ready if is_sampled(step)] or ready
        due = [each for step in ready for each in waiting.pop(step)]
        if not due or any(isinstance(m.request, Statistic) and m.row_set is None for m in due):
            due, extras = [*due, *extras], []
        passes = schedule_measurements(plan, due, known)
        known = known.after(passes)
        yield passes


def schedule_measurements(
    plan: Plan, measurements: Sequence[Measurement], known: Known
) -> list[Pass]:
    """Return the passes for measurements of which none waits for another."""
    passes: list[Pass] = []
    for row_set, alike in _grouped(measurements, lambda each: each.row_set).items():
        framed = [each for each in alike if isinstance(each.request, FrameStatistic)]
        passes += [FramePass(Pipeline.of(plan, each.refs, row_set), each) for each in framed]
        sampled = [each for each in alike if isinstance(each.request, SampleStatistic)] + framed
        if sampled:
            passes.append(SamplePass(_pipeline_for(plan, sampled), sampled))
        if merged := [each for each in alike if isinstance(each.request, Statistic)]:
            # Whatever changes the rows reads columns that every measurement then needs.
            can_split = known.is_columnar and row_set is None
            scans = _by_shared_inputs(plan, merged) if can_split else [merged]
            passes.append(ScanPass([Scan(_pipeline_for(plan, each), each) for each in scans]))
    refs = [ref for each in measurements for ref in each.refs.values()]
    return _prepared(plan, passes, refs, {each.row_set for each in measurements}, known)


def schedule_output(plan: Plan, names: Iterable[str], known: Known) -> list[Pass]:
    """Return the passes that make these outputs. The last is the OutputPass."""
    outputs = {name: plan.outputs[name] for name in names}
    last = OutputPass(Pipeline.of(plan, outputs, plan.row_set))
    return _prepared(plan, [last], outputs.values(), [plan.row_set], known)


def is_sampled(step: PlannedStep) -> bool:
    """Return whether the first rows are enough to fit the step."""
    return all(isinstance(request, SampleStatistic) for request in step.requests.values())


def _prepared(
    plan: Plan, passes: list[Pass], refs: Iterable[Ref], row_sets: Iterable[RowSet], known: Known
) -> list[Pass]:
    """Return the passes, after those that find what they need and is not yet known."""
    passes = [*_edge_passes(plan, plan.trace(refs, *row_sets).needed, known), *passes]
    is_numbered = any(pipeline.is_numbered for each in passes for pipeline in pipelines_of(each))
    if is_numbered and not known.has_lengths:
        passes.insert(0, CountPass())
    if passes and not known.has_partitions:
        passes.insert(0, SurveyPass())
    return passes


def _edge_passes(plan: Plan, steps: Sequence[NeededStep], known: Known) -> list[EdgePass]:
    """Return the edge passes. Steps share one, unless one of them reads what another makes."""
    depths: dict[PlannedStep, int] = {}
    for each in steps:
        step = each.planned
        is_gathered = step.key in known.edges and each.reads.keys() <= known.edges[step.key]
        if step.row_needs.sees_neighbours and not is_gathered:
            above = plan.trace(each.reads.values(), step.row_set).steps
            depths[step] = max((depths[other] + 1 for other in above if other in depths), default=0)
    due = sorted((s for s in steps if s.planned in depths), key=lambda s: depths[s.planned])
    passes = []
    for alike in _grouped(due, lambda s: (depths[s.planned], s.planned.row_set)).values():
        columns = {ref.slot: ref for each in alike for ref in each.reads.values()}
        is_numbered = any(each.planned.row_needs.uses_positions for each in alike)
        pipeline = Pipeline.of(plan, columns, alike[0].planned.row_set, is_numbered)
        passes.append(EdgePass(pipeline, alike))
    return passes


def _pipeline_for(plan: Plan, measurements: Sequence[Measurement]) -> Pipeline:
    columns = {ref.slot: ref for each in measurements for ref in each.refs.values()}
    is_numbered = any(each.request.uses_positions for each in measurements)
    return Pipeline.of(plan, columns, measurements[0].row_set, is_numbered)


def _by_shared_inputs(plan: Plan, measurements: Sequence[Measurement]) -> list[list[Measurement]]:
    """Split measurements into groups that share no input column.

    A task then works on few columns at a time, so its hash tables stay in the cache.
    """
    # Measurements that read one column are joined, as in a union-find, under the last of them.
    leaders = list(range(len(measurements)))
    last_readers: dict[str, int] = {}

    def leader_of(number: int) -> int:
        while leaders[number] != number:
            leaders[number] = leaders[leaders[number]]
            number = leaders[number]
        return number

    for number, each in enumerate(measurements):
        for name in plan.trace(each.refs.values(), each.row_set).inputs:
            leaders[leader_of(last_readers.get(name, number))] = number
            last_readers[name] = number
    by_leader = _grouped(range(len(measurements)), leader_of)
    groups = [by_leader[leader] for leader in sorted(by_leader)]
    return [
        [measurements[number] for index in run for number in groups[index]]
        for run in even_ranges(len(groups), min(len(groups), _MOST_SCANS))
    ]


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> dict[Any, list[T]]:
    groups: dict[Any, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
