"""Frames and Arrow tables as a source."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import Backend, Batch, Column, gpu_backend, host_backend
from nvtab.backend.choice import is_device_frame
from nvtab.backend.columns import flat_values
from nvtab.deferred import pd
from nvtab.errors import ColumnError
from nvtab.extras import is_instance
from nvtab.io.options import ReadOptions
from nvtab.io.partitions import Span
from nvtab.io.source import Decoder, Fragment, Source, Spread
from nvtab.schema import ColumnSchema, Schema


def is_table(data: Any) -> bool:
    is_frame = is_instance(data, "pandas", "DataFrame") or is_device_frame(data)
    return is_frame or isinstance(data, pa.Table | pa.RecordBatch)


def column_names(data: Any) -> list[str]:
    names = list(data.column_names if isinstance(data, pa.Table | pa.RecordBatch) else data.keys())
    for name in names:
        if not isinstance(name, str):
            raise ColumnError(
                f"Column names must be text, but one is {name!r}. Use frame.rename(columns=str)."
            )
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ColumnError(f"Two columns are named {twice!r}. Rename one of them.")
    return names


def convert_column(data: Any, name: str, backend: Backend) -> tuple[Column, ColumnSchema]:
    """Return a column of a frame or an Arrow table, and what its type says of it."""
    values = data[name]
    try:
        column = backend.from_series(values)
    except ColumnError as error:
        raise ColumnError(f"Column {name!r}: {error}") from None
    if isinstance(data, pa.Table | pa.RecordBatch):
        declared = ColumnSchema._from_field(data.schema.field(name))
        return column, replace(declared, nullable=declared.nullable or values.null_count > 0)
    dtype = values.dtype
    if isinstance(dtype, pd.ArrowDtype):
        return column, ColumnSchema._from_field(pa.field(name, dtype.pyarrow_dtype))
    # In cuDF, unlike in pandas, a column of any type may hold nulls.
    never_null = isinstance(dtype, np.dtype) and dtype.kind in "iub" and not is_device_frame(data)
    return column, ColumnSchema(name, column.dtype, nullable=not never_null)


class MemorySource(Source):
    columnar = sliceable = True

    def __init__(
        self, data: Any, options: ReadOptions, only: Collection[str] | None = None
    ) -> None:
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
        nbytes = sum(map(self.batch.backend.nbytes, self.batch.values()))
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
        backend, settled = self.batch.backend, {}
        for name, column in self.batch.items():
            if name in fitted and dtypes.family(column.dtype) != dtypes.family(
                fitted[name].arrow_type
            ):
                values = flat_values(column) if fitted[name].is_list else column
                if backend.null_count(values) == len(values):
                    settled[name] = replace(fitted[name], nullable=True)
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
