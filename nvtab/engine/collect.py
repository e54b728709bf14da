"""Bringing a flow's rows to the caller: whole, a partition at a time, or as a Dask frame."""

from collections.abc import Iterator, Sequence
from typing import Any

from nvtab.backend import Batch, host_backend
from nvtab.backend.choice import frames_backend
from nvtab.engine.flow import Flow
from nvtab.engine.job import Job
from nvtab.engine.partitions import Partitions
from nvtab.engine.workers import Workers
from nvtab.schema import Schema

SAMPLE_ROWS = 10_000
# A Dask frame may hold nulls under a declared NumPy type. If so, its `attrs` list the columns that
# cannot, so that a Dataset of it, or of what is made from it, allows them in all the others.
NEVER_NULL = "nvtab.never_null"


def compute(flow: Flow, names: Sequence[str], workers: Workers) -> Batch:
    with flow.job(workers) as job:
        return Batch.concat(flow.open(job, names).computed(job, "Computing"))


def iterate(flow: Flow, names: Sequence[str], workers: Workers) -> Iterator[Batch]:
    """Yield the partitions in order, with few in memory at a time."""
    with flow.job(workers) as job:
        yield from job.executor.stream(job, flow.open(job, names), workers.threads)


def head(flow: Flow, count: int, workers: Workers) -> Batch:
    with flow.job(workers) as job:
        return job.executor.head(job, flow.open(job, flow.schema.column_names), count)


def row_bytes(flow: Flow, workers: Workers) -> float:
    """Return the mean size of a row in memory, judged from the first ones."""
    sample = head(flow, SAMPLE_ROWS, workers)
    return sample.plain_nbytes / max(sample.num_rows, 1)


def to_dask_frame(flow: Flow, schema: Schema, workers: Workers) -> Any:
    flow.survey(workers)
    job = Job(workers, is_lazy=True)
    return as_frame(job, flow.open(job, schema.column_names), schema)


def as_frame(job: Job, partitions: Partitions, schema: Schema) -> Any:
    job.run_earlier_passes()
    backend = frames_backend(partitions.backend)
    frames = partitions.map(Batch.on, backend).map(Batch.to_frame, schema)
    refs = [job.add("nvtab-partition", next, frames.stream([i])) for i in range(frames.count)]
    meta = Batch.empty(schema, backend).to_frame(schema)
    if backend is host_backend() and any(c._as_numpy and c.nullable for c in schema):
        meta.attrs[NEVER_NULL] = [column.name for column in schema if not column.nullable]
    return job.as_frame(refs, meta, "nvtab")


def persisted(frame: Any, workers: Workers) -> Any:
    """Return a Dask frame whose partitions these workers hold in memory."""
    with workers.executor.as_default():
        return frame.persist()
