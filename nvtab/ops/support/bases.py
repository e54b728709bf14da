"""Bases for the ops whose arithmetic lives in bound records."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from nvtab.backend import Backend, Batch, Column, coded
from nvtab.errors import ColumnError
from nvtab.graph import ColumnOp, Op, Step
from nvtab.graph.bound import Bound, Elementwise
from nvtab.ops.support import checks
from nvtab.schema import ColumnSchema, Tags


@dataclass(frozen=True)
class BoundOp(Op):
    """A subclass defines `_bind`. Programs run its records; `apply` is for users' own calls."""

    def apply(self, step: Step, batch: Batch) -> Mapping[str, Column]:
        made = [record.apply(batch) for record in self._bind(step)]
        if len(made) == 1 and isinstance(made[0], Batch):  # of other rows
            return made[0].plain()
        columns = {name: column for each in made for name, column in each.items()}
        return {name: coded.plain(batch.backend, column) for name, column in columns.items()}


@dataclass(frozen=True)
class ElementwiseOp(ColumnOp):
    """A subclass defines `_record`, which is all that the op does to a column."""

    def _record(self, step: Step, input: str, output: str) -> Elementwise:
        raise NotImplementedError(f"{type(self).__name__} must define _record.")

    def _bind(self, step: Step) -> Sequence[Bound]:
        return [self._record(step, step.column.name, step.output.name)]

    def transform(self, step: Step, values: Any, backend: Backend) -> Column:
        return self._record(step, step.column.name, step.output.name).map(values, backend)


@dataclass(frozen=True)
class ScalingOp(ElementwiseOp):
    """An op that makes continuous floats of numbers."""

    _: KW_ONLY
    out_dtype: Any = "float32"

    takes = gives = "cont"

    def __post_init__(self) -> None:
        self._settle(out_dtype=checks.float_type(self, "out_dtype", self.out_dtype))

    def output_column(self, step: Step) -> ColumnSchema:
        checks.require(self, step.column, "numbers")
        return step.column.with_values(self.out_dtype).with_tags(Tags.CONTINUOUS)

    def _check_range(self, step: Step, rising: Sequence[float], has_spread: bool = True) -> None:
        """Warn if no values were fitted, and refuse those that float64 cannot scale."""
        if not rising:
            step.warn(f"{self.title} found only nulls in {step.column.name!r}, so it stays null.")
        elif math.isinf(rising[0]) or math.isinf(rising[-1]):
            raise ColumnError("the column holds infinity. Put a Clip before this op.")
        elif not has_spread or math.isinf(rising[-1] - rising[0]):
            raise ColumnError("its spread lies beyond the range of float64. Rescale it first.")
