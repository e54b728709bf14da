"""Records of one kind on many columns as one call, for so few rows that the calls are the cost.

Each output is a lane. A stack takes its lanes' inputs end to end, as one column on the host, and
gives a matrix with a row for each lane. That holds exactly what the lanes' own records give.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.types as pat

from nvtab import dtypes
from nvtab.backend import ArrayColumn, host_backend
from nvtab.backend.cpu import arrays
from nvtab.backend.cpu.keys import IndexStack
from nvtab.graph.bound.base import Bound
from nvtab.graph.bound.elementwise import Affine, Bucket, Log1p
from nvtab.graph.bound.fused import Fused, as_rescaling
from nvtab.graph.bound.hashes import Hash
from nvtab.graph.bound.lookups import FIRST_UNSEEN_ID, NULL_ID, GroupValues, Keyed, Lookup
from nvtab.graph.bound.target_means import TargetMeans
from nvtab.stats.table import Table

_HOST = host_backend()
_INT64, _FLOAT64 = dtypes.interned(pa.int64()), dtypes.interned(pa.float64())


@dataclass(frozen=True)
class Lane:
    """One output of a record. Lanes with the same `stack`, `reads` and `gives` can run together."""

    bound: Any
    input: str
    output: str
    stack: type["Stack"]
    reads: pa.DataType
    gives: pa.DataType
    constants: Any = None


class Stack(ABC):
    def __init__(self, lanes: Sequence[Lane]) -> None:
        self._lanes, self._storage = lanes, dtypes.storage(lanes[0].gives)

    @abstractmethod
    def apply(self, column: Any, count: int) -> np.ndarray:
        """Return the matrix for `count` rows. The column is of the type that the lanes read."""


class Rescalings(Stack):
    """Fused, Log1p and Affine."""

    def __init__(self, lanes: Sequence[Lane]) -> None:
        super().__init__(lanes)
        self._steps = arrays.rescaling_steps([lane.constants for lane in lanes])

    def apply(self, column: Any, count: int) -> np.ndarray:
        out = np.empty((len(self._lanes), count), self._storage)
        if arrays.rescale_into(out.ravel(), column, self._steps):
            # Some value has no logarithm. Each record warns of its own.
            for lane, values in zip(self._lanes, column.values.reshape(out.shape), strict=True):
                lane.bound.map(ArrayColumn(values), _HOST)
        return out


class Buckets(Stack):
    def __init__(self, lanes: Sequence[Lane]) -> None:
        super().__init__(lanes)
        edges = [lane.bound.boundaries for lane in lanes]
        self._edges = np.array([edge for each in edges for edge in each], "float64")
        self._offsets = _HOST.offsets([len(each) for each in edges])

    def apply(self, column: Any, count: int) -> np.ndarray:
        return arrays.buckets(column.values, self._edges, self._offsets, count)


class Hashes(Stack):
    def __init__(self, lanes: Sequence[Lane]) -> None:
        super().__init__(lanes)
        self._buckets = np.array([[lane.bound.buckets] for lane in lanes], "uint64")

    def apply(self, column: Any, count: int) -> np.ndarray:
        return (_HOST.hash(column).reshape(-1, count) % self._buckets).view("int64")


class Lookups(Stack):
    def __init__(self, lanes: Sequence[Lane]) -> None:
        super().__init__(lanes)
        bounds: list[Lookup] = [lane.bound for lane in lanes]
        firsts = [bound.first_known_id for bound in bounds]
        nulls = [bound.offset + NULL_ID for bound in bounds]
        self._indexes = IndexStack(_indexes_of(lanes), firsts, nulls)
        self._hashes_unseen = any(bound.buckets > 1 for bound in bounds)
        self._last_unseen = np.array(firsts, self._storage)[:, None] - 1
        self._buckets = np.array([[bound.buckets] for bound in bounds], "uint64")
        self._first_unseen = np.array([[b.offset + FIRST_UNSEEN_ID] for b in bounds], "uint64")

    def apply(self, column: Any, count: int) -> np.ndarray:
        ids = self._indexes.find(column, count, self._storage)
        if self._hashes_unseen and (unseen := ids == self._last_unseen).any():
            hashed = _HOST.hash(column).reshape(ids.shape) % self._buckets + self._first_unseen
            ids[unseen] = hashed[unseen]
        return ids


class TableValues(Stack):
    """GroupValues and TargetMeans. A lane has a value for each key, and one for unseen keys."""

    def __init__(self, lanes: Sequence[Lane]) -> None:
        super().__init__(lanes)
        self._indexes = IndexStack(_indexes_of(lanes))
        self._values = arrays.ArrayStack(*zip(*(lane.constants for lane in lanes), strict=True))

    def apply(self, column: Any, count: int) -> np.ndarray:
        return self._values.gather(self._indexes.find(column, count, "int32"))


def _indexes_of(lanes: Sequence[Lane]) -> list[Any]:
    return [lane.bound.table._index(_HOST) for lane in lanes]


def only_input(bound: Bound) -> str | None:
    """Return the one column that a record reads, if it is of a kind that can be stacked."""
    if isinstance(bound, Keyed):
        is_known = type(bound) in (Lookup, GroupValues, TargetMeans)
        return bound.keys[0] if is_known and len(bound.keys) == 1 else None
    is_known = type(bound) in (Fused, Log1p, Affine, Bucket, Hash)
    return vars(bound)["input"] if is_known else None


def lanes_of(bound: Any, name: str, dtype: pa.DataType) -> list[Lane]:
    """Return a lane for each output, or none. The input `name` is plain numbers or text."""
    if pat.is_boolean(dtype):
        return []
    if isinstance(bound, Keyed):
        return _keyed_lanes(bound, name, dtype)
    if isinstance(bound, Hash):
        return [Lane(bound, name, bound.output, Hashes, dtype, _INT64)]
    # Only integers that float64 holds are read so, which makes the arithmetic the same.
    floats = dtype if pat.is_floating(dtype) else _FLOAT64
    if pat.is_string(dtype):
        return []
    if isinstance(bound, Bucket):
        are_exact = all(float(edge) == edge for edge in bound.boundaries)
        return [Lane(bound, name, bound.output, Buckets, floats, _INT64)] if are_exact else []
    parts = bound.parts if isinstance(bound, Fused) else (bound,)
    if (how := as_rescaling(parts, dtypes.number_dtype(floats))) is None:
        return []
    return [Lane(bound, name, bound.output, Rescalings, floats, dtypes.interned(how.dtype), how)]


def _keyed_lanes(bound: Any, name: str, dtype: pa.DataType) -> list[Lane]:
    table = bound.table
    if not isinstance(table, Table) or dtypes.canonical(table.data[table.keys[0]].type) != dtype:
        return []
    if isinstance(bound, Lookup):
        return [Lane(bound, name, bound.output, Lookups, dtype, dtypes.interned(bound.dtype))]
    found = {}
    if isinstance(bound, TargetMeans):
        if bound.fold_seed is not None:
            return []
        for output, means in bound.means_by_key(table, _HOST).items():
            found[output] = means.values[1:], means.values[0]
    else:
        for output, stored in bound.columns.items():
            column = table.column(stored, _HOST)
            if stored != "rows" and not pat.is_floating(column.dtype):
                return []  # a matrix of integers has no null for unseen keys
            found[output] = _HOST.numbers(column).values, 0 if stored == "rows" else np.nan
    return [
        Lane(bound, name, output, TableValues, dtype, dtypes.from_numpy(each[0].dtype), each)
        for output, each in found.items()
    ]
