"""Elementwise arithmetic that needs no fit."""

from dataclasses import dataclass
from numbers import Real

import pyarrow as pa

from nvtab.errors import ArgumentError
from nvtab.graph import Step, bound
from nvtab.graph.bound.widening import clip_bounds
from nvtab.ops.support import checks
from nvtab.ops.support.bases import ElementwiseOp
from nvtab.schema import ColumnSchema, Tags


@dataclass(frozen=True)
class Clip(ElementwiseOp):
    """min(max(x, min_value), max_value). Nulls stay, and at least one bound is needed.

    >>> data = pd.DataFrame({"clicks": [-3, 4, 99, None]}).convert_dtypes()
    >>> nvt.Workflow(["clicks"] >> Clip(0, 10)).fit_transform(data)
       clicks
    0       0
    1       4
    2      10
    3    <NA>
    """

    min_value: float | None = None
    max_value: float | None = None

    takes = gives = "cont"

    def __post_init__(self) -> None:
        low, high = checks.plain_value(self.min_value), checks.plain_value(self.max_value)
        bounds = [each for each in (low, high) if each is not None]
        if not bounds:
            raise ArgumentError("Clip needs min_value, max_value or both.")
        if not all(isinstance(b, Real) and b == b for b in bounds) or bounds[0] > bounds[-1]:
            raise ArgumentError(f"Clip needs numbers, the lesser first, but got {low!r}, {high!r}.")
        self._settle(min_value=low, max_value=high)

    def output_column(self, step: Step) -> ColumnSchema:
        checks.require(self, step.column, "numbers")
        dtype, _, _ = clip_bounds(self.min_value, self.max_value, step.column.dtype)
        return step.column.with_values(dtype, nullable=step.column.nullable)

    def _record(self, step: Step, input: str, output: str) -> bound.Elementwise:
        return bound.Clip(input, output, self.min_value, self.max_value, step.output.dtype)


@dataclass(frozen=True)
class LogOp(ElementwiseOp):
    """ln(1 + x), as float32. A value of -1 or less gives null and a warning.

    >>> data = pd.DataFrame({"clicks": [0, 9, None]}).convert_dtypes()
    >>> nvt.Workflow(["clicks"] >> LogOp()).fit_transform(data)
         clicks
    0  0.000000
    1  2.302585
    2       NaN
    """

    takes = gives = "cont"

    def output_column(self, step: Step) -> ColumnSchema:
        checks.require(self, step.column, "numbers")
        return step.column.with_values(pa.float32()).with_tags(Tags.CONTINUOUS)

    def _record(self, step: Step, input: str, output: str) -> bound.Elementwise:
        return bound.Log1p(input, output, step.warn)
