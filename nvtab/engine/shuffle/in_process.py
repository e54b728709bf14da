"""The shuffle on threads: pieces pass by reference, or through spill files if they are large.

Dask's disk shuffle takes twice the time and three times the memory.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, TypeVar

import pyarrow as pa

from nvtab.backend import Backend, Batch
from nvtab.engine.partitions import Partitions
from nvtab.engine.shuffle.pieces import Pieces, Split
from nvtab.engine.tasks import List, TaskRef
from nvtab.io.scratch import Scratch
from nvtab.io.spill_file import SpillFile, to_batch, to_table

if TYPE_CHECKING:
    from nvtab.engine.job import Job

T = TypeVar("T")

# The pieces, their concatenation and an op's output may all be alive at once.
_IN_MEMORY_SHARE = 16


def shuffle_in_process(job: Job, partitions: Partitions, split: Split, count: int) -> list[TaskRef]:
    workers = job.workers
    streams = map(split, partitions.runs(workers.threads))
    if partitions.nbytes < workers.memory_per_thread * workers.threads // _IN_MEMORY_SHARE:
        sent = [job.add("shuffle-split", _send_by_reference, stream) for stream in streams]
        arrived = job.add("shuffle", _by_destination, List(*sent), count)
        return [job.add("shuffle-join", _join_references, arrived, to) for to in range(count)]
    scratch, backend = job.local_scratch, partitions.backend
    sent = [job.add("shuffle-split", _send_by_file, scratch, stream) for stream in streams]
    arrived = job.add("shuffle", _by_destination, List(*sent), count)
    return [job.add("shuffle-join", _join_files, arrived, to, backend) for to in range(count)]


def _by_destination(sent: Iterable[Iterable[tuple[int, T]]], count: int) -> list[list[T]]:
    arrived: list[list[T]] = [[] for _ in range(count)]
    for destination, piece in chain.from_iterable(sent):
        arrived[destination].append(piece)
    return arrived


def _send_by_reference(run: Iterable[Pieces]) -> list[tuple[int, tuple[Batch, int, int]]]:
    return [(to, (each.rows, start, stop)) for each in run for to, start, stop in each.spans()]


def _join_references(
    arrived: Sequence[Sequence[tuple[Batch, int, int]]], destination: int
) -> Batch:
    return Batch.concat([rows.slice(start, stop) for rows, start, stop in arrived[destination]])


def _send_by_file(scratch: Scratch, run: Iterable[Pieces]) -> list[tuple[int, SpillFile]]:
    sent = []
    for each in run:
        file = SpillFile.write(to_table(each.rows), each.borders, *scratch.new_file())
        sent += [(destination, file) for destination, _, _ in each.spans()]
    return sent


def _join_files(
    arrived: Sequence[Sequence[SpillFile]], destination: int, backend: Backend
) -> Batch:
    pieces = (file.read(destination, destination + 1) for file in arrived[destination])
    return to_batch(pa.concat_tables(pieces), backend)
