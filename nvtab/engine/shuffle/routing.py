"""Deciding where each row goes, and in how many rounds. The executor then moves the pieces."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from nvtab.arithmetic import ceil_div
from nvtab.backend import Array, ArrayColumn, Batch
from nvtab.engine.job import Job
from nvtab.engine.partitions import Partitions
from nvtab.engine.shuffle.pieces import Pieces

# Gives each row of a partition, whose number it is told, a destination below the count.
Router = Callable[[Batch, int, int], Array]

# Beyond this many pieces, two rounds with few large pieces beat one with many small ones.
_MOST_PIECES = 200**2
_DESTINATION = "\0destination"


def route_by_keys(keys: Sequence[str], batch: Batch, index: int, count: int) -> Array:
    hashes = batch.backend.hash_rows([batch[key] for key in keys])
    return ((hashes >> 32).view("int64") * count) >> 32


def route_at_random(seed: int, batch: Batch, index: int, count: int) -> Array:
    # A number for each row that no other has. The order for a seed depends on this shift.
    places = batch.backend.xp.arange(batch.num_rows, dtype="int64") + (index << 40)
    return batch.backend.draw(places, seed, count)


def shuffle(
    job: Job, partitions: Partitions, router: Router, count: int | None = None
) -> Partitions:
    """Send each row where the router says. Rows that meet in a partition keep their order."""
    count = count or partitions.count
    if count == partitions.count == 1:
        return partitions
    if partitions.count * count <= _MOST_PIECES:
        return _move(job, partitions, router, count)
    return shuffle_marked(
        job, partitions.map(_routed, router, count, each=range(partitions.count)), count
    )


def marked(batch: Batch, destinations: Array) -> Batch:
    """Return the rows with their destinations, for `shuffle_marked`."""
    return batch.with_columns(
        {**batch, _DESTINATION: ArrayColumn(destinations.astype("int32", copy=False))}
    )


def shuffle_marked(job: Job, partitions: Partitions, count: int | None = None) -> Partitions:
    """Do as `shuffle`, for rows whose destinations follow from other tasks' results."""
    count = count or partitions.count
    if partitions.count * count > _MOST_PIECES:
        # Sources mix within blocks of `width`, by destination modulo `width`; then the blocks mix.
        width = math.isqrt(min(partitions.count, count))
        blocks = ceil_div(partitions.count, width)
        partitions = _move(job, partitions, partial(_within_block, width), blocks * width)
    return _move(job, partitions, _as_marked, count)


def _move(job: Job, partitions: Partitions, router: Router, count: int) -> Partitions:
    split = partitions.map(_split, router, count, each=range(partitions.count)).stream
    return job.executor.shuffle(job, partitions, split, count)


def _split(batch: Batch, router: Router, count: int, index: int) -> Pieces:
    backend, destinations = batch.backend, router(batch, index, count)
    if router is _as_marked:  # this is the last move
        batch = batch.select(name for name in batch if name != _DESTINATION)
    if (destinations[1:] >= destinations[:-1]).all():
        borders = backend.xp.searchsorted(destinations, backend.xp.arange(count + 1, dtype="int32"))
    else:
        order, borders = backend.group_order(destinations, count)
        batch = batch.take(order)
    return Pieces(index, replace(batch, origin=""), borders.tolist())


def _routed(batch: Batch, router: Router, count: int, index: int) -> Batch:
    return marked(batch, router(batch, index, count))


def _as_marked(batch: Batch, index: int, count: int) -> Array:
    return batch.backend.numbers(batch[_DESTINATION]).values


def _within_block(width: int, batch: Batch, index: int, count: int) -> Array:
    return _as_marked(batch, index, count) % width + index // width * width
