"""Columns between the host and the device. Only a download makes the host wait."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nvtab import dtypes
from nvtab.backend.columns import (
    Array,
    ArrayColumn,
    CodedColumn,
    Column,
    ListColumn,
    NativeColumn,
)


def uploaded(backend: Any, column: Any) -> Column:
    """Codes are sent as they are, and spelt out on the device."""
    xp = backend.xp
    if not isinstance(column, ListColumn) and dtypes.storage(column.dtype) is None:
        return backend.supplier.uploaded(column)
    if isinstance(column, CodedColumn):
        return backend.take(uploaded(backend, column.entries), xp.asarray(column.codes))
    valid = None if column.valid is None else xp.asarray(column.valid)
    if isinstance(column, ListColumn):
        return ListColumn(xp.asarray(column.offsets), uploaded(backend, column.values), valid)
    return ArrayColumn(xp.asarray(column.values), valid, column.dtype)


def downloaded(backend: Any, columns: Sequence[Column]) -> list[Column]:
    arrays = [array for column in columns for array in _arrays_in(backend, column)]
    fetched = iter(in_one_copy(backend, arrays))
    return [_rebuilt(backend, column, fetched) for column in columns]


def in_one_copy(backend: Any, arrays: Sequence[Array]) -> list[Any]:
    """Flat arrays as NumPy's. They are joined on the device, so that the host waits once."""
    xp = backend.xp
    # With the widest first, each array starts at a multiple of its width.
    order = sorted(range(len(arrays)), key=lambda i: -arrays[i].dtype.itemsize)
    parts = [xp.ascontiguousarray(arrays[i]).view("uint8") for i in order if len(arrays[i])]
    joined = backend.to_host(xp.concatenate(parts)) if parts else b""
    fetched, start = {}, 0
    for i in order:
        fetched[i] = np.frombuffer(joined, arrays[i].dtype, len(arrays[i]), start)
        start += arrays[i].nbytes
    return [fetched[i] for i in range(len(arrays))]


def _arrays_in(backend: Any, column: Any) -> Sequence[Array]:
    if isinstance(column, NativeColumn):
        return backend.supplier.arrays_in(column)
    mask = [] if column.valid is None else [column.valid]
    if isinstance(column, ListColumn):
        return [*mask, column.offsets, *_arrays_in(backend, column.values)]
    return [*mask, column.values]


def _rebuilt(backend: Any, column: Any, fetched: Iterator[Any]) -> Column:
    """`fetched` gives the arrays in the order of `_arrays_in`."""
    if isinstance(column, NativeColumn):
        own = [next(fetched) for _ in backend.supplier.arrays_in(column)]
        return backend.supplier.downloaded(column, *own)
    valid = None if column.valid is None else next(fetched)
    if isinstance(column, ListColumn):
        return ListColumn(next(fetched), _rebuilt(backend, column.values, fetched), valid)
    return ArrayColumn(next(fetched), valid, column.dtype)
