"""Decoding the fragments of CSV files into typed columns."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import Backend, Batch, Column
from nvtab.deferred import pc
from nvtab.errors import ColumnError, DataError
from nvtab.io.formats.csv import cells
from nvtab.io.formats.csv.blocks import TextBlock
from nvtab.io.formats.csv.cells import Spelling
from nvtab.io.formats.csv.dialect import Dialect
from nvtab.io.formats.csv.options import CsvOptions
from nvtab.io.formats.csv.parser import parse_columns
from nvtab.io.formats.csv.sampling import cleaned
from nvtab.io.formats.ranges import RangeReader
from nvtab.io.options import ReadOptions
from nvtab.schema import Schema


@dataclass(frozen=True)
class CsvFile:
    """One file: its dialect, and the spelling of the columns that may be read, by their place."""

    dialect: Dialect
    spellings: Mapping[int, Spelling]
    saw_all: bool


@dataclass(frozen=True)
class ByteRange:
    """Where a fragment lies in its file."""

    csv_file: CsvFile
    start: int
    stop: int
    rows: int
    is_plain: bool  # it is UTF-8 and has no rows to skip, so the parser can take it as it is


@dataclass
class CsvDecoder(RangeReader):
    wanted: Schema
    options: ReadOptions
    csv: CsvOptions

    def read(self, handle: ByteRange, max_rows: int, backend: Backend) -> Iterator[Batch]:
        dialect = handle.csv_file.dialect
        data = self.read_range(dialect.text, handle.start, handle.stop)
        places = [i for i, name in enumerate(dialect.names) if name is None or name in self.wanted]

        def block() -> TextBlock:
            return TextBlock.of(dialect, handle.start, data, is_last=True)

        def where(row: int) -> str:
            return block().where(row)

        texts = (
            parse_columns(dialect, data, places, handle.rows, where)
            if handle.is_plain
            else block().cells(places)
        )
        columns = {}
        for place, raw in zip(places, texts, strict=True):
            name, text = dialect.names[place], cleaned(raw, dialect, self.csv)
            spelling = handle.csv_file.spellings.get(place, Spelling(pa.null()))
            try:
                column = self._column(name, text, spelling, backend)
            except cells.BadCell as bad:
                cell = text[bad.row].as_py()
                problem = self._problem(name, spelling, cell)
                raise DataError(f"{where(bad.row)}: {cell!r} {problem}") from None
            if name is not None:
                columns[name] = column
        yield Batch(columns, handle.rows, backend, origin=str(dialect.text))

    def _column(
        self, name: str | None, text: pa.Array, spelling: Spelling, backend: Backend
    ) -> Column:
        if name is None or not self.options.is_hex(name):
            return backend.from_arrow(
                cells.without_numbers(cells.convert(text, spelling), spelling, self.csv)
            )
        try:
            return backend.parse_hex(backend.from_arrow(text))
        except ColumnError:
            text = cells.tidy(text)
        is_hex = pc.match_substring_regex(text, "^(0[xX])?[0-9a-fA-F]{1,16}$")
        if (row := pc.index(is_hex, False).as_py()) >= 0:
            raise cells.BadCell(row)
        return backend.parse_hex(backend.from_arrow(text))

    def _problem(self, name: str | None, spelling: Spelling, cell: str) -> str:
        if name is None:
            return "stands in a column that has no name. Pass names= and header=0."
        if self.options.is_hex(name):
            return f"in column {name!r} is not a hexadecimal id of up to 16 digits."
        reason = (
            "as the other rows or the fit suggest" if spelling.is_inferred else "as dtypes= asks"
        )
        is_fraction = pa.types.is_integer(spelling.dtype) and re.fullmatch(r"[-+\d.,eE]+", cell)
        wider = "float64" if is_fraction and not re.match(r"0\d|\d{16}", cell) else "str"
        spelt = "date_format= if it is a time; " if pa.types.is_temporal(spelling.dtype) else ""
        return (
            f"in column {name!r} cannot be read as {dtypes.type_name(spelling.dtype)}, {reason}. "
            f"Pass {spelt}a type that holds it, such as dtypes={{{name!r}: {wider!r}}}; or "
            f"na_values=[{cell!r:.80}] if it means null."
        )
