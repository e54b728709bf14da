"""Running an exported file on an Arrow table, as `check_op` does."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.types as pat

from nvtab import dtypes
from nvtab.backend import host_backend, uuids
from nvtab.export import casts
from nvtab.export.columns import storage
from nvtab.export.graph import OUTPUT_SUFFIX
from nvtab.export.tensors import NULL
from nvtab.export.values import TEXT
from nvtab.schema import OFFSETS, VALUES, ColumnSchema, Schema

_ERRORS_ONLY = 3


def open_session(path: Any) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = _ERRORS_ONLY  # or it warns of each input that may be left out
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def columns_read(session: Any, table: pa.Table) -> pa.Table:
    names = {each.name for each in session.get_inputs()}
    return table.select([n for n in table.column_names if n in names or n + VALUES in names])


def run(session: Any, table: pa.Table, outputs: Schema) -> pa.Table:
    """Return those of the `outputs` that the file has, in their types."""
    inputs = [*session.get_inputs(), *session.get_overridable_initializers()]
    shapes = {each.name: each.shape for each in inputs}
    feeds: dict[str, np.ndarray] = {}
    for name in columns_read(session, table).column_names:
        feeds |= _tensors(name, table[name].combine_chunks(), shapes.get(name, [None]))
    results = session.run(None, {name: feeds[name] for name in shapes})
    given = (each.name for each in session.get_outputs())
    names = (name if name in outputs else name.removesuffix(OUTPUT_SUFFIX) for name in given)
    made = dict(zip(names, results, strict=True))
    return pa.table(
        {c.name: _array(c, made) for c in outputs if c.name in made or c.name + VALUES in made}
    )


def _tensors(name: str, cells: pa.Array, shape: list[Any]) -> dict[str, np.ndarray]:
    nulls = {name + NULL: np.asarray(cells.is_null())}
    if not dtypes.is_list(cells.type):
        return {name: _values(cells), **nulls}
    cells = cells.cast(pa.list_(cells.type.value_type))
    if len(shape) == 1:
        offsets = np.r_[0, np.cumsum(cells.value_lengths().fill_null(0))].astype("int64")
        return _tensors(name + VALUES, cells.flatten(), shape) | {name + OFFSETS: offsets, **nulls}
    items = cells.fill_null([None] * shape[1]).flatten()
    values, masks = (a.reshape(-1, shape[1]) for a in (_values(items), np.asarray(items.is_null())))
    return {name: values, name + VALUES + NULL: masks, **nulls}


def _values(cells: pa.Array) -> np.ndarray:
    if cells.type == pa.uuid():
        cells = uuids.converted(cells.storage, uuids.AS_TEXT)
    dtype = casts.graph_type(dtypes.canonical(cells.type))
    if (held := storage(dtype)) == TEXT:
        return cells.cast(dtype).fill_null("").to_numpy(zero_copy_only=False)
    if pat.is_decimal(cells.type):  # Arrow's own cast may miss the nearest float
        backend = host_backend()
        cells = backend.to_arrow(backend.cast(backend.from_arrow(cells), dtype))
    numbers = cells.cast(dtype).cast(dtypes.from_numpy(held))
    return np.asarray(numbers if held.kind == "f" else numbers.fill_null(held.type(0)))


def _array(column: ColumnSchema, made: Mapping[str, np.ndarray]) -> pa.Array:
    name = column.name
    if not column.is_list:
        return _cells(made[name], made.get(name + NULL), column.dtype)
    values, masks = made.get(name, made.get(name + VALUES)), made.get(name + VALUES + NULL)
    assert values is not None
    items = _cells(values.ravel(), None if masks is None else masks.ravel(), column.dtype)
    offsets = made.get(name + OFFSETS, np.arange(len(values) + 1) * (column.list_length or 0))
    nulls = pa.array(made[name + NULL]) if name + NULL in made else None
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), items, mask=nulls)


def _cells(values: np.ndarray, nulls: np.ndarray | None, dtype: pa.DataType) -> pa.Array:
    if values.dtype == TEXT:
        texts = pa.array(values, pa.string(), mask=nulls)
        return uuids.converted(texts, uuids.FROM_TEXT) if pat.is_binary(dtype) else texts
    nulls = np.isnan(values) if values.dtype.kind == "f" else nulls
    cells = pa.array(values, casts.graph_type(dtype), mask=nulls)
    return (cells.cast(pa.decimal128(38, dtype.scale)) if pat.is_decimal(dtype) else cells).cast(
        dtype
    )
