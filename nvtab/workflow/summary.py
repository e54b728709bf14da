"""`Workflow.stats`: the fitted means, spreads, ranges and medians, by column."""

from collections.abc import Mapping
from types import MappingProxyType

from nvtab.graph.bound import Affine, Fill, Midpoint
from nvtab.ops import FillMedian, RobustScale
from nvtab.workflow.fitted import Fit

_MOMENTS = ("mean", "std", "min", "max")


def summary(fit: Fit | None) -> Mapping[str, Mapping[str, float]]:
    found: dict[str, dict[str, float]] = {f"{name}s": {} for name in (*_MOMENTS, "median")}
    for step in fit.plan().used.steps if fit else ():
        match step.bound:
            case [Affine(input=column) | Midpoint(input=column)] if "moments" in step.step.stats:
                for name in _MOMENTS:
                    found[f"{name}s"][column] = step.step.stats["moments"][name]
            case [Affine(input=column, centre=median)] if isinstance(step.op, RobustScale):
                found["medians"].setdefault(column, median)
            case [filled, *_] if isinstance(step.op, FillMedian):
                median = filled.value if isinstance(filled, Fill) else float("nan")
                found["medians"][step.step.column.name] = median
    return MappingProxyType({title: MappingProxyType(values) for title, values in found.items()})
