"""Fitted tables, and the look-up that Categorify, the group statistics and the joins share."""

import threading
import uuid
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab.backend import Array, Backend, Batch, Column, KeyIndex

# The column that holds each row's rank, where rows do not lie in that order.
ROW = "row"

_INDEX_BYTES = 64  # for each key, in a hash table that has just grown
_alive: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


def key_name(number: int) -> str:
    """Return the name under which a fitted table stores one of its key columns."""
    return f"key_{number}"


def footprint(rows: int, nbytes: int, key_columns: int) -> int:
    """Return the memory that rows take together with their index."""
    return nbytes + rows * _INDEX_BYTES * max(2 * key_columns - 1, 0)


def one_per_process(token: str, make: Callable[..., Any], *arguments: Any) -> Any:
    """Unpickle a table only once, so that all the tasks of a worker share its index."""
    table = _alive.get(token)
    if table is None:
        table = make(*arguments)
        table.token = token
    return _alive.setdefault(token, table)


def map_tables(function: Callable[[Any], Any], result: Any) -> Any:
    """Return a statistic's result with each of its tables, sharded or not, replaced."""
    if isinstance(result, dict):
        return {name: map_tables(function, each) for name, each in result.items()}
    return function(result) if hasattr(result, "look_up") else result


def tables_in(result: Any) -> list[Any]:
    found: list[Any] = []
    map_tables(found.append, result)
    return found


class Table:
    """Rows with distinct keys, held on the host. Each process indexes them once, when needed."""

    def __init__(self, data: pa.Table, keys: Sequence[str]) -> None:
        self.data = data
        self.keys = tuple(keys)
        self.token = uuid.uuid4().hex
        self._lock = threading.Lock()
        self._indexes: dict[Backend, KeyIndex] = {}
        self._columns: dict[tuple[Backend, str], Column] = {}
        self._derived: dict[str, Any] = {}

    @classmethod
    def from_columns(
        cls, keys: Sequence[Column], values: Mapping[str, Column], backend: Backend
    ) -> "Table":
        named = {key_name(i): column for i, column in enumerate(keys)}
        columns = {**named, **values}
        rows = max(map(len, columns.values()), default=0)
        return cls(Batch(columns, rows, backend).to_arrow(), list(named))

    def __len__(self) -> int:
        return self.data.num_rows

    def __repr__(self) -> str:
        return f"Table({len(self):,} rows)"

    def __reduce__(self) -> tuple[Any, ...]:
        return one_per_process, (self.token, Table, self.data, self.keys)

    def __sizeof__(self) -> int:
        return self.nbytes

    @property
    def nbytes(self) -> int:
        return self.data.nbytes

    @property
    def schema(self) -> pa.Schema:
        return self.data.schema

    @property
    def piece_count(self) -> int:
        return 1

    def piece(self, number: int) -> pa.Table:
        """Return the rows, with their ranks."""
        return self.data.append_column(ROW, pa.array(np.arange(len(self))))

    def pieces(self) -> Iterator[pa.Table]:
        return map(self.piece, range(self.piece_count))

    def ranked(self, ranks: np.ndarray) -> pa.Table:
        """Return the rows of these ranks."""
        return self.data.take(ranks)

    def has_keys_of(self, other: "Table") -> bool:
        """Return whether both tables have the same keys in the same rows."""
        pairs = zip(self.keys, other.keys, strict=True)
        return all(self.data[ours].equals(other.data[theirs]) for ours, theirs in pairs)

    def find(self, keys: Sequence[Column], backend: Backend) -> Array:
        """Return the table's row for each key, or -1. Null matches null."""
        index = self._indexes.get(backend)
        return (self._index(backend) if index is None else index).find(keys)

    def look_up(self, keys: Sequence[Column], backend: Backend) -> tuple[Array, "Table"]:
        """Return each key's row or -1, and the table in memory that has those rows."""
        return self.find(keys, backend), self

    def column(self, name: str, backend: Backend) -> Column:
        if (backend, name) not in self._columns:
            self._columns[backend, name] = backend.from_arrow(self.data.column(name))
        return self._columns[backend, name]

    def array(self, name: str, backend: Backend) -> Array:
        return backend.numbers(self.column(name, backend)).values

    def derived(self, recipe: str, make: Callable[[], Any]) -> Any:
        """Return something that follows from the rows, which each process makes once."""
        with self._lock:
            if recipe not in self._derived:
                self._derived[recipe] = make()
            return self._derived[recipe]

    def _index(self, backend: Backend) -> KeyIndex:
        with self._lock:
            if backend not in self._indexes:
                keys = [backend.from_arrow(self.data.column(name)) for name in self.keys]
                index = backend.key_index([column.dtype for column in keys], len(self))
                index.add(keys)
                assert len(index) == len(self), "a table's keys must be distinct"
                self._indexes[backend] = index
            return self._indexes[backend]
