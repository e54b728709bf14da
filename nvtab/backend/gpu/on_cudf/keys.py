"""A key index for text that lies on the device."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from nvtab.backend.columns import Array, Column
from nvtab.backend.gpu.keys import SortedIndex
from nvtab.backend.gpu.on_cudf.library import Library


class HashedIndex(SortedIndex):
    """Its words are hashes. Each match is checked against the text, so a collision does no harm."""

    def __init__(self, backend: Any, library: Library, dtype: pa.DataType) -> None:
        super().__init__(backend, dtype)
        self._library, self._seed = library, 0

    def _words(self, column: Any) -> Array:
        hashes = self._library.hash_text(column.data, self._seed)
        return self._library.to_array(hashes).view("int64")

    def _codes(self, column: Any) -> Array:
        backend = self._backend
        if not len(column) or not self._size:
            return backend.xp.full(len(column), -1, "int32")
        codes = self._search(self._words(column))
        found: Any = backend.take(self._keys, codes)
        is_same = self._library.to_array((found.data == column.data).fillna(False))
        codes = backend.xp.where(is_same, codes, backend.xp.int32(-1))
        return self._with_nulls(codes, backend.valid(column))

    def add(self, keys: Sequence[Column]) -> Array:
        column = self._backend.cast(keys[0], self._dtype)
        earlier = [self._keys] if self._size else []
        codes = super().add([column])
        while (codes < 0).any():  # two keys share a hash, so all are added again with other ones
            self._seed += 1
            self._clear()
            codes = super().add([self._backend.concat([*earlier, column])])
        return codes[len(codes) - len(column) :]
