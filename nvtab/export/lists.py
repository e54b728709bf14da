"""The records that make and cut lists, as nodes."""

import numpy as np
import pyarrow as pa

from nvtab.export import casts
from nvtab.export.columns import (
    Column,
    Flat,
    Lists,
    add_at,
    filled,
    lists_from,
    matrix_from,
    offsets_of,
    owners,
)
from nvtab.export.values import Value, arange, clip, compress, constant, either, node, unless, where
from nvtab.graph import bound
from nvtab.graph.bound.lookups import FIRST_UNSEEN_ID
from nvtab.graph.bound.widening import type_with


def split(record: bound.SplitText, column: Flat) -> Lists:
    both = node("StringSplit", column.blanked(), delimiter=record.separator, outputs=2)
    padded, counts = both.pick(0), both.pick(1, "int64")
    parts = compress(padded, arange(padded.measure()[1:]) < counts.with_last_axis())
    return Lists(offsets_of(counts), Flat(parts, None, pa.string()), column.mask)


def sliced(record: bound.SliceLists, column: Lists, subject: str) -> Lists:
    lengths, width = column.lengths, record.padded_length
    firsts = _place(record.start, lengths)
    lasts = lengths if record.stop is None else _place(record.stop, lengths)
    starts, kept = column.starts + firsts, clip(lasts - firsts, low=0)
    if width is None:
        return lists_from(column.items, starts, kept, column.nulls)
    items = casts.cast(column.items, type_with(column.items.dtype, record.pad_value), subject)
    starts, kept = starts.with_last_axis(), kept.with_last_axis()
    within = (0 * kept if record.pad_side == "right" else kept - width) + np.arange(width)
    places, is_used = (starts + within).reshape(-1), ((within >= 0) & (within < kept)).reshape(-1)
    padded = matrix_from(items, places, is_used, filled(items.dtype, record.pad_value))
    return Lists(arange(column.offsets.measure()) * width, padded, None)


def indicators(record: bound.Indicators, column: Column, rows: Value, subject: str) -> Lists:
    """`column` holds the ids, and `rows` is the number of rows."""
    items, width = column.items if isinstance(column, Lists) else column, record.width
    ids = items.values.astype("int64")
    is_idle = either(
        items.mask, None if record.padding_id is None else ids.equals(record.padding_id)
    )
    ids = where(is_idle, 0, ids)
    if not record.lookup:
        is_alien = (ids < 0) | (ids >= record.cardinality)
        ids = unless(is_alien, ids, f"{subject}: its ids end at {record.cardinality - 1}")
        ids = where(ids >= width, FIRST_UNSEEN_ID, ids)
    owner = owners(column.offsets) if isinstance(column, Lists) else arange(rows)
    marks = where(is_idle, 0, constant(1, "float32").expand(ids.measure(), None))
    counts = add_at(rows * width, owner * width + ids, marks)
    return Lists(arange(rows + 1) * width, Flat.of(clip(counts, high=1)), None)


def _place(index: int, lengths: Value) -> Value:
    """Return where a slice's index falls in each list."""
    return clip(lengths, high=index) if index >= 0 else clip(lengths + index, low=0)
