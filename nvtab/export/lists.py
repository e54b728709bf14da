"""The records that make and cut lists, as nodes."""

import numpy as np
import pyarrow as pa

from nvtab.export import casts
from nvtab.export.columns import Flat, Lists, filled, lists_from, matrix_from, offsets_of
from nvtab.export.values import Value, arange, clip, compress, node
from nvtab.graph import bound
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


def _place(index: int, lengths: Value) -> Value:
    """Return where a slice's index falls in each list."""
    return clip(lengths, high=index) if index >= 0 else clip(lengths + index, low=0)
