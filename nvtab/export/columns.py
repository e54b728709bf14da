"""Columns within a graph, and the primitives that the backends have for them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import ArrayColumn, ListColumn, host_backend, uuids
from nvtab.backend.keys import compared_type
from nvtab.export.values import (
    TEXT,
    NotExportableError,
    Value,
    arange,
    concat,
    constant,
    either,
    node,
    where,
)

# ONNX has no bytes, so a UUID is held as its text.
UUID_TEXT = uuids.FROM_TEXT


@dataclass(frozen=True)
class Flat:
    """A value for each row. `mask` is true at nulls; floats have none, as NaN is their null."""

    values: Value
    mask: Value | None
    dtype: pa.DataType

    @staticmethod
    def of(values: Value, mask: Value | None = None, dtype: pa.DataType | None = None) -> Flat:
        if values.dtype.kind == "f":
            values, mask = where(mask, np.nan, values), None
        return Flat(values, mask, dtypes.from_numpy(values.dtype) if dtype is None else dtype)

    @property
    def nulls(self) -> Value | None:
        return self.values.call("IsNaN", bool) if self.values.dtype.kind == "f" else self.mask

    def blanked(self) -> Value:
        """Return the values with 0 or empty text under the mask, where there could be anything."""
        return where(self.mask, "" if self.values.dtype == TEXT else 0, self.values)


@dataclass(frozen=True)
class Lists:
    """Row i holds `items[offsets[i]:offsets[i + 1]]`. A null list holds none."""

    offsets: Value
    items: Flat
    nulls: Value | None

    @property
    def dtype(self) -> pa.DataType:
        return pa.list_(self.items.dtype)

    @property
    def starts(self) -> Value:
        return self.offsets[:-1]

    @property
    def lengths(self) -> Value:
        return self.offsets[1:] - self.starts


Column = Flat | Lists


def storage(dtype: pa.DataType) -> np.dtype:
    """Return the type of the tensor that holds such values."""
    if dtype in (pa.string(), UUID_TEXT):
        return TEXT
    if (held := dtypes.storage(compared_type(dtype))) is None:
        raise NotExportableError(f"ONNX has no type for {dtypes.type_name(dtype)}.")
    return held


def each_value(function: Callable[[Flat], Flat], column: Column) -> Column:
    if isinstance(column, Lists):
        return replace(column, items=function(column.items))
    return function(column)


def stored(column: Any) -> Column:
    """Return a column of the CPU backend as constants."""
    backend = host_backend()
    valid = backend.valid(column)
    mask = None if valid is None else constant(~valid)
    if isinstance(column, ListColumn):
        items = stored(column.values)
        if isinstance(items, Lists):
            raise NotExportableError("ONNX has no type for lists of lists.")
        return Lists(constant(column.offsets), items, mask)
    if storage(column.dtype) == TEXT:
        texts = backend.to_arrow(column).fill_null("").to_numpy(zero_copy_only=False)
        return Flat(constant(texts, TEXT), mask, column.dtype)
    plain = backend.cast(column, compared_type(column.dtype))
    if not isinstance(plain, ArrayColumn):
        return stored(backend.from_arrow(backend.to_arrow(plain).cast(plain.dtype)))
    is_float = plain.values.dtype.kind == "f"
    return Flat(constant(plain.values), None if is_float else mask, plain.dtype)


def take_flat(column: Flat, rows: Value) -> Flat:
    return Flat(column.values[rows], column.mask and column.mask[rows], column.dtype)


def take(column: Column, rows: Value) -> Column:
    if isinstance(column, Flat):
        return take_flat(column, rows)
    starts = column.offsets[rows]
    lengths = column.offsets[rows + 1] - starts
    return lists_from(column.items, starts, lengths, column.nulls and column.nulls[rows])


def offsets_of(lengths: Value) -> Value:
    return node("CumSum", concat(constant([0]), lengths), constant(0))


def add_at(size: Value, places: Value, amounts: Value) -> Value:
    """Return `size` totals, with each amount added at its place."""
    zeros = constant(0, amounts.dtype).expand(size, None)
    return node("ScatterElements", zeros, places, amounts, reduction="add")


def owners(offsets: Value) -> Value:
    """Return, for each item of some lists, the row that it belongs to."""
    ends = offsets[1:]
    marks = add_at(offsets[-1:] + 1, ends, constant(1).expand(ends.measure(), None))
    return node("CumSum", marks, constant(0))[:-1]


def ranges(starts: Value, offsets: Value) -> Value:
    """Return for each row as many integers as `offsets` has room for, from its start up."""
    return (starts - offsets[:-1])[owners(offsets)] + arange(offsets[-1:])


def lists_from(items: Flat, starts: Value, lengths: Value, nulls: Value | None) -> Lists:
    offsets = offsets_of(lengths)
    return Lists(offsets, take_flat(items, ranges(starts, offsets)), nulls)


def matrix_from(items: Flat, places: Value, is_used: Value, filler: Flat) -> Flat:
    """Return the items at `places`, and the one value of `filler` where they are not used."""
    masks = None
    if either(items.mask, filler.mask):
        masks = concat(*(_mask_of(each) for each in (filler, items)))
    both = Flat(concat(filler.values, items.values), masks, items.dtype)
    return take_flat(both, where(is_used, places + 1, 0))


def _mask_of(column: Flat) -> Value:
    return column.mask or constant(False).expand(column.values.measure(), None)


def filled(dtype: pa.DataType, value: Any) -> Flat:
    """Return a column of one row that holds the value, or null for None."""
    backend = host_backend()
    column = backend.nulls(pa.string() if dtype == UUID_TEXT else dtype, 1)
    one = stored(column if value is None else backend.fill_null(column, value))
    assert isinstance(one, Flat)
    return one


def search(
    rising: np.ndarray, targets: Value, within: tuple[Value, Value, int] | None = None
) -> Value:
    """Return the place after the last value that is <= each target, by a binary search.

    The values rise throughout, unless `within` gives `(starts, stops, longest)`. Then each target
    is sought between its own start and stop, which lie at most `longest` apart.
    """
    places, stops, longest = within or (targets.astype(bool).astype("int64") * 0, len(rising), 0)
    steps = (longest if within else len(rising)).bit_length()
    # Place p is tested at index p, and no step can leave the table.
    table = constant(np.pad(rising, (1, 2**steps)))
    for step in reversed(range(steps)):
        further = places + 2**step
        places = where((further <= stops) & (table[further] <= targets), further, places)
    return places
