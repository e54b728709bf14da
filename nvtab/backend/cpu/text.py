"""Primitives that look inside text."""

from typing import Any

import numpy as np
import pyarrow as pa

from nvtab.backend.base import Backend
from nvtab.backend.columns import ArrayColumn, CodedColumn, Column, ListColumn, NativeColumn
from nvtab.backend.cpu import arrow
from nvtab.backend.cpu.kernels import digits, text_rows
from nvtab.backend.cpu.memory import allocate, mask_or_empty
from nvtab.deferred import pc
from nvtab.errors import ColumnError


def split(backend: Backend, column: NativeColumn | CodedColumn, separator: str) -> ListColumn:
    if isinstance(column, CodedColumn):
        entries: Any = column.entries
        lists = split(backend, entries, separator)
        words = arrow.from_arrow(arrow.to_arrow(lists.values).dictionary_encode())
        rows: Any = backend.take(ListColumn(lists.offsets, words, lists.valid), column.codes)
        return rows
    text = column.data
    parts: Any = arrow.from_arrow(pc.split_pattern(text, separator))
    # Arrow splits empty text into one empty value, but a row with no genres has none.
    filled = np.diff(arrow.text_buffers(text)[0]) > 0
    if filled.all():
        return parts
    return backend.lists_from(parts.values, parts.offsets[:-1], parts.lengths * filled, parts.valid)


def parse_hex(column: Any) -> Column:
    text = column.data
    if text.null_count:
        text = text.fill_null("")
    (offsets, data), out = arrow.text_buffers(text), allocate(len(text), "int64")
    bad = digits.parse_hex(offsets, data, digits.HEX_DIGITS, out.view("uint64"))
    if bad >= 0:
        raise ColumnError(f"{text[bad].as_py()!r} is not a hexadecimal id of up to 16 digits.")
    filled = offsets[1:] > offsets[:-1]
    return ArrayColumn(out, None if filled.all() else filled)


def iso_times(text: pa.Array, dtype: pa.DataType, may_drop_utc: bool) -> pa.Array:
    """Parse ISO 8601, also with the zone set apart, as BigQuery and Postgres write it."""
    try:
        return text.cast(dtype)
    except pa.ArrowInvalid:
        utc = "" if may_drop_utc and not dtype.tz else "Z"
        text = pc.replace_substring_regex(text, "( ?(UTC|GMT)|Z)$", utc)
        return pc.replace_substring_regex(text, r" ([+-]\d\d(:?\d\d)?)$", r"\1").cast(dtype)


def short_integers(text: pa.Array) -> pa.Array | None:
    """The values as int64, several times as fast as a cast; or None unless all are plain."""
    out, valid = allocate(len(text), "int64"), arrow.validity(text)
    is_plain = digits.parse_short_integers(*arrow.text_buffers(text), mask_or_empty(valid), out)
    return arrow.to_arrow(ArrayColumn(out, valid)) if is_plain else None


def first_padded(text: pa.Array) -> int:
    """The first value with a leading zero that a number would lose, or -1."""
    return digits.first_padded(*arrow.text_buffers(text))


def find_rows(
    data: bytes, separator: str, quote: str | None, is_last: bool, has_titles: bool = False
) -> tuple[np.ndarray, np.ndarray, int]:
    """The ends of the whole rows, which of them are blank, and where a stray quote's row starts."""
    rules = (np.frombuffer(data, "uint8"), ord(separator), ord(quote or "\n"), is_last, has_titles)
    room = len(data) // 32 + 2
    while True:
        ends, blank = allocate(room, "int64"), allocate(room, bool)
        count, stray = text_rows.find_rows(*rules, ends, blank)
        if count < room:
            return ends[:count], blank[:count], stray
        room = len(data) + 2
