"""The rules of `partial_fit`: which types may change, and which statistics can take more data."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow.types as pat

from nvtab import dtypes
from nvtab.engine.flow import Flow
from nvtab.engine.notices import Notices
from nvtab.engine.programs import CastFlow
from nvtab.engine.workers import Workers
from nvtab.errors import ColumnError, GraphError
from nvtab.graph.plan import Measurement, Plan
from nvtab.graph.resolve import PlannedStep
from nvtab.schema import ColumnSchema, Schema, missing_column
from nvtab.stats import Moments, Request, Statistic, Vocabulary
from nvtab.workflow.fit import Fit, fit_graph, keeps_its_fit
from nvtab.workflow.transform import check_same_kind


def updated(fit: Fit, flow: Flow, workers: Workers, notices: Notices, scratch: str | None) -> Fit:
    plan = fit.plan()
    moving = [step for step in plan.used()[0] if step.requests and not keeps_its_fit(step)]
    columns = {column.name: column for column in fit.schema}
    for step in moving:
        _check_can_resume(step)
        for name in _inputs_of(plan, step):
            if name not in flow.schema:
                raise missing_column(name, flow.schema.column_names, f"the data for {step.label}")
            columns[name] = _widened(fit.schema[name], flow.schema[name], flow)
    types = {name: column.arrow_type for name, column in columns.items() if name in flow.schema}
    for name in _only_scaled(plan, moving, flow):
        del types[name]
    start = replace(fit, schema=Schema(columns.values()))
    new = fit_graph(start, CastFlow(flow, types), workers, notices, scratch)
    if changed := set(new.output_schema.column_names) ^ set(fit.output_schema.column_names):
        raise GraphError(f"This data would change whether {sorted(changed)} are outputs. Use fit.")
    for added in new.identities[len(fit.identities) :]:
        # A cast may round, but `transform` must recognise the data as it is given.
        is_cast = any(flow.schema[n].arrow_type != types[n] for n in added.columns if n in types)
        if is_cast and added.files is None:
            as_given = added.with_content(added.content_of(flow, workers))
            new = replace(new, identities=(*fit.identities, as_given))
    _warn_below([step for step in moving if _has_moved(step, new)], plan, notices)
    return new


def _warn_below(movers: Sequence[PlannedStep], plan: Plan, notices: Notices) -> None:
    for step in plan.used()[0]:
        if not any(isinstance(request, Statistic) for request in step.requests.values()):
            continue
        effect = "stem from before" if keeps_its_fit(step) else "mix values from before and after"
        above = plan.steps_for(Measurement.refs_of(step), step.rows)
        for mover in (each for each in above if each in movers):
            notices(
                f"{step.op.title} follows {mover.op.title}, whose fit has moved, so its statistics "
                f"{effect} that. Use fit on all the data for exact ones."
            )


def _only_scaled(plan: Plan, moving: Sequence[PlannedStep], flow: Flow) -> set[str]:
    """Whole-number inputs that now come as floats, which moments can take as `transform` does."""
    scaled: set[str] = set()
    others: set[str] = set()
    for step in moving:
        is_scale = all(isinstance(request, Moments) for request in step.requests.values())
        (scaled if is_scale else others).update(_inputs_of(plan, step))
    return {
        name
        for name in scaled - others
        if pat.is_integer(plan.source[name].schema.dtype)
        and pat.is_floating(flow.schema[name].dtype)
    }


def _inputs_of(plan: Plan, step: PlannedStep) -> list[str]:
    return plan.inputs_of(Measurement.refs_of(step), step.rows)


def _has_moved(step: PlannedStep, new: Fit) -> bool:
    """Whether the step may now give the earlier rows other values."""

    def moves(name: str, request: Request) -> bool:
        if not isinstance(request, Vocabulary):
            return True
        # Old ids stay, but a value that was too rare may have left the shared id for its own.
        grew = len(new.stats[step.key][name]["kept"]) > len(step.step.stats[name]["kept"])
        return grew and request.min_count > 1

    return step.op._moves_with_fit and any(moves(*item) for item in step.requests.items())


def _check_can_resume(step: PlannedStep) -> None:
    problem = step.op._partial_fit_problem(step.step)
    if not all(isinstance(r, Statistic) and r._can_resume() for r in step.requests.values()):
        problem = "its statistics cannot take more data"
    if problem:
        raise GraphError(
            f"partial_fit cannot extend {step.label}: {problem}. Use fit on all the data."
        )


def _widened(fitted: ColumnSchema, given: ColumnSchema, flow: Flow) -> ColumnSchema:
    """Only integers widen: any other change of type would alter the keys already fitted."""
    check_same_kind(fitted, given, str(flow.files[0]) if flow.files else "")
    nullable = fitted.nullable or given.nullable
    if pat.is_null(fitted.dtype):
        return replace(given, tags=fitted.tags, nullable=True)
    if fitted.is_list != given.is_list and not pat.is_null(given.dtype):
        raise ColumnError(f"{fitted.name!r} holds lists in only one of the fit and this data.")
    both_whole = pat.is_integer(fitted.dtype) and pat.is_integer(given.dtype)
    dtype = dtypes.unify(fitted.dtype, given.dtype) if both_whole else fitted.dtype
    return replace(fitted, dtype=dtype, nullable=nullable)
