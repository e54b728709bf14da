"""The type and id table that a column needs to hold a constant as well as its own values."""

from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab import dtypes
from nvtab.logical_types import CATEGORIES
from nvtab.schema import EMBEDDING_TABLE, ENCODED_AS, ColumnSchema


@lru_cache(maxsize=1024, typed=True)
def type_with(
    dtype: pa.DataType, value: Any, fitted: pa.DataType | None = None
) -> pa.DataType | None:
    """Return the type if the value fits it, else a wider one; None if they are not alike.

    `fitted` is the output's type in the fit. The value is never rounded more than it is there.
    """
    dtype = dtypes.interned(dtype)
    is_number = isinstance(value, int | float)
    if pa.types.is_null(dtype):
        is_past_int64 = isinstance(value, int) and not -(2**63) <= value < 2**63
        if not is_past_int64:
            return dtypes.canonical(pa.scalar(value).type)
        dtype = pa.uint64()
    if dtypes.family(dtype) == "numbers":
        return _unrounded(_number_type_with(dtype, value), value, fitted) if is_number else None
    try:
        fits = not is_number and pa.scalar(value).cast(dtype).is_valid
    except pa.ArrowException:
        return None
    return dtype if fits else None


@lru_cache(maxsize=1024, typed=True)
def clip_bounds(
    low: Any, high: Any, dtype: pa.DataType, fitted: pa.DataType | None = None
) -> tuple[pa.DataType, Any, Any]:
    """Return Clip's output type, and those of its bounds that values of this type can reach."""
    if pa.types.is_integer(dtype):
        least = -(2 ** (dtype.bit_width - 1)) if pa.types.is_signed_integer(dtype) else 0
        low = None if low is None or low <= least else low
        high = None if high is None or high >= least + 2**dtype.bit_width - 1 else high
    elif not pa.types.is_floating(dtype):
        plain = pa.int8() if pa.types.is_boolean(dtype) else pa.float64()
        return clip_bounds(low, high, plain, fitted)
    for bound in (low, high):
        dtype = dtype if bound is None else type_with(dtype, bound)
    if fitted is not None:
        _, *reached = clip_bounds(low, high, fitted)
        for bound, is_reached in zip((low, high), reached, strict=True):
            dtype = dtype if is_reached is None else _unrounded(dtype, bound, fitted)
        if dtype == fitted:
            return clip_bounds(low, high, fitted)
    storage = np.dtype(dtypes.storage(dtype)).type
    low, high = (None if bound is None else storage(bound) for bound in (low, high))
    return dtypes.interned(dtype), low, high


def schema_with(column: ColumnSchema, dtype: pa.DataType, value: Any) -> ColumnSchema:
    """Return the column once it may hold the constant too. An id table gets a row for it."""
    size, widened = column.properties.get("cardinality"), column.with_values(dtype)
    if known := column.properties.get(CATEGORIES):  # a new category sorts last, as null does
        return widened.with_properties({CATEGORIES: list(dict.fromkeys([*known, value]))})
    if not size or not pa.types.is_integer(dtype):
        return widened
    least = min(column.properties.get("domain", {}).get("min", 0), int(value))
    most = max(size - 1, int(value))
    lasting = ("padding_id", EMBEDDING_TABLE, ENCODED_AS)  # the other ids mean what they did
    kept = {key: each for key, each in column.properties.items() if key in lasting}
    domain = {"min": least, "max": most}
    return widened.with_properties({"cardinality": most + 1, "domain": domain, **kept})


def _number_type_with(dtype: pa.DataType, value: float) -> pa.DataType:
    if pa.types.is_floating(dtype):
        overflows = np.isfinite(float(value)) and abs(value) > float(np.finfo("float32").max)
        return pa.float64() if overflows else dtype
    if pa.types.is_decimal(dtype) or not float(value).is_integer():
        return pa.float64()
    if pa.types.is_boolean(dtype) and value in (0, 1):
        return dtype
    for candidate in (dtype, pa.int16(), pa.int32(), pa.int64()):
        if pa.types.is_integer(candidate) and dtypes.unify(dtype, candidate) == candidate:
            limits = np.iinfo(dtypes.number_dtype(candidate))
            if limits.min <= value <= limits.max:
                return candidate
    if not pa.types.is_signed_integer(dtype) and 0 < value < 2**64 and float(value) != value:
        return pa.uint64()
    return pa.float64()


def _unrounded(dtype: pa.DataType, value: float, fitted: pa.DataType | None) -> pa.DataType:
    """Return `dtype`, unless it is of floats that round the value more than `fitted` does."""
    if fitted in (None, dtype) or not pa.types.is_floating(dtype):
        return dtype
    if float(dtypes.number_dtype(dtype).type(value)) == value:
        return dtype
    return fitted if pa.types.is_integer(fitted) and float(value) != value else pa.float64()
