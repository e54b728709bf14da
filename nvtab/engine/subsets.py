"""Flows that keep some of another's rows, by the values of a few columns, in their order."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial

from nvtab.backend import Array, ArrayColumn, Batch
from nvtab.backend.columns import all_valid
from nvtab.engine.flow import DerivedFlow, Flow
from nvtab.engine.job import Job
from nvtab.engine.partitions import Partitions
from nvtab.engine.shuffle import places
from nvtab.engine.shuffle.routing import route_by_keys, shuffle
from nvtab.graph.pipeline import ORIGINAL_PLACE
from nvtab.schema import Schema

# Tells which rows of a partition to keep.
Test = Callable[[Batch], Array]


class FlowByColumns(DerivedFlow):
    """A flow whose rows, or their order, follow from the `deciding` columns of its parent."""

    def __init__(self, parent: Flow, deciding: Sequence[str], columnar: bool) -> None:
        super().__init__(parent, columnar, has_lengths=False)
        self._deciding = list(dict.fromkeys(deciding))

    def _expecting(self, names: Collection[str], fitted: Schema) -> Flow:
        """The deciding columns keep their names and types, or other rows would be chosen."""
        own = [self.schema[name] for name in self._deciding]
        fitted = Schema([*own, *(c for c in fitted if c.name not in self._deciding)])
        parent = self.parent.expecting([*names, *self._deciding], fitted)
        return (
            self._with_parent(parent)
            if all(column in list(parent.schema) for column in own)
            else self
        )

    def sized_for(self, added: float) -> Flow:
        return self._with_parent(self.parent.sized_for(added))

    def _open_parent(self, job: Job, names: Sequence[str]) -> Partitions:
        return self.parent.open(job, list(dict.fromkeys([*names, *self._deciding])))


class Subset(FlowByColumns):
    """The rows that pass a test."""

    def __init__(self, parent: Flow, deciding: Sequence[str], test: Test) -> None:
        super().__init__(parent, deciding, parent.columnar)
        self._test = test

    def open(self, job: Job, names: Sequence[str]) -> Partitions:
        test = job.share("subset", self._test)
        return self._open_parent(job, names).map(_passing, test, names, same_rows=False)


def _passing(batch: Batch, test: Test, names: Sequence[str]) -> Batch:
    return batch.select(names).take(batch.backend.xp.flatnonzero(test(batch)))


class LastRows(FlowByColumns):
    """The last `count` rows of each key that has more; or all the other rows."""

    def __init__(
        self, parent: Flow, keys: Sequence[str], time: str, count: int, *, is_rest: bool
    ) -> None:
        super().__init__(parent, [*keys, time], columnar=False)
        self._ranking = (keys, time, count)
        self._is_rest = is_rest

    def open(self, job: Job, names: Sequence[str]) -> Partitions:
        parked = self._open_parent(job, names).parked(job)
        few = parked.map(_candidates, *self._ranking, each=range(parked.count), same_rows=False)
        met = shuffle(job, few, partial(route_by_keys, self._ranking[0]))
        chosen = places.sent_back(job, met.map(_chosen, *self._ranking)).parked(job)
        return parked.zipped([chosen]).map(_one_side, names, self._is_rest, same_rows=False)


def _last_of_keys(batch: Batch, keys: Sequence[str], time: str, count: int) -> tuple[Array, Array]:
    """Return each key's last rows, with ties in their order, and how many rows its key has."""
    backend, columns = batch.backend, [batch[name] for name in keys]
    index = backend.key_index([column.dtype for column in columns])
    groups = index.add(columns)
    order = backend.sort_order([ArrayColumn(groups), batch[time]])
    _, offsets = backend.group_order(groups, len(index))
    starts, stops = offsets[:-1], offsets[1:]
    lengths = backend.xp.minimum(stops - starts, count)
    ends = backend.offsets(lengths)
    rows = backend.gather(order, backend.expand_ranges(stops - lengths, ends))
    return rows, backend.repeat(stops - starts, ends)


def _candidates(batch: Batch, keys: Sequence[str], time: str, count: int, index: int) -> Batch:
    """One row more than is wanted shows that a key has enough."""
    batch = places.with_places(replace(batch.select([*keys, time]), positions=None), index)
    if (valid := all_valid(*map(batch.backend.valid, batch.values()))) is not None:
        batch = batch.take(batch.backend.xp.flatnonzero(valid))
    return batch.take(_last_of_keys(batch, keys, time, count + 1)[0])


def _chosen(batch: Batch, keys: Sequence[str], time: str, count: int) -> Batch:
    rows, sizes = _last_of_keys(batch, keys, time, count)
    return batch.select([ORIGINAL_PLACE]).take(rows[sizes > count])


def _one_side(pair: tuple[Batch, Batch], names: Sequence[str], is_rest: bool) -> Batch:
    batch, chosen = pair
    is_kept = batch.backend.xp.full(batch.num_rows, is_rest, bool)
    is_kept[places.places_of(chosen)] = not is_rest
    return batch.select(names).take(batch.backend.xp.flatnonzero(is_kept))
