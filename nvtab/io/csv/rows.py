"""Whole rows of a text file, a stretch at a time, and their cells as text."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.csv

from nvtab.backend.cpu.text import find_rows
from nvtab.errors import DataError
from nvtab.io.csv.text_file import TextFile

MAX_ROW_BYTES = 64 << 20
STRETCH_BYTES = 4 << 20

Where = Callable[[int], str]  # names the file and line of a row


@dataclass(frozen=True)
class Layout:
    """How one file is laid out. A name of None marks an empty column at the end."""

    text: TextFile
    separator: str
    quote: str | None
    start: int = 0  # of the first row of data
    names: tuple[str | None, ...] = ()
    is_padded: bool = False  # whether spaces surround the cells
    stop: int = sys.maxsize  # where a footer starts

    @property
    def keeps_blank_rows(self) -> bool:
        """With one column, a blank line is how a null is written."""
        return len(self.names) == 1


@dataclass(frozen=True)
class Stretch:
    layout: Layout
    start: int
    data: bytes
    ends: np.ndarray
    skipped: np.ndarray

    @staticmethod
    def of(layout: Layout, start: int, data: bytes, is_last: bool) -> Stretch:
        """The whole rows at the start of `data`."""
        ends, blank, stray = find_rows(data, layout.separator, layout.quote, is_last)
        if stray >= 0:
            raise DataError(
                f"{layout.text}, line {layout.text.line_at(start + stray)}: a quote opens a cell "
                "and is not closed. If quotes are plain text in this file, pass quotechar=None."
            )
        skipped = np.zeros_like(blank) if layout.keeps_blank_rows else blank
        return Stretch(layout, start, data[: ends[-1] if len(ends) else 0], ends, skipped)

    @property
    def rows(self) -> int:
        return len(self.ends) - int(self.skipped.sum())

    def where(self, row: int) -> str:
        """The file and line of a row, not counting skipped ones."""
        index = np.flatnonzero(~self.skipped)[row]
        line = self.layout.text.line_at(self.start + (int(self.ends[index - 1]) if index else 0))
        return f"{self.layout.text}, line {line}"

    def cells(self, places: Sequence[int]) -> list[pa.Array]:
        """The columns at these places as text, with null for an empty cell."""
        data, text = self.data, self.layout.text
        if self.skipped.any():
            kept = np.repeat(~self.skipped, np.diff(self.ends, prepend=0))
            data = np.frombuffer(data, "uint8")[kept].tobytes()
        encoding = text.encoding_of(data)
        if encoding and (encoding != "utf-8" or text.encoding == "utf-8"):
            data = text.decode(data, encoding).encode()
        return parse(self.layout, data, places, self.rows, self.where)


def parse(
    layout: Layout, data: bytes, places: Sequence[int], rows: int, where: Where
) -> list[pa.Array]:
    """Cells of UTF-8 text that holds just `rows` rows."""
    if not rows or not places:
        return [pa.array([], pa.large_string()) for _ in places]
    names, ragged = [str(place) for place in range(len(layout.names))], []

    def note_ragged(row: pyarrow.csv.InvalidRow) -> str:
        ragged.append(row)
        return "error"

    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=False, block_size=len(data) + 1
            ),
            pyarrow.csv.ParseOptions(
                delimiter=layout.separator,
                quote_char=layout.quote or False,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=note_ragged,
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=[names[place] for place in places],
                column_types={names[place]: pa.large_string() for place in places},
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise DataError(f"{where(0)} or after it: {error}") from None
        raise DataError(
            f"{where(ragged[0].number - 1)}: this row has {ragged[0].actual_columns} cells, but "
            f"{len(names)} are expected: {ragged[0].text[:80]!r}. Mend the row; or, if the file "
            f"is not split by {layout.separator!r}, pass sep=."
        ) from None
    if table.num_rows != rows:
        raise DataError(f"{where(0)} or after it: the quoting leaves unclear where rows end.")
    return [
        column.combine_chunks() if column.num_chunks != 1 else column.chunk(0) for column in table
    ]


def stretches(layout: Layout, size: int = STRETCH_BYTES) -> Generator[Stretch]:
    with layout.text.open() as stream:
        stream.skip_to(layout.start)
        start, rest = layout.start, b""
        while True:
            if len(rest) > MAX_ROW_BYTES:
                raise DataError(
                    f"{layout.text}, line {layout.text.line_at(start)}: this row is longer than "
                    f"the limit of {MAX_ROW_BYTES >> 20} MiB. Is a quote not closed?"
                )
            room = min(MAX_ROW_BYTES + 1 - len(rest), layout.stop - stream.position)
            more = stream.read(min(max(size, len(rest)), room))
            data = rest + more
            stretch = Stretch.of(layout, start, data, is_last=not more)
            rest = data[len(stretch.data) :]
            if stretch.data:
                yield stretch
            if not more:
                return
            start += len(stretch.data)
