"""Finishing a spilled statistic a shard at a time. No task, nor the client, holds the whole.

Shards go by hash, not by range of keys, because the hash already matches keys by value across
types, and serves tuples too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nvtab.arithmetic import ceil_div
from nvtab.backend import ArrayColumn, Backend, Batch
from nvtab.engine.job import Job
from nvtab.engine.memory_budget import MemoryBudget, SpilledState, resident_bytes, table_footprint
from nvtab.engine.tasks import List, TaskRef
from nvtab.graph.blame import Label, blaming
from nvtab.graph.passes import Measurement
from nvtab.io.scratch import Scratch
from nvtab.io.spill_file import SpillFile
from nvtab.stats import Table, Vocabulary
from nvtab.stats.keyed import KeyedState, KeyedStatistic
from nvtab.stats.sharded import BUCKETS, Shard, ShardedTable, buckets_in
from nvtab.stats.table import ROW, map_tables, tables_in

# Small enough that a modest machine can later decode one.
_MOST_SHARD_BYTES = 256_000_000


@dataclass(frozen=True)
class _Work:
    """What all the tasks for one statistic share. Its finished shards go to `lasting`."""

    statistic: Any
    label: Label
    spilled: SpilledState
    shards: int
    backend: Backend
    temporary: Scratch
    lasting: Scratch

    def state(self, shard: int) -> KeyedState:
        buckets, statistic = buckets_in(shard, self.shards), self.statistic
        parts = (self.read(file, *buckets) for file in self.spilled.files)
        return statistic.absorbed(
            map(statistic.from_rows, parts), self.spilled.distinct // self.shards
        )

    def read(self, file: SpillFile, first: int, stop: int) -> Batch:
        return Batch.from_arrow(file.read(first, stop), self.backend)

    def spill(self, rows: Batch, borders: Sequence[int]) -> SpillFile:
        return SpillFile.write(rows.to_arrow(), borders, *self.temporary.new_file())

    def stored(self, result: Any) -> Any:
        def store(table: Table) -> ShardedTable:
            shard = Shard.write(table.data, self.lasting)
            return ShardedTable(self.lasting.place[0], [shard], table.data.schema, table.keys)

        return map_tables(store, result)


@dataclass(frozen=True)
class _Cuts:
    """Each shard's rows, cut into bands of the order of all keys, and where each band starts."""

    files: list[SpillFile]
    first_ranks: list[int]


def finish_spilled(
    job: Job, measurements: Sequence[Measurement], results: list[Any], budget: MemoryBudget
) -> list[Any]:
    """Finish the states that spilled. The smallest of their tables come to memory if they fit."""
    statistics: list[Any] = [each.request for each in measurements]
    spilled = {
        i: _add_shards(job, statistics[i], measurements[i].label, state, budget)
        for i, state in enumerate(results)
        if isinstance(state, SpilledState)
    }
    if not spilled:
        return results
    done = iter(job.run("Merging", [ref for refs, _ in spilled.values() for ref in refs]))
    for i, (refs, folder) in spilled.items():
        results[i] = _joined(statistics[i], [next(done) for _ in refs], folder)
    left, gathered = budget.resident_bytes - sum(map(resident_bytes, results)), {}
    for table in sorted((t for i in spilled for t in tables_in(results[i])), key=table_footprint):
        if (left := left - table_footprint(table)) >= 0:
            gathered[table] = table.gathered()
    return [map_tables(lambda table: gathered.get(table, table), result) for result in results]


def _add_shards(
    job: Job, statistic: KeyedStatistic, label: Label, spilled: SpilledState, budget: MemoryBudget
) -> tuple[list[TaskRef], Scratch]:
    """Add tasks that give each shard's result, and return the folder for their tables too."""
    size = max(min(budget.task_bytes // 2, _MOST_SHARD_BYTES), 1)
    count = min(max(ceil_div(spilled.footprint(statistic), size), 1), BUCKETS)
    lasting, shards = job.new_scratch(), range(count)
    work = job.share(
        "shard-plan",
        _Work(statistic, label, spilled, count, job.workers.backend, budget.scratch, lasting),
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


def _joined(statistic: KeyedStatistic, results: Sequence[Any], owner: Scratch) -> Any:
    def join(tables: Sequence[ShardedTable]) -> ShardedTable:
        first, shards = tables[0], [shard for table in tables for shard in table.shards]
        return ShardedTable(first.fs, shards, first.schema, first.keys, owner)

    return statistic.join_shards(results, join)


def _finalized(work: _Work, shard: int) -> Any:
    with blaming(work.label):
        return work.stored(work.statistic.finalize(work.state(shard)))


def _splitters(work: _Work) -> Batch:
    """Return rows that cut the order into even bands. Any shard is a fair sample of all keys."""
    rows = work.statistic.candidates(work.state(0))
    order, xp = work.statistic.order(rows), work.backend.xp
    places = xp.arange(1, work.shards if rows.num_rows else 1) * rows.num_rows // work.shards
    return rows.take(order[places])


def _cut(work: _Work, shard: int, splitters: Batch) -> tuple[SpillFile, np.ndarray]:
    """Spill the shard's rows in order, in a piece for each band, and give each piece's size."""
    rows, count = work.statistic.candidates(work.state(shard)), splitters.num_rows
    order = work.statistic.order(Batch.concat([splitters, rows]))
    places = work.backend.to_host(work.backend.xp.flatnonzero(order < count)) - np.arange(count)
    borders = [0, *places.tolist(), *[rows.num_rows] * (work.shards - count)]
    ordered = rows.take(order[order >= count] - count)
    return work.spill(ordered, borders), np.diff(borders)


def _with_starts(cuts: Sequence[tuple[SpillFile, np.ndarray]]) -> _Cuts:
    sizes = np.sum([sizes for _, sizes in cuts], axis=0)
    return _Cuts([file for file, _ in cuts], (np.cumsum(sizes) - sizes).tolist())


def _ranks(work: _Work, band: int, cuts: _Cuts) -> SpillFile:
    """Spill the ranks of a band's rows, in a piece for each shard."""
    pieces = [work.read(file, band, band + 1) for file in cuts.files]
    borders = np.cumsum([0, *(piece.num_rows for piece in pieces)]).tolist()
    order = work.statistic.order(Batch.concat(pieces))
    ranks = work.backend.inverse_order(order).astype("int64") + cuts.first_ranks[band]
    return work.spill(Batch({ROW: ArrayColumn(ranks)}, len(ranks), work.backend), borders)


def _ranked(work: _Work, shard: int, cuts: _Cuts, bands: Sequence[SpillFile]) -> Any:
    rows = work.read(cuts.files[shard], 0, work.shards)
    ranks = Batch.concat([work.read(band, shard, shard + 1) for band in bands])
    return work.stored(work.statistic.split(rows.with_columns({**rows, **ranks})))
