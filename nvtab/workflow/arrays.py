"""A dict of arrays as a table, and back, in the forms that the loaders use."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import ArrayColumn, Batch, Column, ListColumn
from nvtab.backend.cpu.frames import series_to_arrow, to_objects
from nvtab.errors import ArgumentError, ColumnError
from nvtab.schema import ColumnSchema, Schema


def to_table(arrays: Mapping[str, Any]) -> pa.Table:
    columns = {}
    for key, values in arrays.items():
        if not isinstance(key, str):
            raise ColumnError(f"Column names must be text, but one is {key!r}.")
        if isinstance(values, str | bytes) or not hasattr(values, "__len__"):
            raise ArgumentError(
                f"{key!r} is one value, not an array. For a record, use transform_row."
            )
        name = key.removesuffix("__values")
        if key.endswith("__offsets") and f"{key.removesuffix('__offsets')}__values" in arrays:
            continue
        try:
            array = series_to_arrow(values)
            if name != key and f"{name}__offsets" in arrays:
                columns[name] = _lists(np.asarray(arrays[f"{name}__offsets"]), array)
            else:
                columns[key] = array
        except ColumnError as error:
            raise ColumnError(f"Column {key!r}: {error}") from None
    if len(lengths := {len(array): name for name, array in columns.items()}) > 1:
        found = " and ".join(f"{name!r} has {length}" for length, name in lengths.items())
        raise ColumnError(f"The arrays must have equally many rows, but {found}.")
    return pa.table(columns)


def _lists(offsets: np.ndarray, values: pa.Array) -> pa.Array:
    is_whole = offsets.dtype.kind in "iu" and offsets.ndim == 1 and len(offsets)
    if (
        not is_whole
        or offsets[0]
        or offsets[-1] != len(values)
        or (offsets[1:] < offsets[:-1]).any()
    ):
        raise ColumnError("its offsets must rise from 0 to the number of values.")
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values)


def from_batch(batch: Batch, schema: Schema) -> dict[str, np.ndarray]:
    """Return arrays in which null is NaN among floats, masked among integers, and None in text."""
    arrays, batch = {}, batch.plain()
    for column in schema:
        name, cells = column.name, batch[column.name]
        if not isinstance(cells, ListColumn):
            arrays[name] = _array(cells, column, batch)
        elif column.list_length is None:
            arrays[f"{name}__values"] = _array(cells.values, column, batch)
            arrays[f"{name}__offsets"] = cells.offsets.copy()
        else:
            rows = cells.offsets[:-1, None] + np.arange(column.list_length)
            rows[cells.lengths == 0] = -1
            values = batch.backend.take(cells.values, rows.ravel(), missing=True)
            arrays[name] = _array(values, column, batch).reshape(rows.shape)
    return arrays


def _array(column: Column, schema: ColumnSchema, batch: Batch) -> np.ndarray:
    are_numbers = dtypes.family(column.dtype) == "numbers" and not schema._extension
    if not isinstance(column, ArrayColumn) or not are_numbers:
        return to_objects(batch.backend.to_arrow(column), schema)
    if column.valid is None or column.valid.all():
        return column.values.copy()
    return np.ma.masked_array(column.values, ~column.valid, copy=True)
