"""The shuffle on threads: pieces pass by reference, or through spill files if they are large.

Dask's disk shuffle takes twice the time and three times the memory.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from operator import getitem
from typing import TYPE_CHECKING, Any, TypeVar

from nvtab.backend import Backend, Batch
from nvtab.engine.partitions import Partitions
from nvtab.engine.shuffle.pieces import Pieces, Split
from nvtab.engine.tasks import List
from nvtab.io.scratch import Scratch
from nvtab.io.spill_file import SpillFile, joined, to_batch, to_table

if TYPE_CHECKING:
    from nvtab.engine.job import Job
    from nvtab.engine.workers import Workers

T = TypeVar("T")

# The pieces, their concatenation and an op's output may all be alive at once.
_IN_MEMORY_SHARE = 16


def fits_in_memory(workers: Workers, nbytes: int) -> bool:
    return nbytes < workers.memory_per_thread * workers.threads // _IN_MEMORY_SHARE


def shuffle_in_process(job: Job, partitions: Partitions, split: Split, count: int) -> Partitions:
    """Pieces are joined by the task that uses them, so a partition that waits takes no memory."""
    streams, backend = map(split, partitions.runs(job.workers.threads)), partitions.backend
    join: Callable[[Any], Batch] = _join_references
    send: Callable[..., Any] = _send_by_reference
    if not fits_in_memory(job.workers, partitions.nbytes):
        join, send = partial(_join_files, backend), partial(_send_by_file, job.local_scratch)
    sent = [job.add("shuffle-split", send, stream) for stream in streams]
    arrived = job.add("shuffle", _by_destination, List(*sent), count)
    refs = [job.add("shuffle-pick", getitem, arrived, to) for to in range(count)]
    pieces = Partitions.of_results(refs, partitions.nbytes, backend)
    return replace(pieces.map(join), is_parked=True)


def _by_destination(sent: Iterable[Iterable[tuple[int, T]]], count: int) -> list[list[T]]:
    arrived: list[list[T]] = [[] for _ in range(count)]
    for destination, piece in chain.from_iterable(sent):
        arrived[destination].append(piece)
    return arrived


def _send_by_reference(run: Iterable[Pieces]) -> list[tuple[int, tuple[Batch, int, int]]]:
    return [(to, (each.rows, start, stop)) for each in run for to, start, stop in each.spans()]


def _join_references(pieces: Sequence[tuple[Batch, int, int]]) -> Batch:
    return Batch.concat([rows.slice(start, stop) for rows, start, stop in pieces])


def _send_by_file(
    scratch: Scratch, run: Iterable[Pieces]
) -> list[tuple[int, tuple[SpillFile, int]]]:
    sent = []
    for each in run:
        file = SpillFile.write(to_table(each.rows), each.borders, *scratch.new_file())
        sent += [(destination, (file, destination)) for destination, _, _ in each.spans()]
    return sent


def _join_files(backend: Backend, pieces: Sequence[tuple[SpillFile, int]]) -> Batch:
    return to_batch(joined(file.read(at, at + 1) for file, at in pieces), backend)
