"""Columns from and to series. Text and decimals stay series; all else becomes arrays."""

from typing import Any

import pyarrow as pa
import pyarrow.types as pat

from nvtab import dtypes
from nvtab.backend.columns import Array, ArrayColumn, Column, ListColumn, NativeColumn
from nvtab.backend.gpu.on_cudf.library import Library, Series
from nvtab.backend.zones import DAY
from nvtab.errors import ColumnError


def require_supported(dtype: pa.DataType) -> None:
    dtype = dtypes.innermost(dtype)
    is_native = pat.is_string(dtype) or pat.is_null(dtype) or pat.is_decimal128(dtype)
    if not is_native and dtypes.storage(dtype) is None:
        raise ColumnError(
            f"The GPU backend cannot hold {dtype}. Leave that column out with columns=, or pass "
            "cpu=True to the Dataset."
        )


def validity(library: Library, series: Series) -> Array | None:
    return library.to_array(series.notna()) if library.null_count(series) else None


def to_column(library: Library, series: Series, dtype: pa.DataType) -> Column:
    """`dtype` is the type that the values had before cuDF, which has no dates and no null type."""
    require_supported(dtype)
    xp = library.xp
    if pat.is_null(dtype):
        return NativeColumn(library.frames.Series(xp.zeros(len(series), "int8")), dtype)
    series = library.plain(series)
    if dtypes.is_list(dtype):
        lengths, values = library.list_parts(series)
        offsets = xp.zeros(len(series) + 1, "int64")
        offsets[1:] = xp.cumsum(library.to_array(lengths.fillna(0).astype("int64")))
        if int(offsets[-1]) != len(values):
            raise ColumnError("values lie hidden under its null lists. Drop or refill those rows.")
        flat = to_column(library, values, dtype.value_type)
        return ListColumn(offsets, flat, validity(library, lengths))
    storage = dtypes.storage(dtype)
    if storage is None:
        return NativeColumn(series, dtype)
    valid, ticks = validity(library, series), 1
    found = library.arrow_type(series)
    if pat.is_floating(dtype) and not pat.is_floating(found):
        raise ColumnError("cuDF cannot read float16. Pass cpu=True to the Dataset.")
    # Durations come as their integers where cuDF cannot follow the file's Arrow schema.
    if pat.is_temporal(found):
        held = dtypes.TIME_UNITS[found.unit]
        ticks = held * DAY if pat.is_date(dtype) else held // dtypes.TIME_UNITS[dtype.unit]
        if not ticks:
            raise ColumnError(
                f"cuDF read {dtype} with less precision. Pass cpu=True to the Dataset."
            )
        series = series.astype("int64")
    values = library.to_array(series if valid is None else series.fillna(storage.type(0).item()))
    values = values if ticks == 1 else values // ticks
    return ArrayColumn(values.astype(storage, copy=False), valid, dtype)


def to_series(library: Library, column: Any) -> Series:
    xp, dtype = library.xp, column.dtype
    if isinstance(column, ListColumn):
        if len(column.values) >= 2**31:
            raise ColumnError("cuDF holds under 2**31 values a column. Pass a smaller part_size.")
        return library.lists(column.offsets, to_series(library, column.values), column.valid)
    if isinstance(column, NativeColumn):
        if not pat.is_null(dtype):
            return column.data
        return library.with_nulls(
            library.frames.Series(xp.zeros(len(column), "int8")), xp.zeros(len(column), bool)
        )
    values: Any = xp.ascontiguousarray(column.values)
    valid = values == values if values.dtype.kind == "f" else column.valid
    if pat.is_date(dtype):
        series = library.frames.Series(values.astype("int64") * DAY).astype("datetime64[s]")
    elif pat.is_temporal(dtype):
        kind = "datetime64" if pat.is_timestamp(dtype) else "timedelta64"
        series = library.frames.Series(values).astype(f"{kind}[{dtype.unit}]")
    else:
        series = library.frames.Series(values)
    if valid is not None and not valid.all():
        series = library.with_nulls(series, valid)
    zone = getattr(dtype, "tz", None)
    return series.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else series
