"""Similarity between rows of sparse feature matrices."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab.backend import ArrayColumn, ListColumn, host_backend
from nvtab.errors import ArgumentError, ColumnError
from nvtab.graph import Step, bound
from nvtab.ops.support import checks
from nvtab.ops.support.bases import BoundOp
from nvtab.schema import ColumnSchema, Tags
from nvtab.stats import Table


@dataclass(frozen=True)
class ColumnSimilarity(BoundOp):
    """`a_b_sim` = left[a] · right[b], for two columns of row numbers, or for each such group.

    A null, or a number that is no row of its matrix, gives null.

    Args:
        left_features: A SciPy sparse matrix or a 2-D array.
        right_features: Another as wide; by default the same one.
        metric: "inner" takes the rows as they are; "cosine" scales each to length 1; "tfidf" first
            weights each column by ln(rows / rows that have it), in each matrix apart.

    >>> features = np.array([[1, 1, 0], [0, 1, 1]])
    >>> data = pd.DataFrame({"a": [0, 0], "b": [0, 1]})
    >>> nvt.Workflow(["a", "b"] >> ColumnSimilarity(features, metric="cosine")).fit_transform(data)
       a_b_sim
    0      1.0
    1      0.5
    """

    left_features: Any
    right_features: Any = None
    metric: str = "tfidf"

    takes, gives = "cat", "cont"
    replaces = False
    scope = "all"

    def __post_init__(self) -> None:
        checks.one_of(self, "metric", self.metric, ("inner", "cosine", "tfidf"))
        left = _entries(self.left_features)
        right = None if self.right_features is None else _entries(self.right_features)
        if right is not None and right["shape"][1] != left["shape"][1]:
            raise ArgumentError(
                f"ColumnSimilarity needs matrices of one width, but got {left['shape']} and "
                f"{right['shape']}."
            )
        self._settle(left_features=left, right_features=right)

    @cached_property
    def _tables(self) -> tuple[Table, Table]:
        """The left matrix by row, and the right one by cell."""
        left, right, host = (
            self.left_features,
            self.right_features or self.left_features,
            host_backend(),
        )
        (height, width), weights = left["shape"], _weighted(left, self.metric)
        offsets = np.searchsorted(left["cells"], np.arange(height + 1) * width)
        rows = {
            "columns": ListColumn(offsets, ArrayColumn(left["cells"] % width)),
            "weights": ListColumn(offsets, ArrayColumn(weights)),
        }
        cells = {"weights": ArrayColumn(_weighted(right, self.metric))}
        return (
            Table.from_columns([ArrayColumn(np.arange(height))], rows, host),
            Table.from_columns([ArrayColumn(right["cells"])], cells, host),
        )

    def _pairs(self, step: Step) -> dict[str, tuple[str, ...]]:
        is_flat = all(len(group) == 1 for group in step.groups)
        pairs = [tuple(step.inputs.column_names)] if is_flat else step.groups
        if any(len(pair) != 2 for pair in pairs):
            raise ColumnError(
                f"ColumnSimilarity needs two columns, but got {list(map(list, pairs))}."
            )
        return {"_".join([*pair, "sim"]): pair for pair in pairs}

    def output_schema(self, step: Step) -> Iterable[ColumnSchema]:
        for column in step.inputs:
            checks.require_scalar(self, column)
            checks.require(self, column, "numbers")
        tags = frozenset({Tags.CONTINUOUS})
        return [ColumnSchema(name, pa.float32(), tags) for name in self._pairs(step)]

    def _bind(self, step: Step) -> Sequence[bound.Bound]:
        shape = tuple((self.right_features or self.left_features)["shape"])
        pairs = self._pairs(step).items()
        return [bound.RowProduct(pair, name, *self._tables, shape) for name, pair in pairs]


def _entries(matrix: Any) -> dict[str, Any]:
    """Return a matrix's `shape`, its filled `cells` as rising flat places, and their `values`."""
    if isinstance(matrix, dict):
        return matrix
    if hasattr(matrix, "tocoo"):
        sparse = matrix.tocoo()
        cells, values = sparse.row.astype("int64") * sparse.shape[1] + sparse.col, sparse.data
    elif isinstance(matrix, np.ndarray) and matrix.ndim == 2:
        cells = np.flatnonzero(matrix)
        values = np.asarray(matrix).ravel()[cells]
    else:
        raise ArgumentError(
            f"ColumnSimilarity needs a sparse matrix or a 2-D array, not {type(matrix).__name__}."
        )
    cells, repeats = np.unique(cells, return_inverse=True)
    values = np.bincount(repeats, values, len(cells))
    if not np.isfinite(values).all():
        raise ArgumentError("ColumnSimilarity's matrices must hold finite numbers.")
    return {"shape": list(matrix.shape), "cells": cells[values != 0], "values": values[values != 0]}


def _weighted(matrix: Mapping[str, Any], metric: str) -> np.ndarray:
    (height, width), values = matrix["shape"], matrix["values"].astype("float64")
    rows, columns = np.divmod(matrix["cells"], width)
    if metric == "tfidf":
        _, which, counts = np.unique(columns, return_inverse=True, return_counts=True)
        values *= np.log(height / counts)[which]
    if metric != "inner":
        lengths = np.sqrt(np.bincount(rows, values**2))
        values /= np.where(lengths > 0, lengths, 1)[rows]
    return values
