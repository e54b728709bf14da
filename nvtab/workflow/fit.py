"""Fitting a graph, by running its schedule a round at a time."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from nvtab import engine
from nvtab.engine import Flow, Workers
from nvtab.errors import NotFittedError
from nvtab.graph.blame import blaming
from nvtab.graph.passes import Measurement
from nvtab.graph.plan import Plan
from nvtab.graph.resolve import Fitted, PlannedStep, StepKey
from nvtab.graph.schedule import is_sampled, schedule_fit
from nvtab.workflow.cautions import cautions
from nvtab.workflow.counted import Counted, parts_of, warn_of_repeats
from nvtab.workflow.fingerprint import (
    Fingerprint,
    digest_measurements,
    digests_of,
    remember,
    steps_with_folds,
)
from nvtab.workflow.fitted import Fit


def fit_graph(
    start: Fit,
    flow: Flow,
    workers: Workers,
    warn: Callable[[str], None],
    *,
    casts: Mapping[str, pa.DataType] | None = None,
    frozen: Collection[StepKey] = (),
    only_types: bool = False,
) -> Fit:
    """Return the fit of the data, on top of whatever statistics `start` has.

    Args:
        casts: The types to read inputs in, where the data has others.
        frozen: The steps that keep the statistics that they have.
        only_types: Type functions on a sample, but refuse to compute any statistic.
    """
    sized = sized_for_fit(start, flow)
    fit = replace(start, stats=_kept_stats(start, frozen), known=sized.known(workers))
    known, out_of_fold = fit.known, not _are_all_folds_frozen(start, frozen)
    if not only_types:
        fit = _noting_what_is_counted(fit, flow, workers, warn)
    halos: dict[StepKey, Any] = {}
    just_fitted: set[StepKey] = set()
    fingerprint: Fingerprint | None = None
    while True:
        # A round can settle types and drop columns, so the plan is made anew after each.
        plan = fit.plan(warn=warn, out_of_fold=out_of_fold, casts=casts)
        _check_fits(step for step in plan.steps if step.key in just_fitted)
        waiting = [step for step in plan.used.steps if step.needs_fit]
        if only_types:
            _refuse_statistics(waiting)
        if fingerprint is None and (fingerprint := fingerprint_for(plan, waiting, frozen)):
            fingerprint = replace(fingerprint, files=flow.fingerprint())
        asked = measurements_for(waiting, start.stats)
        digests = digests_for(plan, fingerprint)
        passes = next(schedule_fit(plan, [*asked, *digests], known), None)
        if passes is None:
            break
        results = engine.run_passes(plan, passes, sized, workers, halos)
        known = known.after(passes)
        learnt = _by_step(asked, results)
        fit, just_fitted = replace(fit, stats={**fit.stats, **learnt}), set(learnt)
        if fingerprint and digests and digests[0] in results:
            found = {each.request.columns[0]: results[each] for each in digests}
            # A cast may round, but `transform` must recognise the data as it is given.
            remember(flow, {name: found[name] for name in found if name not in plan.casts})
            fingerprint = replace(fingerprint, digests=digests_of(flow, list(found), workers))
    for message in cautions(plan):
        warn(message)
    return replace(fit, fingerprints=(*fit.fingerprints, fingerprint)) if fingerprint else fit


def sized_for_fit(fit: Fit, flow: Flow) -> Flow:
    """Return the flow in partitions that suit every pass of the fit."""
    plan = fit.plan()
    steps = [step for step in plan.used.steps if step.requests]
    measured = [ref for step in steps for ref in step.measured]
    return engine.sized_for(flow, plan, measured, *{step.row_set for step in steps})


def measurements_for(steps: Iterable[PlannedStep], earlier: Fitted) -> dict[Measurement, str]:
    """Return what the steps ask for, each with the name that its result is kept under."""
    return {
        Measurement.for_step(step, request, earlier.get(step.key, {}).get(name)): name
        for step in steps
        for name, request in step.requests.items()
    }


def fingerprint_for(
    plan: Plan, steps: Iterable[PlannedStep], frozen: Collection[StepKey] = ()
) -> Fingerprint | None:
    """Return the columns by which a fit of these steps must know its data again, if it must."""
    return None if all(map(is_sampled, steps)) else Fingerprint.needed_by(plan, frozen)


def digests_for(plan: Plan, fingerprint: Fingerprint | None) -> list[Measurement]:
    """Return the measurements that a fingerprint still lacks."""
    if fingerprint is None or fingerprint.digests:
        return []
    return digest_measurements(plan, fingerprint.columns)


def keeps_its_fit(step: PlannedStep, frozen: Collection[StepKey] = ()) -> bool:
    """Return whether `partial_fit` leaves the step's statistics as they are."""
    return step.key in frozen or all(request._is_kept for request in step.requests.values())


def _kept_stats(start: Fit, frozen: Collection[StepKey]) -> Fitted:
    fitted = [step for step in start.plan().steps if step.step.stats] if start.stats else []
    return {step.key: step.step.stats for step in fitted if keeps_its_fit(step, frozen)}


def _are_all_folds_frozen(start: Fit, frozen: Collection[StepKey]) -> bool:
    """Return whether there are steps with folds, and all of them are frozen.

    If so the new rows are in no fold, and get the full totals, as they will in a transform.
    """
    steps = steps_with_folds(start.plan(out_of_fold=True)) if frozen else []
    return bool(steps) and all(step.key in frozen for step in steps)


def _noting_what_is_counted(
    fit: Fit, flow: Flow, workers: Workers, warn: Callable[[str], None]
) -> Fit:
    """Return the fit with a record of this data. Warn, before any pass, if it has had it."""
    steps = [step for step in fit.plan().used.steps if step.needs_fit and not keeps_its_fit(step)]
    if not steps or not (parts := parts_of(flow, workers)):
        return fit
    now = Counted.of(parts, steps)
    warn_of_repeats(parts, now, fit.counted, warn)
    return replace(fit, counted=(*fit.counted, now))


def _by_step(asked: Mapping[Measurement, str], results: Mapping[Measurement, Any]) -> Fitted:
    stats: dict[StepKey, dict[str, Any]] = {}
    for measurement, name in asked.items():
        if measurement.step and measurement in results:
            stats.setdefault(measurement.step.key, {})[name] = results[measurement]
    return stats


def _check_fits(steps: Iterable[PlannedStep]) -> None:
    for step in steps:
        with blaming(step.label):
            step.op.check_fit(step.step)


def _refuse_statistics(steps: Sequence[PlannedStep]) -> None:
    if needy := [step for step in steps if not is_sampled(step)]:
        raise NotFittedError(
            f"{needy[0].label} needs statistics, but the workflow is not fitted. Call fit, or "
            "apply with record_stats=True, on the training data first."
        )
