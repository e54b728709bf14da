"""The record that turns ids into lists of zeros and ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from nvtab.backend import Array, Backend, Batch, Column, ListColumn, coded
from nvtab.backend.columns import ArrayColumn, all_valid, flat_values
from nvtab.errors import ColumnError
from nvtab.graph.bound.base import Bound, OneColumn
from nvtab.graph.bound.lists import SliceLists
from nvtab.graph.bound.lookups import FIRST_UNSEEN_ID, Lookup

_MOST_CELLS = 2**31 - 1  # Arrow counts a column's items in int32
_FEW_CELLS = 2**26


@dataclass(frozen=True)
class Indicators(OneColumn):
    """A list of `width` float32 for each row: 1 at the row's id or ids, and 0 elsewhere.

    Attributes:
        cardinality: The number of ids. Those from `width` on count as unseen.
        padding_id: What pads a list of ids, and so marks no position.
        lookup: What makes the ids, unless the input holds them already.
    """

    width: int
    cardinality: int
    padding_id: int | None = None
    lookup: Lookup | None = None

    def apply(self, batch: Batch) -> Mapping[str, Column]:
        backend, xp, rows = batch.backend, batch.backend.xp, batch.num_rows
        self._check_memory(rows)
        column = self.lookup.apply(batch)[self.output] if self.lookup else batch[self.input]
        ids, is_hot = self._ids(flat_values(column), backend)
        offsets = xp.arange(0, (rows + 1) * self.width, self.width)
        starts = offsets[:-1]
        if isinstance(column, ListColumn):
            starts = backend.repeat(starts, column.offsets)
        cells, places = backend.empty(rows * self.width, "float32"), starts + ids
        cells.fill(0)
        cells[places if is_hot is None else places[is_hot]] = 1
        return {self.output: ListColumn(offsets, ArrayColumn(cells))}

    def kept_by(self, slices: Sequence[SliceLists]) -> range | None:
        """Return the ids that are left once the lists are sliced, or None if they are padded."""
        kept = range(self.width)
        for each in slices:
            kept = kept[each.start : each.stop]
            if each.padded_length not in (None, len(kept)):
                return None
        return kept

    def _ids(self, values: Column, backend: Backend) -> tuple[Array, Array | None]:
        """Return each value's position, and whether it has one."""
        numbers = backend.numbers(coded.plain(backend, backend.cast(values, pa.int64())))
        ids, is_hot = numbers.values, numbers.valid
        if self.lookup:
            return ids, is_hot
        if self.padding_id is not None:
            is_hot = all_valid(is_hot, ids != self.padding_id)
        is_alien: Array = all_valid(is_hot, (ids < 0) | (ids >= self.cardinality))
        if is_alien.any():
            alien = int(ids[is_alien][0])
            raise ColumnError(f"{alien} is not among its ids, which end at {self.cardinality - 1}.")
        if self.width < self.cardinality:
            ids = backend.xp.where(ids < self.width, ids, FIRST_UNSEEN_ID)
        return ids, is_hot

    def _check_memory(self, rows: int) -> None:
        cells = rows * self.width
        if cells <= _FEW_CELLS:
            return
        import psutil

        # Half, as whoever takes the result may copy it.
        if cells > _MOST_CELLS or 4 * cells > psutil.virtual_memory().available / 2:
            raise ColumnError(
                f"{rows:,} rows of {self.width:,} positions would take {4 * cells / 1e9:,.1f} GB "
                "at once. Lower max_size, or transform a Dataset, which goes in partitions."
            )


def lookup_in(record: Bound | None) -> Lookup | None:
    """Return the Lookup that a record is, or that it begins with."""
    if isinstance(record, Indicators):
        return record.lookup
    return record if isinstance(record, Lookup) else None
