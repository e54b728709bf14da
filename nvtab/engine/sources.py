"""Flows that start from files, from a table in memory or from a Dask frame."""

import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import pandas as pd
import pyarrow as pa
from dask.task_spec import List, Task, TaskRef

from nvtab.backend import Backend, Batch
from nvtab.engine.flow import Flow, Parts
from nvtab.engine.job import Job, unless_stopped
from nvtab.engine.workers import Workers
from nvtab.extras import is_instance
from nvtab.io.choices import Choices
from nvtab.io.memory import MemorySource
from nvtab.io.partitions import Layout, Partition, PartitionSize, Span, follows
from nvtab.io.reading import Reading
from nvtab.io.source import Source
from nvtab.schema import Schema


def chosen_schema(schema: Schema, choices: Choices) -> Schema:
    schema.select_by_name(name for name in choices.types if name in (choices.columns or [name]))
    return schema if choices.columns is None else schema.select_by_name(choices.columns)


class SourceFlow(Flow):
    def __init__(self, source: Source, choices: Choices, size: PartitionSize) -> None:
        super().__init__(source.files, source.columnar)
        self.source = source
        self.choices = choices
        self.size = size
        self._cuts: dict[Layout, tuple[list[Partition], int]] = {}

    @cached_property
    def schema(self) -> Schema:
        return chosen_schema(self.source.schema, self.choices)

    def resized(self, size: PartitionSize) -> Flow:
        return SourceFlow(self.source, self.choices, size)

    def expecting(self, names: Collection[str], fitted: Schema) -> Flow:
        source = self.source.expecting(names, fitted)
        return self if source is self.source else SourceFlow(source, self.choices, self.size)

    def fingerprint(self) -> str | None:
        digest, row_filter = self.source.fingerprint(), self.choices.row_filter
        return f"{digest} where {row_filter}" if digest and row_filter else digest

    def open(self, job: Job, names: Sequence[str]) -> Parts:
        for file in [*self.files[:1], *self.files[-1:]]:
            job.require_visible(file.fs, file.path, "the input")
        reading = Reading.of(self.source, self.choices, names, job.workers.backend)
        partitions, nbytes = self._cut(job)
        sliceable, decoded = self.source.sliceable, reading.decoded.column_names

        def alone(span: Span) -> Span:
            return Span(self.source.slice(span.unit, span.start, span.stop, decoded), 0, span.rows)

        def stream(indices: Sequence[int]) -> Task:
            run = [list(map(alone, partitions[i])) if sliceable else partitions[i] for i in indices]
            return Task(None, _read, reading, run)

        return Parts(
            stream,
            job.workers.backend,
            [not sliceable and follows(partition) for partition in partitions],
            nbytes * len(names) // max(len(self.schema), 1),
            None
            if self.choices.row_filter
            else [sum(s.rows for s in spans) for spans in partitions],
        )

    def _cut(self, job: Job) -> tuple[list[Partition], int]:
        layout = job.workers.layout
        if layout not in self._cuts:
            units = self.source.units(job.spread)
            partitions = self.size.cut(units, layout, self.source.sliceable)
            self._cuts[layout] = partitions, sum(unit.nbytes for unit in units)
        return self._cuts[layout]


def _read(reading: Reading, partitions: Sequence[Partition]) -> Iterator[Batch]:
    return unless_stopped(reading.partitions(partitions))


def is_dask_frame(data: Any) -> bool:
    return is_instance(data, "dask.dataframe", "DataFrame")


class DaskFrameFlow(Flow):
    """Dask does not enforce a frame's declared types, so each partition is cast to them."""

    def __init__(self, frame: Any, choices: Choices, client: Any) -> None:
        super().__init__((), columnar=False)
        # Optimised once and whole: pruning columns could change the partitions between passes.
        self._frame = frame.optimize()
        self._choices = choices
        self._client = client

    @cached_property
    def _declared(self) -> Schema:
        meta = self._frame._meta
        columns = {c.name: c for c in MemorySource(meta, Choices()).schema}
        vague = [name for name in columns if str(meta[name].dtype) in ("object", "category")]
        with Job(Workers.present(self._client, cpu=True)) as job:
            for ref in self._partitions(job):
                if not vague:
                    break
                (found,) = job.run("Sampling", [job.add("sample", _schema_of, ref, vague)])
                columns.update((column.name, column) for column in found)
                vague = [column.name for column in found if pa.types.is_null(column.dtype)]
        return self._choices.retyped(Schema(columns.values()))

    @cached_property
    def schema(self) -> Schema:
        return chosen_schema(self._declared, self._choices)

    def _partitions(self, job: Job) -> list[TaskRef]:
        job.add_collection(self._frame)
        return [TaskRef(key) for key in self._frame.__dask_keys__()]

    def open(self, job: Job, names: Sequence[str]) -> Parts:
        refs, backend = self._partitions(job), job.workers.backend

        def stream(indices: Sequence[int]) -> Task:
            frames = List(*(refs[i] for i in indices))
            return Task(None, _convert, frames, self._declared, self._choices, names, backend)

        unknown_size = sys.maxsize
        return replace(Parts.of_results(refs, unknown_size, backend), stream=stream)


def _schema_of(frame: pd.DataFrame, names: Sequence[str]) -> Schema:
    return MemorySource(frame, Choices(), names).schema


def _convert(
    frames: Sequence[pd.DataFrame],
    schema: Schema,
    choices: Choices,
    names: Sequence[str],
    backend: Backend,
) -> Iterator[Batch]:
    tested = choices.row_filter.columns(schema) if choices.row_filter else []
    for frame in frames:
        source = MemorySource(frame, choices, {*names, *tested})
        source.schema = schema
        yield from Reading.of(source, choices, names, backend).partitions([[source.whole()]])
