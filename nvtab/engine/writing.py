"""Which task writes which partitions to which files, and in what mix."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from typing import Any, cast

import numpy as np
from dask.task_spec import List, Task

from nvtab.backend import Batch, Column, host_backend
from nvtab.engine.collecting import parked
from nvtab.engine.exchange import exchange, route_at_random
from nvtab.engine.flow import Flow, Parts, even_ranges
from nvtab.engine.job import Job
from nvtab.errors import DataError
from nvtab.io import Shuffle
from nvtab.io.files import display
from nvtab.io.writing import Writing, Written

# How many partitions PER_WORKER mixes at once. It is fixed, as the order of rows depends on it.
_MIXED_PARTITIONS = 4


@dataclass(frozen=True)
class Arrangement:
    shuffle: Shuffle | None
    seed: int
    file_count: int | None


def write(job: Job, flow: Flow, writing: Writing, arrangement: Arrangement) -> list[str]:
    """Write, check and publish. Returns the names of the data files."""
    staging = writing.staging
    if job.workers.client is not None:
        staging.put("_probe", b"")
        job.require_visible(staging.fs, staging.path("_probe"), "the output folder")
    parts = flow.open(job, writing.schema.column_names)
    expected = parts.rows
    shuffle, seed = arrangement.shuffle, arrangement.seed
    if shuffle is Shuffle.FULL:
        parts = exchange(job, parts, partial(route_at_random, seed))
    if shuffle in (Shuffle.FULL, Shuffle.PER_PARTITION):
        seeds = [(seed, index) for index in range(parts.count)]
        parts = parts.map(_own_copy).map(_permuted, each=seeds)
    shares = _shares(parts, arrangement, job.workers.threads)
    if parts.held and max(sum(map(len, lanes)) for lanes, _ in shares) > _MIXED_PARTITIONS:
        parts = parked(job, parts, staging.fs, staging.folder)
    tasks, digits, first = [], max(len(str(sum(files for _, files in shares))), 5), 0
    for lanes, files in shares:
        names = [f"part_{number:0{digits}}" for number in range(first, first + files)]
        stream = parts.stream(lanes[0])
        if shuffle is Shuffle.PER_WORKER:
            owned = parts.map(_own_copy)
            stream = Task(None, _mixed, List(*map(owned.stream, lanes)), (seed, first))
        tasks.append(job.add("write", Writing.files, writing, stream, names))
        first += files
    written: list[Written] = [each for files in job.run("Writing", tasks) for each in files]
    written = sorted(written, key=lambda each: each.name)
    rows = sum(each.rows for each in written)
    if expected is not None and rows != sum(expected):
        raise DataError(
            f"{sum(expected):,} rows were read, but {rows:,} written. Nothing was published."
        )
    written = written or [writing.empty_file("part_00000", host_backend())]
    side_files = writing.form.side_files(written, display(staging.fs, staging.target))
    for name, data in side_files.items():
        staging.put(name, data)
    staging.publish([*(each.name for each in written), *side_files])
    return [each.name for each in written]


def _shares(
    parts: Parts, arrangement: Arrangement, threads: int
) -> list[tuple[list[list[int]], int]]:
    """For each task: its partitions, in lanes that are read side by side, and its file count."""
    wanted = arrangement.file_count
    if arrangement.shuffle is Shuffle.PER_WORKER:
        runs = parts.runs(2 * _MIXED_PARTITIONS)
        runs = [runs[i] for i in np.random.default_rng(arrangement.seed).permutation(len(runs))]
        tasks = -(-len(runs) // _MIXED_PARTITIONS)
        if wanted and wanted > tasks and len(runs) < parts.count:
            # A task with several files has one round to share among them.
            return _shares(replace(parts, follows=[False] * parts.count), arrangement, threads)
        groups = [
            runs[r.start : r.stop] for r in even_ranges(len(runs), min(wanted or tasks, tasks))
        ]
        lanes = [
            [
                [i for run in group[lane::_MIXED_PARTITIONS] for i in run]
                for lane in range(min(len(group), _MIXED_PARTITIONS))
            ]
            for group in groups
        ]
    elif wanted:
        lanes = [[list(run)] for run in even_ranges(parts.count, min(wanted, parts.count))]
    else:
        lanes = [[list(run)] for run in parts.runs(threads)]
    counts = map(len, even_ranges(wanted or len(lanes), len(lanes)))
    return list(zip(lanes, counts, strict=True))


def _permuted(batch: Batch, seed: Sequence[int]) -> Batch:
    backend, columns = batch.backend, cast(dict[str, Column], batch.columns)
    order = backend.permutation(batch.num_rows, seed)
    # Each column then lands in the memory of the one before, which is still in the cache.
    taken = {name: backend.take(columns.pop(name), order) for name in list(columns)}
    return Batch(taken, batch.num_rows, backend, origin=batch.origin)


def _own_copy(batch: Batch) -> Batch:
    """The same columns in a dict that the next step may empty."""
    return batch.with_columns(dict(batch))


def _mixed(lanes: Sequence[Iterable[Batch]], seed: Sequence[int]) -> Iterator[Batch]:
    for number, side_by_side in enumerate(zip_longest(*lanes)):
        batches = [batch for batch in side_by_side if batch is not None]
        backend, rows = batches[0].backend, sum(batch.num_rows for batch in batches)
        order = backend.permutation(rows, [*seed, number])
        columns: list[Any] = [batch.columns for batch in batches]
        # A column at a time, so that the rows are never all in memory twice.
        mixed = {
            n: backend.take(backend.concat([c.pop(n) for c in columns]), order)
            for n in list(columns[0])
        }
        yield Batch(mixed, rows, backend)
        del mixed
