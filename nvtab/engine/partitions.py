"""The tasks that produce a table's partitions."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from nvtab.arithmetic import ceil_div
from nvtab.backend import Backend, Batch, coded
from nvtab.engine.stopping import unless_stopped
from nvtab.engine.tasks import List, Task, TaskRef
from nvtab.io.scratch import Scratch
from nvtab.io.spill_file import SpilledPartition

if TYPE_CHECKING:
    from nvtab.engine.job import Job


@dataclass(frozen=True)
class Partitions:
    """How one job gets a table's partitions, in row order. There is always at least one.

    Attributes:
        stream: Gives an expression that yields the chosen partitions one at a time, within the
            task that takes it as an argument. So reading, transforming and writing are one task,
            and no partition passes through the scheduler.
        follows: For each partition, whether it is far cheaper to read after the one before.
        nbytes: An estimate of the size of them all.
        rows: The length of each, if that is known.
        held: Whether they are other tasks' results, so that a run of them all sits in memory.
        is_parked: Whether they can wait for a later task, or be streamed twice, at little cost.
    """

    stream: Callable[[Sequence[int]], Task]
    backend: Backend
    follows: Sequence[bool]
    nbytes: int
    rows: Sequence[int] | None = None
    held: bool = False
    is_parked: bool = False

    @property
    def count(self) -> int:
        return len(self.follows)

    @staticmethod
    def of_results(refs: Sequence[TaskRef], nbytes: int, backend: Backend) -> Partitions:
        def stream(indices: Sequence[int]) -> Task:
            return Task(None, iter, List(*(refs[i] for i in indices)))

        return Partitions(stream, backend, [False] * len(refs), nbytes, held=True)

    @staticmethod
    def of_files(files: Sequence[SpilledPartition], backend: Backend) -> Partitions:
        def stream(indices: Sequence[int]) -> Task:
            return Task(None, _read_spilled, [files[i] for i in indices], backend)

        nbytes = sum(each.file.nbytes for each in files)
        return Partitions(stream, backend, [False] * len(files), nbytes, [f.rows for f in files])

    def map(
        self,
        function: Callable[..., Any],
        *shared: Any,
        each: Sequence[Any] | None = None,
        same_rows: bool = True,
    ) -> Partitions:
        """Call `function(batch, *shared)` on every partition, with its item of `each` last."""

        def stream(indices: Sequence[int]) -> Task:
            own = None if each is None else [each[i] for i in indices]
            return Task(None, _mapped, function, self.stream(indices), own, *shared)

        return replace(self, stream=stream, rows=self.rows if same_rows else None, is_parked=False)

    def zipped(self, others: Sequence[Partitions]) -> Partitions:
        """Give each partition in a tuple with those of the same number in other tables."""

        def stream(indices: Sequence[int]) -> Task:
            return Task(None, zip, *(each.stream(indices) for each in (self, *others)))

        held = any(each.held for each in (self, *others))
        return replace(self, stream=stream, held=held, is_parked=False)

    def parked(self, job: Job) -> Partitions:
        """Make each partition once, for several later tasks. Large tables wait in files."""
        return self if self.is_parked else self.parked_apart(job, [None])[0]

    def parked_apart(
        self, job: Job, selections: Sequence[Sequence[str] | None]
    ) -> list[Partitions]:
        """Do as `parked` for each choice of columns, which is freed once its own tasks have run."""
        scratch = job.executor.parking(job, self.nbytes)
        made = self.map(_park, selections, scratch)
        runs = [
            (job.add("park", list, made.stream(run)), run) for run in self.runs(job.workers.threads)
        ]

        def table(number: int) -> Partitions:
            refs = [
                job.add("park-pick", _pick, ref, i, number)
                for ref, run in runs
                for i in range(len(run))
            ]
            held = replace(Partitions.of_results(refs, self.nbytes, self.backend), rows=self.rows)
            read = held if scratch is None else held.map(SpilledPartition.read, self.backend)
            return replace(read, is_parked=True)

        return list(map(table, range(len(selections))))

    def runs(self, spread: int) -> list[range]:
        """Return single partitions, but keep those that follow others in about `spread` runs."""
        longest, starts = ceil_div(self.count, spread), [0]
        for index in range(1, self.count):
            if not self.follows[index] or index - starts[-1] >= longest:
                starts.append(index)
        return list(map(range, starts, [*starts[1:], self.count]))

    def gathered(self, job: Job, label: str) -> TaskRef:
        """Add the tasks that make every partition, and one that lists them all."""
        runs = [job.add(label, list, self.stream(run)) for run in self.runs(job.workers.threads)]
        return job.add(f"{label}-list", _flattened, List(*runs))

    def computed(self, job: Job, label: str) -> list[Any]:
        """Make every partition now, and bring them here."""
        runs = self.runs(job.workers.threads)
        tasks = [job.add(label.lower(), list, self.stream(run)) for run in runs]
        return _flattened(job.run(label, tasks))

    def spilled(self, job: Job, fs: Any, folder: str) -> Partitions:
        """Write the partitions to files now, so that one later task can go through many."""
        files = self.map(_spill, fs, folder).computed(job, "Shuffling")
        return Partitions.of_files(files, self.backend)


def first_rows(batches: Iterable[Batch], count: int) -> Batch:
    taken = []
    for batch in batches:
        taken.append(batch.slice(0, count))
        count -= taken[-1].num_rows
        if not count:
            break
    return Batch.concat(taken)


def _mapped(
    function: Callable[..., Any], batches: Iterable[Any], own: Sequence[Any] | None, *shared: Any
) -> Iterator[Any]:
    # Unlike a generator's frame, `map` keeps no input alive while the output is in use.
    if own is None:
        return map(lambda batch: function(batch, *shared), unless_stopped(batches))  # noqa: C417
    return map(lambda batch, item: function(batch, *shared, item), unless_stopped(batches), own)


def _flattened(runs: Iterable[Iterable[Any]]) -> list[Any]:
    return [each for run in runs for each in run]


def _spill(batch: Batch, fs: Any, folder: str) -> SpilledPartition:
    return SpilledPartition.of(batch, fs, f"{folder}/{uuid.uuid4().hex}.spill")


def _park(
    batch: Batch, selections: Sequence[Sequence[str] | None], scratch: Scratch | None
) -> Sequence[Batch | SpilledPartition]:
    batch = batch.with_columns({n: coded.smaller(batch.backend, c) for n, c in batch.items()})
    parts = [batch if names is None else batch.select(names) for names in selections]
    return (
        parts if scratch is None else [SpilledPartition.of(p, *scratch.new_file()) for p in parts]
    )


def _pick(run: Sequence[Sequence[Any]], index: int, number: int) -> Any:
    return run[index][number]


def _read_spilled(files: Sequence[SpilledPartition], backend: Backend) -> Iterator[Batch]:
    return (each.read(backend) for each in files)
