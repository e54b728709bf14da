"""Rows at the end of a file that are not data."""

import re
from collections import deque
from dataclasses import replace

import numpy as np

from nvtab.errors import DataError
from nvtab.io.csv.rows import Layout, Stretch, stretches

_TOTAL = r"(?i)\W*((grand |sub)?totals?|sum|summe|gesamt|totaal|totale|somme)\b[^0-9]*"


def without_footer(layout: Layout, rows: int) -> Layout:
    """The layout less its last rows. Finding where they start takes a read of the file."""
    if not rows:
        return layout
    starts: deque[int] = deque(maxlen=rows)
    for stretch in stretches(layout):
        own = np.r_[0, stretch.ends[:-1]][~stretch.skipped]
        starts.extend((stretch.start + own[-rows:]).tolist())
    return replace(layout, stop=starts[0] if starts else layout.start)


def refuse_totals(last: Stretch) -> None:
    """A spreadsheet's row of totals would count every value twice."""
    layout, kept = last.layout, np.flatnonzero(~last.skipped)[-50:]
    edges, quote = np.r_[0, last.ends], layout.quote or ""

    def is_total(index: int) -> bool:
        line = last.data[edges[index] : edges[index + 1]].decode("latin-1")
        cells = [cell.strip().strip(quote) for cell in line.split(layout.separator)]
        word, *rest = [cell for cell in cells if cell] or [""]
        has_words = any(re.search("[A-DF-Za-df-z]", cell) for cell in rest)
        return bool(rest) and not has_words and bool(re.fullmatch(_TOTAL, word))

    if len(kept) and is_total(kept[-1]) and not any(map(is_total, kept[:-1])):
        raise DataError(
            f"{last.where(last.rows - 1)}: the last row looks like a total. Pass skipfooter=1 to "
            "leave it out, or skipfooter=0 to read it as data."
        )
