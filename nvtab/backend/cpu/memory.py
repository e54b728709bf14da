"""Arrays from Arrow's pool, which reuses pages that malloc would fault in afresh."""

from typing import Any

import numpy as np
import pyarrow as pa

NO_NULLS = np.empty(0, bool)  # stands for `valid=None`, which would compile each kernel twice
# Dask has its workers hand freed memory back at once, so even small arrays are worth pooling.
_POOLED_ITEMS = 1 << 14


def allocate(size: int, dtype: Any) -> np.ndarray:
    """An uninitialised array."""
    if size < _POOLED_ITEMS:
        return np.empty(size, dtype)
    return np.frombuffer(pa.allocate_buffer(size * np.dtype(dtype).itemsize), dtype)


def zeros(size: int, dtype: Any) -> np.ndarray:
    if size < _POOLED_ITEMS:
        return np.zeros(size, dtype)
    out = allocate(size, dtype)
    out.fill(0)
    return out


def mask_or_empty(valid: np.ndarray | None) -> np.ndarray:
    return NO_NULLS if valid is None else valid
