"""A Dask frame as a flow."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab.backend import Backend, Batch
from nvtab.deferred import pd
from nvtab.engine.collect import NEVER_NULL
from nvtab.engine.flow import Flow
from nvtab.engine.job import Job
from nvtab.engine.partitions import Partitions
from nvtab.engine.tasks import List, Task
from nvtab.engine.workers import Workers
from nvtab.extras import is_instance
from nvtab.io.formats.memory import MemorySource
from nvtab.io.options import ReadOptions
from nvtab.io.partitions import Capacity
from nvtab.io.reader import PartitionReader
from nvtab.schema import Schema


def is_dask_frame(data: Any) -> bool:
    return is_instance(data, "dask.dataframe", "DataFrame")


class DaskFrameFlow(Flow):
    """Dask does not enforce a frame's declared types, so each partition is cast to them."""

    def __init__(self, frame: Any, options: ReadOptions, client: Any) -> None:
        super().__init__((), columnar=False, has_lengths=False)
        # Optimised once and whole: pruning columns could change the partitions between passes.
        self._frame = frame.optimize()
        self._options = options
        self._client = client

    @cached_property
    def _declared(self) -> Schema:
        """The frame's types. Those that pandas leaves vague are taken from the first values."""
        from dask.dataframe.utils import make_meta

        meta = make_meta(self._frame)
        columns = {c.name: c for c in MemorySource(meta, ReadOptions()).schema}
        attrs = (getattr(part._meta, "attrs", {}) for part in self._frame.expr.walk())
        if lists := [each[NEVER_NULL] for each in attrs if NEVER_NULL in each]:
            for name in columns.keys() - set().union(*lists):
                is_plain = isinstance(meta[name].dtype, np.dtype)
                columns[name] = replace(columns[name], nullable=True, _as_numpy=is_plain)
        vague = [name for name in columns if str(meta[name].dtype) in ("object", "category")]
        with Job(Workers.present(self._client, cpu=True)) as job:
            for ref in job.add_frame(self._frame):
                if not vague:
                    break
                (found,) = job.run("Sampling", [job.add("sample", _schema_of, ref, vague)])
                columns.update((column.name, column) for column in found)
                vague = [column.name for column in found if pa.types.is_null(column.dtype)]
        return self._options.retyped(Schema(columns.values()))

    @cached_property
    def schema(self) -> Schema:
        return self._options.chosen(self._declared)

    def needs_survey(self, capacity: Capacity) -> bool:
        return False

    def survey(self, workers: Workers) -> None:
        self.schema  # noqa: B018 (working it out may take a sample, which `open` must not)

    def open(self, job: Job, names: Sequence[str]) -> Partitions:
        refs, backend = job.once(self, partial(job.add_frame, self._frame)), job.workers.backend

        def stream(indices: Sequence[int]) -> Task:
            frames = List(*(refs[i] for i in indices))
            return Task(None, _convert, frames, self._declared, self._options, names, backend)

        unknown_size = sys.maxsize
        return replace(Partitions.of_results(refs, unknown_size, backend), stream=stream)


def _schema_of(frame: pd.DataFrame, names: Sequence[str]) -> Schema:
    return MemorySource(frame, ReadOptions(), names).schema


def _convert(
    frames: Sequence[pd.DataFrame],
    schema: Schema,
    options: ReadOptions,
    names: Sequence[str],
    backend: Backend,
) -> Iterator[Batch]:
    tested = options.row_filter.columns(schema) if options.row_filter else []
    for frame in frames:
        source = MemorySource(frame, options, {*names, *tested})
        source.schema = schema
        yield from PartitionReader.of(source, names, backend).partitions([[source.whole()]])
