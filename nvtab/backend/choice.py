"""Which backend to run on."""

from nvtab.backend.base import Backend
from nvtab.backend.cpu import CPU
from nvtab.errors import ArgumentError


def host_backend() -> Backend:
    return CPU


def choose_backend(cpu: bool | None) -> Backend:
    if cpu is None or cpu:
        return CPU
    raise ArgumentError(
        "cpu=False asks for a GPU, but this version of nvtab runs on the CPU only. Leave cpu= out."
    )
