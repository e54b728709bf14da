"""What the engine asks of whatever runs its tasks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple

from nvtab.backend import Batch
from nvtab.backend.gpu import GpuBackend
from nvtab.engine.partitions import Partitions, first_rows
from nvtab.engine.shuffle.pieces import Split
from nvtab.engine.tasks import TaskRef
from nvtab.io.scratch import Scratch

if TYPE_CHECKING:
    from nvtab.engine.job import Job

# Gives a file system and the path of a file there, and may have to create that file.
Probe = Callable[[], tuple[Any, str]]


class Process(NamedTuple):
    threads: int
    memory: int


class Executor(ABC):
    where: str  # the workers, as a message names them

    # The workers

    @abstractmethod
    def processes(self) -> dict[str, Process]:
        """Return the worker processes by address."""

    @abstractmethod
    def gpus(
        self, backend: GpuBackend, cpu: bool | None, addresses: Sequence[str]
    ) -> dict[str, Any]:
        """Return each process's device memory, or else text that says why it will use no GPU."""

    @abstractmethod
    def on_gpu(self, process: Process, device_memory: int) -> Process:
        """Return what a process has to offer when it computes on its GPU."""

    @abstractmethod
    def require_visible(self, what: str, probe: Probe) -> None:
        """Raise if a worker cannot see a file that this process can."""

    @abstractmethod
    def tasks_per_thread(self, scans: int) -> int:
        """Return how finely to cut a pass that has so many scans."""

    # Building a graph

    @abstractmethod
    def value_node(self, job: Job, key: Any, value: Any) -> Any:
        """Return the node of a graph that gives this value."""

    def tasks_of(self, frame: Any) -> Mapping[Any, Any]:
        """Return a Dask frame's tasks, in a form that these workers can run."""
        return frame.__dask_graph__()

    @abstractmethod
    def lazy_pass(self, job: Job, result: TaskRef) -> Any:
        """Return the node that gives an earlier pass's result in a frame that the user will run."""

    @abstractmethod
    def shuffle(self, job: Job, partitions: Partitions, split: Split, count: int) -> Partitions:
        """Add the tasks that bring the partitions' pieces to their `count` destinations."""

    @abstractmethod
    def parking(self, job: Job, nbytes: int) -> Scratch | None:
        """Return the folder in which so much data should wait, or None to leave it to Dask."""

    # Running it

    @abstractmethod
    def run(self, job: Job, label: str, results: Sequence[TaskRef]) -> list[Any]:
        """Compute the results and bring them here. `label` is for the progress bar."""

    @abstractmethod
    def stream(self, job: Job, partitions: Partitions, ahead: int) -> Iterator[Batch]:
        """Yield the partitions in order, making at most about `ahead` of them at a time."""

    @abstractmethod
    def as_default(self) -> AbstractContextManager[Any]:
        """Return a context in which a user's own `compute()` runs on these workers."""

    @abstractmethod
    def run_for_tables(self, job: Job, label: str, results: Sequence[TaskRef]) -> list[Any]:
        """Do as `Job.run`, for results that may hold large fitted tables."""

    def head(self, job: Job, partitions: Partitions, count: int) -> Batch:
        """Return the first rows, wherever the partitions end."""
        found: list[Batch] = []
        while not found or (len(found) < partitions.count and _rows(found) < count):
            # Asking again may mean shuffling again, so ask for more each time.
            indices = range(len(found), min(4 * len(found) + 1, partitions.count))
            heads = [job.add("head", first_rows, partitions.stream([i]), count) for i in indices]
            found += job.run("Reading", heads)
        return first_rows(found, count)


def _rows(batches: Sequence[Batch]) -> int:
    return sum(batch.num_rows for batch in batches)
