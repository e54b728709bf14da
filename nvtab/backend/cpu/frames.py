"""Columns from and to pandas."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.types as pat

from nvtab import logical_types
from nvtab.backend.columns import ArrayColumn, Column, NativeColumn
from nvtab.backend.cpu import arrow, python_values
from nvtab.deferred import pd
from nvtab.errors import ColumnError
from nvtab.schema import ColumnSchema, Schema


def series_to_arrow(values: Any) -> pa.Array | pa.ChunkedArray:
    """A series, array or list as Arrow, with NaN as null. A matrix gives fixed-length lists."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, np.ndarray) and values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(series_to_arrow(values.ravel()), values.shape[1])
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, pd.SparseDtype):
        return series_to_arrow(np.asarray(values))
    if dtype is None or dtype == np.dtype(object):
        return python_values.to_arrow(values)
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise ColumnError(
            f"nvtab cannot hold its type, {dtype} ({error}). Convert it first, as with astype(str)."
        ) from None


def meaning_of(values: Any) -> dict[str, Any]:
    """The properties of `logical_types` for a column of pandas, Arrow or cuDF."""
    if hasattr(values, "to_arrow"):
        is_ordered = getattr(values.dtype, "ordered", False)
        return logical_types.of_array(values[:0].to_arrow()) if is_ordered else {}
    is_on_device = hasattr(values, "__cuda_array_interface__")
    return {} if is_on_device else logical_types.of_array(series_to_arrow(values))


def to_frame(columns: Mapping[str, Column], schema: Schema, num_rows: int) -> pd.DataFrame:
    data = {column.name: _to_pandas(columns[column.name], column) for column in schema}
    return pd.DataFrame(data, index=pd.RangeIndex(num_rows), copy=False)


def _to_pandas(column: Column, schema: ColumnSchema) -> Any:
    dtype, nullable = column.dtype, schema.nullable
    if logical_types.kept(schema.properties):
        array = logical_types.restored(arrow.to_arrow(column), schema.properties)
        if pat.is_dictionary(array.type) or getattr(array.type, "extension_name", "").startswith(
            "pandas."
        ):
            return python_values.to_pandas(array).array.copy()
        if array.type != dtype:
            return pd.arrays.ArrowExtensionArray(array)
    if isinstance(column, ArrayColumn) and not pat.is_temporal(dtype):
        values = column.values.copy()
        if pat.is_floating(dtype) or (pat.is_integer(dtype) and not nullable):
            return values
        missing = np.zeros(len(values), bool) if column.valid is None else ~column.valid
        if schema._as_numpy and not missing.any():
            return values
        masked = pd.arrays.BooleanArray if pat.is_boolean(dtype) else pd.arrays.IntegerArray
        return masked(values, missing)
    if isinstance(column, NativeColumn) and pat.is_string(dtype):
        return pd.array(column.data, dtype=pd.StringDtype("pyarrow", na_value=np.nan))
    if pat.is_timestamp(dtype) or pat.is_duration(dtype):
        return arrow.to_arrow(column).to_pandas().array.copy()
    if pat.is_null(dtype):
        return np.full(len(column), None)
    return pd.arrays.ArrowExtensionArray(arrow.to_arrow(column))


def to_objects(array: pa.Array, schema: ColumnSchema) -> np.ndarray:
    """Values that are not numbers as NumPy holds them. Those of an extension type are objects."""
    if not schema._extension:
        return np.array(array.to_numpy(zero_copy_only=False))
    values = python_values.from_arrow(array, schema)
    return np.fromiter(values, object, len(values))
