"""Flows with the same columns as another, but other rows or other partitions."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from nvtab.backend import Backend, Batch, host_backend
from nvtab.engine.collect import row_bytes
from nvtab.engine.flow import DerivedFlow, Flow
from nvtab.engine.job import Job
from nvtab.engine.partitions import Partitions
from nvtab.engine.shuffle.places import require_same_rows
from nvtab.engine.shuffle.routing import route_by_keys, shuffle
from nvtab.engine.tasks import Task
from nvtab.engine.workers import Workers
from nvtab.errors import DataError
from nvtab.graph.plan import Plan
from nvtab.graph.resolve import Ref, RowSet
from nvtab.graph.widths import added_row_bytes
from nvtab.io.partitions import Capacity, Partition, PartitionSize, Span, cut_to_lengths
from nvtab.io.source import Fragment
from nvtab.schema import Schema

# Adding fewer bytes than this to a row is not worth a count of the rows.
_SLIGHT_BYTES = 64


class _Reshaped(DerivedFlow):
    @abstractmethod
    def _over(self, parent: Flow) -> Flow:
        """Return the same reshaping of another flow."""

    def _expecting(self, names: Collection[str], fitted: Schema) -> Flow:
        parent = self.parent.expecting(names, fitted)
        return self if parent is self.parent else self._over(parent)


class Repartitioned(_Reshaped):
    """The same rows in the same order. The parent's partitions serve as its fragments."""

    def __init__(self, parent: Flow, size: PartitionSize) -> None:
        super().__init__(parent, parent.columnar, has_lengths=True)
        self._size = size
        self._cuts: dict[Capacity, list[Partition]] = {}

    def _over(self, parent: Flow) -> Flow:
        return Repartitioned(parent, self._size)

    def sized_for(self, added: float) -> Flow:
        return SizedForWidening(self, self._size, added)

    def fingerprint(self) -> str | None:
        return self.parent.fingerprint()

    def needs_survey(self, capacity: Capacity) -> bool:
        return self.parent.needs_survey(capacity) or not self.parent.knows_lengths(capacity)

    def survey(self, workers: Workers) -> None:
        self.parent.survey(workers)
        if workers.capacity not in self._cuts:
            counts = self.parent.row_counts(workers)
            width = 0 if self._size.count else row_bytes(self.parent, workers)
            fragments = _as_fragments(counts, width)
            self._cuts[workers.capacity] = self._size.cut(fragments, workers.capacity, True)

    def open(self, job: Job, names: Sequence[str]) -> Partitions:
        old, cut = self.parent.open(job, names), self._cuts[job.workers.capacity]
        return _recut(old, cut, self.schema.select_by_name(names))


class SizedForWidening(_Reshaped):
    """The same rows, in partitions that stay small once `added` bytes join each row."""

    def __init__(self, parent: Flow, size: PartitionSize, added: float) -> None:
        super().__init__(parent, parent.columnar, parent.has_lengths)
        self._size = size  # that the parent was cut to
        self._added = added
        self._cuts: dict[Capacity, list[Partition] | None] = {}

    def _over(self, parent: Flow) -> Flow:
        return SizedForWidening(parent, self._size, self._added)

    def sized_for(self, added: float) -> Flow:
        return SizedForWidening(self.parent, self._size, self._added + added)

    def needs_survey(self, capacity: Capacity) -> bool:
        return self.parent.needs_survey(capacity) or not self.parent.knows_lengths(capacity)

    def knows_lengths(self, capacity: Capacity) -> bool:
        return True  # the survey finds them

    def survey(self, workers: Workers) -> None:
        self.parent.survey(workers)
        if workers.capacity not in self._cuts:
            old = _as_fragments(self.parent.row_counts(workers), self._added)
            self._cuts[workers.capacity] = self._size.narrowed(old, workers.capacity)

    def open(self, job: Job, names: Sequence[str]) -> Partitions:
        partitions, rows = self.parent.open(job, names), self.parent.row_counts(job.workers)
        nbytes = partitions.nbytes + int(sum(rows) * self._added)
        partitions = replace(partitions, nbytes=nbytes, rows=rows)
        cut = self._cuts[job.workers.capacity]
        return _recut(partitions, cut, self.schema.select_by_name(names)) if cut else partitions


def sized_for(flow: Flow, plan: Plan, columns: Sequence[Ref], *row_sets: RowSet) -> Flow:
    """Return the flow in partitions that suit the widest stage on the way to these columns."""
    added = added_row_bytes(plan, columns, *row_sets)
    return flow if added < _SLIGHT_BYTES else flow.sized_for(added)


def split_into_runs(
    old: Partitions, lengths: Sequence[int], schema: Schema
) -> tuple[Partitions, list[range]]:
    """Split partitions of known lengths so that runs of them hold so many rows. Give both."""
    fragments = [each for each in _as_fragments(old.rows or (), 0) if each.rows]
    runs = [[[span] for span in spans] or [[]] for spans in cut_to_lengths(fragments, lengths)]
    edges = list(accumulate(map(len, runs), initial=0))
    partitions = _recut(old, [partition for run in runs for partition in run], schema)
    return partitions, list(map(range, edges, edges[1:]))


def _as_fragments(counts: Sequence[int], width: float) -> list[Fragment]:
    return [Fragment(index, rows, int(rows * width)) for index, rows in enumerate(counts)]


def _recut(old: Partitions, cut: Sequence[Partition], schema: Schema) -> Partitions:
    """Return partitions that are made of spans of the old ones."""
    empty = Batch.empty(schema, host_backend())

    def stream(indices: Sequence[int]) -> Task:
        run = [cut[i] for i in indices]
        spans = [None, *(span for each in run for span in each)]
        visits = [b.fragment.handle for a, b in pairwise(spans) if b and not _continues(a, b)]
        return Task(None, _spans_of, old.stream(visits), run, empty, old.backend)

    def follows(spans: Partition) -> bool:
        if old.held or not spans:
            return False
        return spans[0].start > 0 or old.follows[spans[0].fragment.handle]

    rows = [sum(span.rows for span in spans) for spans in cut]
    return replace(old, stream=stream, follows=list(map(follows, cut)), rows=rows)


def _continues(last: Span | None, span: Span) -> bool:
    return last is not None and (last.fragment, last.stop) == (span.fragment, span.start)


def _spans_of(
    batches: Iterable[Batch], partitions: Sequence[Partition], empty: Batch, backend: Backend
) -> Iterator[Batch]:
    source, last, current = iter(batches), None, empty
    for spans in partitions:
        pieces = []
        for span in spans:
            if not _continues(last, span):
                current = next(source)
                require_same_rows(span.fragment.rows, current.num_rows)
            pieces.append(current.slice(span.start, span.stop))
            last = span
        yield Batch.concat(pieces or [empty.on(backend)])


class ShuffledPartitions(DerivedFlow):
    """The same partitions, in an order that is drawn from the seed."""

    def __init__(self, parent: Flow, seed: int) -> None:
        super().__init__(parent, parent.columnar, parent.has_lengths)
        self._seed = seed

    def open(self, job: Job, names: Sequence[str]) -> Partitions:
        old = self.parent.open(job, names)
        order = np.random.default_rng(self._seed).permutation(old.count).tolist()
        return replace(
            old,
            stream=lambda indices: old.stream([order[i] for i in indices]),
            follows=[False] * old.count,
            rows=old.rows and [old.rows[i] for i in order],
        )


class GroupedByKeys(_Reshaped):
    """Each key's rows in one partition, in their order."""

    def __init__(self, parent: Flow, keys: Sequence[str], count: int | None) -> None:
        super().__init__(parent, columnar=False, has_lengths=False)
        self._keys = keys
        self._count = count
        self.order_follows_partitions = count is None

    def _over(self, parent: Flow) -> Flow:
        # A workflow may spell a CSV file's columns otherwise, but they keep their places.
        names = dict(zip(self.schema.column_names, parent.schema.column_names, strict=True))
        return GroupedByKeys(parent, [names[key] for key in self._keys], self._count)

    def open(self, job: Job, names: Sequence[str]) -> Partitions:
        partitions = self.parent.open(job, list(dict.fromkeys([*names, *self._keys])))
        moved = shuffle(job, partitions, partial(route_by_keys, self._keys), self._count)
        return moved.map(Batch.select, names)


class RandomShare(_Reshaped):
    """The rows whose draw, a hash of the seed and their position, lies in `[low, high)`.

    The shares of one split have one dict `counts`, for the partitions of their parent's shuffles.
    """

    def __init__(
        self, parent: Flow, low: float, high: float, seed: int, counts: dict[int, int]
    ) -> None:
        super().__init__(parent, parent.columnar, has_lengths=False)
        self._draws = (round(low * 2**32), round(high * 2**32), seed)
        self._counts = counts

    def _over(self, parent: Flow) -> Flow:
        return self._with_parent(parent)

    @property
    def _shuffles(self) -> list[Flow]:
        return [each for each in self.parent.lineage() if each.order_follows_partitions]

    def sized_for(self, added: float) -> Flow:
        if self._shuffles:  # other partitions for those would give the rows other positions
            return self._over(SizedForWidening(self.parent, PartitionSize(), added))
        return self._over(self.parent.sized_for(added))

    def survey(self, workers: Workers) -> None:
        self.parent.survey(workers)
        for number, flow in enumerate(self._shuffles):
            count = flow.partition_count(workers)
            if self._counts.setdefault(number, count) != count:
                raise DataError(
                    "The workers have changed since a share of this random_split was read. After a "
                    "merge, Groupby or shuffle, that changes the rows' order, so the shares would "
                    "overlap. Write the data before you split it, or split it with by=."
                )

    def fingerprint(self) -> str | None:
        whole = self.parent.fingerprint()
        return whole and f"{whole} drawn {self._draws}"

    def open(self, job: Job, names: Sequence[str]) -> Partitions:
        return self.parent.open_numbered(job, names).map(_draw, *self._draws, same_rows=False)


def _draw(batch: Batch, low: int, high: int, seed: int) -> Batch:
    # Salted, or a TargetEncoding with the same seed would find its folds split by this draw.
    draws = batch.backend.draw(~batch.positions, seed, 2**32)
    rows = batch.backend.xp.flatnonzero((draws >= low) & (draws < high))
    return replace(batch, positions=None).take(rows)
