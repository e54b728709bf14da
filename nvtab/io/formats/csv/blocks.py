"""A text file as blocks of whole rows."""

from __future__ import annotations

import re
from collections.abc import Generator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nvtab.backend.cpu.text import find_rows
from nvtab.errors import DataError
from nvtab.io.formats.csv.dialect import Dialect
from nvtab.io.formats.csv.parser import parse_columns, parse_lines

MAX_ROW_BYTES = 64 << 20
BLOCK_BYTES = 4 << 20


@dataclass(frozen=True)
class RawRow:
    """A row's place in the file, its text, and its cells."""

    start: int
    stop: int
    line: str
    cells: Sequence[str]

    @property
    def values(self) -> list[str]:
        return [cell.strip() for cell in self.cells]

    @property
    def width(self) -> int:
        """The number of cells up to the last that is not empty."""
        return max((i + 1 for i, value in enumerate(self.values) if value), default=0)


@dataclass(frozen=True)
class TextBlock:
    """Whole rows from byte `start` on, where each ends, and which of them are blank."""

    dialect: Dialect
    start: int
    data: bytes
    ends: np.ndarray
    skipped: np.ndarray

    @staticmethod
    def of(dialect: Dialect, start: int, data: bytes, is_last: bool) -> TextBlock:
        """Return the whole rows at the start of `data`."""
        ends, blank, stray = find_rows(
            _masked(dialect, data),
            dialect.delimiter,
            dialect.quote,
            is_last,
            len(dialect.names) != 1,
        )
        if stray >= 0:
            raise DataError(
                f"{dialect.text}, line {dialect.text.line_at(start + stray)}: a quote opens a cell "
                "and is not closed at the cell's end. If quotes within cells follow a backslash, "
                r"as in Spark's files, pass escapechar='\\'. If quotes are plain text in this "
                "file, pass quotechar=None."
            )
        skipped = np.zeros_like(blank) if dialect.keeps_blank_rows else blank
        return TextBlock(dialect, start, data[: ends[-1] if len(ends) else 0], ends, skipped)

    @property
    def rows(self) -> int:
        return len(self.ends) - int(self.skipped.sum())

    def where(self, row: int) -> str:
        """Return the file and line of a row, not counting skipped ones."""
        index = np.flatnonzero(~self.skipped)[row]
        line = self.dialect.text.line_at(self.start + (int(self.ends[index - 1]) if index else 0))
        return f"{self.dialect.text}, line {line}"

    def cells(self, places: Sequence[int]) -> list[pa.Array]:
        """Return the columns at these places as text, with null for an empty cell."""
        data = self.data
        if self.skipped.any():
            kept = np.repeat(~self.skipped, np.diff(self.ends, prepend=0))
            data = np.frombuffer(data, "uint8")[kept].tobytes()
        text = self.dialect.text
        encoding = text.encoding_of(data)
        if encoding and (encoding != "utf-8" or text.encoding == "utf-8"):
            data = text.decode(data, encoding).encode()
        return parse_columns(self.dialect, data, places, self.rows, self.where)

    def raw_rows(self, indices: Sequence[int]) -> list[RawRow]:
        """Return these rows, which need not have equally many cells."""
        edges, text = [0, *self.ends.tolist()], self.dialect.text
        encoding = text.encoding_of(self.data)
        lines = [
            text.decode(self.data[edges[i] : edges[i + 1]].rstrip(b"\r\n"), encoding)
            for i in indices
        ]
        return [
            RawRow(self.start + edges[i], self.start + edges[i + 1], line, cells)
            for i, line, cells in zip(indices, lines, parse_lines(self.dialect, lines), strict=True)
        ]


def _masked(dialect: Dialect, data: bytes) -> bytes:
    """Return equally long text whose rows end alike, with no long separator and no escape."""
    if len(dialect.separator) > 1:
        data = data.replace(
            dialect.separator.encode(), dialect.delimiter.encode() * len(dialect.separator)
        )
    return re.sub(dialect.escaped, b"__", data) if dialect.escape else data


def text_blocks(dialect: Dialect, size: int = BLOCK_BYTES) -> Generator[TextBlock]:
    with dialect.text.open() as stream:
        stream.skip_to(dialect.start)
        start, rest = dialect.start, b""
        while True:
            if len(rest) > MAX_ROW_BYTES:
                raise DataError(
                    f"{dialect.text}, line {dialect.text.line_at(start)}: this row is longer than "
                    f"the limit of {MAX_ROW_BYTES >> 20} MiB. Is a quote not closed?"
                )
            room = min(MAX_ROW_BYTES + 1 - len(rest), dialect.stop - stream.position)
            more = stream.read(min(max(size, len(rest)), room))
            data = rest + more
            block = TextBlock.of(dialect, start, data, is_last=not more)
            rest = data[len(block.data) :]
            if block.data:
                yield block
            if not more:
                return
            start += len(block.data)
