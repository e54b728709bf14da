"""Columns, and the primitives that each backend offers on them."""

from nvtab.backend.base import Backend, KeyIndex, ParquetWriter
from nvtab.backend.batch import Batch
from nvtab.backend.choice import gpu_backend, host_backend
from nvtab.backend.columns import Array, ArrayColumn, CodedColumn, Column, ListColumn, NativeColumn

__all__ = [
    "Array",
    "ArrayColumn",
    "Backend",
    "Batch",
    "CodedColumn",
    "Column",
    "KeyIndex",
    "ListColumn",
    "NativeColumn",
    "ParquetWriter",
    "gpu_backend",
    "host_backend",
]
