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
_ARRAYS = frozenset({np.ndarray, np.ma.MaskedArray})
# By a float's size in bytes: the integers that it holds exactly, and the floats that stay finite.
_LIMITS = {4: (2**24, 1e38), 8: (2**53, math.inf)}
TEXT, _HELD_TEXT = pa.string(), pa.large_string()
_dtype_of, _dimensions_of = attrgetter("dtype"), attrgetter("ndim")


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
    """NumPy's flat arrays end to end, with null where they are masked."""
    kinds = set(map(type, arrays))
    if not kinds <= _ARRAYS or set(map(_dimensions_of, arrays)) != {1}:
        return None
    given = set(map(_dtype_of, arrays))
    if dtype is TEXT:
        if not all(each.kind in "OU" for each in given):
            return None
        return of_values(list(chain.from_iterable([array.tolist() for array in arrays])), dtype)
    storage: Any = dtypes.storage(dtype)
    if not all(each == storage or _widens(each, storage) for each in given):
        return None
    valid = None
    if np.ma.MaskedArray in kinds:
        valid = ~np.concatenate(list(map(np.ma.getmaskarray, arrays)))
    joined = np.ascontiguousarray(arrays[0] if len(arrays) == 1 else arrays, storage).ravel()
    if storage.kind == "f" and given != {storage} and (np.abs(joined) >= 2**53).any():
        return None
    return ArrayColumn(joined, valid, dtype)


def _widens(given: np.dtype, storage: np.dtype) -> bool:
    """Float32 is left alone, as the constants of an op round to the type that it is given."""
    if storage.kind == "f":
        return given.kind in "iu" and storage.itemsize == 8
    return given.kind in "iu" and storage.kind != "b" and np.can_cast(given, storage)
