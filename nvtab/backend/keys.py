"""What the key indexes of all backends share: nulls, unlike kinds of key, tuples and joins."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from nvtab import dtypes
from nvtab.backend.base import Backend
from nvtab.backend.columns import Array, ArrayColumn, Column
from nvtab.errors import ColumnError


def compared_type(dtype: pa.DataType) -> pa.DataType:
    """The type in which keys are compared."""
    if pa.types.is_decimal(dtype):
        return pa.float64() if dtype.scale > 0 else pa.int64()
    return dtypes.interned(pa.int8() if pa.types.is_null(dtype) else dtype)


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
