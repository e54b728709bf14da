"""Times as int64 counts of one unit, so that they can be compared and subtracted."""

import pyarrow as pa
import pyarrow.types as pat

from nvtab import dtypes
from nvtab.backend import casting, coded
from nvtab.backend.base import Backend
from nvtab.backend.columns import ArrayColumn, Column
from nvtab.errors import ColumnError

_INT64 = dtypes.interned(pa.int64())


def tick_type(dtype: pa.DataType) -> pa.DataType:
    """Return the type that a time column is counted in, whichever unit later data comes in.

    Microseconds hold any of Python's times, and every date.
    """
    if dtypes.family(dtype) != "times":
        return _INT64
    unit = "ns" if getattr(dtype, "unit", "") == "ns" else "us"
    return pa.timestamp(unit, getattr(dtype, "tz", None))


def ticks_per_second(ticks: pa.DataType) -> int:
    """Return 1 for integers, which have units of their own."""
    return dtypes.TIME_UNITS[ticks.unit] if pat.is_timestamp(ticks) else 1


def to_ticks(column: Column, ticks: pa.DataType, backend: Backend) -> ArrayColumn:
    """Return a time column as plain int64. Any loss is an error."""
    column = coded.plain(backend, column)
    if column.dtype is not ticks and column.dtype != ticks:
        are_times = dtypes.family(column.dtype) == dtypes.family(ticks) == "times"
        column = _in_unit(column, ticks, backend) if are_times else backend.cast(column, ticks)
    assert isinstance(column, ArrayColumn)
    return ArrayColumn(column.values, column.valid, _INT64)


def from_ticks(column: ArrayColumn, dtype: pa.DataType, backend: Backend) -> Column:
    """Return ticks in the time column's own type. Any loss is an error."""
    if not pat.is_temporal(dtype):
        return backend.cast(column, dtype)
    return _in_unit(ArrayColumn(column.values, column.valid, tick_type(dtype)), dtype, backend)


def _in_unit(times: Column, dtype: pa.DataType, backend: Backend) -> Column:
    if (cast := casting.cast_times(backend, times, dtype)) is None:
        raise ColumnError(
            f"a time is too fine or too far off for {dtypes.type_name(dtype)}. Fit on times of the "
            "unit that you transform, or round them to the fitted one."
        )
    return cast
