"""Changing the types of columns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import uuids
from nvtab.errors import ArgumentError, ColumnError
from nvtab.graph import Step, bound
from nvtab.graph.op import SAVED_IF_SET
from nvtab.logical_types import UUID
from nvtab.ops.support import checks
from nvtab.ops.support.bases import ElementwiseOp
from nvtab.schema import ColumnSchema, Tags, check_cast
from nvtab.stats import Request
from nvtab.stats.ranges import Range

_INTEGERS = [np.iinfo(f"int{bits}") for bits in (8, 16, 32, 64)]


@dataclass(frozen=True)
class Cast(ElementwiseOp):
    """The same values in another type. Floats may round; any other loss is an error.

    Integers become times as counts of the time's unit since 1970, and the reverse.

    >>> data = pd.DataFrame({"at": [86_400, None]})
    >>> nvt.Workflow(["at"] >> Cast("datetime64[s]")).fit_transform(data)
              at
    0 1970-01-02
    1        NaT
    """

    dtype: Any
    _as_numpy: bool = field(default=False, kw_only=True, metadata=SAVED_IF_SET)

    def __post_init__(self) -> None:
        as_numpy = self._as_numpy or dtypes.is_numpy_name(self.dtype)
        self._settle(dtype=dtypes.to_type(self.dtype), _as_numpy=as_numpy)

    def output_column(self, step: Step) -> ColumnSchema:
        column = step.column
        if not self._spells_uuids(column):
            check_cast(column, self.dtype)
        cast = column._with_type(self.dtype)
        if cast.is_list != column.is_list and not pa.types.is_null(column.dtype):
            raise ColumnError(f"Cast cannot make lists of {column.name!r}. For text, use Split.")
        if not pa.types.is_integer(cast.dtype):
            cast = cast.with_values(cast.dtype, nullable=column.nullable)
        return replace(cast, _as_numpy=self._as_numpy)

    def _record(self, step: Step, input: str, output: str) -> bound.Elementwise:
        fitted, wanted = step.column.dtype, step.output.dtype
        if self._spells_uuids(step.column):
            return bound.Cast(input, output, uuids.AS_TEXT)
        source, target = dtypes.family(fitted), dtypes.family(wanted)
        is_spelt = target == "text" and source == "numbers"
        if is_spelt or (source in ("times", "durations") and target != source):
            return bound.CastAsFitted(input, output, wanted, fitted)
        return bound.Cast(input, output, wanted)

    def _spells_uuids(self, column: ColumnSchema) -> bool:
        return column._extension == UUID and column._with_type(self.dtype).dtype == pa.string()


@dataclass(frozen=True)
class ReduceDtypeSize(ElementwiseOp):
    """Integers in the narrowest signed type that holds the fitted range, and floats as float32.

    With `float_dtype="float64"`, floats get that type instead.
    An id column gets room for its whole table. A later value that does not fit is an error.
    Floats tagged CATEGORICAL or ID stay as they are, since rounding would merge their keys.

    >>> data = pd.DataFrame({"a": [1, 300], "b": [0.5, 2.0]})
    >>> nvt.Workflow(["a", "b"] >> ReduceDtypeSize()).fit_transform(data).dtypes
    a      int16
    b    float32
    dtype: object
    """

    float_dtype: Any = field(default=pa.float32(), metadata=SAVED_IF_SET)

    def __post_init__(self) -> None:
        if self.float_dtype in ("float16", np.float16, pa.float16()):
            raise ArgumentError("ReduceDtypeSize: nvtab has no float16. Pass 'float32'.")
        self._settle(float_dtype=checks.float_type(self, "float_dtype", self.float_dtype))

    def statistics(self, step: Step) -> Mapping[str, Request]:
        column = step.column
        is_key = column._has_any([Tags.CATEGORICAL, Tags.ID])
        may_round = (column.dtype, self.float_dtype) == (pa.float64(), pa.float32()) and not is_key
        can_narrow = (pa.types.is_integer(column.dtype) or may_round) and not column._extension
        return {"range": Range((column.name,))} if can_narrow else {}

    def output_column(self, step: Step) -> ColumnSchema:
        column, bounds = step.column, step.stats.get("range")
        if column.dtype == pa.float32() and not column._extension:
            return column._with_type(self.float_dtype)
        if not bounds:
            return column
        if pa.types.is_floating(column.dtype):
            fits = max(map(abs, bounds)) <= float(np.finfo("float32").max)
            return column._with_type(pa.float32()) if fits else column
        least, most = bounds[0], max(bounds[1], column.properties.get("cardinality", 0) - 1)
        for limits in _INTEGERS:
            if limits.min <= least and most <= limits.max and limits.bits < column.dtype.bit_width:
                return column._with_type(dtypes.from_numpy(limits.dtype))
        return column

    def _record(self, step: Step, input: str, output: str) -> bound.Elementwise:
        return bound.Cast(input, output, step.output.dtype)
