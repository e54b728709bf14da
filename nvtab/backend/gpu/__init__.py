"""The GPU backend, on cuDF and CuPy. Importing this package imports neither."""

from nvtab.backend.gpu.backend import GpuBackend

__all__ = ["GpuBackend"]
