"""Vectors that are looked up by id while loading, so that no file repeats them."""

import os
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab.backend import Array, ArrayColumn, Backend, host_backend
from nvtab.errors import ArgumentError, ColumnError, DataError, PathNotFoundError
from nvtab.loader.blocks import Ragged
from nvtab.stats import Table


class PretrainedEmbeddings:
    """A float32 feature that holds the row of a matrix for each id in a column.

    Args:
        vectors: A `.npy` file, which is memory-mapped, or a 2-D array.
        column: The column of ids, as the loader gets it: after the workflow, if there is one.
        name: The feature's name; by default `{column}_embedding`.
        ids: The integer id of each row. By default an id is the number of its row.
        unknown: What an id with no row gives: "error" or "zeros".
    """

    def __init__(
        self,
        vectors: Any,
        column: str,
        *,
        name: str | None = None,
        ids: Any = None,
        unknown: str = "error",
    ) -> None:
        if unknown not in ("error", "zeros"):
            raise ArgumentError(f"unknown must be 'error' or 'zeros', but is {unknown!r}.")
        self.column, self.name, self._unknown = column, name or f"{column}_embedding", unknown
        self._path = os.path.abspath(vectors) if isinstance(vectors, str | os.PathLike) else None
        self._vectors = _mapped(self._path) if self._path else np.asarray(vectors)
        shape, kind = self._vectors.shape, self._vectors.dtype
        if len(shape) != 2 or 0 in shape or kind.kind not in "iuf":
            raise ArgumentError(f"{self.name!r} needs a matrix of numbers, not {kind} {shape}.")
        self._table = None
        if ids is not None:
            ids = np.asarray(ids)
            if ids.dtype.kind not in "iu" or not len(np.unique(ids)) == len(ids) == shape[0]:
                raise ArgumentError(
                    f"ids must hold one distinct integer for each of the {shape[0]:,} rows."
                )
            self._table = Table(pa.table({"id": ids}), ["id"])

    def __getstate__(self) -> dict[str, Any]:  # pickling a memory map would copy the file
        return {**vars(self), "_vectors": None if self._path else self._vectors}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._vectors = _mapped(self._path) if self._path else self._vectors

    def _look_up(self, ids: Any, backend: Backend) -> Any:
        if isinstance(ids, Ragged):
            return Ragged(self._look_up(ids.values, backend), ids.offsets)
        flat = backend.to_host(ids.reshape(-1))
        return backend.xp.asarray(self._rows(flat).reshape(*ids.shape, self._vectors.shape[1]))

    def _rows(self, ids: np.ndarray) -> Array:
        rows = ids if self._table is None else self._table.find([ArrayColumn(ids)], host_backend())
        unknown = (rows < 0) | (rows >= len(self._vectors))
        if self._unknown == "error" and unknown.any():
            raise ColumnError(
                f"{self.column!r} holds the id {ids[unknown][0]}, for which {self.name!r} has no "
                "vector. Pass unknown='zeros' to give such ids zeros."
            )
        found = self._vectors.take(rows, axis=0, mode="clip").astype("float32", copy=False)
        found[unknown] = 0
        return found


def _mapped(path: str) -> np.ndarray:
    try:
        return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
    except FileNotFoundError:
        raise PathNotFoundError(f"There is no file {path}.") from None
    except (ValueError, EOFError) as error:
        raise DataError(f"{path} is cut short, or is not a .npy file of numbers: {error}") from None
