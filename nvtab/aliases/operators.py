"""NVTabular's names on ops."""

from dataclasses import dataclass
from functools import wraps
from typing import Any, NoReturn

from nvtab import ops
from nvtab.aliases.fits import agreed, living_fits
from nvtab.aliases.members import method_of, property_of
from nvtab.aliases.workflows import numpy_type
from nvtab.errors import NotFittedError
from nvtab.graph import Op
from nvtab.graph.nodes import Select, as_node
from nvtab.ops.support.bases import ElementwiseOp
from nvtab.workflow import Workflow
from nvtab.workflow.fitted import Fit

# What NVTabular kept on a fitted op, and where the workflow has it.
_FITTED_VALUES: dict[type, dict[str, str]] = {
    ops.Normalize: {"means": 'workflow.stats["means"]', "stds": 'workflow.stats["stds"]'},
    ops.NormalizeMinMax: {"mins": 'workflow.stats["mins"]', "maxs": 'workflow.stats["maxs"]'},
    ops.FillMedian: {"medians": 'workflow.stats["medians"]'},
    ops.Categorify: {
        "categories": "workflow.vocabulary(column)",
        "get_embedding_sizes": "get_embedding_sizes(workflow)",
    },
    ops.JoinGroupby: {"categories": "workflow.transform(keys)"},
    ops.TargetEncoding: dict.fromkeys(["means", "stats"], "workflow.transform(keys)"),
    ops.ValueCount: {"stats": 'workflow.output_schema[column].properties["value_count"]'},
    ops.ReduceDtypeSize: dict.fromkeys(["dtypes", "ranges"], "workflow.output_dtypes"),
}


@dataclass(frozen=True)
class _Moved:
    """An attribute that cannot be read. Unlike a property, it lets a subclass set its own."""

    name: str
    replacement: str

    def __get__(self, op: Op | None, owner: type) -> NoReturn:
        raise AttributeError(
            f"{owner.__name__} has no {self.name!r}, as a fit belongs to the workflow. "
            f"Use {self.replacement}."
        )


for _op, _values in _FITTED_VALUES.items():
    for _name, _replacement in _values.items():
        setattr(_op, _name, _Moved(_name, _replacement))


@method_of(Op)
def transform(self: Op, col_selector: Any, df: Any) -> Any:
    """Return the op's outputs for these columns of a frame. An op with a fit needs a Workflow."""
    selected = as_node(col_selector)
    # As in the list API, a function of the frame sees all its columns.
    op = self._in_table(lambda: Select(None) - selected)
    try:
        return Workflow(selected >> op).transform(df)
    except NotFittedError:
        raise NotFittedError(
            f"{self.title} needs a fit, which belongs to a workflow. Use "
            "Workflow(columns >> op).fit(data).transform(frame)."
        ) from None


_transform_values = ElementwiseOp.transform


@method_of(ElementwiseOp)
@wraps(_transform_values)  # which also gives it the name `transform`
def _transform_either(self: ElementwiseOp, *args: Any, **kwargs: Any) -> Any:
    """ColumnOp has this name for a method of three arguments."""
    is_on_frame = len(args) + len(kwargs) == 2
    return (transform if is_on_frame else _transform_values)(self, *args, **kwargs)


@property_of(ops.DataStats)
def output(self: ops.DataStats) -> dict[str, dict[str, Any]]:
    """The summary of each column, from the workflow that has fitted this op."""

    def summaries(fit: Fit) -> dict[str, dict[str, Any]]:
        steps = (each.step for each in fit.plan().steps if each.op is self and each.step.stats)
        return {s.column.name: {"dtype": numpy_type(s.column), **self._summary(s)} for s in steps}

    if not (fits := [fit for fit in living_fits() if summaries(fit)]):
        raise NotFittedError(
            "DataStats.output comes from a fitted workflow, so fit one and keep it in a variable; "
            "or use Dataset.inspect."
        )
    return agreed(fits, summaries, "Give each its own DataStats.")
