"""One record of Python values through the same program as a partition."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.types as pat

from nvtab import dtypes
from nvtab.backend import ArrayColumn, Batch, Column, ListColumn, casting, host_backend
from nvtab.backend.cpu import python_values
from nvtab.errors import ColumnError, GraphError
from nvtab.graph.input_types import described, input_type
from nvtab.graph.program import Recall
from nvtab.io.formats.memory import convert_values, holds_only_nulls
from nvtab.schema import ColumnSchema, Schema
from nvtab.workflow.fitted import Fit
from nvtab.workflow.transform import Transform, warn_now


class RecordTransform:
    """Serves records that have these fields. It never changes, so threads can share it."""

    def __init__(self, fit: Fit, fields: frozenset[str], has_state: bool) -> None:
        plan = fit.plan()
        if not has_state and plan.looking_back:
            raise GraphError(
                f"{plan.looking_back[0].planned.label} looks at a key's earlier rows, which one "
                "record does not have. Pass state=workflow.state(events)."
            )
        given = Schema(replace(c, nullable=True) for c in fit.schema if c.name in fields)
        transform = Transform(fit, given, warn_now, False, "the record", has_state=has_state)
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
        self._outputs = [(c.name, _plain_type(c), c) for c in self._schema]
        for each in self._program.instructions:
            if not each.row_needs.serves_one_row:
                raise GraphError(
                    f"{each.label} needs other rows, so it cannot serve one alone. Pass transform "
                    "a frame that holds all the rows of the key."
                )
        self._readers = {name: field_reader(fit.schema[name]) for name in self._program.inputs}

    def __call__(self, record: Mapping[str, Any], recall: Recall | None) -> dict[str, Any] | None:
        columns = {name: read(record[name]) for name, read in self._readers.items()}
        made = self._program.run(Batch(columns, 1, host_backend()), recall=recall)
        if made.num_rows > 1:
            raise GraphError(f"The workflow made {made.num_rows} rows of this one. Use transform.")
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
                output[name] = _value(made.conform(Schema([wanted]))[name], wanted)
        if self._keeps_others:
            output.update((name, record[name]) for name in record if name not in self._known)
        return output


def _plain_type(column: ColumnSchema) -> pa.DataType | None:
    """Return the very object that a column of these numbers has as its type."""
    is_plain = casting.both_plain_numbers(column.arrow_type) and not column._extension
    return dtypes.interned(column.dtype) if is_plain else None


def field_reader(fitted: ColumnSchema) -> Callable[[Any], Column]:
    """Return a function that makes a column of one row from a field's value."""
    as_it_is = _wrappers(fitted)

    def read(value: Any) -> Column:
        try:
            wrap = as_it_is.get(type(value))
            column = None if wrap is None else wrap(value)
            return _converted(value, fitted) if column is None else column
        except (ColumnError, UnicodeError) as error:
            raise ColumnError(f"The field {fitted.name!r} is {value!r:.80}, but {error}") from None

    return read


def _converted(value: Any, fitted: ColumnSchema) -> Column:
    """Take the value to a column as `transform` takes a frame's."""
    backend = host_backend()
    # A dict or a time of day does not show the exact type that the fit had.
    is_evident = dtypes.is_key(fitted.dtype) or fitted._extension == "pandas.interval"
    values = [value] if is_evident else python_values.to_arrow([value], fitted)
    column, given = convert_values(values, fitted.name, backend)
    if holds_only_nulls(column, fitted, backend):
        return backend.cast(column, fitted.arrow_type)
    try:
        dtype = input_type(fitted, given)
    except ColumnError:
        raise ColumnError(
            f"it must hold {described(fitted)}, as in the fit, not {described(given)}."
        ) from None
    return backend.cast(column, dtype)


def _wrappers(fitted: ColumnSchema) -> dict[type, Callable[[Any], Column | None]]:
    """Return, by Python type, how to wrap a value that the fitted type holds as it is.

    Such a value needs no conversion, which would take several times as long as serving it.
    """
    backend, dtype = host_backend(), fitted.arrow_type
    null, storage = backend.nulls(dtype, 1), dtypes.storage(dtype)
    found: dict[type, Callable[[Any], Column | None]] = {type(None): lambda _: null}

    def numbers(least: float, most: float, held: Any) -> Callable[[Any], Column | None]:
        kind = dtypes.from_numpy(held)
        return lambda x: (
            ArrayColumn(np.array((x,), held), None, kind) if least <= x <= most else None
        )

    if fitted._extension:
        return found
    if pat.is_string(dtype):
        found[str] = backend.one_text
    elif casting.both_plain_numbers(dtype):
        whole = np.iinfo(storage if pat.is_integer(dtype) else "int64")
        floats = dtypes.storage(input_type(fitted, ColumnSchema("", pa.float64())))
        found[int] = numbers(whole.min, whole.max, whole.dtype)
        within = numbers(-1e38, 1e38, floats)
        found[float] = lambda x: within(x) if x == x else null
    return found


def _value(column: Column, schema: ColumnSchema) -> Any:
    if type(column) is ArrayColumn and not pat.is_temporal(column.dtype) and not schema._extension:
        value = column.values.item()
        return value if value == value and (column.valid is None or column.valid[0]) else None
    if isinstance(column, ListColumn) and not len(column.values):
        return [] if column.valid is None or column.valid[0] else None
    return python_values.from_arrow(host_backend().to_arrow(column), schema)[0]
