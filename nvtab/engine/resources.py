"""The threads and memory of this machine."""

import contextlib
from pathlib import Path

from nvtab.deferred import Deferred
from nvtab.engine.tasks import dask

_system = Deferred("dask.system")
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def local_threads() -> int:
    return dask.config.get("num_workers", None) or _system.CPU_COUNT


def machine_memory() -> int:
    """Return the bytes that this machine has, or that its container may use."""
    import psutil

    memory = psutil.virtual_memory().total
    for path in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            memory = min(memory, int(Path(path).read_text()))
    return memory
