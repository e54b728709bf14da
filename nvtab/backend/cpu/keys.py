"""Key indexes over the compiled hash tables: for numbers, for text, and for tuples of those."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import casting
from nvtab.backend.base import Backend, KeyIndex
from nvtab.backend.columns import ArrayColumn, Column, NativeColumn
from nvtab.backend.cpu import arrays, arrow
from nvtab.backend.cpu.kernels import tables
from nvtab.backend.cpu.kernels.jit import allocate, mask_or_none
from nvtab.errors import ColumnError

_MAX_KEYS = 2**30


def key_index(backend: Backend, types: Sequence[pa.DataType], capacity: int) -> KeyIndex:
    if len(types) > 1:
        return _TupleIndex(backend, types, capacity)
    (dtype,) = types
    table = _TextIndex if dtypes.family(dtype) == "text" else _NumberIndex
    return table(backend, dtype, capacity)


def _room(slots: int) -> int:
    """How many keys a table takes. One that fits the cache stays sparse, to spare collisions."""
    return slots // 8 if slots <= 1 << 16 else slots // 4 if slots <= 1 << 19 else slots // 2


def _resized(array: np.ndarray, used: int, size: int) -> np.ndarray:
    bigger = allocate(size, array.dtype)
    bigger[:used] = array[:used]
    return bigger


class _HashIndex:
    def __init__(self, backend: Backend, dtype: pa.DataType, word: str) -> None:
        self._backend = backend
        self._dtype = dtype
        self._slots = np.empty(0, word)
        self._size = 0
        self._null_code = -1

    def __len__(self) -> int:
        return self._size

    def _grow_slots(self, capacity: int) -> int:
        if capacity > _MAX_KEYS:
            raise ColumnError(f"There are more than {_MAX_KEYS:,} distinct keys.")
        count = 1024
        while _room(count) <= capacity + tables.BLOCK:
            count *= 2
        slots = allocate(2 * count, self._slots.dtype)
        slots.fill(0)
        tables.move_slots(self._slots, slots)
        self._slots = slots
        return _room(count)

    def _key_validity(self) -> np.ndarray | None:
        return None if self._null_code < 0 else np.arange(self._size) != self._null_code

    def _with_nulls(self, codes: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
        return codes if valid is None else arrays.fill(codes, valid, self._null_code)

    def find(self, keys: Sequence[Column]) -> np.ndarray:
        (column,) = keys
        if dtypes.family(column.dtype) == dtypes.family(self._dtype) != "nulls":
            return self._find(column)
        valid = self._backend.valid(column)
        if self._size > (self._null_code >= 0) and self._backend.null_count(column) < len(column):
            raise ColumnError(
                f"the keys are {dtypes.family(column.dtype)}, but the table's keys are "
                f"{dtypes.family(self._dtype)}. Cast one side so that they are alike."
            )
        return self._with_nulls(np.full(len(column), -1, "int32"), valid)

    def _find(self, column: Any) -> np.ndarray:
        raise NotImplementedError


def _number_type(dtype: pa.DataType) -> pa.DataType:
    """The type in which keys are compared."""
    if pa.types.is_decimal(dtype):
        return pa.float64() if dtype.scale > 0 else pa.int64()
    return pa.int8() if pa.types.is_null(dtype) else dtype


class _NumberIndex(_HashIndex):
    def __init__(self, backend: Backend, dtype: pa.DataType, capacity: int) -> None:
        self._compared = _number_type(dtype)
        self._storage = np.dtype(dtypes.storage(self._compared))
        super().__init__(backend, dtype, "uint64" if self._storage.itemsize == 8 else "uint32")
        self._keys = np.empty(self._grow_slots(capacity), self._slots.dtype)

    def _words(self, column: Any) -> np.ndarray:
        values = column.values
        if values.dtype.kind == "f":
            values = values + 0.0  # -0.0 and 0.0 are one key
        word = self._slots.dtype
        return values.view(word) if values.itemsize == word.itemsize else values.astype(word)

    def add(self, keys: Sequence[Column]) -> np.ndarray:
        column = self._backend.cast(keys[0], self._compared)
        words, valid = self._words(column), mask_or_none(self._backend.valid(column))
        codes, done = allocate(len(words), "int32"), 0
        while True:
            state = (self._slots, self._keys, self._size, self._null_code)
            rows = (words[done:], valid[done:], codes[done:])
            count, self._size, self._null_code = tables.add_words(*state, *rows)
            done += count
            if done == len(words):
                return codes
            self._keys = _resized(self._keys, self._size, self._grow_slots(len(self._keys)))

    def _find(self, column: Any) -> np.ndarray:
        lost = None
        if column.dtype != self._compared:
            column, lost = self._comparable(column)
        codes = allocate(len(column), "int32")
        tables.find_words(self._slots, self._words(column), codes)
        codes = self._with_nulls(codes, self._backend.valid(column))
        return codes if lost is None else arrays.fill(codes, ~lost, -1)

    def _comparable(self, column: Column) -> tuple[Column, np.ndarray | None]:
        """The column in the keys' type, and the rows whose values that type cannot hold."""
        if dtypes.family(column.dtype) == "numbers":
            numbers: Any = self._backend.cast(column, _number_type(column.dtype))
            return casting.cast_numbers(np, numbers, self._compared, may_round=False)
        finer = dtypes.unify(column.dtype, self._compared)
        if finer is None:
            raise ColumnError(f"{column.dtype} keys cannot be matched with {self._dtype} keys.")
        exact = self._backend.to_arrow(self._backend.cast(column, finer))
        rounded = exact.cast(self._compared, safe=False)
        lost = pa.compute.not_equal(rounded.cast(finer), exact).fill_null(False)
        return arrow.from_arrow(rounded), lost.to_numpy(zero_copy_only=False)

    def keys(self) -> list[Column]:
        words, storage = self._keys[: self._size], self._storage
        values = words.view(storage) if storage.itemsize >= 4 else words.astype(storage)
        column = ArrayColumn(values, self._key_validity(), self._compared)
        return [self._backend.cast(column, self._dtype)]


class _TextIndex(_HashIndex):
    def __init__(self, backend: Backend, dtype: pa.DataType, capacity: int) -> None:
        super().__init__(backend, dtype, "uint64")
        self._ends = np.zeros(self._grow_slots(capacity), "int64")
        self._heap = np.empty(0, "uint8")

    @staticmethod
    def _buffers(column: NativeColumn) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        offsets, data = arrow.text_buffers(column.data)
        words = allocate(len(column), "uint64")
        tables.text_words(offsets, data, words)
        return words, offsets, data

    def add(self, keys: Sequence[Column]) -> np.ndarray:
        column: Any = self._backend.cast(keys[0], self._dtype)
        if arrow.is_dictionary(column):
            return self._add_dictionary(column)
        (words, offsets, data), valid = self._buffers(column), arrow.validity(column.data)
        used = int(self._ends[self._size])
        needed = used + int(offsets[-1] - offsets[0])
        if needed > len(self._heap):
            self._heap = _resized(self._heap, used, needed + used)
        codes, done = allocate(len(words), "int32"), 0
        while True:
            state = (self._slots, self._ends, self._heap, self._size, self._null_code)
            rows = (words[done:], offsets[done:], data, mask_or_none(valid)[done:], codes[done:])
            count, self._size, self._null_code = tables.add_texts(*state, *rows)
            done += count
            if done == len(words):
                return codes
            self._ends = _resized(self._ends, self._size + 1, self._grow_slots(len(self._ends)))

    def _add_dictionary(self, column: NativeColumn) -> np.ndarray:
        # Only the entries in use are keys, and they count in the order in which rows use them.
        values, rows = arrow.dictionary_parts(column)
        used, renumbered = arrays.renumber(rows, len(values))
        return arrays.gather(self.add([arrow.take(values, used)]), renumbered)

    def _find(self, column: NativeColumn) -> np.ndarray:
        if not arrow.is_dictionary(column):
            codes = allocate(len(column), "int32")
            tables.find_texts(self._slots, self._ends, self._heap, *self._buffers(column), codes)
        elif len(column.data.dictionary) > len(column):
            return self._find(NativeColumn(arrow.plain(column), column.dtype))
        else:
            values, rows = arrow.dictionary_parts(column)
            codes = arrays.gather(self._find(values), rows)
        return self._with_nulls(codes, arrow.validity(column.data))

    def keys(self) -> list[Column]:
        ends = self._ends[: self._size + 1]
        heap = self._heap[: ends[-1]]
        return [arrow.text_column(ends, heap, self._key_validity(), self._dtype)]


class _TupleIndex:
    """Numbers the last column and the rest apart, then numbers the pairs of those numbers."""

    def __init__(self, backend: Backend, types: Sequence[pa.DataType], capacity: int) -> None:
        self._backend = backend
        self._rest = key_index(backend, types[:-1], 0)
        self._last = key_index(backend, types[-1:], 0)
        self._pairs = key_index(backend, [pa.uint64()], capacity)

    def __len__(self) -> int:
        return len(self._pairs)

    @staticmethod
    def _paired(rest: np.ndarray, last: np.ndarray) -> list[Column]:
        pairs = allocate(2 * len(rest), "int32")
        pairs[0::2], pairs[1::2] = rest, last
        return [ArrayColumn(pairs.view("uint64"))]

    def add(self, keys: Sequence[Column]) -> np.ndarray:
        return self._pairs.add(self._paired(self._rest.add(keys[:-1]), self._last.add(keys[-1:])))

    def find(self, keys: Sequence[Column]) -> np.ndarray:
        pairs = self._paired(self._rest.find(keys[:-1]), self._last.find(keys[-1:]))
        return self._pairs.find(pairs)

    def keys(self) -> list[Column]:
        pairs: Any = self._pairs.keys()[0]
        numbers, take = pairs.values.view("int32"), self._backend.take
        rest = [take(column, numbers[0::2]) for column in self._rest.keys()]  # noqa: SIM118
        return [*rest, take(self._last.keys()[0], numbers[1::2])]
