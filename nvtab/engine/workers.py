"""Who will run the work: an executor, a backend, and how many threads and how much memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from nvtab.backend import Backend, gpu_backend, host_backend
from nvtab.engine import resources
from nvtab.engine.executors import Cluster, Executor, Threads
from nvtab.engine.executors.cluster import active_client
from nvtab.errors import ArgumentError
from nvtab.io.partitions import Capacity


@dataclass(frozen=True)
class Workers:
    """A snapshot, taken when a call starts, so that all its passes cut the data alike.

    On GPUs, memory is that of the devices.

    Attributes:
        memory_per_process: The least of any worker's, and of this process's.
        capacity: What the data is cut into partitions for.
        scratch_url: Where tables that outgrow memory go, if the user has said.
    """

    executor: Executor
    backend: Backend
    processes: int
    threads: int
    memory_per_thread: int
    memory_per_process: int
    capacity: Capacity
    scratch_url: str | None = None

    @staticmethod
    def present(client: Any, cpu: bool | None) -> Workers:
        """Return the given client's workers, or the active client's, or this process's threads."""
        return Workers.of(client or active_client(), cpu)

    @staticmethod
    def of_scheduler(scheduler: Any, cpu: bool | None) -> Workers:
        """Return the workers that a `scheduler=` of Dask's stands for."""
        if hasattr(scheduler, "scheduler_info"):
            return Workers.of(scheduler, cpu)
        if scheduler in ("threads", "threading"):
            return Workers.of(None, cpu)
        if scheduler in ("synchronous", "sync", "single-threaded"):
            return replace(Workers.of(None, cpu), threads=1)
        raise ArgumentError(
            f"scheduler must be 'threads', 'synchronous' or a distributed.Client, but is "
            f"{scheduler!r}. For processes, use a client or `with nvtab.Distributed():`."
        )

    @staticmethod
    def of(client: Any, cpu: bool | None) -> Workers:
        """Return the client's workers; or with none this process's threads, whatever is active."""
        executor = Threads() if client is None else Cluster(client)
        found = executor.processes()
        least = min([*(each.memory for each in found.values()), resources.machine_memory()])
        on_gpus = None if cpu else _on_gpus(executor, list(found), cpu)
        if on_gpus is not None:
            found = {a: executor.on_gpu(found[a], memory) for a, memory in on_gpus.items()}
            least = min(least, *on_gpus.values())
        # An adaptive cluster has no workers until there is work.
        threads = sum(each.threads for each in found.values()) or 1
        share = min((each.memory // each.threads for each in found.values()), default=2**31)
        return Workers(
            executor,
            host_backend() if on_gpus is None else gpu_backend(),
            len(found) or 1,
            threads,
            share,
            least if found else min(least, share),
            Capacity(threads, share, is_gpu=on_gpus is not None),
        )


def _on_gpus(
    executor: Executor, addresses: Sequence[str], cpu: bool | None
) -> dict[str, Any] | None:
    """Return each process's GPU memory, or None unless all have a GPU."""
    answers = executor.gpus(gpu_backend(), cpu, addresses)
    problems = [answer for answer in answers.values() if isinstance(answer, str)]
    if not answers:
        problems.append("the cluster has no workers yet")
    if problems and cpu is False:
        raise ArgumentError(
            f"cpu=False needs a GPU {executor.where}, but {problems[0]}. Leave cpu= out."
        )
    return None if problems else answers


def checked_client(client: Any) -> Any:
    if client is not None and not hasattr(client, "scheduler_info"):
        raise ArgumentError(f"client must be a distributed.Client or None, but is {client!r}.")
    return client
