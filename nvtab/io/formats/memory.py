"""Frames and Arrow tables as a source."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from nvtab.backend import Backend, Batch, gpu_backend, host_backend
from nvtab.backend.choice import is_device_frame
from nvtab.errors import ColumnError
from nvtab.io.frames import column_names, convert_column, holds_only_nulls, in_memory
from nvtab.io.options import ReadOptions
from nvtab.io.partitions import Span
from nvtab.io.source import Decoder, Fragment, Source, Spread
from nvtab.schema import ColumnSchema, Schema


class MemorySource(Source):
    columnar = sliceable = True

    def __init__(
        self, data: Any, options: ReadOptions, only: Collection[str] | None = None
    ) -> None:
        data = in_memory(data)
        # pandas copies on write while this reference lives, so later edits do not reach us.
        self._data = data.copy(deep=False) if hasattr(data, "copy") else data
        self.options = options
        self._failures: dict[str, ColumnError] = {}
        backend = gpu_backend() if is_device_frame(data) else host_backend()
        columns, schemas = {}, []
        for name in column_names(data):
            if only is None or name in only:
                try:
                    columns[name], schema = convert_column(self._data, name, backend)
                except ColumnError as error:  # it matters only if the column is ever read
                    self._failures[name], schema = error, ColumnSchema(name)
                schemas.append(schema)
        self.batch = Batch(columns, len(data), backend)
        self._schema = Schema(schemas)

    @cached_property
    def schema(self) -> Schema:
        return self.options.retyped(self._schema)

    def fragments(self, spread: Spread) -> Sequence[Fragment]:
        nbytes = self.batch.plain_nbytes
        return [Fragment(self.batch, self.batch.num_rows, nbytes)]

    def whole(self) -> Span:
        return Span(Fragment(self.batch, self.batch.num_rows, 0), 0, self.batch.num_rows)

    def slice(self, fragment: Fragment, start: int, stop: int, names: Sequence[str]) -> Fragment:
        return Fragment(fragment.handle.select(names).slice(start, stop), stop - start, 0)

    def check_readable(self, names: Sequence[str]) -> None:
        for name in names:
            if name in self._failures:
                raise self._failures[name]

    def decoder(self, names: Sequence[str]) -> Decoder:
        self.check_readable(names)
        return _MemoryDecoder()

    def expecting(self, names: Collection[str], fitted: Schema) -> Source:
        """Give columns of nothing but nulls their fitted types; pandas gives them any type."""
        settled = {
            name: replace(fitted[name], nullable=True)
            for name, column in self.batch.items()
            if name in fitted and holds_only_nulls(column, fitted[name], self.batch.backend)
        }
        if not settled:
            return self
        source = copy.copy(self)
        source.schema = Schema(settled.get(column.name, column) for column in self.schema)
        return source


class _MemoryDecoder:
    def read(self, handle: Batch, max_rows: int, backend: Backend) -> Iterator[Batch]:
        yield handle.on(backend)

    def close(self) -> None:
        pass
