"""One record of Python values through the same program as a partition."""

import datetime
import decimal
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.types as pat

from nvtab import dtypes
from nvtab.backend import ArrayColumn, Batch, Column, ListColumn, casting, host_backend
from nvtab.deferred import pd
from nvtab.errors import ColumnError, GraphError
from nvtab.graph.input_types import input_type, is_same_kind, kind_of
from nvtab.schema import ColumnSchema, Schema
from nvtab.workflow.fitted import Fit
from nvtab.workflow.transform import Transform, warn_now

_NUMBERS = (int, float, np.integer, np.floating, np.bool_, decimal.Decimal)
_KINDS = {
    "numbers": _NUMBERS,
    "text": (str, bytes),
    "times": (datetime.date, np.datetime64),
    "durations": (datetime.timedelta, np.timedelta64),
}


class RecordTransform:
    """Serves records that have these fields. It never changes, so threads can share it."""

    def __init__(self, fit: Fit, fields: frozenset[str]) -> None:
        given = Schema(replace(c, nullable=True) for c in fit.schema if c.name in fields)
        transform, plan = Transform(fit, given, warn_now, False, "the record"), fit.plan()
        self._keeps_others = fit.keeps_other_columns
        self._known = {
            *fit.schema.column_names,
            *plan.outputs,
            *(n for s in plan.steps for n in s.outputs),
        }
        # A field that only passes through is handed back as it came, whatever it holds.
        self._copied = {c.name for c in transform.schema if c.name in fit.loose_inputs}
        self._names = transform.schema.column_names
        self._schema = Schema(c for c in transform.schema if c.name not in self._copied)
        self._program = transform.pipeline(self._schema.column_names).whole.program()
        self._outputs = [(c.name, _plain_type(c), Schema([c])) for c in self._schema]
        for each in self._program.instructions:
            if each.row_needs.sees_other_rows:
                raise GraphError(
                    f"{each.label} needs other rows, so it cannot serve one alone. Pass transform "
                    "a frame that holds all the rows of the key."
                )
        self._readers = {name: _reader(fit.schema[name]) for name in self._program.inputs}

    def __call__(self, record: Mapping[str, Any]) -> dict[str, Any] | None:
        columns = {name: read(record[name]) for name, read in self._readers.items()}
        made = self._program.run(Batch(columns, 1, host_backend()))
        if made.num_rows > 1:
            raise GraphError(f"JoinExternal made {made.num_rows} rows of this one. Use transform.")
        if not made.num_rows:
            return None
        output = dict.fromkeys(self._names)
        for name in self._copied:
            output[name] = record[name]
        for name, dtype, wanted in self._outputs:
            column = made.columns[name]
            # Most columns are as their schema says, which is quicker to see than to make sure of.
            if type(column) is ArrayColumn and column.valid is None and column.dtype is dtype:
                value = column.values.item()
                output[name] = value if value == value else None
            else:
                output[name] = _value(made.conform(wanted)[name])
        if self._keeps_others:
            output.update((name, record[name]) for name in record if name not in self._known)
        return output


def _plain_type(column: ColumnSchema) -> pa.DataType | None:
    """Return the very object that a column of these numbers has as its type."""
    return dtypes.interned(column.dtype) if casting.both_plain_numbers(column.arrow_type) else None


def _reader(column: ColumnSchema) -> Callable[[Any], Column]:
    """Return a function that makes a column of one row from a field's value."""
    backend, dtype = host_backend(), column.arrow_type
    family, null = dtypes.family(dtype), backend.nulls(dtype, 1)
    kinds = (list, tuple, np.ndarray) if column.is_list else _KINDS.get(family, object)
    is_number, is_text = family == "numbers", pat.is_string(dtype)
    floats = dtypes.storage(input_type(column, ColumnSchema("", float))) if is_number else None
    whole = np.iinfo(dtypes.storage(dtype) if pat.is_integer(dtype) else "int64")
    least, most, integers = whole.min, whole.max, whole.dtype
    whole_type = dtypes.from_numpy(integers)

    def read(value: Any) -> Column:
        kind = type(value)
        if kind is int and is_number and least <= value <= most:
            return ArrayColumn(np.array((value,), integers), None, whole_type)
        if kind is float and is_number and abs(value) < 1e38:
            return ArrayColumn(np.array((value,), floats))
        if value is None or (pd.api.types.is_scalar(value) and pd.isna(value)):
            return null
        try:
            if kind is str and is_text:
                return backend.one_text(value)
            if not isinstance(value, kinds):
                raise ColumnError(f"it must hold {family}, as in the fit.")
            return _as_input(backend.from_series([value]), column)
        except (ColumnError, UnicodeError) as error:
            raise ColumnError(f"The field {column.name!r} is {value!r:.80}, but {error}") from None

    return read


def _as_input(cells: Column, fitted: ColumnSchema) -> Column:
    given = ColumnSchema(fitted.name, cells.dtype)
    if not is_same_kind(fitted, given):
        raise ColumnError(f"it must hold {kind_of(fitted)}, as in the fit, not {kind_of(given)}.")
    return host_backend().cast(cells, input_type(fitted, given))


def _value(column: Column) -> Any:
    if type(column) is ArrayColumn and not pat.is_temporal(column.dtype):
        value = column.values.item()
        return value if value == value and (column.valid is None or column.valid[0]) else None
    if isinstance(column, ListColumn) and not len(column.values):
        return [] if column.valid is None or column.valid[0] else None
    return host_backend().to_arrow(column)[0].as_py()
