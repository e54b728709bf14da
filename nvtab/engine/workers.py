"""Who will run the work: this process's threads, or a cluster's."""

from __future__ import annotations

import contextlib
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
import psutil
from dask.system import CPU_COUNT

from nvtab.engine.cluster import failures_explained
from nvtab.errors import ArgumentError

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Workers:
    """A snapshot, taken when a call starts, so that all its passes cut the data alike."""

    client: Any
    processes: int
    threads: int
    memory_per_thread: int
    memory_per_process: int  # the least of any worker's, and of this process's
    layout: tuple[int, int]  # the threads, and the memory of each, that the data is cut for

    @staticmethod
    def present(client: Any) -> Workers:
        client = client or _active_client()
        if client is None:
            layout = (local_threads(), _machine_memory() // local_threads())
            return Workers(None, 1, *layout, _machine_memory(), layout)
        with failures_explained(client):
            workers = client.scheduler_info(n_workers=-1)["workers"].values()
        # Workers with no limit share their host's memory, which is taken to be like this one's.
        hosts = Counter(worker["host"] for worker in workers)
        limits = [w["memory_limit"] or _machine_memory() // hosts[w["host"]] for w in workers]
        shares = [limit // w["nthreads"] for limit, w in zip(limits, workers, strict=True)]
        threads = sum(worker["nthreads"] for worker in workers)
        # An adaptive cluster has no workers until there is work.
        layout = (threads or 1, min(shares, default=2**31))
        least = min(min(limits, default=2**31), _machine_memory())
        return Workers(client, len(workers) or 1, *layout, least, layout)


def local_threads() -> int:
    return dask.config.get("num_workers", None) or CPU_COUNT


def checked_client(client: Any) -> Any:
    if client is not None and not hasattr(client, "scheduler_info"):
        raise ArgumentError(f"client must be a distributed.Client or None, but is {client!r}.")
    return client


def _active_client() -> Any:
    # Within a task, waiting on the same cluster could deadlock it.
    if "distributed" not in sys.modules or current_worker() is not None:
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


def current_worker() -> Any:
    """The cluster's worker that is running this code, if one is."""
    if "distributed" in sys.modules:
        with contextlib.suppress(ValueError):
            return sys.modules["distributed"].get_worker()
    return None


def _machine_memory() -> int:
    memory = psutil.virtual_memory().total
    for path in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            memory = min(memory, int(Path(path).read_text()))
    return memory
