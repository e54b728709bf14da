"""What the key indexes of all backends share: nulls, unlike kinds of key, tuples and joins."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import casting
from nvtab.backend.base import Backend
from nvtab.backend.columns import Array, ArrayColumn, Column
from nvtab.deferred import pc
from nvtab.errors import ColumnError


def has_places(dtype: pa.DataType) -> bool:
    return pa.types.is_decimal(dtype) and dtype.scale > 0


def compared_type(dtype: pa.DataType) -> pa.DataType:
    """The type in which keys are compared."""
    if pa.types.is_decimal(dtype):
        return pa.float64() if has_places(dtype) else pa.int64()
    return dtypes.interned(pa.int8() if pa.types.is_null(dtype) else dtype)


def comparable(backend: Backend, column: Any, dtype: pa.DataType) -> tuple[Column, Array | None]:
    """Keys in the type of a table's, and a mask of those that this type cannot hold."""
    if pa.types.is_decimal(column.dtype):
        if has_places(column.dtype) and pa.types.is_integer(dtype):
            return _as_integers(backend, column, dtype)
        column = backend.cast(column, compared_type(column.dtype))
    if dtypes.family(column.dtype) == "numbers":
        return casting.cast_numbers(backend, column, dtype, may_round=False)
    if dtypes.unify(column.dtype, dtype) is None:
        raise ColumnError(f"{column.dtype} keys cannot be matched with {dtype} keys.")
    return casting.rescaled(column, dtype)


def _as_integers(backend: Backend, decimals: Column, dtype: pa.DataType) -> tuple[Column, Array]:
    """By way of float64, a large id would become its neighbour."""
    wide = pa.decimal256(76, decimals.dtype.scale)
    exact = backend.to_arrow(decimals).cast(wide)
    integers = exact.cast(dtype, safe=False)
    lost = backend.from_arrow(pc.not_equal(integers.cast(wide), exact))
    assert isinstance(lost, ArrayColumn)
    return backend.from_arrow(integers), backend.fill_array(lost, False)


class SingleIndex:
    """An index of one column."""

    def __init__(self, backend: Backend, dtype: pa.DataType) -> None:
        self._backend = backend
        self._dtype = dtypes.interned(dtype)
        self._family = dtypes.family(dtype)
        self._size = 0
        self._null_code = -1

    def __len__(self) -> int:
        return self._size

    def _with_nulls(self, codes: Array, valid: Array | None) -> Array:
        if valid is None:
            return codes
        return self._backend.fill_array(ArrayColumn(codes, valid), self._null_code)

    def find(self, keys: Sequence[Column]) -> Array:
        (column,), backend = keys, self._backend
        is_alike = column.dtype is self._dtype or dtypes.family(column.dtype) == self._family
        if is_alike and self._family != "nulls":
            return self._find(column)
        if self._size > (self._null_code >= 0) and backend.null_count(column) < len(column):
            raise ColumnError(
                f"the keys are {dtypes.family(column.dtype)}, but the table's keys are "
                f"{dtypes.family(self._dtype)}. Cast one side so that they are alike."
            )
        return self._with_nulls(backend.xp.full(len(column), -1, "int32"), backend.valid(column))

    def _find(self, column: Any) -> Array:
        raise NotImplementedError


class TupleIndex:
    """Numbers the last column and the rest apart, then numbers the pairs of those numbers."""

    def __init__(self, backend: Backend, types: Sequence[pa.DataType], capacity: int) -> None:
        self._backend = backend
        self._rest = backend.key_index(types[:-1])
        self._last = backend.key_index(types[-1:])
        self._pairs = backend.key_index([pa.uint64()], capacity)

    def __len__(self) -> int:
        return len(self._pairs)

    def _paired(self, rest: Array, last: Array) -> list[Column]:
        pairs = self._backend.empty(2 * len(rest), "int32")
        pairs[0::2], pairs[1::2] = rest, last
        return [ArrayColumn(pairs.view("uint64"))]

    def add(self, keys: Sequence[Column]) -> Array:
        return self._pairs.add(self._paired(self._rest.add(keys[:-1]), self._last.add(keys[-1:])))

    def find(self, keys: Sequence[Column]) -> Array:
        pairs = self._paired(self._rest.find(keys[:-1]), self._last.find(keys[-1:]))
        return self._pairs.find(pairs)

    def keys(self) -> list[Column]:
        pairs: Any = self._pairs.keys()[0]
        numbers, take = pairs.values.view("int32"), self._backend.take
        rest = [take(column, numbers[0::2]) for column in self._rest.keys()]  # noqa: SIM118
        return [*rest, take(self._last.keys()[0], numbers[1::2])]


def paired_rows(
    found: Array, starts: Array, counts: Array, keeps_unmatched: bool, backend: Backend
) -> tuple[Array, Array]:
    """Return our row and a table's (or -1) for each row of a join.

    `found` has each of our rows' key number, and key k has `counts[k]` rows from `starts[k]` on.
    """
    xp = backend.xp
    starts, counts = backend.gather(starts, found), backend.gather(counts, found)
    if keeps_unmatched:
        starts, counts = xp.where(found < 0, -1, starts), xp.maximum(counts, 1)
    offsets = backend.offsets(counts)
    return backend.repeat(xp.arange(len(found)), offsets), backend.expand_ranges(starts, offsets)
