"""Bringing partitions to the caller: whole, one by one, or as a Dask frame."""

import contextlib
import pickle
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import dask
from dask.task_spec import DataNode, Task

from nvtab.backend import Batch
from nvtab.backend.choice import usable
from nvtab.engine.flow import Flow, Parts, for_each_part
from nvtab.engine.job import Job
from nvtab.engine.workers import Workers
from nvtab.io.files import locate
from nvtab.schema import Schema

SAMPLE_ROWS = 10_000


def gather(job: Job, parts: Parts) -> Batch:
    return Batch.concat(for_each_part(job, "Computing", parts, _same))


def _same(batch: Batch) -> Batch:
    return batch


def iterate(job: Job, parts: Parts, most_ahead: int | None = None) -> Iterator[Batch]:
    """The partitions in order, with few in memory at a time."""
    client = job.workers.client
    if client is None:
        if parts.held:
            parts = parked(job, parts, *locate(job.local_scratch(), None))
        stream = parts.stream(range(parts.count))
        shared = {key: job.tasks[key] for key in stream.dependencies}
        assert all(isinstance(node, DataNode) for node in shared.values())
        yield from stream({key: node.value for key, node in shared.items()})
        return
    # The cluster can hold and spill a shuffle's output; anything else is made as it is needed.
    step = parts.count if parts.held else most_ahead or job.workers.threads
    with job.holding_shared() if step < parts.count else contextlib.nullcontext():
        for start in range(0, parts.count, step):
            indices = range(start, min(start + step, parts.count))
            reads = [job.add("read", next, parts.stream([i])) for i in indices]
            with job.submitted(reads) as futures:
                while futures:
                    yield futures.pop(0).result()


def head(job: Job, parts: Parts, count: int) -> Batch:
    return next(samples(job, parts, count))


def row_bytes(flow: Flow, workers: Workers) -> float:
    """The mean size of a row in memory, judged from the first ones."""
    with Job(workers) as job:
        sample = head(job, flow.open(job, flow.schema.column_names), SAMPLE_ROWS)
    return sum(map(sample.backend.nbytes, sample.values())) / max(sample.num_rows, 1)


def samples(job: Job, parts: Parts, size: int) -> Iterator[Batch]:
    """The first `size` rows, wherever the partitions end; then the rest, for those who ask."""
    if job.workers.client is None and not parts.held:
        yield _first_rows(iterate(job, parts), size)
    else:
        found: list[Batch] = []
        # Asking again means shuffling again, so ask for more each time.
        while len(found) < parts.count and (not found or sum(b.num_rows for b in found) < size):
            indices = range(len(found), min(4 * len(found) + 1, parts.count))
            found += job.run(
                "Reading", [job.add("head", _first_rows, parts.stream([i]), size) for i in indices]
            )
        yield _first_rows(found, size)
    yield from iterate(job, parts, 1)


def _first_rows(batches: Iterable[Batch], count: int) -> Batch:
    taken = []
    for batch in batches:
        taken.append(batch.slice(0, count))
        count -= taken[-1].num_rows
        if not count:
            break
    return Batch.concat(taken)


def parked(job: Job, parts: Parts, fs: Any, folder: str) -> Parts:
    """Write the partitions to files now, so that a later task can go through many of them."""
    paths = [f"{folder}/{uuid.uuid4().hex}.parked" for _ in range(parts.count)]
    rows = for_each_part(job, "Shuffling", parts, _park, fs, each=paths)

    def stream(indices: Sequence[int]) -> Task:
        return Task(None, _unpark, fs, [paths[i] for i in indices])

    return replace(parts, stream=stream, rows=rows, held=False)


def _park(batch: Batch, fs: Any, path: str) -> Any:
    with fs.open(path, "wb") as file:
        pickle.dump(batch, file, protocol=5)
    return batch.num_rows


def _unpark(fs: Any, paths: Sequence[str]) -> Iterator[Batch]:
    return (pickle.loads(fs.cat_file(path)) for path in paths)


def to_dask_frame(job: Job, parts: Parts, schema: Schema) -> Any:
    backend = usable(parts.backend)  # a client with no GPU cannot describe a cuDF frame
    frames = parts.map(Batch.on, backend).map(Batch.to_frame, schema)
    refs = [job.add("nvtab-partition", next, frames.stream([i])) for i in range(parts.count)]
    return job.as_frame(refs, Batch.empty(schema, backend).to_frame(schema), "nvtab")


def computing_on(workers: Workers) -> contextlib.AbstractContextManager[Any]:
    """Make a user's own `compute()` run on these workers."""
    if workers.client is None:
        return contextlib.nullcontext()
    return dask.config.set(scheduler=workers.client)
