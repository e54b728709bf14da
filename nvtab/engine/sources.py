"""The flow that starts from files or from a table in memory."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Any

from nvtab.backend import Batch
from nvtab.engine.flow import Flow
from nvtab.engine.job import Job
from nvtab.engine.parsed import ParsedPartitions
from nvtab.engine.partitions import Partitions
from nvtab.engine.reshaped import SizedForWidening
from nvtab.engine.stopping import unless_stopped
from nvtab.engine.tasks import Task
from nvtab.engine.workers import Workers
from nvtab.io.parsed_cache import ParsedCache
from nvtab.io.partitions import Capacity, Partition, PartitionSize, Span, follows
from nvtab.io.reader import PartitionReader
from nvtab.io.source import Source
from nvtab.schema import Schema


@dataclass(frozen=True)
class _Cut:
    partitions: list[Partition]
    nbytes: int


class SourceFlow(Flow):
    def __init__(self, source: Source, size: PartitionSize) -> None:
        super().__init__(source.files, source.columnar, source.options.row_filter is None)
        self.source = source
        self._size = size
        self._cuts: dict[Capacity, _Cut] = {}
        self._parsed = ParsedPartitions() if source.is_parsed else None
        self._expected: Collection[str] = ()

    @cached_property
    def schema(self) -> Schema:
        return self.source.shown_schema(self._expected)

    def _expecting(self, names: Collection[str], fitted: Schema) -> Flow:
        source = self.source.expecting(names, fitted)
        if source is self.source and not source.index_columns & set(names):
            return self
        flow = SourceFlow(source, self._size)
        flow._parsed, flow._expected = self._parsed, names
        return flow

    def sized_for(self, added: float) -> Flow:
        return SizedForWidening(self, self._size, added)

    def without_codes(self) -> SourceFlow:
        """Return the same flow, decoded straight to values, which is quicker than through codes."""
        flow = copy.copy(self)
        flow.source = copy.copy(self.source)
        flow.source.keeps_codes = False
        return flow

    def fingerprint(self) -> str | None:
        digest, row_filter = self.source.fingerprint(), self.source.options.row_filter
        return f"{digest} where {row_filter}" if digest and row_filter else digest

    def needs_survey(self, capacity: Capacity) -> bool:
        return self.source.needs_survey

    def survey(self, workers: Workers) -> None:
        if workers.capacity not in self._cuts:
            with Job(workers) as job:
                fragments = self.source.fragments(partial(self._spread, job))
            partitions = self._size.cut(fragments, workers.capacity, self.source.sliceable)
            nbytes = sum(each.nbytes + each.hidden_bytes for each in fragments)
            self._cuts[workers.capacity] = _Cut(partitions, nbytes)

    def rows_by_file(self, workers: Workers) -> Counter[str]:
        """Return how many rows the file at each path holds, before any filter."""
        self.survey(workers)
        rows: Counter[str] = Counter()
        for span in chain.from_iterable(self._cuts[workers.capacity].partitions):
            if span.fragment.file:
                rows[span.fragment.file.path] += span.rows
        return rows

    def _spread(self, job: Job, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        self._require_visible(job)
        return job.run("Surveying", [job.add("survey", function, item) for item in items])

    def _require_visible(self, job: Job) -> None:
        for file in [*self.files[:1], *self.files[-1:]]:
            job.require_visible("the input", file.fs, file.path)

    def open(self, job: Job, names: Sequence[str]) -> Partitions:
        self._require_visible(job)
        source, backend, cut = self.source, job.workers.backend, self._cuts[job.workers.capacity]
        reader = PartitionReader.of(source, names, backend)
        cache = filler = None
        if self._parsed is not None and names and backend.keeps_codes:
            cut_for = (tuple(self.schema), job.workers.capacity)
            if job.is_fit:
                # Finding a row's cells takes as long for one column as for all the workflow's.
                wanted, count = [*names, *self._expected], len(cut.partitions)
                filler = self._parsed.prepare(source, cut_for, wanted, count, cut.nbytes)
            cache = self._parsed.having(cut_for, names)

        def alone(span: Span) -> Span:
            """Return the span without the rest of its table, which need not travel with it."""
            names = reader.decoded.column_names
            return Span(source.slice(span.fragment, span.start, span.stop, names), 0, span.rows)

        def stream(indices: Sequence[int]) -> Task:
            run = [cut.partitions[i] for i in indices]
            if cache is not None:
                return Task(None, _read_kept, cache, reader, filler, list(indices), run)
            run = [list(map(alone, spans)) for spans in run] if source.sliceable else run
            return Task(None, _read, reader, run)

        lengths = [sum(span.rows for span in spans) for spans in cut.partitions]
        return Partitions(
            stream,
            backend,
            [not source.sliceable and follows(partition) for partition in cut.partitions],
            cut.nbytes * len(names) // max(len(self.schema), 1),
            lengths if self.has_lengths else None,
        )


def _read_kept(
    cache: ParsedCache,
    reader: PartitionReader,
    filler: PartitionReader | None,
    numbers: Sequence[int],
    partitions: Sequence[Partition],
) -> Iterator[Batch]:
    numbered = list(zip(numbers, partitions, strict=True))
    return unless_stopped(cache.partitions(reader, filler, numbered))


def _read(reader: PartitionReader, partitions: Sequence[Partition]) -> Iterator[Batch]:
    return unless_stopped(reader.partitions(partitions))
