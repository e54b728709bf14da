"""Who will run the work: this process's threads, or a cluster's."""

from __future__ import annotations

import contextlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
import psutil
from dask.system import CPU_COUNT

from nvtab.backend import Backend, gpu_backend, host_backend
from nvtab.engine.cluster import failures_explained, gpus_of
from nvtab.errors import ArgumentError
from nvtab.extras import if_imported
from nvtab.io.partitions import Layout

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Workers:
    """A snapshot, taken when a call starts, so that all its passes cut the data alike.

    On GPUs, memory is that of the devices.
    """

    client: Any
    backend: Backend
    processes: int
    threads: int
    memory_per_thread: int
    memory_per_process: int  # the least of any worker's, and of this process's
    layout: Layout

    @staticmethod
    def present(client: Any, cpu: bool | None) -> Workers:
        return Workers.of(client or _active_client(), cpu)

    @staticmethod
    def of(client: Any, cpu: bool | None) -> Workers:
        """With no client these are this process's threads, even if a client is active."""
        found = _processes(client)
        devices = None if cpu else _device_memory(client, tuple(found), is_required=cpu is False)
        least = min([*(memory for _, memory in found.values()), _machine_memory()])
        if devices is not None:
            # One thread fills a GPU, and more would only share its memory.
            found = {a: (found[a][0] if client else 1, memory) for a, memory in devices.items()}
            least = min(least, *devices.values())
        # An adaptive cluster has no workers until there is work.
        threads = sum(count for count, _ in found.values()) or 1
        share = min((memory // count for count, memory in found.values()), default=2**31)
        return Workers(
            client,
            host_backend() if devices is None else gpu_backend(),
            len(found) or 1,
            threads,
            share,
            least if found else min(least, share),
            Layout(threads, share, is_gpu=devices is not None),
        )


def _processes(client: Any) -> dict[str, tuple[int, int]]:
    """The threads and memory of each, by address."""
    if client is None:
        return {"": (local_threads(), _machine_memory())}
    with failures_explained(client):
        workers = client.scheduler_info(n_workers=-1)["workers"]
    # Workers with no limit share their host's memory, which is taken to be like this one's.
    hosts = Counter(worker["host"] for worker in workers.values())
    return {
        address: (w["nthreads"], w["memory_limit"] or _machine_memory() // hosts[w["host"]])
        for address, w in workers.items()
    }


def _device_memory(
    client: Any, addresses: tuple[str, ...], is_required: bool
) -> dict[str, Any] | None:
    """Each process's GPU memory, or None unless all have a GPU."""
    gpu = gpu_backend()
    answers = (
        {"": gpu.problem or gpu.library.device_memory()}
        if client is None
        else gpus_of(client, gpu, addresses)
    )
    problems = [answer for answer in answers.values() if isinstance(answer, str)]
    problem = problems[0] if problems else None if answers else "the cluster has no workers yet"
    if problem and is_required:
        where = "here" if client is None else "on every worker"
        raise ArgumentError(f"cpu=False needs a GPU {where}, but {problem}. Leave cpu= out.")
    return None if problem else answers


def local_threads() -> int:
    return dask.config.get("num_workers", None) or CPU_COUNT


def checked_client(client: Any) -> Any:
    if client is not None and not hasattr(client, "scheduler_info"):
        raise ArgumentError(f"client must be a distributed.Client or None, but is {client!r}.")
    return client


def _active_client() -> Any:
    # Within a task, waiting on the same cluster could deadlock it.
    return _ask_distributed("default_client") if current_worker() is None else None


def current_worker() -> Any:
    """The cluster's worker that is running this code, if one is."""
    return _ask_distributed("get_worker")


def _ask_distributed(name: str) -> Any:
    ask = if_imported("distributed", name)
    try:
        return ask and ask()
    except ValueError:  # there is none
        return None


def _machine_memory() -> int:
    memory = psutil.virtual_memory().total
    for path in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            memory = min(memory, int(Path(path).read_text()))
    return memory
