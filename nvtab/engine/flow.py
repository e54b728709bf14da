"""A lazy table, which can add the tasks for any of its columns to a job."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from operator import attrgetter

from nvtab.backend import Batch
from nvtab.engine.job import Job
from nvtab.engine.partitions import Partitions
from nvtab.engine.tasks import TaskRef
from nvtab.engine.workers import Workers
from nvtab.graph.schedule import Known
from nvtab.io.files import File
from nvtab.io.partitions import Capacity
from nvtab.schema import ColumnSchema, Schema

_RowCounts = dict[Capacity, Sequence[int]]


class Flow(ABC):
    """The rows behind a Dataset.

    `survey` may read data, to find how it is cut into partitions. After that, `open` only adds
    tasks to a job. What the flow learns of its partitions, it keeps.
    """

    def __init__(self, files: Sequence[File], columnar: bool, has_lengths: bool) -> None:
        self.files = files
        self.columnar = columnar  # whether making fewer columns costs less
        self.has_lengths = has_lengths  # whether `open` tells each partition's length
        self.order_follows_partitions = False  # as after a shuffle by key
        self._row_counts: _RowCounts = {}
        self._row_counts_by_schema: dict[tuple[ColumnSchema, ...], _RowCounts] = {}

    @property
    @abstractmethod
    def schema(self) -> Schema: ...

    @abstractmethod
    def needs_survey(self, capacity: Capacity) -> bool:
        """Return whether `survey` has yet to make a pass over the data."""

    @abstractmethod
    def survey(self, workers: Workers) -> None: ...

    @abstractmethod
    def open(self, job: Job, names: Sequence[str]) -> Partitions:
        """Return the same rows in the same partitions, whichever columns are named."""

    def lineage(self) -> Iterator[Flow]:
        """Yield this flow, and all that it is made from."""
        yield self

    def fingerprint(self) -> str | None:
        """Return a digest of the content, if one can be had without reading it all."""
        return None

    def expecting(self, names: Collection[str], fitted: Schema) -> Flow:
        """Return the flow with a workflow's names and types, where the data leaves them open."""
        flow = self._expecting(names, fitted)
        if flow is not self:  # what a fit has counted, a transform need not count again
            flow._row_counts = self._row_counts_by_schema.setdefault(tuple(flow.schema), {})
        return flow

    def _expecting(self, names: Collection[str], fitted: Schema) -> Flow:
        return self

    def sized_for(self, added: float) -> Flow:
        """Return the rows in partitions that stay small once each row gains so many bytes.

        By default the partitions stay, as a user may have put the rows together on purpose.
        """
        return self

    def known(self, workers: Workers) -> Known:
        """Return what a schedule may take for granted about this data."""
        capacity = workers.capacity
        has_partitions, has_lengths = not self.needs_survey(capacity), self.knows_lengths(capacity)
        # A GPU has no cache to keep a table in, and wants its reads large.
        return Known(self.columnar and not capacity.is_gpu, has_partitions, has_lengths)

    def knows_lengths(self, capacity: Capacity) -> bool:
        """Return whether `row_counts` can do without a pass over the data."""
        return self.has_lengths or capacity in self._row_counts

    @contextmanager
    def job(self, workers: Workers) -> Iterator[Job]:
        """Survey the flow, and yield a new job in which to open it."""
        self.survey(workers)
        with Job(workers) as job:
            yield job

    def partition_count(self, workers: Workers) -> int:
        with self.job(workers) as job:
            return self.open(job, []).count

    def row_counts(self, workers: Workers) -> Sequence[int]:
        if workers.capacity not in self._row_counts:
            with self.job(workers) as job:
                partitions = self.open(job, [])
                counts = partitions.rows or _lengths(partitions).computed(job, "Counting")
            self._row_counts[workers.capacity] = counts
        return self._row_counts[workers.capacity]

    def open_numbered(self, job: Job, names: Sequence[str]) -> Partitions:
        """Do as `open`, and give each row its position."""
        partitions = self.open(job, names)
        if counts := partitions.rows or self._row_counts.get(job.workers.capacity):
            return partitions.map(with_positions, each=_starts(counts))
        starts = job.once((self, "starts"), partial(self._add_count, job))
        return partitions.map(_with_positions_among, starts, each=range(partitions.count))

    def _add_count(self, job: Job) -> TaskRef:
        def remember(starts: Sequence[int]) -> None:
            self._row_counts[job.workers.capacity] = [b - a for a, b in pairwise(starts)]

        counts = _lengths(self.open(job, [])).gathered(job, "count")
        return job.run_first("Counting", job.add("count-starts", _starts, counts), remember)


class DerivedFlow(Flow):
    """A flow that is made from another. By default it has the same columns."""

    def __init__(self, parent: Flow, columnar: bool, has_lengths: bool) -> None:
        super().__init__(parent.files, columnar, has_lengths)
        self.parent = parent

    @property
    def schema(self) -> Schema:
        return self.parent.schema

    def lineage(self) -> Iterator[Flow]:
        yield self
        yield from self.parent.lineage()

    def needs_survey(self, capacity: Capacity) -> bool:
        return self.parent.needs_survey(capacity)

    def survey(self, workers: Workers) -> None:
        self.parent.survey(workers)

    def _with_parent(self, parent: Flow) -> Flow:
        if parent is self.parent:
            return self
        flow = copy.copy(self)
        flow.parent, flow._row_counts, flow._row_counts_by_schema = parent, {}, {}
        return flow


def with_positions(batch: Batch, start: int) -> Batch:
    positions = batch.backend.xp.arange(start, start + batch.num_rows, dtype="int64")
    return replace(batch, positions=positions)


def _with_positions_among(batch: Batch, starts: Sequence[int], index: int) -> Batch:
    return with_positions(batch, starts[index])


def _lengths(partitions: Partitions) -> Partitions:
    return partitions.map(attrgetter("num_rows"))


def _starts(counts: Sequence[int]) -> list[int]:
    return list(accumulate(counts, initial=0))
