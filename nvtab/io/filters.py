"""The `filters=` of a Dataset: which rows to keep."""

from __future__ import annotations

import datetime
import math
import operator
import re
import warnings
from collections.abc import Iterable
from decimal import Decimal
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyarrow.types as pat

from nvtab import dtypes, logical_types
from nvtab.backend import Batch, uuids
from nvtab.backend.cpu import python_values
from nvtab.deferred import pc, pd
from nvtab.errors import ArgumentError, NvtabWarning
from nvtab.schema import ColumnSchema, Schema

Test = tuple[str, str, Any]  # a column, an operator and a value

_ROW = "\0row"
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_COMPARISONS = {"=": operator.eq, "==": operator.eq, "!=": operator.ne, **_ORDERINGS}
_MEMBERSHIPS = ("in", "not in")
_FAILURES = (pa.ArrowException, TypeError, ValueError, OverflowError)


class RowFilter:
    """A pyarrow expression, `(column, operator, value)` tests that must all hold, or a list of
    such lists of which one must hold."""

    def __init__(self, filters: Any) -> None:
        self.alternatives: list[list[Test]] | None = None
        if isinstance(filters, pc.Expression):
            self._expression = filters
            return
        try:
            filters = [filters] if isinstance(filters[0], str) else filters
            nested = [filters] if isinstance(filters[0][0], str) else filters
            self.alternatives = [[_checked(*test) for test in tests] for tests in nested]
            if not all(self.alternatives):
                raise ValueError("a list of tests is empty")
        except (TypeError, ValueError, LookupError) as error:
            raise ArgumentError(
                f"filters must look like [('age', '>=', 18), ...], but is {filters!r}: {error}"
            ) from None

    def __repr__(self) -> str:
        """Saved fingerprints hold this text."""
        if self.alternatives is None:
            return str(self._expression)
        try:
            return str(pq.filters_to_expression(self.alternatives))
        except _FAILURES:
            return repr(self.alternatives)

    def may_read(self, name: str) -> bool:
        return self.alternatives is None or name in self._named()

    def _named(self) -> list[str]:
        return list(dict.fromkeys(test[0] for tests in self.alternatives or () for test in tests))

    def stored_tests(self, schema: Schema) -> list[list[Test]]:
        """Return the alternatives as tests on the values that the columns store."""
        self.columns(schema)
        return [
            [_stored(schema[n], op, v) for n, op, v in each] for each in self.alternatives or ()
        ]

    def columns(self, schema: Schema) -> list[str]:
        """Return the columns that the filter reads, and check it against their types."""
        schema = schema.select_by_name(self._named() or schema.column_names)
        empty = schema.to_arrow().empty_table()
        self._filtered(empty, schema)
        if self.alternatives is not None:
            return schema.column_names
        names = [name for name in schema.column_names if self._needs(empty, name)]
        ordered = [name for name in names if logical_types.CATEGORIES in schema[name].properties]
        if ordered and re.search("[<>]", str(self)):
            message = (
                f"A pyarrow expression compares {ordered[0]!r} alphabetically, not by the order of "
                f"its categories. Use a test such as ({ordered[0]!r}, '>=', ...) instead."
            )
            warnings.warn(message, NvtabWarning, stacklevel=2)
        return names

    def _needs(self, table: pa.Table, name: str) -> bool:
        try:
            table.drop_columns(name).filter(self._expression)
        except _FAILURES:
            return True
        return False

    def _filtered(self, table: pa.Table, schema: Schema) -> pa.Table:
        try:
            if self.alternatives is None:
                return table.filter(self._expression)
            conjunctions = (
                reduce(operator.and_, (_expression(schema[n], op, v) for n, op, v in tests))
                for tests in self.alternatives
            )
            return table.filter(reduce(operator.or_, conjunctions))
        except _FAILURES as error:
            reason = str(error).splitlines()[0]
            raise ArgumentError(f"The filter {self} does not suit the columns: {reason}") from None

    def kept_rows(self, batch: Batch, schema: Schema) -> Any:
        table = batch.to_arrow()
        numbered = pa.table(
            {**dict(zip(batch, table.columns, strict=True)), _ROW: np.arange(batch.num_rows)}
        )
        return batch.backend.xp.asarray(self._filtered(numbered, schema)[_ROW].to_numpy())


def _checked(name: str, how: str, value: Any) -> Test:
    if how in _MEMBERSHIPS:
        if isinstance(value, str | bytes) or not isinstance(value, Iterable):
            raise TypeError(f"{how!r} takes a list of values")
        return name, how, value if hasattr(value, "__len__") else list(value)
    if how not in _COMPARISONS:
        raise ValueError(f"{how!r} is not one of {', '.join([*_COMPARISONS, *_MEMBERSHIPS])}")
    if how in _ORDERINGS and _is_null(value):
        raise ValueError("null has no order, so test for it with '==' or '!='")
    return name, how, value


def _is_null(value: Any) -> bool:
    return value is None or (pd.api.types.is_scalar(value) and bool(pd.isna(value)))


def _expression(column: ColumnSchema, how: str, given: Any) -> pc.Expression:
    name, how, value = _stored(column, how, given)
    field, values = pc.field(name), value if how in _MEMBERSHIPS else [value]
    if pat.is_float32(column.dtype):  # or pyarrow would narrow the values, to infinity if need be
        field = field.cast(pa.float64())
    is_unsigned = column.dtype == pa.uint64() and all(type(v) is int and v >= 0 for v in values)
    array = pa.array(values, pa.uint64()) if is_unsigned else python_values.to_arrow(values)
    if how in _MEMBERSHIPS:
        array = array.cast(column.dtype) if pat.is_null(array.type) else array
        return field.isin(array) if how == "in" else ~field.isin(array)
    if value is None:
        return field.is_valid() if how == "!=" else field.is_null()
    return _COMPARISONS[how](field, array[0])


def _stored(column: ColumnSchema, how: str, value: Any) -> Test:
    order = column.properties.get(logical_types.CATEGORIES)
    if order and how in _ORDERINGS:
        if value not in order:
            raise ValueError(f"{value!r} is not among the ordered categories {order!r:.200}")
        edge = order.index(value)
        return column.name, "in", [c for rank, c in enumerate(order) if _ORDERINGS[how](rank, edge)]
    values = [_stored_value(column, each) for each in (value if how in _MEMBERSHIPS else [value])]
    if pat.is_float32(column.dtype):
        values = list(map(_as_float32, values))
    return column.name, how, values if how in _MEMBERSHIPS else values[0]


def _as_float32(value: Any) -> Any:
    """Round a fraction as the column's values were, so that 0.1 is neither above nor below 0.1."""
    if not isinstance(value, float | Decimal):
        return value
    rounded = pa.scalar(float(value), pa.float32()).as_py()
    return rounded if math.isfinite(rounded) else float(value)


def _stored_value(column: ColumnSchema, value: Any) -> Any:
    dtype, value = column.dtype, value.as_py() if isinstance(value, pa.Scalar) else value
    if _is_null(value):
        return None
    if isinstance(value, np.datetime64):
        value = pd.Timestamp(value)
    if column._extension:
        array = python_values.to_arrow([value])
        if column._extension == logical_types.UUID and isinstance(value, str):
            return uuids.converted(array, uuids.FROM_TEXT)[0].as_py()
        own, theirs = logical_types.of_array(array), column.properties
        if own and logical_types.extension_title(own) != logical_types.extension_title(theirs):
            raise TypeError(f"{column.name!r} is {column._type_name}, and {value!r} is not")
        return array.storage[0].as_py() if own else value
    if isinstance(value, str) and dtypes.family(dtype) == "times":
        return _time(value, dtype)
    if type(value) is datetime.date and pat.is_string(dtype):  # as in a folder's name
        return value.isoformat()
    return value


def _time(text: str, dtype: pa.DataType) -> Any:
    """Read a time in ISO 8601. One that names no zone is in the column's."""
    if not re.match(r"\d{4}-\d\d-\d\d", text):
        raise ValueError(f"write the time {text!r} as in '2024-03-31' or '2024-03-31 13:05'")
    time, zone = pd.Timestamp(text), getattr(dtype, "tz", None)
    if zone and time.tzinfo is None:
        return time.tz_localize(zone)
    return time.date() if pat.is_date(dtype) and time == time.normalize() else time
