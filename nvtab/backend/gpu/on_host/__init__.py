"""Text, parquet and users' frames where there is no cuDF."""

from nvtab.backend.gpu.on_host.supplier import HostSupplier

__all__ = ["HostSupplier"]
