"""A key index that stays on the device: the keys as sorted words, and a binary search."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from nvtab import dtypes
from nvtab.backend.columns import Array, ArrayColumn, Column
from nvtab.backend.keys import SingleIndex, comparable, compared_type


class SortedIndex(SingleIndex):
    """For keys of its own type, `find` never makes the host wait, and `add` does so once."""

    def __init__(self, backend: Any, dtype: pa.DataType) -> None:
        super().__init__(backend, dtype)
        self._compared = compared_type(dtype)
        self._clear()

    def _clear(self) -> None:
        self._size, self._null_code = 0, -1
        self._keys: Any = None  # in the order of their numbers
        self._sorted: Array = ()  # the words of those that are not null
        self._numbers: Array = ()  # of those words

    def _words(self, column: Any) -> Array:
        """Integers that are equal just where the keys are. -0.0 and 0.0 are one key."""
        values = self._backend.xp.ascontiguousarray(column.values)
        if values.dtype.kind == "f":
            return (values.astype("float64") + 0.0).view("int64")
        return values.view("int64") if values.dtype.itemsize == 8 else values.astype("int32")

    def add(self, keys: Sequence[Column]) -> Array:
        column = self._backend.cast(keys[0], self._compared)
        if len(column):
            self._extend(column)
        return self._codes(column)

    def _extend(self, column: Column) -> None:
        backend, xp = self._backend, self._backend.xp
        order, words, valid = self._in_order(column)
        is_first = xp.ones(len(order), bool)
        is_first[1:] = words[1:] != words[:-1]
        if valid is not None:
            is_first[1:] |= valid[1:] != valid[:-1]
        is_first &= self._with_nulls(self._search(words), valid) < 0
        is_new = xp.empty(len(order), bool)
        is_new[order] = is_first
        counted = xp.cumsum(is_new, dtype="int64")
        at_null = counted[:0] if valid is None else counted[order] * (is_first & ~valid)
        count, up_to_null = backend.to_host(xp.stack([counted[-1], at_null.sum()])).tolist()
        if not count:
            return
        if up_to_null:
            self._null_code = self._size + up_to_null - 1
        new = backend.take(column, xp.searchsorted(counted, xp.arange(1, count + 1, dtype="int64")))
        self._keys = backend.concat([self._keys, new]) if self._size else new
        self._size += count
        order, words, _ = self._in_order(self._keys)
        known = self._size - (self._null_code >= 0)
        self._sorted, self._numbers = words[:known], order[:known].astype("int32")

    def _in_order(self, column: Column) -> tuple[Array, Array, Array | None]:
        """The rows in stable order of their words, with nulls last; and their words and mask."""
        xp, words, valid = self._backend.xp, self._words(column), self._backend.valid(column)
        order = xp.argsort(words if valid is None else words * valid, kind="stable")
        if valid is None:
            return order, words[order], None
        order = order[xp.argsort(~valid[order], kind="stable")]
        return order, (words * valid)[order], valid[order]

    def _search(self, words: Array) -> Array:
        xp = self._backend.xp
        if not len(self._sorted) or not len(words):
            return xp.full(len(words), -1, "int32")
        places = xp.minimum(xp.searchsorted(self._sorted, words), len(self._sorted) - 1)
        return xp.where(self._sorted[places] == words, self._numbers[places], xp.int32(-1))

    def _codes(self, column: Any) -> Array:
        return self._with_nulls(self._search(self._words(column)), self._backend.valid(column))

    def _find(self, column: Any) -> Array:
        if column.dtype == self._compared or dtypes.family(column.dtype) == "text":
            return self._codes(column)
        column, lost = comparable(self._backend, column, self._compared)
        codes = self._codes(column)
        return codes if lost is None else self._backend.xp.where(lost, codes.dtype.type(-1), codes)

    def keys(self) -> list[Column]:
        keys = self._keys if self._size else self._backend.nulls(self._compared, 0)
        if isinstance(keys, ArrayColumn) and keys.values.dtype.kind == "f":
            keys = ArrayColumn(keys.values + 0.0)
        return [self._backend.cast(keys, self._dtype)]
