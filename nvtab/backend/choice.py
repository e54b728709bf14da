"""The two backends."""

from typing import Any

from nvtab.backend.base import Backend
from nvtab.backend.cpu import CPU
from nvtab.backend.gpu import GpuBackend
from nvtab.extras import is_instance

GPU = GpuBackend.of("nvtab.backend.gpu", "cupy", "cudf")


def host_backend() -> Backend:
    return CPU


def gpu_backend() -> GpuBackend:
    return GPU


def usable(backend: Backend) -> Backend:
    """This backend if it works in this process, and otherwise the host's."""
    return CPU if backend.problem else backend


def local_backend(cpu: bool | None) -> Backend:
    """The backend that a Dataset's `cpu=` gives in this process, whatever a cluster has."""
    return usable(GPU) if not cpu and GPU.is_installed_for(cpu) else CPU


def frames_backend(backend: Backend) -> Backend:
    """This backend if its frames can be made in this process and are cuDF's; else the host's."""
    return usable(backend) if backend.has_cudf else CPU


def is_device_frame(data: Any) -> bool:
    return is_instance(data, "cudf", "DataFrame")
