"""Users' frames and Arrow tables: recognising them, and converting them to columns and back."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab import dtypes, logical_types
from nvtab.backend import Backend, Batch, Column, host_backend
from nvtab.backend.choice import is_device_frame
from nvtab.backend.columns import flat_values
from nvtab.backend.cpu.frames import meaning_of, series_to_arrow
from nvtab.errors import ColumnError, DataError, NvtabWarning
from nvtab.extras import described_type, if_imported, is_instance
from nvtab.schema import ColumnSchema, Schema


def is_table(data: Any) -> bool:
    """Return whether this is a frame, or anything but a Dataset that gives Arrow batches."""
    is_stream = hasattr(type(data), "__arrow_c_stream__") and not hasattr(type(data), "_read_whole")
    return _is_frame(data) or (is_stream and not _is_series(data))


def _is_frame(data: Any) -> bool:
    return is_instance(data, "pandas", "DataFrame") or is_device_frame(data)


def _is_series(data: Any) -> bool:
    return isinstance(data, pa.ChunkedArray) or type(data).__name__ == "Series"


def in_memory(data: Any) -> Any:
    """Return a frame as it is, and any other table as an Arrow one. That reads a stream whole."""
    if _is_frame(data) or isinstance(data, pa.Table | pa.RecordBatch):
        return data
    try:
        table = pa.RecordBatchReader.from_stream(data).read_all()
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"This {described_type(data)} cannot be read as Arrow: {error}") from error
    if not len(table) and isinstance(data, pa.RecordBatchReader):
        message = "This RecordBatchReader gave no rows. To use one twice, make a Dataset of it."
        warnings.warn(message, NvtabWarning, stacklevel=2)
    return table


def in_form_of(data: Any, batch: Batch, schema: Schema, has_same_rows: bool = True) -> Any:
    """Return a result as a frame like the given one, with its index; or else as an Arrow table."""
    if _is_frame(data):
        frame = batch.to_frame(schema)
        if has_same_rows:
            frame.index = data.index
        return frame
    table = batch.to_table(schema)
    return (
        if_imported("polars", "DataFrame")(table)
        if is_instance(data, "polars", "DataFrame")
        else table
    )


def column_names(data: Any) -> list[str]:
    names = list(data.column_names if isinstance(data, pa.Table | pa.RecordBatch) else data.keys())
    for name in names:
        if not isinstance(name, str):
            raise ColumnError(
                f"Column names must be text, but one is {name!r}. Use frame.rename(columns=str)."
            )
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ColumnError(f"Two columns are named {twice!r}. Rename one of them.")
    return names


def convert_column(data: Any, name: str, backend: Backend) -> tuple[Column, ColumnSchema]:
    """Return a column of a frame or an Arrow table, and what its type says of it."""
    values = data[name]
    try:
        column, schema = convert_values(values, name, backend)
    except ColumnError as error:
        raise ColumnError(f"Column {name!r}: {error}") from None
    if isinstance(data, pa.Table | pa.RecordBatch):
        declared = ColumnSchema._from_field(data.schema.field(name))
        nullable = declared.nullable or values.null_count > 0
        return column, replace(declared, nullable=nullable).with_properties(schema.properties)
    # In cuDF, unlike in pandas, a column of any type may hold nulls.
    dtype = values.dtype
    never_null = isinstance(dtype, np.dtype) and dtype.kind in "iub" and not is_device_frame(data)
    return column, replace(schema, nullable=not never_null)


def convert_values(values: Any, name: str, backend: Backend) -> tuple[Column, ColumnSchema]:
    """Return a series, array or list as a column. Frames and records alike come this way."""
    if backend is host_backend():
        array = series_to_arrow(values)
        meaning = logical_types.of_array(array)
        return backend.from_arrow(array), ColumnSchema(name, array.type, properties=meaning)
    column = backend.from_series(values)
    return column, ColumnSchema(name, column.dtype, properties=meaning_of(values))


def holds_only_nulls(column: Column, fitted: ColumnSchema, backend: Backend) -> bool:
    """Return whether a column is of another kind than in the fit only for want of values."""
    if dtypes.key_family(column.dtype) == dtypes.key_family(fitted.arrow_type):
        return False
    values = flat_values(column) if fitted.is_list else column
    return backend.null_count(values) == len(values)
