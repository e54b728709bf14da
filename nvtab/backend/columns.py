"""The four shapes that a column takes on any backend. Nothing changes a column in place."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from nvtab import dtypes

Array: TypeAlias = Any  # NumPy's or CuPy's, by backend


class ArrayColumn:
    """Numbers, booleans or times in one array.

    `valid` is False at nulls, or None when there are none. Floats never have it: NaN is null.
    Times are held as integers, in the unit that `dtype` gives.
    """

    __slots__ = ("dtype", "valid", "values")

    def __init__(
        self, values: Array, valid: Array | None = None, dtype: pa.DataType | None = None
    ) -> None:
        if valid is not None and values.dtype.kind == "f":
            # NumPy hands this to CuPy for its arrays.
            values, valid = np.where(valid, values, values.dtype.type("nan")), None
        self.values: Array = values
        self.valid: Array | None = valid
        self.dtype: pa.DataType = dtypes.from_numpy(values.dtype) if dtype is None else dtype

    def __len__(self) -> int:
        return len(self.values)

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + (0 if self.valid is None else self.valid.nbytes)


class NativeColumn:
    """Text, or values of another type that only the backend can look into."""

    __slots__ = ("data", "dtype")

    def __init__(self, data: Any, dtype: pa.DataType) -> None:
        self.data = data
        self.dtype = dtype

    def __len__(self) -> int:
        return len(self.data)

    @property
    def nbytes(self) -> int:
        return self.data.nbytes


PlainColumn: TypeAlias = ArrayColumn | NativeColumn


class CodedColumn:
    """Row i holds `entries[codes[i]]`. Users' ops and statistics are never given this shape.

    The codes are uint16 or int32. An entry may be null, repeat another, or be one that no row uses.
    `counts`, if known, says how many rows use each entry; every entry is then used.
    """

    __slots__ = ("codes", "counts", "entries")

    def __init__(self, codes: Array, entries: PlainColumn, counts: Array | None = None) -> None:
        self.codes = codes
        self.entries = entries
        self.counts: Array = counts

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def dtype(self) -> pa.DataType:
        return self.entries.dtype

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes + self.entries.nbytes

    def with_entries(self, entries: Any) -> CodedColumn:
        """The same codes, with another value for each entry."""
        return CodedColumn(self.codes, entries, self.counts)


class ListColumn:
    """Lists as flat values: row i holds `values[offsets[i]:offsets[i + 1]]`.

    The offsets are int64, and run from 0 to the number of values. A null list holds none.
    """

    __slots__ = ("offsets", "valid", "values")

    def __init__(self, offsets: Array, values: Column, valid: Array | None = None) -> None:
        self.offsets = offsets
        self.values = values
        self.valid = valid

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def dtype(self) -> pa.DataType:
        return pa.list_(self.values.dtype)

    @property
    def lengths(self) -> Array:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def nbytes(self) -> int:
        return self.offsets.nbytes + self.values.nbytes


Column: TypeAlias = ArrayColumn | NativeColumn | CodedColumn | ListColumn


def code_type(entries: int) -> str:
    """Narrow codes keep a partition's column in the cache while it is shuffled."""
    return "uint16" if entries <= 1 << 16 else "int32"


def flat_values(column: Column) -> Column:
    """The values in a list column's lists; any other column as it is."""
    return column.values if isinstance(column, ListColumn) else column


def shaped_like(column: Column, values: Column) -> Column:
    """The column with new flat values."""
    if isinstance(column, ListColumn):
        return ListColumn(column.offsets, values, column.valid)
    return values


def map_values(column: Column, function: Callable[[Any], Column]) -> Column:
    """Apply an elementwise function to a column, or to the values in its lists."""
    return shaped_like(column, function(flat_values(column)))


def all_valid(*masks: Array | None) -> Array | None:
    """Where every mask is True. None stands for a mask that is True everywhere."""
    combined = None
    for mask in masks:
        if mask is not None:
            combined = mask if combined is None else combined & mask
    return combined
