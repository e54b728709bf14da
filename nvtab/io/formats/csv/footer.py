"""Rows at the end of a file that are not data."""

import re
from collections import deque
from dataclasses import replace

import numpy as np

from nvtab.errors import DataError
from nvtab.io.formats.csv.blocks import RawRow, TextBlock, text_blocks
from nvtab.io.formats.csv.dialect import Dialect

_TOTAL = r"(?i)\W*((grand |sub)?totals?|sum|summe|gesamt|totaal|totale|somme)\b[^0-9]*"


def without_footer(dialect: Dialect, rows: int) -> Dialect:
    """Return the dialect, stopping before the last rows. Finding them reads the whole file."""
    if not rows:
        return dialect
    starts: deque[int] = deque(maxlen=rows)
    for block in text_blocks(dialect):
        own = np.r_[0, block.ends[:-1]][~block.skipped]
        starts.extend((block.start + own[-rows:]).tolist())
    return replace(dialect, stop=starts[0] if starts else dialect.start)


def refuse_totals(last: TextBlock) -> None:
    """Refuse a spreadsheet's last row of totals, which would count every value twice."""
    rows = last.raw_rows(np.flatnonzero(~last.skipped)[-50:].tolist())

    def is_total(row: RawRow) -> bool:
        values = (value.strip(last.dialect.quote or "") for value in row.values)
        word, *rest = [value for value in values if value] or [""]
        has_words = any(re.search("[A-DF-Za-df-z]", value) for value in rest)
        return bool(rest) and not has_words and bool(re.fullmatch(_TOTAL, word))

    if rows and is_total(rows[-1]) and not any(map(is_total, rows[:-1])):
        raise DataError(
            f"{last.where(last.rows - 1)}: the last row looks like a total. Pass skipfooter=1 to "
            "leave it out, or skipfooter=0 to read it as data."
        )
