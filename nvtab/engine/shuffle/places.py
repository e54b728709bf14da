"""Sending rows back to the partitions and the places that they had before a shuffle."""

import numpy as np
import pyarrow as pa

from nvtab.backend import Array, ArrayColumn, Backend, Batch, CodedColumn, Column
from nvtab.backend.columns import flat_values, shaped_like
from nvtab.engine.job import Job
from nvtab.engine.partitions import Partitions
from nvtab.engine.shuffle.routing import marked, shuffle_marked
from nvtab.errors import DataError
from nvtab.graph.pipeline import ORIGINAL_PLACE

# A row's original place is its partition's number above so many bits of its number within.
_ROW_BITS = 40


def with_places(batch: Batch, index: int) -> Batch:
    first = index << _ROW_BITS
    places = batch.backend.xp.arange(first, first + batch.num_rows, dtype="int64")
    return batch.with_columns({**batch, ORIGINAL_PLACE: ArrayColumn(places)})


def places_of(batch: Batch) -> Array:
    return batch.backend.numbers(batch[ORIGINAL_PLACE]).values


def sent_back(job: Job, partitions: Partitions) -> Partitions:
    """Return the rows in their original partitions, with their places within those."""
    return shuffle_marked(job, partitions.map(_homeward))


def _homeward(batch: Batch) -> Batch:
    rows = narrowed(ArrayColumn(places_of(batch) & ((1 << _ROW_BITS) - 1)), batch.backend)
    homes = places_of(batch) >> _ROW_BITS
    return marked(batch.with_columns({**batch, ORIGINAL_PLACE: rows}), homes)


def narrowed(column: Column, backend: Backend) -> Column:
    """Return int64 values in the least width that holds them, in which they are quicker to move."""
    if isinstance(column, CodedColumn):
        return column.with_entries(narrowed(column.entries, backend))
    values = flat_values(column)
    if not isinstance(values, ArrayColumn) or values.dtype != pa.int64():
        return column
    array = values.values
    least, most = (int(array.min()), int(array.max())) if len(array) else (0, 0)
    for limits in (np.iinfo(name) for name in ("int8", "int16", "int32", "uint32")):
        if limits.min <= least and most <= limits.max:
            narrow = backend.empty(len(array), limits.dtype)
            narrow[:] = array
            return shaped_like(column, ArrayColumn(narrow, values.valid))
    return column


def in_original_order(batch: Batch) -> Batch:
    """Put the rows in their places. The partition has all its own again, so no sort is needed."""
    order = batch.backend.inverse_order(places_of(batch))
    return batch.select(name for name in batch if name != ORIGINAL_PLACE).take(order)


def require_same_rows(then: int, now: int) -> None:
    if then != now:
        raise DataError(
            f"A partition had {then:,} rows when it was counted, but has {now:,} now. Write rows "
            "that are chosen at random, or persist their Dask frame, before using them again."
        )
