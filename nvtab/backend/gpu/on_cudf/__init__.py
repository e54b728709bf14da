"""Text, parquet and users' frames on cuDF."""

from nvtab.backend.gpu.on_cudf.supplier import CudfSupplier

__all__ = ["CudfSupplier"]
