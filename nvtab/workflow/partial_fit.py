"""The rules of `partial_fit`: which statistics can take more data, and what that moves."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

import pyarrow.types as pat

from nvtab.engine import Flow, Workers
from nvtab.errors import ArgumentError, GraphError
from nvtab.graph import bound
from nvtab.graph.input_types import exact_type, widened
from nvtab.graph.nodes import Apply, walk
from nvtab.graph.plan import Plan
from nvtab.graph.resolve import PlannedStep, StepKey
from nvtab.graph.schedule import is_sampled
from nvtab.ops.frame_ops import FrameOp
from nvtab.schema import Schema, missing_column
from nvtab.stats import Moments, Request, Statistic, Vocabulary
from nvtab.workflow.fit import fit_graph, keeps_its_fit
from nvtab.workflow.fitted import Fit
from nvtab.workflow.flows import origin_of


def frozen_classes(freeze: Any) -> tuple[type, ...]:
    """Return the classes in `freeze`, which is one class of ops or several."""
    is_several = isinstance(freeze, Iterable) and not isinstance(freeze, str | type)
    classes = tuple(freeze) if is_several else () if freeze is None else (freeze,)
    for each in classes:
        if not hasattr(each, "_as_op"):
            raise ArgumentError(
                f"freeze takes classes of ops, such as [ops.Normalize], but got {each!r}."
            )
        if not isinstance(each, type):
            name = type(each).__name__
            raise ArgumentError(
                f"freeze takes classes of ops, but got an instance of {name}. Pass {name} itself, "
                "which freezes every op of that class."
            )
    return classes


def classes_in(fit: Fit) -> dict[int, type]:
    """Return the class that the user chose for each op, by its node's place in the graph."""
    nodes = enumerate(walk(fit.graph))
    ops = {place: node.op for place, node in nodes if isinstance(node, Apply)}
    return {n: type(op.operator if isinstance(op, FrameOp) else op) for n, op in ops.items()}


def no_such_op(name: str, fit: Fit) -> ArgumentError:
    names = sorted({each.__name__ for each in classes_in(fit).values()})
    return ArgumentError(
        f"This workflow has no {name} to freeze. Its ops are {', '.join(names) or 'none'}."
    )


def extended(
    fit: Fit, flow: Flow, workers: Workers, warn: Callable[[str], None], classes: tuple[type, ...]
) -> Fit:
    """Return the fit with the flow's rows added to it, except in the ops of these classes."""
    plan, given = fit.plan(), flow.schema
    frozen = _frozen_steps(fit, plan, classes)
    growing = [step for step in plan.used.steps if not keeps_its_fit(step, frozen)]
    columns = {column.name: column for column in fit.schema}
    for step in growing:
        _check_can_resume(step)
        for name in _inputs_of(plan, step):
            if name not in given:
                raise missing_column(name, given.column_names, f"the data for {step.label}")
            columns[name] = widened(fit.schema[name], given[name], origin_of(flow))
    # What is added to a fitted table must be of that table's type, not only equal in value.
    by_value = _only_scaled(plan, growing, given)
    casts = {
        name: exact_type(column, given[name])
        for name, column in columns.items()
        if name in given and name not in by_value and given[name].arrow_type != column.arrow_type
    }
    start = replace(fit, schema=Schema(columns.values()))
    new = fit_graph(start, flow, workers, warn, casts=casts, frozen=frozen)
    if changed := set(new.output_schema.column_names) ^ set(fit.output_schema.column_names):
        raise GraphError(f"This data would change whether {sorted(changed)} are outputs. Use fit.")
    _warn_below([step for step in growing if _has_moved(step, new)], plan, frozen, warn)
    return new


def _frozen_steps(fit: Fit, plan: Plan, classes: tuple[type, ...]) -> set[StepKey]:
    present = classes_in(fit)
    for wanted in classes:
        if not any(issubclass(each, wanted) for each in present.values()):
            raise no_such_op(wanted.__name__, fit)
    return {step.key for step in plan.steps if issubclass(present[step.key[0]], classes)}


def _check_can_resume(step: PlannedStep) -> None:
    if not all(isinstance(r, Statistic) and r._can_resume() for r in step.requests.values()):
        problem = "its statistics cannot take more data"
    elif any(isinstance(record, bound.Lookup) and record.offset for record in step.bound):
        problem = "with single_table, new values would move the ids after them"
    else:
        return
    raise GraphError(
        f"partial_fit cannot extend {step.label}: {problem}. Use fit on all the data, or freeze "
        "that op."
    )


def _inputs_of(plan: Plan, step: PlannedStep) -> list[str]:
    return plan.trace(step.measured, step.row_set).inputs


def _only_scaled(plan: Plan, growing: Sequence[PlannedStep], given: Schema) -> set[str]:
    """Return the integer inputs that now come as floats, and that only moments are taken of."""
    scaled: set[str] = set()
    others: set[str] = set()
    for step in growing:
        # A frozen table on the way needs its keys in their fitted type.
        chain = [step, *plan.trace(step.measured, step.row_set).steps]
        requests = (request for each in chain for request in each.requests.values())
        is_scale = all(isinstance(each, Moments) or each._is_kept for each in requests)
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


def _warn_below(
    movers: Sequence[PlannedStep],
    plan: Plan,
    frozen: Collection[StepKey],
    warn: Callable[[str], None],
) -> None:
    for step in plan.used.steps:
        if is_sampled(step):
            continue
        is_kept = keeps_its_fit(step, frozen)
        effect = "stem from before" if is_kept else "mix values from before and after"
        for above in plan.trace(step.measured, step.row_set).steps:
            if above in movers:
                warn(
                    f"{step.op.title} follows {above.op.title}, whose fit has moved, so its "
                    f"statistics {effect} that. Use fit on all the data for exact ones."
                )
