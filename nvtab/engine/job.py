"""One Dask graph: built task by task, then run on threads or on a cluster."""

from __future__ import annotations

import contextlib
import pickle
import threading
import uuid
from collections import Counter, UserDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import cached_property
from typing import Any

import dask.threaded
from dask._task_spec import convert_legacy_graph
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import DataNode, Task, TaskRef

from nvtab.backend import Batch
from nvtab.engine import cluster, progress
from nvtab.engine.notices import Notices
from nvtab.engine.shipping import Shipper
from nvtab.engine.workers import Workers
from nvtab.io.scratch import Scratch

_this_thread = threading.local()


class _OpaqueTasks(UserDict[Any, Any]):
    """Dask names a frame by a hash of its tasks, which would pickle all the data in them."""

    def __init__(self, tasks: dict[Any, Any], needed: Sequence[Any] = ()) -> None:
        super().__init__(tasks)
        self._token = uuid.uuid4().hex
        self._needed = needed  # fitted tables keep their files only while something holds them

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_needed": ()}

    def __dask_tokenize__(self) -> str:
        return self._token


class Job(contextlib.AbstractContextManager["Job"]):
    """Leaving it removes its temporary files. A lazy job is one that the user will run."""

    def __init__(self, workers: Workers, is_lazy: bool = False, scratch_url: Any = None) -> None:
        self.workers = workers
        self.is_lazy = is_lazy
        self.scratch_url = scratch_url
        self.tasks: dict[Any, Any] = {}
        self.notices: set[Notices] = set()
        self._token = uuid.uuid4().hex
        self._numbers: Counter[str] = Counter()
        self._local = Scratch(None, dask.config.get("temporary_directory", None))
        self._shipper = Shipper()
        self._shared_values: list[Any] = []
        self._shared_refs: list[TaskRef] = []
        self._checked: set[str] = set()

    def __exit__(self, *error: object) -> None:
        self._local.remove()
        if "scratch" in vars(self):
            self.scratch.remove()

    def another(self) -> Job:
        """A job on the same workers, for something that this one must know before it can run."""
        return Job(self.workers, scratch_url=self.scratch_url)

    def local_scratch(self) -> str:
        return self._local.place[1]

    def new_scratch(self) -> Scratch:
        return Scratch(self.scratch_url, dask.config.get("temporary_directory", None))

    @cached_property
    def scratch(self) -> Scratch:
        """For files that tasks pass on. One that the user chose must be seen by every worker."""
        scratch = self.new_scratch()
        if self.scratch_url is not None and self.workers.client is not None:
            self.require_visible(scratch.place[0], scratch.marker, "the scratch folder")
        return scratch

    @cached_property
    def _shares_scratch(self) -> bool:
        if self.is_lazy:  # its files would be gone before it runs
            return False
        blind = cluster.blind_workers(
            self.workers.client, self.scratch.place[0], self.scratch.marker
        )
        return blind == [] or self.scratch_url is not None

    def require_visible(self, fs: Any, path: str, what: str) -> None:
        if path not in self._checked:
            self._checked.add(path)
            cluster.require_visible(self.workers.client, fs, path, what)

    def add(self, label: str, function: Callable[..., Any], *arguments: Any) -> TaskRef:
        key = self._key(label)
        self.tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def share(self, label: str, value: Any) -> TaskRef:
        """A value that reaches each worker once, however many tasks use it."""
        if self.workers.client is not None:
            # Unpickled by a task: if a worker cannot import the user's code, that is an error
            # for the user to see, where a task that fails to arrive would take the worker down.
            data = self._shipper.pickled(
                value, lambda: self.scratch if self._shares_scratch else None
            )
            self._shared_values.append(value)
            self._shared_refs.append(self.add(label, pickle.loads, data))
            return self._shared_refs[-1]
        key = self._key(label)
        self.tasks[key] = DataNode(key, value)
        return TaskRef(key)

    @contextlib.contextmanager
    def holding_shared(self) -> Iterator[None]:
        """Keep the shared values on the cluster, for a job that is submitted bit by bit."""
        with self.submitted(self._shared_refs) if self._shared_refs else contextlib.nullcontext():
            for ref in self._shared_refs:
                del self.tasks[ref.key]
            yield

    def add_collection(self, frame: Any) -> None:
        """Take in the tasks of an optimised Dask frame."""
        for key, task in convert_legacy_graph(dict(frame.__dask_graph__())).items():
            self.tasks.setdefault(key, task)

    def as_frame(self, partitions: Sequence[TaskRef], meta: Any, label: str) -> Any:
        """Tasks that give frames, as a Dask frame."""
        from dask.dataframe import from_graph

        keys, tasks = (
            [ref.key for ref in partitions],
            _OpaqueTasks(self.graph(partitions), self._shared_values),
        )
        return from_graph(tasks, meta, (None,) * (len(keys) + 1), keys, label)

    def _key(self, label: str) -> tuple[str, int]:
        self._numbers[label] += 1
        return f"{label}-{self._token}", self._numbers[label] - 1

    def graph(self, results: Sequence[TaskRef]) -> dict[Any, Any]:
        """The tasks that these results need."""
        needed, waiting = {}, [result.key for result in results]
        while waiting:
            # A key that is no task here belongs to data that a cluster already holds.
            if (key := waiting.pop()) not in needed and key in self.tasks:
                needed[key] = self.tasks[key]
                waiting += needed[key].dependencies
        return needed

    def run(self, label: str, results: Sequence[TaskRef]) -> list[Any]:
        graph, keys = self.graph(results), [result.key for result in results]
        if self.workers.client is None:
            with progress.bar(label, len(graph)) as bar:
                return self._run_on_threads(graph, keys, bar)
        with self.submitted(results) as futures:
            with progress.bar(label, len(graph)) as bar:
                if bar is not None:
                    self._watch(futures, list(graph), bar)
            return self.workers.client.gather(futures)

    def spread(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        with self.another() as job:
            return job.run("Surveying", [job.add("survey", function, item) for item in items])

    @contextlib.contextmanager
    def submitted(self, results: Sequence[TaskRef]) -> Iterator[list[Any]]:
        """Futures on the cluster, which are cancelled if the caller gives up."""
        client = self.workers.client
        # Given a plain dict, the client would hash every task.
        layer = HighLevelGraph(
            {self._token: MaterializedLayer(self.graph(results))}, {self._token: set()}
        )
        with cluster.failures_explained(client):
            futures = client.get(layer, [result.key for result in results], sync=False)
            try:
                yield futures
            finally:
                # Unlike `cancel`, this does not wait for a scheduler that may be gone.
                for future in futures:
                    future.release()
            for notices in self.notices:
                notices.collect(client)

    def _run_on_threads(self, graph: dict[Any, Any], keys: list[Any], bar: Any) -> list[Any]:
        stop, set_device = threading.Event(), self.workers.backend.device_setter()

        def start_thread() -> None:
            _this_thread.stop = stop
            set_device()

        def count_done(key: Any, result: Any, graph: Any, state: Any, worker: Any) -> None:
            bar.total = len(state["finished"]) + sum(
                len(state[s]) for s in ("ready", "waiting", "running")
            )
            bar.update(1)

        callbacks = [] if bar is None else [(None, None, None, count_done, None)]
        # A pool of our own: after an error, no task may go on writing behind the caller's back.
        with ThreadPoolExecutor(self.workers.threads, "nvtab", start_thread) as pool:
            try:
                return list(dask.threaded.get(graph, keys, pool=pool, callbacks=callbacks))
            finally:
                stop.set()

    def _watch(self, futures: list[Any], keys: list[Any], bar: Any) -> None:
        from distributed import wait

        client, prefixes = (
            self.workers.client,
            list({key[0] for key in keys if isinstance(key, tuple)}),
        )
        while not any(future.status in ("error", "cancelled") for future in futures):
            with contextlib.suppress(TimeoutError):
                wait(futures, timeout=0.5)
                bar.update(bar.total - bar.n)
                return
            left = client.run_on_scheduler(_tasks_left, prefixes)
            bar.update(max(bar.total - left - bar.n, 0) if left else 0)


def _tasks_left(names: list[str], dask_scheduler: Any) -> int:
    groups = (dask_scheduler.task_groups.get(name) for name in names)
    states = ("waiting", "queued", "no-worker", "processing")
    return sum(group.states[state] for group in groups if group for state in states)


def unless_stopped(batches: Iterable[Batch]) -> Iterator[Batch]:
    """End a long task between partitions once its job has failed or been interrupted."""
    stop = getattr(_this_thread, "stop", None)

    def checked(batch: Batch) -> Batch:
        if stop is not None and stop.is_set():
            raise CancelledError
        return batch

    return map(checked, batches)
