"""Python values and arrays as columns, in the types in which a fit reads them."""

import contextlib
import math
from collections.abc import Collection, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.types as pat

from nvtab import dtypes, logical_types
from nvtab.backend import ArrayColumn, Column, casting, host_backend
from nvtab.backend.cpu import plain_values, python_values, text
from nvtab.backend.cpu.frames import series_to_arrow
from nvtab.errors import ColumnError
from nvtab.graph.blame import Label, blaming
from nvtab.graph.input_types import described, input_type
from nvtab.io.frames import convert_values, holds_only_nulls
from nvtab.schema import ColumnSchema, Schema
from nvtab.workflow.fitted import Fit

INT64, FLOAT64 = dtypes.interned(pa.int64()), dtypes.interned(pa.float64())


class Field:
    """Reads what callers give for one input of a fit.

    `plain_type` is the fitted type if that is plain numbers or text, whose usual values are taken
    as they are. Converting them would take several times as long as serving them.
    """

    def __init__(self, fitted: ColumnSchema) -> None:
        self.fitted, self._backend = fitted, host_backend()
        self.plain_type = _plain_type(fitted)
        self._null = self._backend.nulls(fitted.arrow_type, 1)
        self._storage = self.plain_type and dtypes.storage(self.plain_type)
        self._usual = _usual_values(self._storage)

    def of_value(self, value: Any) -> Column:
        """Return one record's value as a column of one row."""
        if value is None or (type(value) is float and value != value):
            return self._null
        kind, least, most = self._usual
        if type(value) is kind and least <= value <= most:
            return ArrayColumn(np.array((value,), self._storage), None, self.plain_type)
        try:
            column = self._as_they_are([value])
            return self._converted([value]) if column is None else column
        except (ColumnError, UnicodeError) as error:
            name = self.fitted.name
            raise ColumnError(f"The field {name!r} is {value!r:.80}, but {error}") from None

    def of_values(self, values: Sequence[Any]) -> Column:
        """Return several records' values, each as `of_value` reads it."""
        if (column := self._as_they_are(values)) is not None:
            return column
        if len(set(map(type, values)) - {type(None)}) <= 1:
            with contextlib.suppress(ColumnError, UnicodeError):
                return self._converted(list(values))
        columns = []
        for number, value in enumerate(values):
            try:
                columns.append(self.of_value(value))
            except ColumnError as error:
                raise ColumnError(f"Record {number}: {error}") from None
        return self._joined(columns)

    def of_array(self, values: Any) -> Column:
        """Return an array as a frame's column is read."""
        fitted, backend = self.fitted, self._backend
        if type(values) is list and (column := self._as_they_are(values)) is not None:
            return column
        if isinstance(values, np.ndarray):
            for dtype in self._types_for(values.dtype.kind == "f"):
                if (column := plain_values.of_arrays([values], dtype)) is not None:
                    return column
        with blaming(Label(f"Column {fitted.name!r}")):
            column, given = convert_values(self.to_arrow(values), fitted.name, backend)
        has_no_kind = holds_only_nulls(column, fitted, backend)
        dtype = fitted.arrow_type if has_no_kind else input_type(fitted, given)
        with blaming(Label(f"Column {fitted.name!r}")):
            return backend.cast(column, dtype)

    def to_arrow(self, values: Any) -> pa.Array:
        """Return an array as Arrow. NumPy's times cannot show a zone, and count from UTC's 1970."""
        array, zone = series_to_arrow(values), getattr(self.fitted.dtype, "tz", None)
        if zone and isinstance(values, np.ndarray) and values.dtype.kind == "M":
            return _with_zone(array, zone)
        return self._with_times_parsed(array)

    def restored(self, column: Column) -> pa.Array:
        """Return a column that this field has read as Arrow, with the fitted meaning."""
        array = self._backend.to_arrow(column)
        is_marked = self.fitted._extension and array.type == self.fitted.arrow_type
        return logical_types.restored(array, self.fitted.properties) if is_marked else array

    def _as_they_are(self, values: Sequence[Any]) -> Column | None:
        """Return the values if they need no conversion, and else None."""
        for dtype in self._types_for(float in map(type, values)):
            if (column := plain_values.of_values(values, dtype)) is not None:
                return column
        return None

    def _types_for(self, has_floats: bool) -> Sequence[pa.DataType]:
        """Ops take numbers by value, so those that the fitted integers cannot hold will do too."""
        if self._storage is not None and self._storage.kind in "iu":
            return (self.plain_type, FLOAT64 if has_floats else INT64)
        return () if self.plain_type is None else (self.plain_type,)

    def _converted(self, values: list[Any]) -> Column:
        """Take the values to a column as `transform` takes a frame's."""
        fitted, backend = self.fitted, self._backend
        # A dict or a time of day does not show the exact type that the fit had.
        is_evident = dtypes.is_key(fitted.dtype) or fitted._extension == "pandas.interval"
        array = self._with_times_parsed(
            python_values.to_arrow(values, None if is_evident else fitted)
        )
        column, given = convert_values(array, fitted.name, backend)
        if holds_only_nulls(column, fitted, backend):
            return backend.cast(column, fitted.arrow_type)
        try:
            dtype = input_type(fitted, given)
        except ColumnError:
            raise ColumnError(
                f"it must hold {described(fitted)}, as in the fit, not {described(given)}."
            ) from None
        return backend.cast(column, dtype)

    def _with_times_parsed(self, array: pa.Array) -> pa.Array:
        if dtypes.family(self.fitted.dtype) != "times" or self.fitted._extension:
            return array
        if dtypes.family(dtypes.canonical(array.type)) == "text":
            return _times(array.cast(pa.string()), self.fitted.dtype)
        if isinstance(array, pa.ListArray) and pat.is_string(array.type.value_type):
            times = _times(array.values, self.fitted.dtype)
            return pa.ListArray.from_arrays(array.offsets, times, mask=array.is_null())
        return array

    def _joined(self, columns: Sequence[Column]) -> Column:
        """Put columns end to end, in a type that changes none of their values."""
        backend, fitted = self._backend, self.fitted
        types = {c.dtype for c in columns if not backend.null_count(c)} or {fitted.arrow_type}
        choices = [reduce(lambda a, b: a and dtypes.unify(a, b), types)]
        if casting.both_plain_numbers(fitted.dtype):
            numbers = [fitted.dtype, INT64, pa.uint64(), FLOAT64]
            choices = [pa.list_(each) for each in numbers] if fitted.is_list else numbers
        for dtype in filter(None, choices):
            with contextlib.suppress(ColumnError):
                return backend.concat([backend.cast(column, dtype) for column in columns])
        raise ColumnError(
            f"No one type holds all the values of the field {fitted.name!r}, which are "
            f"{' and '.join(sorted(map(dtypes.type_name, types)))}. Pass such records apart."
        )


def _plain_type(fitted: ColumnSchema) -> pa.DataType | None:
    if fitted._extension:
        return None
    if pat.is_string(fitted.arrow_type):
        return plain_values.TEXT
    return dtypes.interned(fitted.dtype) if casting.both_plain_numbers(fitted.arrow_type) else None


def _usual_values(storage: np.dtype | None) -> tuple[Any, Any, Any]:
    """Return the Python type of such numbers, and the range in which they need no check."""
    if storage is None:
        return None, math.nan, math.nan
    if storage.kind in "iu":
        return int, np.iinfo(storage).min, np.iinfo(storage).max
    return (bool, 0, 1) if storage.kind == "b" else (float, -1e38, 1e38)


def _times(texts: pa.Array, fitted: pa.DataType) -> pa.Array:
    """Read ISO 8601 with every digit. An offset from UTC is neither dropped nor guessed."""
    zone = getattr(fitted, "tz", None)
    choices = [pa.timestamp("us", zone), pa.timestamp("ns", zone)]
    for dtype in [fitted, *choices] if pat.is_date(fitted) else choices:
        with contextlib.suppress(pa.ArrowInvalid):
            if pat.is_date(dtype):
                return texts.cast(dtype)
            return text.iso_times(texts, dtype, may_drop_utc=False)
    if zone:
        form = "with an offset from UTC, such as '2025-03-01T14:30:00Z': the fit's have a zone"
    else:
        form = "with no offset or Z, such as '2025-03-01T14:30:00': the fit's have no zone"
    raise ColumnError(f"times as text must be in ISO 8601 {form}. The day must exist.")


def _with_zone(times: pa.Array, zone: str) -> pa.Array:
    """Return times that count from UTC's 1970, or lists of them, as the same moments in a zone."""
    is_list = dtypes.is_list(times.type)
    unit = getattr(times.type.value_type if is_list else times.type, "unit", "s")
    return times.cast(pa.list_(pa.timestamp(unit, zone)) if is_list else pa.timestamp(unit, zone))


class Fields:
    """The readers of a fit's inputs.

    Attributes:
        typed: Those whose type the fit settles, unlike one that it found empty or only hands on.
        flat, lists: The names of those that hold one value in each row, and one flat list.
    """

    def __init__(self, inputs: Schema, loose: Collection[str] = ()) -> None:
        self.all = {column.name: Field(column) for column in inputs}
        typed = [c for c in inputs if c.name not in loose and not pat.is_null(c.dtype)]
        self.typed = {column.name: self.all[column.name] for column in typed}
        self.flat = {column.name for column in typed if not column.is_list}
        self.lists = {c.name for c in typed if c.is_list and dtypes.is_key(c.dtype)}

    @staticmethod
    def of(fit: Fit | None) -> "Fields":
        if fit is None:
            return Fields(Schema())
        return fit.remembered("fields", lambda: Fields(fit.input_schema, fit.loose_inputs))
