"""A formula's comparisons. They go by value, so neither side is rounded to the other's type."""

import operator
from typing import Any

import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import Array, ArrayColumn, Backend, Batch, Column, casting, coded
from nvtab.backend.columns import all_valid
from nvtab.backend.keys import compared_type
from nvtab.errors import ColumnError

COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_SECOND = 10**9


def compared(symbol: str, left: Column, right: Column, batch: Batch) -> Column:
    """Compare the batch's rows. One side may be a single text, which stands for every row."""
    backend, compare = batch.backend, COMPARISONS[symbol]
    families = dtypes.key_family(left.dtype), dtypes.key_family(right.dtype)
    if "nulls" in families or not batch.num_rows:
        return backend.nulls(pa.bool_(), batch.num_rows)
    if families[0] != families[1]:
        raise ColumnError(f"{families[0]} cannot be compared with {families[1]}.")
    if families[0] == "text":
        values = compare(*_numbered(left, right, symbol not in ("==", "!="), backend))
    else:
        ours, theirs = _in_array(left, backend), _in_array(right, backend)
        if ours.dtype == theirs.dtype:
            values = compare(ours.values, theirs.values)
        else:
            split = _split_number if families[0] == "numbers" else _split_time
            (x, x_rest), (y, y_rest) = split(ours, backend), split(theirs, backend)
            values = backend.xp.where(x == y, compare(x_rest, y_rest), compare(x, y))
    return ArrayColumn(values, all_valid(backend.valid(left), backend.valid(right)))


def _numbered(left: Column, right: Column, in_order: bool, backend: Backend) -> list[Array]:
    """Return numbers that are equal where the texts are and, if `in_order`, sort as they do."""
    index = backend.key_index([pa.string()])
    if not in_order:
        shorter, longer = sorted((left, right), key=len)
        return [index.add([shorter]), index.find([longer])]
    numbers = [index.add([left]), index.add([right])]
    ranks = backend.inverse_order(backend.sort_order(index.keys()))
    return [backend.gather(ranks, each) for each in numbers]


def _in_array(column: Column, backend: Backend) -> ArrayColumn:
    plain: Any = backend.cast(coded.plain(backend, column), compared_type(column.dtype))
    return plain


def _split_number(column: ArrayColumn, backend: Backend) -> tuple[Array, Array]:
    """Return the nearest float64, and the rest."""
    nearest, rest = column.values.astype("float64"), backend.rounding_errors(column)
    return nearest, backend.xp.zeros(len(column)) if rest is None else rest


def _split_time(column: ArrayColumn, backend: Backend) -> tuple[Array, Array]:
    """Return whole seconds, and the rest in nanoseconds. No one unit holds every time."""
    values, unit = column.values.astype("int64"), casting.nanoseconds(column.dtype)
    if unit >= _SECOND:
        return values * (unit // _SECOND), backend.xp.zeros(len(column), "int64")
    return values // (_SECOND // unit), values % (_SECOND // unit) * unit
