"""Native columns as codes on the device, for a dictionary that stays on the host."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab.backend.columns import Array, ArrayColumn, CodedColumn, Column, NativeColumn
from nvtab.backend.cpu import CPU
from nvtab.backend.gpu.keys import SortedIndex


@dataclass(frozen=True, eq=False)
class Coded:
    """Row i holds `entries[codes[i]]`. Just the null rows have code 0, whose entry is null.

    The codes are int32. An entry may repeat another, or be one that no row uses.
    """

    codes: Array
    entries: Any

    def __len__(self) -> int:
        return len(self.codes)

    @staticmethod
    def of(xp: Any, column: Any) -> "Coded":
        """The rows of the host's column. Plain values are their own dictionary."""
        entries = column.entries if isinstance(column, CodedColumn) else column
        numbers, valid = np.arange(1, len(entries) + 1, dtype="int32"), CPU.valid(entries)
        codes = xp.asarray(numbers if valid is None else numbers * valid)
        if entries is not column:
            codes = codes[xp.asarray(column.codes)]
        return Coded(codes, CPU.concat([CPU.nulls(column.dtype, 1), entries]))

    @staticmethod
    def joined(xp: Any, parts: Sequence["Coded"]) -> "Coded":
        dictionaries = {id(part.entries): part.entries for part in parts}
        sizes = np.array([len(each) for each in dictionaries.values()])
        starts = dict(zip(dictionaries, (np.cumsum(sizes) - sizes).tolist(), strict=True))
        codes = [(part.codes + starts[id(part.entries)]) * (part.codes > 0) for part in parts]
        return Coded(xp.concatenate(codes), CPU.concat(list(dictionaries.values())))

    def by_row(self, xp: Any, of_entries: np.ndarray) -> Array:
        """Give each row what the host has worked out for its entry."""
        return xp.asarray(of_entries)[self.codes]


class DictionaryIndex(SortedIndex):
    """The host gives each distinct entry an id, and the device numbers the ids that rows use."""

    def __init__(self, backend: Any, dtype: pa.DataType) -> None:
        super().__init__(backend, dtype)
        self._compared = pa.int32()
        self._ids = CPU.key_index([dtype])
        self._ids.add([CPU.nulls(dtype, 1)])

    def _as_ids(self, coded: Coded, ids: np.ndarray) -> ArrayColumn:
        return ArrayColumn(coded.by_row(self._backend.xp, ids), coded.codes > 0)

    def add(self, keys: Sequence[Column]) -> Array:
        column: Any = self._backend.cast(keys[0], self._dtype)
        return super().add([self._as_ids(column.data, self._ids.add([column.data.entries]))])

    def _find(self, column: Any) -> Array:
        return self._codes(self._as_ids(column.data, self._ids.find([column.data.entries])))

    def keys(self) -> list[Column]:
        ids = self._keys.values if self._size else self._backend.xp.zeros(0, "int32")
        return [NativeColumn(Coded(ids, *self._ids.keys()), self._dtype)]
