"""Key indexes over the compiled hash tables: for numbers and for text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import coded
from nvtab.backend.base import Backend, KeyIndex
from nvtab.backend.columns import ArrayColumn, CodedColumn, Column, NativeColumn
from nvtab.backend.cpu import arrays, arrow
from nvtab.backend.cpu.kernels import tables
from nvtab.backend.cpu.memory import allocate, mask_or_empty, zeros
from nvtab.backend.decimal_keys import DecimalIndex
from nvtab.backend.keys import SingleIndex, TupleIndex, comparable, compared_type, has_places
from nvtab.errors import ColumnError

_MAX_KEYS = 2**30
_CODE = np.dtype("int32")


def key_index(backend: Backend, types: Sequence[pa.DataType], capacity: int) -> KeyIndex:
    if len(types) > 1:
        return TupleIndex(backend, types, capacity)
    (dtype,) = types
    if has_places(dtype):
        return DecimalIndex(backend, dtype, capacity)
    table = _TextIndex if dtypes.family(dtype) == "text" else _NumberIndex
    return table(backend, dtype, capacity)


def _slots_for(keys: int) -> int:
    """A table that fits the cache stays sparse, to spare collisions."""
    return max(min(8 * keys, 1 << 16), min(4 * keys, 1 << 18), keys * 8 // 5)


def _grown(keys: int) -> int:
    return 4 * keys if keys < 1 << 18 else 2 * keys


def _resized(array: np.ndarray, used: int, size: int) -> np.ndarray:
    bigger = allocate(size, array.dtype)
    bigger[:used] = array[:used]
    return bigger


class _HashIndex(SingleIndex):
    def __init__(self, backend: Backend, dtype: pa.DataType, word: str) -> None:
        super().__init__(backend, dtype)
        self._slots = np.empty(0, word)

    def add(self, keys: Sequence[Column]) -> np.ndarray:
        (column,) = keys
        if not isinstance(column, CodedColumn):
            return self._add(column)
        # Only the entries in use are keys, and they count in the order in which rows use them.
        used, renumbered = arrays.renumber(column.codes, len(column.entries))
        return arrays.gather(self._add(self._backend.take(column.entries, used)), renumbered)

    def find(self, keys: Sequence[Column]) -> np.ndarray:
        (column,) = keys
        if not isinstance(column, CodedColumn):
            return super().find(keys)
        column = coded.counted(self._backend, column)
        return arrays.gather(super().find([column.entries]), column.codes)

    def _add(self, column: Any) -> np.ndarray:
        raise NotImplementedError

    def _grow_slots(self, capacity: int) -> int:
        if capacity >= 2 * _MAX_KEYS:
            raise ColumnError(f"There are more than {_MAX_KEYS:,} distinct keys.")
        room = min(capacity, _MAX_KEYS) + 2 * tables.BLOCK
        slots = zeros(2 * _slots_for(room), self._slots.dtype)
        if len(self._slots):
            tables.move_slots(self._slots, slots)
        self._slots = slots
        return room

    def _key_validity(self) -> np.ndarray | None:
        return None if self._null_code < 0 else np.arange(self._size) != self._null_code


class _NumberIndex(_HashIndex):
    def __init__(self, backend: Backend, dtype: pa.DataType, capacity: int) -> None:
        self._compared = compared_type(dtype)
        self._storage = np.dtype(dtypes.storage(self._compared))
        self._is_float = self._storage.kind == "f"
        super().__init__(backend, dtype, "uint64" if self._storage.itemsize == 8 else "uint32")
        self._keys = np.empty(self._grow_slots(capacity), self._slots.dtype)

    def _words(self, column: Any) -> np.ndarray:
        values = column.values
        if self._is_float:
            values = values + 0.0  # -0.0 and 0.0 are one key
        word = self._slots.dtype
        return values.view(word) if values.itemsize == word.itemsize else values.astype(word)

    def _add(self, column: Any) -> np.ndarray:
        column = self._backend.cast(column, self._compared)
        words, valid = self._words(column), mask_or_empty(self._backend.valid(column))
        codes, done = allocate(len(words), _CODE), 0
        while True:
            state = (self._slots, self._keys, self._size, self._null_code)
            rows = (words[done:], valid[done:], codes[done:])
            count, self._size, self._null_code = tables.add_words(*state, *rows)
            done += count
            if done == len(words):
                return codes
            self._keys = _resized(self._keys, self._size, self._grow_slots(_grown(len(self._keys))))

    def _find(self, column: Any) -> np.ndarray:
        lost = None
        if column.dtype is not self._compared and column.dtype != self._compared:
            column, lost = comparable(self._backend, column, self._compared)
        words = self._words(column)
        codes = allocate(len(words), _CODE)
        tables.find_words(self._slots, words, codes)
        if column.valid is not None or self._is_float:
            codes = self._with_nulls(codes, self._backend.valid(column))
        return codes if lost is None else arrays.fill(codes, ~lost, -1)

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

    def _add(self, column: Any) -> np.ndarray:
        column = self._backend.cast(column, self._dtype)
        (words, offsets, data), valid = self._buffers(column), arrow.validity(column.data)
        used = int(self._ends[self._size])
        needed = used + int(offsets[-1] - offsets[0])
        if needed > len(self._heap):
            self._heap = _resized(self._heap, used, needed + used // 2)
        codes, done = allocate(len(words), _CODE), 0
        while True:
            state = (self._slots, self._ends, self._heap, self._size, self._null_code)
            rows = (words[done:], offsets[done:], data, mask_or_empty(valid)[done:], codes[done:])
            count, self._size, self._null_code = tables.add_texts(*state, *rows)
            done += count
            if done == len(words):
                return codes
            self._ends = _resized(
                self._ends, self._size + 1, self._grow_slots(_grown(len(self._ends)))
            )

    def _find(self, column: NativeColumn) -> np.ndarray:
        codes = allocate(len(column), _CODE)
        tables.find_texts(self._slots, self._ends, self._heap, *self._buffers(column), codes)
        return self._with_nulls(codes, arrow.validity(column.data))

    def keys(self) -> list[Column]:
        ends = self._ends[: self._size + 1]
        heap = self._heap[: ends[-1]]
        return [arrow.text_column(ends, heap, self._key_validity(), self._dtype)]


class IndexStack:
    """Finished indexes of one type, searched in one call. It reads their own memory.

    Each adds its `shift` to a key's number or to -1, and gives its entry in `nulls` for null.
    """

    def __init__(
        self, indexes: Sequence[Any], shifts: Sequence[int] = (), nulls: Sequence[int] = ()
    ) -> None:
        self._indexes, self._first = indexes, indexes[0]
        self._is_text = isinstance(self._first, _TextIndex)
        lanes = []
        for i, index in enumerate(indexes):
            lanes.append([shifts[i] if shifts else 0, nulls[i] if nulls else index._null_code])
            held = (index._slots, index._ends, index._heap) if self._is_text else (index._slots,)
            for array in held:
                lanes[-1] += array.ctypes.data, len(array)
        self._lanes = np.array(lanes, "int64")

    def find(self, column: Any, count: int, dtype: Any) -> np.ndarray:
        """A row for each index, from a column of its type that has `count` keys for each."""
        out, first = np.empty((len(self._lanes), count), dtype), self._first
        if len(column) != out.size:
            raise IndexError(f"There are {len(column)} keys for {out.size} cells.")
        if self._is_text:
            valid, words = mask_or_empty(arrow.validity(column.data)), np.empty(out.size, "uint64")
            offsets, data = arrow.text_buffers(column.data)
            tables.find_texts_in_each(self._lanes, offsets, data, valid, words, out)
        else:
            valid = column.values == column.values if first._is_float else column.valid
            tables.find_words_in_each(self._lanes, first._words(column), mask_or_empty(valid), out)
        return out
