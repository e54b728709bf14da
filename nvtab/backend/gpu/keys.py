"""A key index on merges and group-bys, whose rows come back in any order."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import casting
from nvtab.backend.columns import Array, ArrayColumn, Column
from nvtab.backend.keys import SingleIndex, compared_type


class MergeIndex(SingleIndex):
    def __init__(self, backend: Any, dtype: pa.DataType) -> None:
        super().__init__(backend, dtype)
        self._library = backend.library
        self._compared = compared_type(dtype)
        self._keys = backend.nulls(self._compared, 0)

    def _frame(self, column: Any, name: str) -> Any:
        """The keys that are not null, as `key`, and their rows."""
        backend, frames = self._backend, self._library.frames
        valid, rows = backend.valid(column), backend.xp.arange(len(column), dtype="int64")
        if valid is not None:
            rows = rows[valid]
            column = backend.take(column, rows)
        keys = (
            frames.Series(_words(column.values)) if isinstance(column, ArrayColumn) else column.data
        )
        return frames.DataFrame({"key": keys, name: frames.Series(rows)})

    def _codes(self, column: Column) -> Array:
        codes = self._backend.xp.full(len(column), -1, "int32")
        if len(column) and self._size:
            met = self._frame(column, "row").merge(
                self._frame(self._keys, "code"), on="key", how="inner"
            )
            rows, found = (self._library.to_array(met[name]) for name in ("row", "code"))
            codes[rows] = found.astype("int32")
        return self._with_nulls(codes, self._backend.valid(column))

    def add(self, keys: Sequence[Column]) -> Array:
        backend, xp = self._backend, self._backend.xp
        column = backend.cast(keys[0], self._compared)
        codes = self._codes(column)
        unknown = xp.flatnonzero(codes < 0)
        if not len(unknown):
            return codes
        new = backend.take(column, unknown)
        firsts = xp.zeros(0, "int64")
        if len(frame := self._frame(new, "row")):
            firsts = self._library.to_array(frame.groupby("key")["row"].min())
        if (valid := backend.valid(new)) is not None and not valid.all():
            first_null = xp.flatnonzero(~valid)[:1]
            self._null_code = self._size + int(xp.count_nonzero(firsts < first_null))
            firsts = xp.concatenate([firsts, first_null])
        self._keys = backend.concat([self._keys, backend.take(new, xp.sort(firsts))])
        self._size = len(self._keys)
        codes[unknown] = self._codes(new)
        return codes

    def _find(self, column: Any) -> Array:
        if column.dtype == self._compared or dtypes.family(column.dtype) == "text":
            return self._codes(column)
        column, lost = casting.comparable(self._backend, column, self._compared)
        codes = self._codes(column)
        return codes if lost is None else self._backend.xp.where(lost, codes.dtype.type(-1), codes)

    def keys(self) -> list[Column]:
        keys = self._keys
        if isinstance(keys, ArrayColumn) and keys.values.dtype.kind == "f":
            keys = ArrayColumn(keys.values + 0.0)
        return [self._backend.cast(keys, self._dtype)]


def _words(values: Array) -> Array:
    """Equal just where the values are. -0.0 and 0.0 are one key."""
    if values.dtype.kind == "f":
        return (values.astype("float64") + 0.0).view("int64")
    return values.view("int64") if values.dtype.itemsize == 8 else values.astype("int64")
