"""Fitted tables, and the look-up that Categorify, the group statistics and the joins share."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from nvtab.backend import Array, Backend, Column, KeyIndex


class Table:
    """Rows with distinct keys, held on the host. Each process indexes them once, when needed."""

    def __init__(self, data: pa.Table, keys: Sequence[str]) -> None:
        self.data = data
        self.keys = tuple(keys)
        self._lock = threading.Lock()
        self._indexes: dict[str, KeyIndex] = {}
        self._columns: dict[tuple[str, str], Column] = {}

    @classmethod
    def from_columns(
        cls, keys: Sequence[Column], values: Mapping[str, Column], backend: Backend
    ) -> Table:
        named = {f"key_{i}": column for i, column in enumerate(keys)}
        arrays = {name: backend.to_arrow(column) for name, column in {**named, **values}.items()}
        return cls(pa.table(arrays), list(named))

    def __len__(self) -> int:
        return self.data.num_rows

    def __repr__(self) -> str:
        return f"Table({len(self):,} rows)"

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.data, self.keys)

    def __sizeof__(self) -> int:
        return self.data.nbytes

    def find(self, keys: Sequence[Column], backend: Backend) -> Array:
        """The table's row for each key, or -1. Null matches null."""
        return self._index(backend).find(keys)

    def column(self, name: str, backend: Backend) -> Column:
        if (backend.name, name) not in self._columns:
            self._columns[backend.name, name] = backend.from_arrow(self.data.column(name))
        return self._columns[backend.name, name]

    def _index(self, backend: Backend) -> KeyIndex:
        with self._lock:
            if backend.name not in self._indexes:
                keys = [backend.from_arrow(self.data.column(name)) for name in self.keys]
                index = backend.key_index([column.dtype for column in keys], len(self))
                index.add(keys)
                assert len(index) == len(self), "a table's keys must be distinct"
                self._indexes[backend.name] = index
            return self._indexes[backend.name]
