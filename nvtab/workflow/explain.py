"""A plan in words."""

from collections.abc import Iterable

from nvtab.graph.plan import Measurement, Plan
from nvtab.graph.resolve import PlannedStep
from nvtab.stats import SampleStatistic
from nvtab.workflow.fit import Fit


def fitting_order(plan: Plan) -> tuple[list[PlannedStep], list[list[PlannedStep]]]:
    """The steps that a sample settles, and those of each pass."""
    steps = [planned for planned in plan.used()[0] if planned.requests]
    sampled = [s for s in steps if all(isinstance(r, SampleStatistic) for r in s.requests.values())]
    return sampled, plan.passes(step for step in steps if step not in sampled)


def explain(fit: Fit) -> str:
    plan = fit.plan()
    sampled, passes = fitting_order(plan)
    lines = [f"Sample: {line}" for line in _by_op(sampled)]
    for number, members in enumerate(passes, 1):
        lines += [f"Pass {number} reads {_listed(_read(plan, members))}"]
        lines += [f"  {line}" for line in _by_op(members, with_statistics=True)]
    program = plan.program(plan.outputs, plan.rows)
    numbers = {instruction.number for instruction in program.instructions}
    lines += [f"Transform reads {_listed(program.inputs)}"]
    lines += [f"  {line}" for line in _by_op(s for s in plan.steps if s.number in numbers)]
    return "\n".join(lines)


def _read(plan: Plan, steps: Iterable[PlannedStep]) -> list[str]:
    measurements = [Measurement.of(step, each) for step in steps for each in step.requests.values()]
    names = {
        name for each in measurements for name in plan.inputs_of(each.refs.values(), each.rows)
    }
    return [name for name in plan.source if name in names]


def _by_op(steps: Iterable[PlannedStep], with_statistics: bool = False) -> list[str]:
    by_node: dict[int, list[PlannedStep]] = {}
    for step in steps:
        by_node.setdefault(step.key[0], []).append(step)
    lines = []
    for members in by_node.values():
        kinds = dict.fromkeys(type(r).__name__ for step in members for r in step.requests.values())
        what = f"{' and '.join(kinds)} for " if with_statistics else ""
        columns = dict.fromkeys(name for step in members for name in step.key[1])
        lines.append(f"{what}{members[0].op.title} on {_listed(columns)}")
    return lines


def _listed(names: Iterable[str]) -> str:
    return ", ".join(names) or "no columns"
