"""The GPU backend. It needs CuPy, and uses cuDF if that is there. This import loads neither."""

from nvtab.backend.gpu.backend import GpuBackend

__all__ = ["GpuBackend"]
