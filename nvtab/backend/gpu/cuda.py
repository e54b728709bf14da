"""Every call that CuPy has and NumPy lacks. `make test-rapids` checks each against the package."""

from collections.abc import Callable
from typing import Any

import cupy

from nvtab.backend.columns import Array

xp = cupy


def is_usable() -> bool:
    return cupy.cuda.is_available()


def name() -> str:
    runtime = cupy.cuda.runtime
    card = runtime.getDeviceProperties(runtime.getDevice())["name"].decode()
    return f"{card} (one of {runtime.getDeviceCount()})"


def memory() -> int:
    return cupy.cuda.runtime.memGetInfo()[1]


def setter() -> Callable[[], Any]:
    return cupy.cuda.Device().use


def to_host(array: Array) -> Any:
    return cupy.asnumpy(array)
