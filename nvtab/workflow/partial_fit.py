"""The rules of `partial_fit`: which statistics can take more data, and what that moves."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import pyarrow.types as pat

from nvtab.engine import Flow, Workers
from nvtab.errors import GraphError
from nvtab.graph import bound
from nvtab.graph.input_types import exact_type, widened
from nvtab.graph.plan import Plan
from nvtab.graph.resolve import PlannedStep
from nvtab.schema import Schema, missing_column
from nvtab.stats import Moments, Request, Statistic, Vocabulary
from nvtab.workflow.fit import fit_graph, keeps_its_fit
from nvtab.workflow.fitted import Fit


def frozen_classes(freeze: Sequence[type]) -> tuple[type, ...]:
    return tuple(freeze)


def extended(
    fit: Fit, flow: Flow, workers: Workers, warn: Callable[[str], None], frozen: tuple[type, ...]
) -> Fit:
    """Return the fit with the flow's rows added to it."""
    plan, given = fit.plan(), flow.schema
    growing = [step for step in plan.used.steps if not keeps_its_fit(step)]
    columns = {column.name: column for column in fit.schema}
    origin = str(flow.files[0]) if flow.files else ""
    for step in growing:
        _check_can_resume(step)
        for name in _inputs_of(plan, step):
            if name not in given:
                raise missing_column(name, given.column_names, f"the data for {step.label}")
            columns[name] = widened(fit.schema[name], given[name], origin)
    # What is added to a fitted table must be of that table's type, not only equal in value.
    by_value = _only_scaled(plan, growing, given)
    casts = {
        name: exact_type(column, given[name])
        for name, column in columns.items()
        if name in given and name not in by_value and given[name].arrow_type != column.arrow_type
    }
    new = fit_graph(replace(fit, schema=Schema(columns.values())), flow, workers, warn, casts=casts)
    if changed := set(new.output_schema.column_names) ^ set(fit.output_schema.column_names):
        raise GraphError(f"This data would change whether {sorted(changed)} are outputs. Use fit.")
    _warn_below([step for step in growing if _has_moved(step, new)], plan, warn)
    return new


def _check_can_resume(step: PlannedStep) -> None:
    if not all(isinstance(r, Statistic) and r._can_resume() for r in step.requests.values()):
        problem = "its statistics cannot take more data"
    elif any(isinstance(record, bound.Lookup) and record.offset for record in step.bound):
        problem = "with single_table, new values would move the ids after them"
    else:
        return
    raise GraphError(f"partial_fit cannot extend {step.label}: {problem}. Use fit on all the data.")


def _inputs_of(plan: Plan, step: PlannedStep) -> list[str]:
    return plan.trace(step.measured, step.row_set).inputs


def _only_scaled(plan: Plan, growing: Sequence[PlannedStep], given: Schema) -> set[str]:
    """Return the integer inputs that now come as floats, and that only moments are taken of."""
    scaled: set[str] = set()
    others: set[str] = set()
    for step in growing:
        is_scale = all(isinstance(request, Moments) for request in step.requests.values())
        (scaled if is_scale else others).update(_inputs_of(plan, step))
    return {
        name
        for name in scaled - others
        if pat.is_integer(plan.source[name].schema.dtype) and pat.is_floating(given[name].dtype)
    }


def _has_moved(step: PlannedStep, new: Fit) -> bool:
    """Return whether the step may now give the earlier rows other values."""

    def moves(name: str, request: Request) -> bool:
        if not isinstance(request, Vocabulary):
            return True
        # Old ids stay, but a value that was too rare may have left the shared id for its own.
        grew = len(new.stats[step.key][name]["kept"]) > len(step.step.stats[name]["kept"])
        return grew and request.min_count > 1

    keeps_values = all(isinstance(record, bound.Copy | bound.Cast) for record in step.bound)
    return not keeps_values and any(moves(*item) for item in step.requests.items())


def _warn_below(movers: Sequence[PlannedStep], plan: Plan, warn: Callable[[str], None]) -> None:
    for step in plan.used.steps:
        if not any(isinstance(request, Statistic) for request in step.requests.values()):
            continue
        effect = "stem from before" if keeps_its_fit(step) else "mix values from before and after"
        for above in plan.trace(step.measured, step.row_set).steps:
            if above in movers:
                warn(
                    f"{step.op.title} follows {above.op.title}, whose fit has moved, so its "
                    f"statistics {effect} that. Use fit on all the data for exact ones."
                )
