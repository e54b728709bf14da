"""Elementwise arithmetic that needs no fit."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import ArrayColumn, Backend, Column
from nvtab.backend.columns import map_values
from nvtab.errors import ArgumentError
from nvtab.graph import ColumnOp, Step
from nvtab.ops import checks
from nvtab.ops.widening import type_with
from nvtab.schema import ColumnSchema, Tags


@dataclass(frozen=True)
class Clip(ColumnOp):
    """min(max(x, min_value), max_value). Nulls stay, and at least one bound is needed.

    >>> data = pd.DataFrame({"clicks": [-3, 4, 99, None]}).convert_dtypes()
    >>> nvt.Workflow(["clicks"] >> Clip(0, 10)).fit_transform(data)
       clicks
    0       0
    1       4
    2      10
    3    <NA>
    """

    _keeps_values = True

    min_value: float | None = None
    max_value: float | None = None

    takes = gives = "cont"

    def __post_init__(self) -> None:
        low, high = checks.plain_value(self.min_value), checks.plain_value(self.max_value)
        bounds = [bound for bound in (low, high) if bound is not None]
        if not bounds:
            raise ArgumentError("Clip needs min_value, max_value or both.")
        if not all(isinstance(b, Real) and b == b for b in bounds) or bounds[0] > bounds[-1]:
            raise ArgumentError(f"Clip needs numbers, the lesser first, but got {low!r}, {high!r}.")
        self._settle(min_value=low, max_value=high)

    def output_column(self, step: Step) -> ColumnSchema:
        checks.require(self, step.column, "numbers")
        dtype = _bounds_for(self.min_value, self.max_value, step.column.dtype)[0]
        return step.column.with_values(dtype, nullable=step.column.nullable)

    def transform(self, step: Step, values: Any, backend: Backend) -> Column:
        dtype, low, high = _bounds_for(self.min_value, self.max_value, values.dtype)
        numbers = backend.numbers(backend.cast(values, dtype))
        clipped = numbers.values
        if low is not None:
            clipped = backend.xp.maximum(clipped, low)
        if high is not None:
            clipped = backend.xp.minimum(clipped, high)
        return ArrayColumn(clipped, numbers.valid, dtype)


@lru_cache(maxsize=1024, typed=True)
def _bounds_for(low: Any, high: Any, dtype: pa.DataType) -> tuple[pa.DataType, Any, Any]:
    """Clip's output type, and those of its bounds that values of this type can reach."""
    if pa.types.is_integer(dtype):
        least = -(2 ** (dtype.bit_width - 1)) if pa.types.is_signed_integer(dtype) else 0
        low = None if low is None or low <= least else low
        high = None if high is None or high >= least + 2**dtype.bit_width - 1 else high
    elif not pa.types.is_floating(dtype):
        return _bounds_for(low, high, pa.int8() if pa.types.is_boolean(dtype) else pa.float64())
    for bound in (low, high):
        dtype = dtype if bound is None else type_with(dtype, bound)
    storage = np.dtype(dtypes.storage(dtype)).type
    low, high = (None if bound is None else storage(bound) for bound in (low, high))
    return dtypes.interned(dtype), low, high


@dataclass(frozen=True)
class LogOp(ColumnOp):
    """ln(1 + x), as float32. A value of -1 or less gives null and a warning.

    >>> data = pd.DataFrame({"clicks": [0, 9, None]}).convert_dtypes()
    >>> nvt.Workflow(["clicks"] >> LogOp()).fit_transform(data)
         clicks
    0  0.000000
    1  2.302585
    2       NaN
    """

    _keeps_values = True

    takes = gives = "cont"

    def output_column(self, step: Step) -> ColumnSchema:
        checks.require(self, step.column, "numbers")
        return step.column.with_values(pa.float32()).with_tags(Tags.CONTINUOUS)

    def transform(self, step: Step, values: Any, backend: Backend) -> Column:
        logs, undefined = backend.log1p(backend.numbers(values))
        if undefined:
            step.warn(
                f"LogOp gave null for values of {step.column.name!r} that are -1 or less. "
                "Put Clip(min_value=0) before it."
            )
        return ArrayColumn(logs, None, step.output.dtype)

    def _undo(
        self, step: Step, output: str, column: Column, backend: Backend
    ) -> Mapping[str, Column]:
        def grown(logs: Column) -> Column:
            return ArrayColumn(backend.xp.expm1(backend.floats(logs).astype("float64")))

        return {output: map_values(column, grown)}
