"""Replacing nulls."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import pyarrow as pa

from nvtab import dtypes
from nvtab.deferred import pd
from nvtab.errors import ArgumentError
from nvtab.graph import Step, bound
from nvtab.graph.blame import WrongKindError
from nvtab.graph.bound.widening import schema_with, type_with
from nvtab.ops.support import checks
from nvtab.ops.support.bases import BoundOp
from nvtab.schema import ColumnSchema, Tags
from nvtab.stats import Request
from nvtab.stats.quantiles import Quantiles, interpolate


@dataclass(frozen=True)
class _Fill(BoundOp):
    _: KW_ONLY
    add_binary_cols: bool = False

    def _value(self, step: Step) -> Any:
        """Return what to fill with, or None to leave the nulls."""
        raise NotImplementedError

    def _filled_schema(self, step: Step) -> ColumnSchema:
        raise NotImplementedError

    def output_schema(self, step: Step) -> Iterable[ColumnSchema]:
        column = step.column
        yield self._filled_schema(step)
        if self.add_binary_cols:
            flags = column.with_values(pa.bool_(), nullable=False)
            yield flags.with_name(f"{column.name}_filled")

    def _bind(self, step: Step) -> Sequence[bound.Bound]:
        name, value = step.column.name, self._value(step)
        filled: bound.Bound = bound.Copy(name, name)
        if value is not None:
            filled = bound.Fill(name, name, value, type_with(step.column.dtype, value))
        return [filled, bound.IsNull(name, f"{name}_filled")] if self.add_binary_cols else [filled]


@dataclass(frozen=True)
class FillMissing(_Fill):
    """x if it is not null, else `fill_val`. The type widens only if it cannot hold that value.

    Args:
        fill_val: A number for numbers, text for text, a time for times. In text that is not
            tagged as continuous, 0 stands for "0".
        add_binary_cols: Also give `{col}_filled`, which is true where the value was null.

    >>> data = pd.DataFrame({"age": [30, None]}).convert_dtypes()
    >>> nvt.Workflow(["age"] >> FillMissing(-1, add_binary_cols=True)).fit_transform(data)
       age  age_filled
    0   30       False
    1   -1        True
    """

    fill_val: Any = 0

    _keeps_values = True

    def __post_init__(self) -> None:
        value = checks.plain_value(self.fill_val)
        is_number = isinstance(value, int | float) and value == value  # which needs no pandas
        if not is_number and (not pd.api.types.is_scalar(value) or pd.isna(value)):
            raise ArgumentError(f"FillMissing: fill_val must be one value, not null: {value!r}.")
        self._settle(fill_val=value)

    def _value(self, step: Step) -> Any:
        is_text = step.column.dtype == pa.string() and Tags.CONTINUOUS not in step.column.tags
        return "0" if is_text and self.fill_val == 0 else self.fill_val

    def _filled_schema(self, step: Step) -> ColumnSchema:
        column, value = step.column, self._value(step)
        checks.require_plain(self, column)
        dtype = type_with(column.dtype, value)
        if dtype is None:
            raise WrongKindError(
                f"FillMissing cannot put {self.fill_val!r} into {column.name!r}, which is "
                f"{dtypes.family(column.dtype)}.",
                "Pass a fill_val of that kind; or, if the column is categorical, leave the nulls "
                "to Categorify.",
                column.name,
                "numbers" if isinstance(self.fill_val, int | float) else "",
            )
        if dtype == column.dtype and not column.nullable:
            return column
        return replace(schema_with(column, dtype, value), nullable=False)


@dataclass(frozen=True)
class FillMedian(_Fill):
    """x if it is not null, else the column's median.

    In an integer column, a median such as 1.5 or 2.5 goes to its even neighbour. The median is
    exact up to 65,536 distinct values or two million rows. Beyond both, it comes from over a
    million rows sampled by a hash of their position.

    >>> data = pd.DataFrame({"age": [20, None, 31, 90]}).convert_dtypes()
    >>> nvt.Workflow(["age"] >> FillMedian()).fit_transform(data)
       age
    0   20
    1   31
    2   31
    3   90
    """

    takes = gives = "cont"

    def statistics(self, step: Step) -> Mapping[str, Request]:
        return {"median": Quantiles((step.column.name,), 2)}

    def check_fit(self, step: Step) -> None:
        if not step.stats["median"]:
            step.warn(f"FillMedian found only nulls in {step.column.name!r}, so it stays null.")

    def _value(self, step: Step) -> Any:
        for cut in step.stats.get("median", ()):
            median = interpolate(cut, 2)
            return round(median) if isinstance(cut[0], int) else float(median)
        return None

    def _filled_schema(self, step: Step) -> ColumnSchema:
        column, value = step.column, self._value(step)
        checks.require(self, column, "numbers")
        if value is None:
            return column
        return column.with_values(type_with(column.dtype, value), nullable=False)
