"""Running jobs on a `distributed` cluster, and its failures in plain words."""

from __future__ import annotations

import contextlib
import importlib.util
import pickle
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING, Any

from nvtab.backend import Batch
from nvtab.backend.gpu import GpuBackend
from nvtab.engine import resources
from nvtab.engine.executors import progress
from nvtab.engine.executors.base import Executor, Probe, Process
from nvtab.engine.executors.shipping import Shipper, pickled_on_worker
from nvtab.engine.partitions import Partitions
from nvtab.engine.shuffle.in_process import fits_in_memory
from nvtab.engine.shuffle.pieces import Split
from nvtab.engine.shuffle.through_dask import shuffle_through_dask
from nvtab.engine.task_warnings import current_worker
from nvtab.engine.tasks import Task, TaskRef, dask
from nvtab.errors import ClusterError
from nvtab.extras import if_imported
from nvtab.io.scratch import Scratch
from nvtab.io.storage import display, exists

if TYPE_CHECKING:
    from nvtab.engine.job import Job

# A Dask setting that outranks the default client: another one, or False for threads.
CHOSEN_CLIENT = "nvtab.client"
# By client, question and address, as a worker need be asked about its GPU only once.
_gpus: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()
_prepared: weakref.WeakSet[Any] = weakref.WeakSet()


def active_client() -> Any:
    """Return the default client, unless this is a task: waiting on its own cluster may deadlock."""
    default_client = if_imported("distributed", "default_client")
    if default_client is None or current_worker() is not None:
        return None
    if (chosen := dask.config.get(CHOSEN_CLIENT, None)) is not None:
        return chosen or None
    with contextlib.suppress(ValueError):  # there is none
        return default_client()
    return None


def _import_on_workers(client: Any) -> None:
    """Have every worker, present or future, import nvtab before its first task.

    Threads that unpickle tasks at once would enter the package by different modules, and Python
    breaks the deadlock of their imports by handing one of them a half-made module.
    """
    from distributed import WorkerPlugin

    class ImportNvtab(WorkerPlugin):
        name, idempotent = "import-nvtab", True

        def setup(self, worker: Any) -> None:
            with contextlib.suppress(ImportError):  # a task will report it
                importlib.import_module("nvtab")

    if client not in _prepared:
        client.register_plugin(ImportNvtab())
        _prepared.add(client)


class Cluster(Executor):
    where = "on every worker"

    def __init__(self, client: Any) -> None:
        self.client = client

    def processes(self) -> dict[str, Process]:
        with self._failures_explained():
            workers = self.client.scheduler_info(n_workers=-1)["workers"]
        # Workers with no limit share their host's memory, which is taken to be like this one's.
        hosts, memory = Counter(w["host"] for w in workers.values()), resources.machine_memory()
        return {
            address: Process(w["nthreads"], w["memory_limit"] or memory // hosts[w["host"]])
            for address, w in workers.items()
        }

    def gpus(
        self, backend: GpuBackend, cpu: bool | None, addresses: Sequence[str]
    ) -> dict[str, Any]:
        known = _gpus.setdefault(self.client, {}).setdefault((backend, cpu), {})
        package, pickled = backend.package_for(cpu), pickle.dumps(backend)

        def ask() -> Any:
            if importlib.util.find_spec(package) is None:
                return f"{package} is not installed on a worker"
            there = pickle.loads(pickled)
            return there.problem or there.device.memory()

        if new := [address for address in addresses if address not in known]:
            with self._failures_explained():
                answers = self.client.run(ask, workers=new, on_error="return")
            known.update((a, found) for a, found in answers.items() if isinstance(found, int | str))
        return {address: known[address] for address in addresses if address in known}

    def on_gpu(self, process: Process, device_memory: int) -> Process:
        return Process(process.threads, device_memory)

    def require_visible(self, what: str, probe: Probe) -> None:
        fs, path = probe()
        if (blind := self._blind_workers(fs, path)) and exists(fs, path):
            raise ClusterError(
                f"The worker {blind[0]} cannot see {what} ({display(fs, path)}). The client and "
                "all workers must share it, on a network file system at one path or in object "
                "storage."
            )

    def tasks_per_thread(self, scans: int) -> int:
        return 4  # spare tasks are for the workers that join meanwhile

    def value_node(self, job: Job, key: Any, value: Any) -> Any:
        shipper = job.once(Shipper, lambda: Shipper(lambda: self._shared_scratch(job)))
        # Unpickled by a task: if a worker cannot import the user's code, that is an error for the
        # user to see, where a task that fails to arrive would take the worker down.
        return Task(key, pickle.loads, shipper.pickled(value))

    def lazy_pass(self, job: Job, result: TaskRef) -> Any:
        return job.tasks[result.key]  # its tasks stay in the graph, to be spread over the workers

    def shuffle(self, job: Job, partitions: Partitions, split: Split, count: int) -> Partitions:
        return shuffle_through_dask(job, partitions, split, count, "p2p")

    def parking(self, job: Job, nbytes: int) -> Scratch | None:
        # A worker spills only once it is nearly full, which leaves its tasks little room.
        return None if fits_in_memory(job.workers, nbytes) else self._shared_scratch(job)

    def run(self, job: Job, label: str, results: Sequence[TaskRef]) -> list[Any]:
        with self.submitted(job, results) as futures:
            progress.watch(label, self.client, futures, job.token)
            return self.client.gather(futures)

    def run_for_tables(self, job: Job, label: str, results: Sequence[TaskRef]) -> list[Any]:
        scratch = self._shared_scratch(job)
        sent = [job.add("fit-send", pickled_on_worker, each, scratch) for each in results]
        return list(map(pickle.loads, job.run(label, sent)))

    def stream(self, job: Job, partitions: Partitions, ahead: int) -> Iterator[Batch]:
        job.run_earlier_passes()
        count = partitions.count
        # The cluster can hold and spill a shuffle's output; anything else is made as it is needed.
        step = count if partitions.held else ahead
        with self._holding_shared(job) if step < count else contextlib.nullcontext():
            for start in range(0, count, step):
                indices = range(start, min(start + step, count))
                reads = [job.add("read", next, partitions.stream([i])) for i in indices]
                with self.submitted(job, reads) as futures:
                    while futures:
                        yield futures.pop(0).result()

    def as_default(self) -> contextlib.AbstractContextManager[Any]:
        return dask.config.set(scheduler=self.client)

    @contextlib.contextmanager
    def submitted(self, job: Job, results: Sequence[TaskRef]) -> Iterator[list[Any]]:
        """Yield futures for the results, which are cancelled if the caller gives up."""
        # Given a plain dict, the client would hash every task.
        from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

        layer = MaterializedLayer(job.graph(results))
        graph = HighLevelGraph({job.token: layer}, {job.token: set()})
        with self._failures_explained():
            _import_on_workers(self.client)
            futures = self.client.get(graph, [result.key for result in results], sync=False)
            try:
                yield futures
            finally:
                # Unlike `cancel`, this does not wait for a scheduler that may be gone.
                for future in futures:
                    future.release()
            for warnings in job.warnings:
                warnings.collect(self.client)

    @contextlib.contextmanager
    def _holding_shared(self, job: Job) -> Iterator[None]:
        """Keep the shared values on the cluster, for a job that is submitted bit by bit."""
        refs = [TaskRef(key) for key in job.shared]
        with self.submitted(job, refs) if refs else contextlib.nullcontext():
            for ref in refs:
                del job.tasks[ref.key]
            yield

    def _shared_scratch(self, job: Job) -> Scratch | None:
        """Return the job's scratch folder if every worker sees it, and it outlives the tasks."""
        if job.is_lazy:
            return None
        blind = job.once("blind workers", lambda: self._blind_workers(*job.scratch.probe()))
        return job.scratch if blind == [] or job.workers.scratch_url is not None else None

    def _blind_workers(self, fs: Any, path: str) -> list[str] | None:
        """Return the workers that cannot see a path, or None if there are no workers to ask."""

        # Nested, so that it travels whole, and a worker need not import nvtab in its event loop.
        def sees() -> bool:
            fs.invalidate_cache()
            try:
                return bool(fs.info(path))
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                return False

        with self._failures_explained():
            answers = self.client.run(sees, on_error="return")
        # A worker that died meanwhile gives an error, not an answer.
        return [address for address, seen in answers.items() if seen is False] if answers else None

    @contextlib.contextmanager
    def _failures_explained(self) -> Iterator[None]:
        from distributed import KilledWorker
        from distributed.comm import CommClosedError

        if self.client.status != "running":
            raise ClusterError(
                "The client is closed, or has lost its scheduler. Connect a new one."
            )
        try:
            yield
        except KilledWorker as error:
            raise ClusterError(
                f"The task {error.task} was running on each of several workers when they died, "
                "which usually means too little memory. Give the workers more, or pass a smaller "
                "part_size."
            ) from error
        except (CancelledError, OSError) as error:
            # The client may not have noticed yet. A task's own error may name a scheduler too.
            is_dasks = isinstance(error, CancelledError | CommClosedError)
            if self.client.status == "running" and not (
                is_dasks and "scheduler" in str(error).lower()
            ):
                raise
            raise ClusterError(
                "The connection to the Dask scheduler was lost. Earlier output and the earlier fit "
                "are as they were; connect a new client and run this again."
            ) from error
