"""The documented hash of a column."""

import numpy as np

from nvtab import dtypes
from nvtab.backend import coded
from nvtab.backend.as_uint64 import hashed_words
from nvtab.backend.base import Backend
from nvtab.backend.columns import CodedColumn, Column, NativeColumn
from nvtab.backend.cpu import arrays, arrow
from nvtab.backend.cpu.kernels import xxh64
from nvtab.backend.cpu.memory import allocate
from nvtab.backend.hash_constants import NULL_HASH


def hash_column(backend: Backend, column: Column) -> np.ndarray:
    if isinstance(column, CodedColumn):
        column = coded.counted(backend, column)
        return arrays.gather(hash_column(backend, column.entries), column.codes)
    out = allocate(len(column), "uint64")
    if isinstance(column, NativeColumn) and dtypes.family(column.dtype) == "text":
        xxh64.hash_texts(*arrow.text_buffers(column.data), out)
    else:
        xxh64.hash_words(hashed_words(backend, column), out)
    valid = backend.valid(column)
    return out if valid is None else arrays.fill(out, valid, NULL_HASH)


def draw(positions: np.ndarray, seed: int, count: int) -> np.ndarray:
    out = allocate(len(positions), "int64")
    xxh64.draw(positions.view("uint64"), np.uint64(seed % 2**64), np.uint64(count), out)
    return out
