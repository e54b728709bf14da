"""A stable sort beyond memory: a sample gives borders, and each partition sorts its own rows."""

from collections.abc import Sequence

from nvtab.backend import Batch, categories
from nvtab.engine.flow import Flow
from nvtab.engine.job import Job
from nvtab.engine.partitions import Partitions
from nvtab.engine.shuffle.borders import SOURCE, borders_in, sample_of, with_source
from nvtab.engine.shuffle.routing import marked, shuffle_marked
from nvtab.engine.subsets import FlowByColumns
from nvtab.engine.workers import Workers
from nvtab.schema import Schema
from nvtab.stats.sharded import HASH
from nvtab.stats.versions import TIME, VersionColumns, Versions

_IN_MEMORY_SHARE = 16  # a table is copied as it is sorted, and again as it is sent to a worker


class Sorted(FlowByColumns):
    """The rows in order of some columns, with nulls last."""

    def __init__(self, parent: Flow, keys: Sequence[str], descending: Sequence[bool]) -> None:
        super().__init__(parent, keys, columnar=False)
        self._descending = descending

    def open(self, job: Job, names: Sequence[str]) -> Partitions:
        keys = self.schema.select_by_name(self._deciding)
        partitions = _sorted(job, self._open_parent(job, names), keys, self._descending)
        return partitions.map(Batch.select, names)


def sharded_if_large(flow: Flow, columns: VersionColumns, workers: Workers) -> Versions | None:
    """Return a table's versions in temporary files, or None if they can be held in memory."""
    with flow.job(workers) as job:
        partitions = flow.open(job, columns.inputs)
        if partitions.nbytes < workers.memory_per_process // _IN_MEMORY_SHARE:
            return None
        hashed = partitions.map(columns.hashed, same_rows=False)
        in_order = _sorted(job, hashed, Schema([HASH, TIME]), [False, False])
        # Written here, as this process may share no folder with the workers.
        batches = job.executor.stream(job, in_order, workers.threads)
        return columns.in_shards(batches, job.new_scratch())


def _sorted(job: Job, partitions: Partitions, keys: Schema, falling: Sequence[bool]) -> Partitions:
    if partitions.count > 1:
        parked, numbers = partitions.parked(job), range(partitions.count)
        samples = parked.map(_sample, keys, each=numbers).gathered(job, "sort-sample")
        borders = job.add("sort-borders", _borders, samples, keys, falling)
        partitions = shuffle_marked(job, parked.map(_routed, borders, keys, falling, each=numbers))
    return partitions.map(_in_order, keys, falling)


def _ranks(batch: Batch, keys: Schema) -> Batch:
    return batch.with_columns({key.name: categories.ranks(batch, key) for key in keys})


def _sample(batch: Batch, keys: Schema, index: int) -> Batch:
    return sample_of(_ranks(batch, keys), index)


def _borders(samples: Sequence[Batch], keys: Schema, falling: Sequence[bool]) -> Batch:
    borders = borders_in(Batch.concat(samples), keys.column_names, len(samples), falling)
    return borders.select([*keys.column_names, SOURCE])


def _routed(
    batch: Batch, borders: Batch, keys: Schema, falling: Sequence[bool], index: int
) -> Batch:
    """A row's destination is the number of borders that sort before it."""
    both = Batch.concat([borders, with_source(_ranks(batch, keys), index).plain()])
    order = batch.backend.sort_order(list(both.values()), [*falling, False])
    is_border = order < borders.num_rows
    passed = batch.backend.xp.cumsum(is_border)
    return marked(batch.take(order[~is_border] - borders.num_rows), passed[~is_border])


def _in_order(batch: Batch, keys: Schema, falling: Sequence[bool]) -> Batch:
    return batch.take(batch.backend.sort_order(list(_ranks(batch, keys).values()), falling))
