"""Fitting a graph: as few passes as its dependencies allow, and nothing kept unless all succeed."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, TypeVar

from nvtab.engine.flow import Flow
from nvtab.engine.job import Job
from nvtab.engine.measuring import measure
from nvtab.engine.notices import Notices
from nvtab.engine.workers import Workers
from nvtab.errors import NotFittedError
from nvtab.graph import Node
from nvtab.graph.plan import Measurement, Plan
from nvtab.graph.program import blaming
from nvtab.graph.resolve import Fitted, PlannedStep, StepKey
from nvtab.schema import Schema
from nvtab.stats import SampleStatistic
from nvtab.workflow import identity
from nvtab.workflow.identity import Identity

T = TypeVar("T")
_MOST_SHAPES = 64


@dataclass(frozen=True)
class Fit:
    """A graph, the schema that it was resolved for, and all that was learnt."""

    graph: Node
    schema: Schema
    stats: Fitted
    identities: tuple[Identity, ...] = ()  # one for the fit, and one for each partial fit
    removed: tuple[str, ...] = ()  # by `remove_inputs`

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def plan(self) -> Plan:
        return Plan(self.graph, self.schema, self.stats, lambda message: None, removed=self.removed)

    def remembered(self, key: Hashable, make: Callable[[], T]) -> T:
        """What serving derives from the fit for one shape of input. A race only repeats work."""
        cache = vars(self).setdefault("_cache", {})
        if (found := cache.get(key)) is None:
            if len(cache) >= _MOST_SHAPES:
                cache.clear()
            found = cache[key] = make()
        return found

    @cached_property
    def input_schema(self) -> Schema:
        return self.schema.select_by_name(n for n in self.plan().used()[1] if n not in self.removed)

    @cached_property
    def output_schema(self) -> Schema:
        return Schema(ref.schema for ref in self.plan().outputs.values())


def fit_graph(
    start: Fit,
    flow: Flow,
    workers: Workers,
    notices: Notices,
    scratch: Any,
    only_types: bool = False,
) -> Fit:
    """Fit the data, on top of whatever statistics `start` has.

    With `only_types`, functions are typed on a sample but no statistic is computed.
    """
    kept = (
        (planned.key for planned in start.plan().steps if keeps_its_fit(planned))
        if start.stats
        else ()
    )
    stats = {key: dict(start.stats[key]) for key in kept if key in start.stats}
    known: Identity | None = None
    fresh: list[StepKey] = []
    while True:
        # A fit can refine types and drop columns, so the plan is made anew after each pass.
        plan = Plan(
            start.graph, start.schema, stats, notices, out_of_fold=True, removed=start.removed
        )
        for planned in (planned for planned in plan.steps if planned.key in fresh):
            with blaming(planned.label):
                planned.op.check_fit(planned.step)
        passes = plan.passes(planned for planned in plan.used()[0] if planned.needs_fit)
        if only_types and (needy := [s for steps in passes for s in steps if not _is_sampled(s)]):
            raise NotFittedError(
                f"{needy[0].label} needs statistics, but the workflow is not fitted. Call fit, or "
                "apply with record_stats=True, on the training data first."
            )
        if not passes:
            return replace(
                start, stats=stats, identities=(*start.identities, *filter(None, [known]))
            )
        # Samples come first: what waits only for them can still join this pass.
        steps = [planned for planned in passes[0] if _is_sampled(planned)] or passes[0]
        asked = [
            (planned, name, each) for planned in steps for name, each in planned.requests.items()
        ]
        measurements = [
            replace(
                Measurement.of(planned, request), earlier=start.stats.get(planned.key, {}).get(name)
            )
            for planned, name, request in asked
        ]
        wanted = None if known or _is_sampled(steps[0]) else identity.wanted(plan, flow)
        if wanted and wanted.files is None:
            measurements.append(wanted.measurement(plan))
        with Job(workers, scratch_url=scratch) as job:
            job.notices.add(notices)
            results = measure(job, flow, plan, measurements)
        if wanted:
            known = wanted if wanted.files else wanted.with_content(results.pop())
        for (planned, name, _), result in zip(asked, results, strict=True):
            stats[planned.key] = {**stats.get(planned.key, {}), name: result}
        fresh = [planned.key for planned in steps]


def keeps_its_fit(planned: PlannedStep) -> bool:
    return all(request._is_kept for request in planned.requests.values())


def _is_sampled(planned: PlannedStep) -> bool:
    return all(isinstance(request, SampleStatistic) for request in planned.requests.values())
