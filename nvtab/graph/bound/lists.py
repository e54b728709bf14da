"""Records that make and cut lists."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from nvtab.backend import Array, Backend, Batch, Column, ListColumn
from nvtab.graph.bound.base import OneColumn
from nvtab.graph.bound.widening import type_with


@dataclass(frozen=True)
class SplitText(OneColumn):
    """The list of a text's parts between `separator`."""

    separator: str

    def apply(self, batch: Batch) -> Mapping[str, Column]:
        text = batch.backend.cast(batch[self.input], pa.string())
        return {self.output: batch.backend.split_text(text, self.separator)}


@dataclass(frozen=True)
class SliceLists(OneColumn):
    """x[start:stop], as lists of `dtype`, padded to `padded_length` unless that is None."""

    start: int
    stop: int | None
    dtype: pa.DataType
    padded_length: int | None
    pad_value: Any
    pad_side: str

    def apply(self, batch: Batch) -> Mapping[str, Column]:
        backend = batch.backend
        column = as_lists(batch[self.input], self.dtype, backend)
        xp, lengths = backend.xp, column.lengths
        firsts = _place(self.start, lengths, xp)
        lasts = lengths if self.stop is None else _place(self.stop, lengths, xp)
        starts, kept = column.offsets[:-1] + firsts, xp.maximum(lasts - firsts, 0)
        if self.padded_length is None:
            return {self.output: backend.lists_from(column.values, starts, kept, column.valid)}
        return {self.output: self._padded(column.values, starts, kept, backend)}

    def _padded(self, values: Column, starts: Array, lengths: Array, backend: Backend) -> Column:
        xp, width = backend.xp, self.padded_length or 0
        dtype = type_with(values.dtype, self.pad_value, self.dtype)
        filler = backend.fill_null(backend.nulls(dtype, 1), self.pad_value)
        offsets, kept = xp.arange(len(starts) + 1) * width, backend.offsets(lengths)
        places = offsets[:-1] if self.pad_side == "right" else offsets[1:] - lengths
        rows = xp.full(len(starts) * width, len(values))
        rows[backend.expand_ranges(places, kept)] = backend.expand_ranges(starts, kept)
        with_filler = backend.concat([backend.cast(values, dtype), filler])
        return ListColumn(offsets, backend.take(with_filler, rows))


def as_lists(column: Column, dtype: pa.DataType, backend: Backend) -> ListColumn:
    """Return a column of lists. One that is all null has no type of its own, and gets `dtype`."""
    if not isinstance(column, ListColumn):
        column = backend.cast(column, pa.list_(dtype))
    assert isinstance(column, ListColumn)
    return column


def _place(index: int, lengths: Array, xp: Any) -> Array:
    """Return where a slice's index falls in each list."""
    return xp.minimum(lengths, index) if index >= 0 else xp.maximum(lengths + index, 0)
