"""Partitions that this process reads one at a time, in any order, with no scheduler."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import dask
from dask.task_spec import Task

from nvtab.backend import Backend, Batch
from nvtab.engine import collecting
from nvtab.engine.flow import Flow, Parts
from nvtab.engine.job import Job
from nvtab.engine.workers import Workers
from nvtab.io.partitions import Layout
from nvtab.io.scratch import Scratch

# Ranks on unlike machines must cut the data alike, so the cut ignores the machine at hand.
_LAYOUT = Layout(4, 4_000_000_000)
# Within a run, a partition is reached by decoding those before it.
_LONGEST_RUN = 16


@dataclass(frozen=True)
class Fetcher:
    """Safe from many threads at once, and can be sent to another process on this machine."""

    rows: Sequence[int]
    streams: Sequence[Task]
    shared: dict[Any, Any]

    @staticmethod
    def of(flow: Flow, names: Sequence[str], workers: Workers, backend: Backend) -> "Fetcher":
        """`workers` do any counting or regrouping beforehand. `backend` is this process's."""
        present = replace(workers, layout=_LAYOUT)
        with Job(present) as job:
            parts = flow.open(job, names)
            if parts.held or max(map(len, parts.runs(1))) > _LONGEST_RUN:
                return _spooled(job, parts, backend)
        rows = flow.row_counts(present)
        with Job(replace(present, client=None, backend=backend)) as job:
            parts = flow.open(job, names)
            streams = [parts.stream([index]) for index in range(parts.count)]
            keys = {key for stream in streams for key in stream.dependencies}
            return Fetcher(rows, streams, {key: job.tasks[key].value for key in keys})

    def read(self, index: int) -> Batch:
        (batch,) = self.streams[index](self.shared)
        return batch

    def __reduce__(self) -> tuple[Any, ...]:  # a workflow may hold lambdas
        return _unpickle, (cloudpickle.dumps((self.rows, self.streams, self.shared)),)


def _unpickle(data: bytes) -> Fetcher:
    return Fetcher(*pickle.loads(data))


def _spooled(job: Job, parts: Parts, backend: Backend) -> Fetcher:
    """Partitions that cannot be made singly are made once, and kept in temporary files."""
    rows: list[int] = []
    streams: list[Task] = []
    scratch = Scratch(None, dask.config.get("temporary_directory", None))
    try:
        for batch in collecting.iterate(job, parts):
            _, path = scratch.new_file()
            with open(path, "wb") as file:
                pickle.dump(batch, file, protocol=5)
            rows.append(batch.num_rows)
            streams.append(Task(None, _unspool, path, backend))
    except BaseException:
        scratch.remove()
        raise
    return Fetcher(rows, streams, {"the files' owner": scratch})


def _unspool(path: str, backend: Backend) -> list[Batch]:
    with open(path, "rb") as file:
        return [pickle.load(file).on(backend)]
