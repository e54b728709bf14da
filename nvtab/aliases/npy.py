"""Writing a Dataset of numbers as one NumPy matrix, a partition at a time."""

import posixpath
import uuid
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from nvtab import dtypes
from nvtab.backend import Batch, ListColumn, host_backend
from nvtab.backend.columns import flat_values
from nvtab.engine import Flow, Workers, iterate
from nvtab.errors import ColumnError
from nvtab.io import storage
from nvtab.schema import Schema


def write_npy(flow: Flow, url: Any, workers: Workers) -> None:
    """Replace the file whole or not at all. As in `numpy.save`, its name gains the ending."""
    dtype, rows = _shared_type(flow.schema), sum(flow.row_counts(workers))
    matrices = _matrices(iterate(flow, flow.schema.column_names, workers), dtype)
    first = next(matrices, np.empty((0, len(flow.schema)), dtype))
    header = {"descr": dtype.str, "fortran_order": False, "shape": (rows, first.shape[1])}
    fs, path = storage.locate(url, None)
    path = path.removesuffix(".npy") + ".npy"
    draft = f"{path}.{uuid.uuid4().hex}.draft"
    storage.make_folder(fs, posixpath.dirname(path))
    try:
        with fs.open(draft, "wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            for matrix in chain([first], matrices):
                file.write(matrix.tobytes())
                rows -= len(matrix)
        if rows:
            raise ColumnError("The number of rows changed from one reading to the next.")
        storage.replace_file(fs, draft, path)
    finally:
        storage.remove_file(fs, draft)


def _shared_type(schema: Schema) -> np.dtype:
    for column in schema:
        if dtypes.family(column.dtype) != "numbers" or dtypes.storage(column.dtype) is None:
            raise ColumnError(
                f"to_npy needs numbers, but {column.name!r} is {column._type_name}. Encode or "
                "cast it, or leave it out."
            )
    return np.result_type(bool, *(dtypes.number_dtype(column.dtype) for column in schema))


def _matrices(batches: Iterator[Batch], dtype: np.dtype) -> Iterator[np.ndarray]:
    widths: dict[str, int] = {}
    for batch in (each.on(host_backend()).plain() for each in batches if each.num_rows):
        parts = []
        for name, column in batch.items():
            try:
                if isinstance(column, ListColumn):
                    _check_lengths(column, widths.setdefault(name, int(column.lengths[0])))
                parts.append(_numbers(flat_values(column), dtype).reshape(batch.num_rows, -1))
            except ColumnError as error:
                raise ColumnError(f"to_npy cannot write {name!r} as {dtype}: {error}") from None
        yield np.hstack(parts)


def _check_lengths(column: ListColumn, width: int) -> None:
    if (column.lengths != width).any() or not width:
        raise ColumnError("its lists are empty or differ in length. Pad them with ListSlice.")


def _numbers(values: Any, dtype: np.dtype) -> np.ndarray:
    backend = host_backend()
    cast = backend.cast(values, dtypes.from_numpy(dtype))
    if dtype.kind != "f" and backend.null_count(cast):
        raise ColumnError("it holds nulls. Use FillMissing, or Cast it to a float.")
    return backend.numbers(cast).values
