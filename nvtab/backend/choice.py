"""The two backends."""

from typing import Any

from nvtab.backend.base import Backend
from nvtab.backend.cpu import CPU
from nvtab.backend.gpu import GpuBackend
from nvtab.extras import is_instance

GPU = GpuBackend.of("nvtab.backend.gpu.rapids", "cudf")


def host_backend() -> Backend:
    return CPU


def gpu_backend() -> GpuBackend:
    return GPU


def usable(backend: Backend) -> Backend:
    """This backend if it works in this process, and otherwise the host's."""
    return CPU if backend.problem else backend


def is_device_frame(data: Any) -> bool:
    return is_instance(data, "cudf", "DataFrame")
