"""Values as unsigned words: the ones that are hashed, and ones that sort as the values do."""

from typing import Any

import numpy as np
import pyarrow as pa

from nvtab import dtypes
from nvtab.backend.base import Backend
from nvtab.backend.columns import Array, ArrayColumn, Column
from nvtab.errors import ColumnError

_MICROSECONDS = dtypes.TIME_UNITS["us"]
_SIGN = np.uint64(1 << 63)


def hashed_words(backend: Backend, column: Column) -> Array:
    """The eight bytes that stand for each value that is not text, in the documented hash."""
    xp, numbers = backend.xp, _as_array(backend, column)
    values = numbers.values
    if values.dtype.kind == "f":
        floats = values.astype("float64", copy=False)
        whole = (floats == xp.floor(floats)) & (floats >= -(2.0**63)) & (floats < 2.0**64)
        wrapped = xp.where(whole, xp.where(floats >= 2.0**63, floats - 2.0**64, floats), 0)
        return xp.where(whole, wrapped.astype("int64").view("uint64"), floats.view("uint64"))
    if values.dtype == np.uint64:
        return values
    integers = values.astype("int64", copy=False)
    if pa.types.is_date(numbers.dtype):
        integers = integers * (86_400 * _MICROSECONDS)
    elif unit := dtypes.TIME_UNITS.get(getattr(numbers.dtype, "unit", "")):
        integers = integers * max(_MICROSECONDS // unit, 1) // max(unit // _MICROSECONDS, 1)
    return integers.view("uint64")


def _as_array(backend: Backend, column: Column) -> Any:
    if isinstance(column, ArrayColumn):
        return column
    if dtypes.family(column.dtype) not in ("numbers", "nulls"):
        raise ColumnError(f"{dtypes.family(column.dtype)} cannot be hashed.")
    return backend.cast(column, pa.float64() if getattr(column.dtype, "scale", 0) else pa.int64())


def ordered_words(xp: Any, values: Array) -> Array:
    if values.dtype.kind == "f":
        bits = (values.astype("float64") + 0.0).view("uint64")
        return xp.where(bits >= _SIGN, ~bits, bits | _SIGN)
    if values.dtype.kind == "i":
        return values.astype("int64", copy=False).view("uint64") ^ _SIGN
    return values.astype("uint64", copy=False)


def from_ordered_words(xp: Any, words: Array, dtype: np.dtype) -> Array:
    if dtype.kind == "f":
        return xp.where(words >= _SIGN, words ^ _SIGN, ~words).view("float64").astype(dtype)
    return ((words ^ _SIGN).view("int64") if dtype.kind == "i" else words).astype(dtype)
