"""The rules of `partial_fit`: which types may change, and which statistics can take more data."""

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
from nvtab.stats import Statistic, Vocabulary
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
    start = replace(fit, schema=Schema(columns.values()))
    new = fit_graph(start, CastFlow(flow, types), workers, notices, scratch)
    if changed := set(new.output_schema.column_names) ^ set(fit.output_schema.column_names):
        raise GraphError(f"This data would change whether {sorted(changed)} are outputs. Use fit.")
    for step in moving:
        # New ids leave the old ones as they were, so only other statistics move a step's output.
        above = plan.steps_for(Measurement.refs_of(step), step.rows)
        for mover in (s for s in above if s in moving and not _only_appends(s)):
            notices(
                f"{step.op.title} follows {mover.op.title}, whose fit has moved, so its statistics "
                "mix values from before and after that. Use fit on all the data for exact ones."
            )
    return new


def _inputs_of(plan: Plan, step: PlannedStep) -> list[str]:
    return plan.inputs_of(Measurement.refs_of(step), step.rows)


def _only_appends(step: PlannedStep) -> bool:
    return not step.op._moves_with_fit or all(
        isinstance(r, Vocabulary) for r in step.requests.values()
    )


def _check_can_resume(step: PlannedStep) -> None:
    problem = step.op._partial_fit_problem(step.step)
    if not all(isinstance(r, Statistic) and r.can_resume() for r in step.requests.values()):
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
