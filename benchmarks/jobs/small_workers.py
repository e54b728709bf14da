"""Two workers with little memory, for the jobs that must not outgrow it."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from distributed import Client


def peak_bytes() -> int:
    """From Linux, as `getrusage` would count the parent's peak too."""
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


@contextlib.contextmanager
def small_workers(limit: str) -> Iterator[Client]:
    """Yield their client, and fail if one of them has been restarted meanwhile."""
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=2, threads_per_worker=1, memory_limit=limit, **local) as client:
        before = client.run(os.getpid)
        yield client
        if client.run(os.getpid) != before:
            raise SystemExit("A worker was restarted.")
