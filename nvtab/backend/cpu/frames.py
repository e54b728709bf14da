"""Columns from and to pandas."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.types as pat

from nvtab.backend.columns import ArrayColumn, Column, NativeColumn
from nvtab.backend.cpu import arrow
from nvtab.deferred import pd
from nvtab.errors import ColumnError
from nvtab.schema import Schema


def series_to_arrow(values: Any) -> pa.Array | pa.ChunkedArray:
    """A series, array or list as Arrow, with NaN as null. A matrix gives fixed-length lists."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, np.ndarray) and values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(series_to_arrow(values.ravel()), values.shape[1])
    try:
        try:
            return pa.array(values, from_pandas=True)
        except OverflowError:
            return pa.array(values, pa.uint64(), from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise ColumnError(
            f"its values are not of one type ({error}). Convert them first, as with astype(str)."
        ) from None


def to_frame(columns: Mapping[str, Column], schema: Schema, num_rows: int) -> pd.DataFrame:
    data = {column.name: _to_pandas(columns[column.name], column.nullable) for column in schema}
    return pd.DataFrame(data, index=pd.RangeIndex(num_rows), copy=False)


def _to_pandas(column: Column, nullable: bool) -> Any:
    dtype = column.dtype
    if isinstance(column, ArrayColumn) and not pat.is_temporal(dtype):
        values = column.values.copy()
        if pat.is_floating(dtype) or (pat.is_integer(dtype) and not nullable):
            return values
        missing = np.zeros(len(values), bool) if column.valid is None else ~column.valid
        masked = pd.arrays.BooleanArray if pat.is_boolean(dtype) else pd.arrays.IntegerArray
        return masked(values, missing)
    if isinstance(column, NativeColumn) and pat.is_string(dtype):
        return pd.array(column.data, dtype=pd.StringDtype("pyarrow", na_value=np.nan))
    if pat.is_timestamp(dtype) or pat.is_duration(dtype):
        return arrow.to_arrow(column).to_pandas().array.copy()
    if pat.is_null(dtype):
        return np.full(len(column), None)
    return pd.arrays.ArrowExtensionArray(arrow.to_arrow(column))
