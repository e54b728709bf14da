"""Casts between kinds of number that notice every loss."""

from typing import Any

import numpy as np
import pyarrow as pa

from nvtab import dtypes
from nvtab.backend.columns import Array, ArrayColumn, all_valid


def both_plain_numbers(*types: pa.DataType) -> bool:
    return all(dtypes.family(t) == "numbers" and dtypes.storage(t) is not None for t in types)


def cast_numbers(
    xp: Any, column: ArrayColumn, dtype: pa.DataType, *, may_round: bool
) -> tuple[ArrayColumn, Array | None]:
    """The cast column, and a mask of the values that did not survive (None if all did).

    `may_round` lets a float become a narrower float, as long as it stays finite.
    """
    values, valid = column.values, column.valid
    source, target = values.dtype, np.dtype(dtypes.storage(dtype))
    with np.errstate(invalid="ignore", over="ignore"):
        cast = values.astype(target)
        if _always_exact(source, target):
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


def _always_exact(source: np.dtype, target: np.dtype) -> bool:
    if source.kind in "iu" and target.kind == "f":
        return source.itemsize < target.itemsize
    return bool(np.can_cast(source, target))


def _within(values: Array, integer: np.dtype) -> Array:
    limits = np.iinfo(integer)
    if values.dtype.kind == "f":
        return (values >= float(limits.min)) & (values < float(limits.max + 1))
    own = np.iinfo(values.dtype)
    return (values >= max(limits.min, own.min)) & (values <= min(limits.max, own.max))
