"""Primitives on the columns that stay series."""

from typing import Any

import pyarrow as pa
import pyarrow.types as pat

from nvtab.backend.columns import Array, ArrayColumn, Column, ListColumn, NativeColumn
from nvtab.backend.gpu.on_cudf import series
from nvtab.backend.gpu.on_cudf.library import Library, Series
from nvtab.errors import ColumnError


def decoded(library: Library, categorical: Series) -> Series:
    """By `take`, as `astype` would pass integers that have nulls through floats."""
    values = library.frames.Series(categorical.cat.categories)
    codes = library.to_array(categorical.cat.codes.fillna(0).astype("int32"))
    beyond = codes.dtype.type(len(values))
    return library.take(
        values, library.xp.where(library.to_array(categorical.notna()), codes, beyond)
    )


def ranks(backend: Any, library: Library, column: Any) -> Array:
    """Words that sort as the values do: text by its UTF-8 bytes."""
    xp = backend.xp
    words = xp.zeros(len(column), "uint64")
    if backend.null_count(column) < len(column):
        rows = library.frames.Series(xp.arange(len(column), dtype="int64"))
        known = library.frames.DataFrame({"key": column.data, "row": rows}).dropna()
        ordered = known.sort_values("key").reset_index(drop=True)
        keys = ordered["key"]
        later, earlier = (part.reset_index(drop=True) for part in (keys.iloc[1:], keys.iloc[:-1]))
        rises = library.to_array((later != earlier).astype("int64"))
        words[library.to_array(ordered["row"])] = backend.offsets(rises).view("uint64")
    return words


def _lengths(library: Library, text: Series) -> Array:
    return library.to_array(text.str.len().fillna(0).astype("int64"))


def split(backend: Any, library: Library, column: NativeColumn, separator: str) -> ListColumn:
    dtype = pa.list_(pa.string())
    if backend.null_count(column) == len(column):
        return backend.nulls(dtype, len(column))
    parts: Any = series.to_column(library, column.data.str.split(separator, regex=False), dtype)
    lengths = parts.lengths * (_lengths(library, column.data) > 0)  # empty text has no parts
    return backend.lists_from(parts.values, parts.offsets[:-1], lengths, backend.valid(column))


def parse_hex(backend: Any, library: Library, column: NativeColumn) -> Column:
    xp = backend.xp
    filled = _lengths(library, column.data) > 0
    text, values = backend.take(column, xp.flatnonzero(filled)), xp.zeros(len(column), "int64")
    if len(text):
        digits = text.data.str.replace("^0[xX]", "", n=1, regex=True)
        count = _lengths(library, digits)
        is_odd = library.to_array(digits.str.contains("[^0-9a-fA-F]", regex=True))
        bad = xp.flatnonzero(is_odd | (count == 0) | (count > 16))
        if len(bad):
            (value,) = backend.to_arrow(backend.take(text, bad[:1])).to_pylist()
            raise ColumnError(f"{value!r} is not a hexadecimal id of up to 16 digits.")
        values[filled] = library.to_array(library.parse_hex(digits))
    return ArrayColumn(values, None if filled.all() else filled)


def cast(backend: Any, library: Library, column: Column, dtype: pa.DataType) -> Column | None:
    """Between integers and their plain spelling, which no two libraries differ on. Else None."""
    if pat.is_integer(column.dtype) and pat.is_string(dtype):
        assert isinstance(column, ArrayColumn)
        spelt = NativeColumn(library.frames.Series(column.values).astype("str"), dtype)
        rows = backend.xp.arange(len(column), dtype="int64")
        return (
            spelt
            if column.valid is None
            else backend.take(spelt, backend.xp.where(column.valid, rows, -1))
        )
    if pat.is_string(column.dtype) and pat.is_integer(dtype):
        assert isinstance(column, NativeColumn)
        text = column.data.fillna("0")
        rest = text.str.replace("^-?[0-9]{1,18}", "", n=1, regex=True)
        if (_lengths(library, text) > 0).all() and not _lengths(library, rest).any():
            numbers = ArrayColumn(library.to_array(text.astype("int64")), backend.valid(column))
            return backend.cast(numbers, dtype)
    return None
