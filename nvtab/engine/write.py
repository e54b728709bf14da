"""Which task writes which partitions to which files, and in what mix."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import Any, cast

import numpy as np

from nvtab.arithmetic import ceil_div, even_ranges
from nvtab.backend import Batch, Column, coded, host_backend
from nvtab.engine.flow import Flow
from nvtab.engine.job import Job
from nvtab.engine.partitions import Partitions
from nvtab.engine.reshaped import split_into_runs
from nvtab.engine.shuffle.routing import route_at_random, shuffle
from nvtab.engine.tasks import List, Task, TaskRef
from nvtab.engine.workers import Workers
from nvtab.errors import DataError
from nvtab.io import Shuffle
from nvtab.io.output import WrittenFile
from nvtab.io.storage import display
from nvtab.io.writer import PartitionWriter

# How many partitions PER_WORKER mixes at once. It is fixed, as the order of rows depends on it.
_MIXED_PARTITIONS = 4


@dataclass(frozen=True)
class Arrangement:
    """How far rows are mixed; and if the user has said, how many files or how many rows in each."""

    shuffle: Shuffle | None
    seed: int
    file_count: int | None
    file_rows: Sequence[int] = ()


@dataclass(frozen=True)
class _Assignment:
    """One task's partitions, in lanes that it reads side by side, and how many files it writes."""

    lanes: list[list[int]]
    files: int


def write_files(
    flow: Flow, writer: PartitionWriter, arrangement: Arrangement, workers: Workers
) -> None:
    """Write the flow's rows to the staging folder, check their number, and publish the files."""
    staging = writer.staging
    workers.executor.require_visible("the output folder", staging.probe)
    with flow.job(workers) as job:
        job.local_scratch.clear_abandoned()
        partitions = flow.open(job, writer.schema.column_names)
        tasks = _add_writes(job, flow, writer, arrangement, partitions)
        written: list[WrittenFile] = [each for run in job.run("Writing", tasks) for each in run]
    rows = sum(each.rows for each in written)
    if partitions.rows is not None and rows != sum(partitions.rows):
        raise DataError(
            f"{sum(partitions.rows):,} rows were read, but {rows:,} written. Nothing was published."
        )
    written.sort(key=lambda each: each.name)
    written = written or [writer.empty_file("part_00000", host_backend())]
    side_files = writer.output.side_files(written, display(staging.fs, staging.target))
    for name, data in side_files.items():
        staging.put(name, data)
    staging.publish([each.name for each in written], list(side_files))


def _add_writes(
    job: Job, flow: Flow, writer: PartitionWriter, arrangement: Arrangement, partitions: Partitions
) -> list[TaskRef]:
    how, seed, runs = arrangement.shuffle, arrangement.seed, None
    if arrangement.file_rows:
        schema = flow.schema.select_by_name(writer.schema.column_names)
        partitions, runs = split_into_runs(partitions, arrangement.file_rows, schema)
    if how is Shuffle.FULL:
        partitions = shuffle(job, partitions, partial(route_at_random, seed))
    if how in (Shuffle.FULL, Shuffle.PER_PARTITION):
        seeds = [(seed, index) for index in range(partitions.count)]
        partitions = partitions.map(_own_copy).map(_permuted, each=seeds)
    assignments = _assignments(partitions, arrangement, job.workers.threads, runs)
    most_for_a_task = max(sum(map(len, each.lanes)) for each in assignments)
    if partitions.held and most_for_a_task > _MIXED_PARTITIONS:
        partitions = partitions.spilled(job, writer.staging.fs, writer.staging.folder)
    digits = max(len(str(sum(each.files for each in assignments))), 5)
    tasks, first = [], 0
    for each in assignments:
        names = [f"part_{number:0{digits}}" for number in range(first, first + each.files)]
        if how is Shuffle.PER_WORKER:
            lanes = map(partitions.map(_own_copy).stream, each.lanes)
            stream = Task(None, _mixed, List(*lanes), (seed, first))
        else:
            stream = partitions.stream(each.lanes[0])
        tasks.append(job.add("write", PartitionWriter.files, writer, stream, names))
        first += each.files
    return tasks


def _assignments(
    partitions: Partitions, arrangement: Arrangement, threads: int, runs: Sequence[range] | None
) -> list[_Assignment]:
    wanted, count = arrangement.file_count, partitions.count
    if runs:
        lanes = [[list(run)] for run in runs]
    elif arrangement.shuffle is Shuffle.PER_WORKER:
        lanes = _mixed_lanes(partitions, arrangement.seed, wanted)
    else:
        runs = even_ranges(count, min(wanted, count)) if wanted else partitions.runs(threads)
        lanes = [[list(run)] for run in runs]
    files = map(len, even_ranges(wanted or len(lanes), len(lanes)))
    return list(map(_Assignment, lanes, files))


def _mixed_lanes(partitions: Partitions, seed: int, wanted: int | None) -> list[list[list[int]]]:
    """Return each task's lanes of partitions, drawn at random."""
    runs = partitions.runs(2 * _MIXED_PARTITIONS)
    if wanted and wanted > ceil_div(len(runs), _MIXED_PARTITIONS):
        # A task with several files has one round to share among them, so no run may be longer.
        runs = even_ranges(partitions.count, partitions.count)
    runs = [runs[i] for i in np.random.default_rng(seed).permutation(len(runs))]
    tasks = ceil_div(len(runs), _MIXED_PARTITIONS)
    groups = [runs[r.start : r.stop] for r in even_ranges(len(runs), min(wanted or tasks, tasks))]
    return [
        [
            [index for run in group[lane::_MIXED_PARTITIONS] for index in run]
            for lane in range(min(len(group), _MIXED_PARTITIONS))
        ]
        for group in groups
    ]


def _permuted(batch: Batch, seed: Sequence[int]) -> Batch:
    backend, columns = batch.backend, cast(dict[str, Column], batch.columns)
    order = backend.permutation(batch.num_rows, seed)
    # Each column then lands in the memory of the one before, which is still in the cache.
    taken = {name: coded.permuted(backend, columns.pop(name), order) for name in list(columns)}
    return Batch(taken, batch.num_rows, backend, origin=batch.origin)


def _own_copy(batch: Batch) -> Batch:
    """Return the same columns in a dict that the next step may empty."""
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
