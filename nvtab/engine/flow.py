"""A lazy table, and its partitions as they stand in one job's graph."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

from dask.task_spec import List, Task, TaskRef

from nvtab.backend import Backend, Batch
from nvtab.engine.job import Job, unless_stopped
from nvtab.engine.workers import Workers
from nvtab.io.files import File
from nvtab.io.partitions import Layout
from nvtab.schema import Schema


@dataclass(frozen=True)
class Parts:
    """At least one partition.

    `stream(indices)` is an expression that yields those partitions one at a time within whichever
    task takes it as an argument. So reading, transforming and writing fuse into one task.
    """

    stream: Callable[[Sequence[int]], Task]
    backend: Backend
    follows: Sequence[bool]  # for each: whether it is far cheaper to read after the one before
    nbytes: int  # an estimate for all of them
    rows: Sequence[int] | None = None
    held: bool = False  # they are other tasks' results, so a run of them all sits in memory

    @property
    def count(self) -> int:
        return len(self.follows)

    @staticmethod
    def of_results(refs: Sequence[TaskRef], nbytes: int, backend: Backend) -> Parts:
        def stream(indices: Sequence[int]) -> Task:
            return Task(None, iter, List(*(refs[i] for i in indices)))

        return Parts(stream, backend, [False] * len(refs), nbytes, held=True)

    def map(
        self,
        function: Callable[..., Batch],
        *shared: Any,
        each: Sequence[Any] | None = None,
        same_rows: bool = True,
    ) -> Parts:
        """Call `function(batch, *shared)` on every partition, with its item of `each` last."""

        def stream(indices: Sequence[int]) -> Task:
            own = None if each is None else [each[i] for i in indices]
            return Task(None, _mapped, function, self.stream(indices), own, *shared)

        return replace(self, stream=stream, rows=self.rows if same_rows else None)

    def runs(self, spread: int) -> list[range]:
        """Single partitions, but those that follow one another stay in about `spread` runs."""
        longest, starts = -(-self.count // spread), [0]
        for index in range(1, self.count):
            if not self.follows[index] or index - starts[-1] >= longest:
                starts.append(index)
        return list(map(range, starts, [*starts[1:], self.count]))


def _mapped(
    function: Callable[..., Batch], batches: Iterable[Any], own: Sequence[Any] | None, *shared: Any
) -> Iterator[Batch]:
    # Unlike a generator's frame, `map` keeps no input alive while the output is in use.
    if own is None:
        return map(lambda batch: function(batch, *shared), unless_stopped(batches))  # noqa: C417
    return map(lambda batch, item: function(batch, *shared, item), unless_stopped(batches), own)


def even_ranges(count: int, pieces: int) -> list[range]:
    return [range(count * i // pieces, count * (i + 1) // pieces) for i in range(pieces)]


def for_each_part(
    job: Job,
    label: str,
    parts: Parts,
    function: Callable[..., Any],
    *shared: Any,
    each: Sequence[Any] | None = None,
) -> list[Any]:
    """Run `Parts.map` now, and gather the results."""
    results = parts.map(function, *shared, each=each)
    runs = [
        job.add(label.lower(), list, results.stream(r)) for r in parts.runs(job.workers.threads)
    ]
    return [result for run in job.run(label, runs) for result in run]


class Flow(ABC):
    """Knows its schema, and can put any of its columns into a job."""

    def __init__(self, files: Sequence[File], columnar: bool) -> None:
        self.files = files
        self.columnar = columnar  # whether making fewer columns costs less
        self._row_counts: dict[Layout, Sequence[int]] = {}

    @property
    @abstractmethod
    def schema(self) -> Schema: ...

    @abstractmethod
    def open(self, job: Job, names: Sequence[str]) -> Parts:
        """The same rows in the same partitions, whichever columns are named."""

    def expecting(self, names: Collection[str], fitted: Schema) -> Flow:
        """The flow as a workflow reads it, where the data leaves names or types open."""
        return self

    def fingerprint(self) -> str | None:
        """A digest of the content, if one can be had without reading it all."""
        return None

    def partition_count(self, workers: Workers) -> int:
        with Job(workers) as job:
            return self.open(job, []).count

    def row_counts(self, workers: Workers) -> Sequence[int]:
        layout = workers.layout
        if layout not in self._row_counts:
            with Job(workers) as job:
                parts = self.open(job, [])
                counts = parts.rows or for_each_part(job, "Counting", parts, _num_rows)
            self._row_counts[layout] = counts
        return self._row_counts[layout]

    def open_numbered(self, job: Job, names: Sequence[str]) -> Parts:
        """With each row's position."""
        starts = list(accumulate(self.row_counts(job.workers), initial=0))
        return self.open(job, names).map(with_positions, each=starts)


class DerivedFlow(Flow):
    def __init__(self, parent: Flow) -> None:
        super().__init__(parent.files, parent.columnar)
        self.parent = parent

    @property
    def schema(self) -> Schema:
        return self.parent.schema


def _num_rows(batch: Batch) -> int:
    return batch.num_rows


def with_positions(batch: Batch, start: int) -> Batch:
    positions = batch.backend.xp.arange(start, start + batch.num_rows, dtype="int64")
    return replace(batch, positions=positions)
