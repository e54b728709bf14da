"""Numbers and text that a type holds as they are, as one column. Anything else gives None."""

import math
import struct
from collections.abc import Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab import dtypes
from nvtab.backend.columns import ArrayColumn, Column, NativeColumn

_NULL = type(None)
_INTEGERS = frozenset({int, np.int64, np.int32})
_INTEGERS_OR_NULL = _INTEGERS | {_NULL}
_NUMBERS_OR_NULL = _INTEGERS_OR_NULL | {float, np.float64, np.float32}
_TEXT_OR_NULL = frozenset({str, np.str_, _NULL})
ARRAYS = frozenset({np.ndarray, np.ma.MaskedArray})
# By a float's size in bytes: the integers that it holds exactly, and the floats that stay finite.
_LIMITS = {4: (2**24, 1e38), 8: (2**53, math.inf)}
TEXT, _HELD_TEXT = pa.string(), pa.large_string()
_dimensions_of = attrgetter("ndim")
# A masked array's own properties are written in Python, and take several times as long.
_dtype_of, shape_of = (vars(np.ndarray)[name].__get__ for name in ("dtype", "shape"))


def of_values(values: Sequence[Any], dtype: pa.DataType) -> Column | None:
    """Python's values, with None for null, as TEXT or as an interned type of numbers."""
    kinds = set(map(type, values))
    try:
        if dtype is TEXT:
            is_text = kinds <= _TEXT_OR_NULL
            return NativeColumn(pa.array(values, _HELD_TEXT), dtype) if is_text else None
        storage: Any = dtypes.storage(dtype)
        if storage.kind == "f":
            is_held = kinds <= _NUMBERS_OR_NULL and _floats_hold(values, storage)
            return ArrayColumn(np.array(values, storage), None, dtype) if is_held else None
        if storage.kind == "b" or not kinds <= _INTEGERS_OR_NULL:
            return None
        valid = None
        if _NULL in kinds:
            valid = np.frombuffer(bytes([value is not None for value in values]), bool)
            values = [value or 0 for value in values]
        # Unlike NumPy, struct checks the range of NumPy's own integers too.
        packed = struct.pack(f"{len(values)}{storage.char}", *values)
        return ArrayColumn(np.frombuffer(packed, storage), valid, dtype)
    except (OverflowError, struct.error, UnicodeError):
        return None


def _floats_hold(values: Sequence[Any], storage: np.dtype) -> bool:
    exact, finite = _LIMITS[storage.itemsize]
    if math.hypot(*filter(None, values)) < exact:  # which is quicker than a look at each
        return True
    return not any(
        abs(int(value)) > exact if type(value) in _INTEGERS else abs(float(value)) > finite
        for value in filter(None, values)
    )


def of_arrays(arrays: Sequence[Any], dtype: pa.DataType) -> Column | None:
    """Lists, or NumPy's flat arrays with null where masked, end to end. All have one length."""
    kinds = set(map(type, arrays))
    if kinds == {list}:
        return of_values(list(chain.from_iterable(arrays)), dtype)
    if not kinds <= ARRAYS or set(map(_dimensions_of, arrays)) != {1}:
        return None
    given = set(map(_dtype_of, arrays))
    if dtype is TEXT:
        if not all(each.kind in "OU" for each in given):
            return None
        return of_values(list(chain.from_iterable([array.tolist() for array in arrays])), dtype)
    storage: Any = dtypes.storage(dtype)
    # Floats of another width are left alone: the constants of an op round to the given type.
    others = given - {storage}
    if others and (storage.kind == "b" or not all(each.kind in "iu" for each in others)):
        return None
    valid = _unmasked(arrays) if np.ma.MaskedArray in kinds else None
    joined = np.ascontiguousarray(arrays[0] if len(arrays) == 1 else arrays).ravel()
    if not others:
        return ArrayColumn(joined, valid, dtype)
    return (
        ArrayColumn(joined.astype(storage), valid, dtype)
        if _hold(joined, others, storage)
        else None
    )


def _unmasked(arrays: Sequence[np.ndarray]) -> np.ndarray:
    masks = np.zeros((len(arrays), len(arrays[0])), bool)
    for row, array in enumerate(arrays):
        if type(array) is not np.ndarray:
            masks[row] = np.ma.getmask(array)
    return ~masks.ravel()


def _hold(values: np.ndarray, integers: set[np.dtype], storage: np.dtype) -> bool:
    """Whether the type holds values that were given partly in these types of integers."""
    if storage.kind != "u" and all(each.itemsize < storage.itemsize for each in integers):
        return True
    if storage.kind == "f":
        return not (np.abs(values, dtype="float64") >= _LIMITS[storage.itemsize][0]).any()
    limits = np.iinfo(storage)
    are_whole = values.dtype.kind != "f"  # as uint64 beside a signed type is not
    return are_whole and limits.min <= values.min(initial=0) <= values.max(initial=0) <= limits.max
