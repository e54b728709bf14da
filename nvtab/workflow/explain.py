"""A workflow's schedule in words."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from nvtab.graph.passes import (
    CountPass,
    EdgePass,
    FramePass,
    Measurement,
    OutputPass,
    Pass,
    SamplePass,
    ScanPass,
    SurveyPass,
    pipelines_of,
    reads_every_row,
)
from nvtab.graph.pipeline import LookBack, Pipeline, Regroup, RestoreOrder
from nvtab.graph.plan import Plan
from nvtab.graph.resolve import PlannedStep
from nvtab.graph.schedule import schedule_fit, schedule_output
from nvtab.graph.windows import timeline_slots
from nvtab.ops.negatives import Draw
from nvtab.workflow.fit import digests_for, fingerprint_for, measurements_for
from nvtab.workflow.fitted import Fit


@dataclass(frozen=True)
class Schedules:
    """The passes of a fit from the start, and then of a transform of the same data."""

    plan: Plan
    fit: Sequence[Pass]
    transform: Sequence[Pass]

    @staticmethod
    def of(fit: Fit) -> "Schedules":
        plan = fit.plan(out_of_fold=True)
        # A step whose columns the fit then dropped is no longer used, but it took its pass.
        fitted = (s for s in plan.steps if s.step.stats and not any(map(plan.lacks, s.measured)))
        taken = {*plan.used.steps, *fitted}
        steps = [step for step in plan.steps if step.requests and step in taken]
        fingerprint = fingerprint_for(plan, steps)
        asked = [*measurements_for(steps, {}), *digests_for(plan, fingerprint)]
        passes = [each for passes in schedule_fit(plan, asked, fit.known) for each in passes]
        known = replace(fit.known.after(passes), edges={})  # edges last only as long as the fit
        return Schedules(plan, passes, schedule_output(plan, plan.outputs, known))


def explain(fit: Fit) -> str:
    """Return a line for each pass, with what it does indented below."""
    schedules = Schedules.of(fit)
    plan, lines, number = schedules.plan, [], 0
    for each in schedules.fit:
        if reads_every_row(each):
            number += 1
            lines += _described(f"Pass {number}", each, plan)
        else:
            lines += [f"Sample: {line}" for line in _work(each)]
    *earlier, last = schedules.transform
    for number, each in enumerate(earlier, 1):
        lines += _described(f"Transform pass {number}", each, plan)
    return "\n".join(lines + _described("Transform", last, plan))


def _described(name: str, each: Pass, plan: Plan) -> list[str]:
    if isinstance(each, SurveyPass):
        return [f"{name} finds where the partitions start and end"]
    if isinstance(each, CountPass):
        return [f"{name} counts each partition's rows"]
    read = {column for pipeline in pipelines_of(each) for column in pipeline.inputs}
    heading = f"{name} reads {_listed(column for column in plan.source if column in read)}"
    pipelines = [] if isinstance(each, OutputPass) else pipelines_of(each)
    shuffles = [line for pipeline in pipelines for line in _stages(pipeline, with_steps=False)]
    return [heading, *(f"  {line}" for line in [*shuffles, *_work(each)])]


def _work(each: Pass) -> list[str]:
    match each:
        case EdgePass(steps=steps):
            lines = _by_op(step.planned for step in steps)
            return [f"Each partition's first and last rows for {line}" for line in lines]
        case SamplePass(measurements=measurements):
            return _by_op(m.step for m in measurements if m.step)
        case FramePass(measurement=Measurement(step=PlannedStep() as step)):
            return [f"The own fit of {line}" for line in _by_op([step])]
        case ScanPass():
            return _statistics(each.measurements)
        case OutputPass(pipeline):
            return list(_stages(pipeline, with_steps=True))
    return []


def _stages(pipeline: Pipeline, with_steps: bool) -> Iterator[str]:
    for stage in pipeline.stages:
        if isinstance(stage, Regroup):
            yield f"Shuffle by {_listed(stage.names)}"
        elif isinstance(stage, RestoreOrder):
            yield "Shuffle back to the source's order"
        elif isinstance(stage, LookBack):
            yield from _looking_back(stage, with_steps)
        elif with_steps:
            yield from _by_op(each.planned for each in stage.steps)


def _looking_back(stage: LookBack, with_steps: bool) -> Iterator[str]:
    alike: dict[tuple[str, ...], list[PlannedStep]] = {}
    for each in stage.steps:
        alike.setdefault(timeline_slots(each), []).append(each.planned)
    for steps in alike.values():
        *keys, time = steps[0].row_needs.timeline
        yield f"Shuffle by {_listed(keys)}, and sort by {time}"
        yield from _by_op(steps) if with_steps else ()
    yield "Shuffle back to the source's order"


def _statistics(measurements: Sequence[Measurement]) -> list[str]:
    by_node: dict[int | None, list[Measurement]] = {}
    for each in sorted(measurements, key=lambda m: m.step.number if m.step else float("inf")):
        by_node.setdefault(each.step.key[0] if each.step else None, []).append(each)
    lines = []
    for alike in by_node.values():
        kinds = " and ".join(dict.fromkeys(type(each.request).__name__ for each in alike))
        (purpose,) = _by_op(each.step for each in alike if each.step) or [str(alike[0].label)]
        lines.append(f"{kinds} for {purpose}")
    return lines


def _by_op(steps: Iterable[PlannedStep]) -> list[str]:
    """Return a line for each op, however many columns it works on."""
    return [_line(alike) for alike in steps_by_node(steps).values()]


def _line(steps: Sequence[PlannedStep]) -> str:
    first = steps[0]
    if len(steps) == 1 and isinstance(first.op, Draw):
        return f"NegativeSample's draws of {first.op.owner.item}"
    return f"{first.op.title} on {_listed(columns_of(steps))}"


def steps_by_node(steps: Iterable[PlannedStep]) -> dict[int, list[PlannedStep]]:
    by_node: dict[int, list[PlannedStep]] = {}
    for step in steps:
        by_node.setdefault(step.key[0], []).append(step)
    return by_node


def columns_of(steps: Iterable[PlannedStep]) -> list[str]:
    return list(dict.fromkeys(name for each in steps for name in each.step.inputs.column_names))


def _listed(names: Iterable[str]) -> str:
    return ", ".join(names) or "no columns"
