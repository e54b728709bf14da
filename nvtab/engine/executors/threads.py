"""Running jobs on the threads of this process."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from nvtab.backend import Batch
from nvtab.backend.gpu import GpuBackend
from nvtab.deferred import Deferred
from nvtab.engine import resources
from nvtab.engine.executors import progress
from nvtab.engine.executors.base import Executor, Probe, Process
from nvtab.engine.partitions import Partitions, first_rows
from nvtab.engine.shuffle.in_process import fits_in_memory, shuffle_in_process
from nvtab.engine.shuffle.pieces import Split
from nvtab.engine.shuffle.through_dask import shuffle_through_dask
from nvtab.engine.stopping import stop_when
from nvtab.engine.tasks import DataNode, Graph, Task, TaskRef
from nvtab.extras import is_instance
from nvtab.io.scratch import Scratch

if TYPE_CHECKING:
    from nvtab.engine.job import Job

_threaded = Deferred("dask.threaded")


class _RunOnce:
    """A whole pass as one task, whose result later computations of the same frame reuse."""

    def __init__(self, graph: Graph, key: Any) -> None:
        self._graph, self._key = graph, key
        self._result: Any = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _RunOnce, (self._graph, self._key)

    def __call__(self) -> Any:
        with self._lock:
            if self._result is None:
                self._result = _threaded.get(self._graph, self._key, callbacks=[])
            return self._result


class Threads(Executor):
    where = "here"

    def processes(self) -> dict[str, Process]:
        return {"": Process(resources.local_threads(), resources.machine_memory())}

    def gpus(
        self, backend: GpuBackend, cpu: bool | None, addresses: Sequence[str]
    ) -> dict[str, Any]:
        if not backend.is_installed_for(cpu):
            return {"": backend.lacking(cpu)}
        return {"": backend.problem or backend.device.memory()}

    def on_gpu(self, process: Process, device_memory: int) -> Process:
        return Process(1, device_memory)  # one thread fills a GPU; more would only share its memory

    def require_visible(self, what: str, probe: Probe) -> None:
        """Do nothing, as threads see what their process sees."""

    def tasks_per_thread(self, scans: int) -> int:
        return 1 if scans == 1 else 2  # scans differ in cost, and spare tasks even that out

    def value_node(self, job: Job, key: Any, value: Any) -> Any:
        return DataNode(key, value)

    def tasks_of(self, frame: Any) -> Mapping[Any, Any]:
        """Partitions that were persisted on a cluster are fetched from it."""
        return {
            key: Task(key, task.result) if is_instance(task, "distributed", "Future") else task
            for key, task in frame.__dask_graph__().items()
        }

    def lazy_pass(self, job: Job, result: TaskRef) -> Any:
        return Task(result.key, _RunOnce(job.graph([result]), result.key))

    def shuffle(self, job: Job, partitions: Partitions, split: Split, count: int) -> Partitions:
        if job.is_lazy:
            return shuffle_through_dask(job, partitions, split, count, "tasks")
        return shuffle_in_process(job, partitions, split, count)

    def parking(self, job: Job, nbytes: int) -> Scratch | None:
        return None if job.is_lazy or fits_in_memory(job.workers, nbytes) else job.local_scratch

    def run(self, job: Job, label: str, results: Sequence[TaskRef]) -> list[Any]:
        graph, keys = job.graph(results), [result.key for result in results]
        stop, set_device = threading.Event(), job.workers.backend.device_setter()

        def start_thread() -> None:
            stop_when(stop)
            set_device()

        # A pool of our own: after an error, no task may go on writing behind the caller's back.
        with (
            ThreadPoolExecutor(job.workers.threads, "nvtab", start_thread) as pool,
            progress.callbacks(label) as callbacks,
        ):
            try:
                return list(_threaded.get(graph, keys, pool=pool, callbacks=callbacks))
            finally:
                stop.set()

    def run_for_tables(self, job: Job, label: str, results: Sequence[TaskRef]) -> list[Any]:
        return job.run(label, results)

    def stream(self, job: Job, partitions: Partitions, ahead: int) -> Iterator[Batch]:
        if partitions.held:
            partitions = partitions.spilled(job, *job.local_scratch.place)
        return job.standalone([partitions.stream(range(partitions.count))]).run(0)

    def as_default(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def head(self, job: Job, partitions: Partitions, count: int) -> Batch:
        if partitions.held:
            return super().head(job, partitions, count)
        return first_rows(self.stream(job, partitions, 1), count)
