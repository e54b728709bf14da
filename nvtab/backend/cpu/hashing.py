"""The documented hash of a column: which bytes stand for each kind of value."""

from typing import Any

import numpy as np
import pyarrow as pa

from nvtab import dtypes
from nvtab.backend.base import Backend
from nvtab.backend.columns import ArrayColumn, Column, NativeColumn
from nvtab.backend.cpu import arrays, arrow
from nvtab.backend.cpu.kernels import xxh64
from nvtab.backend.cpu.kernels.jit import allocate
from nvtab.errors import ColumnError

NULL_HASH = 2**64 - 1
_MICROSECONDS = dtypes.TIME_UNITS["us"]


def hash_column(backend: Backend, column: Column) -> np.ndarray:
    out = allocate(len(column), "uint64")
    if isinstance(column, NativeColumn) and dtypes.family(column.dtype) == "text":
        if arrow.is_dictionary(column):
            values, codes = arrow.dictionary_parts(column)
            out = arrays.gather(hash_column(backend, values), codes)
        else:
            xxh64.hash_texts(*arrow.text_buffers(column.data), out)
    else:
        xxh64.hash_words(_words(_as_array(backend, column)), out)
    valid = backend.valid(column)
    return out if valid is None else arrays.fill(out, valid, NULL_HASH)


def _as_array(backend: Backend, column: Column) -> Any:
    if isinstance(column, ArrayColumn):
        return column
    if dtypes.family(column.dtype) not in ("numbers", "nulls"):
        raise ColumnError(f"{dtypes.family(column.dtype)} cannot be hashed.")
    return backend.cast(column, pa.float64() if getattr(column.dtype, "scale", 0) else pa.int64())


def _words(column: ArrayColumn) -> np.ndarray:
    values = column.values
    if values.dtype.kind == "f":
        floats = values.astype("float64", copy=False)
        whole = (floats == np.floor(floats)) & (floats >= -(2.0**63)) & (floats < 2.0**64)
        wrapped = np.where(whole, np.where(floats >= 2.0**63, floats - 2.0**64, floats), 0)
        return np.where(whole, wrapped.astype("int64").view("uint64"), floats.view("uint64"))
    if values.dtype == np.uint64:
        return values
    integers = values.astype("int64", copy=False)
    if pa.types.is_date(column.dtype):
        integers = integers * (86_400 * _MICROSECONDS)
    elif unit := dtypes.TIME_UNITS.get(getattr(column.dtype, "unit", "")):
        integers = integers * max(_MICROSECONDS // unit, 1) // max(unit // _MICROSECONDS, 1)
    return integers.view("uint64")


def draw(positions: np.ndarray, seed: int, count: int) -> np.ndarray:
    out = allocate(len(positions), "int64")
    xxh64.draw(positions.view("uint64"), np.uint64(seed % 2**64), np.uint64(count), out)
    return out
