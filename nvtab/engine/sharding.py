"""Finishing a spilled statistic a shard at a time. No task, nor the client, holds the whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.task_spec import List, TaskRef

from nvtab.backend import ArrayColumn, Backend, Batch
from nvtab.engine.job import Job
from nvtab.engine.spilling import Room, Spill, Spilled
from nvtab.graph.program import blaming
from nvtab.io.scratch import Scratch
from nvtab.stats import Table, Vocabulary
from nvtab.stats.keyed import KeyedState, KeyedStatistic
from nvtab.stats.sharded import BUCKETS, Shard, ShardedTable, buckets_in
from nvtab.stats.table import ROW, map_tables

# Small enough that a modest machine can later decode one.
_MOST_SHARD_BYTES = 256_000_000


@dataclass(frozen=True)
class _Work:
    statistic: Any
    label: str
    spilled: Spilled
    shards: int
    backend: Backend
    temporary: Scratch
    lasting: Scratch

    def state(self, shard: int) -> KeyedState:
        buckets, statistic = buckets_in(shard, self.shards), self.statistic
        parts = (spill.read(*buckets, self.backend) for spill in self.spilled.spills)
        return statistic.absorbed(
            map(statistic.from_rows, parts), self.spilled.distinct // self.shards
        )

    def stored(self, result: Any) -> Any:
        def store(table: Table) -> ShardedTable:
            shard = Shard.write(table.data, self.lasting)
            return ShardedTable(self.lasting.place[0], [shard], table.data.schema, table.keys)

        return map_tables(store, result)


def add_shards(
    job: Job, statistic: KeyedStatistic, label: str, spilled: Spilled, room: Room
) -> tuple[list[TaskRef], Scratch]:
    """Tasks that give each shard's result, and the folder that will hold their tables."""
    size = max(min(room.task_bytes // 2, _MOST_SHARD_BYTES), 1)
    count = min(max(-(-spilled.footprint(statistic) // size), 1), BUCKETS)
    lasting, shards = job.new_scratch(), range(count)
    work = job.share(
        "shard-plan",
        _Work(statistic, label, spilled, count, job.workers.backend, room.scratch, lasting),
    )
    if not isinstance(statistic, Vocabulary):
        return [job.add("shard-merge", _finalized, work, shard) for shard in shards], lasting
    # Ids follow one order over all keys, so the shards' rows are ranked by a sample sort.
    splitters = job.add("shard-sample", _splitters, work)
    cuts = [job.add("shard-merge", _cut, work, shard, splitters) for shard in shards]
    all_cuts = job.add("shard-counts", _with_starts, List(*cuts))
    ranks = [job.add("shard-rank", _ranks, work, band, all_cuts) for band in shards]
    all_ranks = job.add("shard-ranks", list, List(*ranks))
    return [job.add("shard-write", _ranked, work, s, all_cuts, all_ranks) for s in shards], lasting


def joined(statistic: KeyedStatistic, results: Sequence[Any], owner: Scratch) -> Any:
    def join(tables: Sequence[ShardedTable]) -> ShardedTable:
        first, shards = tables[0], [shard for table in tables for shard in table.shards]
        return ShardedTable(first.fs, shards, first.schema, first.keys, owner)

    return statistic.join_shards(results, join)


def _finalized(work: _Work, shard: int) -> Any:
    with blaming(work.label):
        return work.stored(work.statistic.finalize(work.state(shard)))


def _splitters(work: _Work) -> Batch:
    """Rows that cut the order into even bands. Any one shard is a fair sample of all keys."""
    rows = work.statistic.candidates(work.state(0))
    order, xp = work.statistic.order(rows), work.backend.xp
    places = xp.arange(1, work.shards if rows.num_rows else 1) * rows.num_rows // work.shards
    return rows.take(order[places])


def _cut(work: _Work, shard: int, splitters: Batch) -> tuple[Spill, np.ndarray]:
    """The shard's rows in order, in a piece for each band, and the size of each piece."""
    rows, count = work.statistic.candidates(work.state(shard)), splitters.num_rows
    order = work.statistic.order(Batch.concat([splitters, rows]))
    places = work.backend.to_host(work.backend.xp.flatnonzero(order < count)) - np.arange(count)
    edges = [0, *places.tolist(), *[rows.num_rows] * (work.shards - count)]
    ordered = rows.take(order[order >= count] - count)
    return Spill.write(ordered, edges, work.temporary), np.diff(edges)


def _with_starts(cuts: Sequence[tuple[Spill, np.ndarray]]) -> tuple[list[Spill], list[int]]:
    """The shards' files, and each band's first rank."""
    sizes = np.sum([sizes for _, sizes in cuts], axis=0)
    return [spill for spill, _ in cuts], (np.cumsum(sizes) - sizes).tolist()


def _ranks(work: _Work, band: int, cuts: tuple[list[Spill], list[int]]) -> Spill:
    """The ranks of a band's rows, in a piece for each shard."""
    pieces, xp = [spill.read(band, band + 1, work.backend) for spill in cuts[0]], work.backend.xp
    edges = np.cumsum([0, *(piece.num_rows for piece in pieces)]).tolist()
    order = work.statistic.order(Batch.concat(pieces))
    ranks = xp.empty(len(order), "int64")
    ranks[order] = xp.arange(len(order)) + cuts[1][band]
    return Spill.write(
        Batch({ROW: ArrayColumn(ranks)}, len(ranks), work.backend), edges, work.temporary
    )


def _ranked(
    work: _Work, shard: int, cuts: tuple[list[Spill], list[int]], bands: Sequence[Spill]
) -> Any:
    rows = cuts[0][shard].read(0, work.shards, work.backend)
    ranks = Batch.concat([band.read(shard, shard + 1, work.backend) for band in bands])
    return work.stored(work.statistic.split(rows.with_columns({**rows, **ranks})))
