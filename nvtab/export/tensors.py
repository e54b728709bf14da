"""The graph's inputs and outputs: which tensors stand for a column, and their names."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from nvtab.export import casts
from nvtab.export.columns import (
    UUID_TEXT,
    Column,
    Flat,
    Lists,
    each_value,
    filled,
    lists_from,
    matrix_from,
    storage,
)
from nvtab.export.values import (
    PER_ROW,
    NotExportableError,
    Shape,
    Value,
    arange,
    concat,
    constant,
    node,
    unless,
    where,
)
from nvtab.logical_types import UUID
from nvtab.schema import OFFSETS, VALUES, ColumnSchema

NULL = "__null"
_ANY_LENGTH: Shape = (None,)


def as_input(column: ColumnSchema) -> ColumnSchema:
    """Return a column as the graph takes it, with times in microseconds and UUIDs as text."""
    dtype = pa.string() if column._extension == UUID else casts.graph_type(column.dtype)
    if dtype != column.dtype:
        properties = {} if column._extension else column.properties
        column = replace(column, dtype=dtype, properties=properties)
    return replace(column, nullable=True)


class Inputs:
    """Declares the tensors of each input column."""

    def __init__(self) -> None:
        self.tensors: dict[str, Value] = {}
        self.rows: Value | None = None  # the shape of the first column, and so of all

    def column(self, schema: ColumnSchema) -> Column:
        name, width = schema.name, schema.list_length
        if pa.types.is_null(schema.dtype):
            raise NotExportableError(
                "it held only nulls in the fit. Give it a type, and fit again."
            )
        if schema._extension:
            raise NotExportableError(f"ONNX has no type for {schema._type_name}.")
        if not schema.is_list:
            values = self._declare(name, storage(schema.dtype), PER_ROW)
            self.rows = self.rows or values.measure()
            return self._flat(name, values, schema.dtype, self.rows)
        if width is None:
            values = self._declare(name + VALUES, storage(schema.dtype), _ANY_LENGTH)
            offsets = self._declare(name + OFFSETS, np.dtype("int64"), _ANY_LENGTH)
            offsets = _checked(offsets, values, name)
        else:
            values = self._declare(name, storage(schema.dtype), (*PER_ROW, width))
            offsets = arange(values.measure()[:1] + 1) * width
        items = self._flat(name + VALUES, values, schema.dtype, values.measure())
        items = Flat(items.values.reshape(-1), items.mask and items.mask.reshape(-1), items.dtype)
        lists = Lists(offsets, items, None)
        self.rows = self.rows or lists.starts.measure()
        nulls = self._mask(name, self.rows, PER_ROW)
        return lists_from(items, lists.starts, where(nulls, 0, lists.lengths), nulls)

    def _flat(self, name: str, values: Value, dtype: pa.DataType, shape: Value) -> Flat:
        is_float = values.dtype.kind == "f"
        return Flat(values, None if is_float else self._mask(name, shape, values.shape), dtype)

    def _mask(self, name: str, shape: Value, known_as: Shape | None) -> Value:
        rank = len(known_as or PER_ROW)
        default = np.zeros((1,) * rank, bool)
        mask = self._declare(name + NULL, default.dtype, _ANY_LENGTH * rank, default=default)
        return mask.expand(shape, known_as)

    def _declare(self, name: str, dtype: np.dtype, shape: Shape, **more: np.ndarray) -> Value:
        if name in self.tensors or not name:
            raise NotExportableError(f"{name!r} cannot name another input. Rename the column.")
        self.tensors[name] = Value("Input", (), dtype, shape, {"name": name, **more})
        return self.tensors[name]


def _checked(offsets: Value, values: Value, name: str) -> Value:
    earlier = concat(constant([0]), offsets[:-1])
    ends = concat(offsets[:1], offsets[-1:] - values.measure())
    has_wrong_ends = node("ReduceMax", (~ends.equals(0)).astype("int64")) > 0
    fault = f"{name}{OFFSETS} must rise from 0 to the number of values"
    return unless((offsets < earlier) | has_wrong_ends, offsets, fault)


def outputs_of(column: Column, schema: ColumnSchema) -> dict[str, Value]:
    """Return the tensors of an output column. What lies under a mask is 0, or empty text."""
    name, width = schema.name, schema.list_length
    dtype = casts.graph_type(schema.dtype)
    column = each_value(lambda flat: _conformed(flat, dtype, name), column)
    if isinstance(column, Flat):
        return _tensors(name, name, column, PER_ROW)
    nulls = {name + NULL: _shaped(column.nulls, PER_ROW)} if column.nulls else {}
    if width is None:
        offsets = {name + OFFSETS: _shaped(column.offsets, _ANY_LENGTH)}
        return _tensors(name + VALUES, name + VALUES, column.items, _ANY_LENGTH) | offsets | nulls
    is_odd = where(column.nulls, False, ~column.lengths.equals(width))
    starts = unless(is_odd, column.starts, f"{name}: its lists must hold {width} values each")
    items, places = column.items, starts.with_last_axis() + np.arange(width)
    is_there = (column.lengths > 0).with_last_axis()
    matrix = matrix_from(items, places, is_there, filled(items.dtype, None))
    if not items.mask:  # a null list has its own mask
        matrix = Flat(matrix.blanked(), None, matrix.dtype)
    return _tensors(name, name + VALUES, matrix, (*PER_ROW, width)) | nulls


def _conformed(column: Flat, dtype: pa.DataType, name: str) -> Flat:
    return column if column.dtype == UUID_TEXT else casts.cast(column, dtype, name)


def _tensors(name: str, masked_as: str, column: Flat, shape: Shape) -> dict[str, Value]:
    masks = {masked_as + NULL: _shaped(column.mask, shape)} if column.mask else {}
    return {name: _shaped(column.blanked(), shape), **masks}


def _shaped(value: Value, shape: Shape) -> Value:
    return value if value.shape == shape else node("Identity", value, shape=shape)
