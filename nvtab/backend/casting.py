"""Casts between numbers and times that notice every loss."""

from typing import Any

import numpy as np
import pyarrow as pa

from nvtab import dtypes
from nvtab.backend.columns import Array, ArrayColumn, Column, all_valid


def both_plain_numbers(*types: pa.DataType) -> bool:
    return all(dtypes.family(t) == "numbers" and dtypes.storage(t) is not None for t in types)


def cast_numbers(
    backend: Any, column: ArrayColumn, dtype: pa.DataType, *, may_round: bool
) -> tuple[ArrayColumn, Array | None]:
    """The cast column, and a mask of the values that did not survive (None if all did).

    `may_round` lets a float become a narrower float, as long as it stays finite.
    """
    xp, values, valid = backend.xp, column.values, column.valid
    source, target = values.dtype, np.dtype(dtypes.storage(dtype))
    with np.errstate(invalid="ignore", over="ignore"):
        cast = backend.empty(len(values), target)
        cast[:] = values
        if is_always_exact(source, target):
            return ArrayColumn(cast, valid), None
        if source.kind == "f":
            valid = values == values
        if may_round and source.kind == target.kind == "f":
            lost = xp.isinf(cast) & ~xp.isinf(values)
        else:
            lost = cast.astype(source) != values
            # A round trip can succeed by wrapping or saturating twice.
            if target.kind in "iu":
                lost |= ~_within(values, target)
            elif source.kind in "iu" and target.kind == "f":
                lost |= ~_within(cast, source)
    lost = all_valid(lost, valid)
    assert lost is not None
    if target.kind == "f" and source.kind == "f":
        valid = None
    return ArrayColumn(cast, valid), lost if lost.any() else None


def is_always_exact(source: np.dtype, target: np.dtype) -> bool:
    if source.kind in "iu" and target.kind == "f":
        return source.itemsize < target.itemsize
    return bool(np.can_cast(source, target))


def _within(values: Array, integer: np.dtype) -> Array:
    limits = np.iinfo(integer)
    if values.dtype.kind == "f":
        return (values >= float(limits.min)) & (values < float(limits.max + 1))
    own = np.iinfo(values.dtype)
    return (values >= max(limits.min, own.min)) & (values <= min(limits.max, own.max))


def nanoseconds(dtype: pa.DataType) -> int:
    """The length of one unit of a type of times or durations."""
    return 86_400 * 10**9 if pa.types.is_date(dtype) else 10**9 // dtypes.TIME_UNITS[dtype.unit]


def rescaled(column: ArrayColumn, dtype: pa.DataType) -> tuple[ArrayColumn, Array | None]:
    """Times or durations in another unit, and a mask of those that it cannot hold."""
    values, storage = column.values.astype("int64", copy=False), np.dtype(f"int{dtype.bit_width}")
    ours, theirs = nanoseconds(column.dtype), nanoseconds(dtype)
    if ours >= theirs:
        most = np.iinfo(storage).max // (ours // theirs)
        scaled, lost = values * (ours // theirs), (values > most) | (values < -most)
    else:
        scaled = values // (theirs // ours)
        lost = (scaled * (theirs // ours) != values) | ~_within(scaled, storage)
    lost = all_valid(lost, column.valid)
    assert lost is not None
    cast = ArrayColumn(scaled.astype(storage, copy=False), column.valid, dtype)
    return cast, lost if lost.any() else None


def cast_times(backend: Any, column: Column, dtype: pa.DataType) -> Column | None:
    """A lossless cast from or to times that is plain arithmetic, or else None."""
    if not isinstance(column, ArrayColumn) or dtypes.storage(dtype) is None:
        return None
    source, target = dtypes.family(column.dtype), dtypes.family(dtype)
    if source == target:
        is_local_day = getattr(column.dtype, "tz", None) and pa.types.is_date(dtype)
        cast, lost = rescaled(column, dtype)
        return None if is_local_day or lost is not None else cast
    if "numbers" not in (source, target):
        return None
    plain = ArrayColumn(column.values, column.valid)
    cast, lost = cast_numbers(
        backend, plain, dtypes.from_numpy(dtypes.storage(dtype)), may_round=False
    )
    return ArrayColumn(cast.values, cast.valid, dtype) if lost is None else None
