"""Splitting rows into cells. pyarrow does all of it, for a header as for the data."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.csv

from nvtab.deferred import pc
from nvtab.errors import DataError
from nvtab.io.formats.csv.dialect import Dialect
from nvtab.io.schemas import MAX_COLUMNS

Where = Callable[[int], str]  # names the file and line of a row


def parse_columns(
    dialect: Dialect, data: bytes, places: Sequence[int], rows: int, where: Where
) -> list[pa.Array]:
    """Return the columns at these places of UTF-8 text that holds just `rows` rows."""
    if not rows or not places:
        return [pa.array([], pa.large_string()) for _ in places]
    ragged: list[pyarrow.csv.InvalidRow] = []

    def refuse(row: pyarrow.csv.InvalidRow) -> str:
        ragged.append(row)
        return "error"

    try:
        table = _read(dialect, data, len(dialect.names), places, refuse)
    except pa.ArrowInvalid as error:
        if not ragged:
            raise DataError(f"{where(0)} or after it: {error}") from None
        text = ragged[0].text.replace(dialect.delimiter, dialect.separator)
        raise DataError(
            f"{where(ragged[0].number - 1)}: this row has {ragged[0].actual_columns} cells, but "
            f"{len(dialect.names)} are expected: {text[:80]!r}. Mend the row; or, if "
            f"the file is not split by {dialect.separator!r}, pass sep=."
        ) from None
    if table.num_rows != rows:
        raise DataError(f"{where(0)} or after it: the quoting leaves unclear where rows end.")
    return [
        column.combine_chunks() if column.num_chunks != 1 else column.chunk(0) for column in table
    ]


def parse_lines(dialect: Dialect, lines: Sequence[str]) -> list[list[str]]:
    """Return the cells of each row. Rows with equally many are parsed together."""
    counts = [1] * len(lines)

    def note_count(row: pyarrow.csv.InvalidRow) -> str:
        counts[row.number - 1] = row.actual_columns
        return "skip"

    def read(numbers: Sequence[int], count: int, on_ragged: Any = None) -> pa.Table:
        # The parser would drop a byte order mark from the start of its input.
        data = "".join(["\ufeff", *(f"{lines[number]}\r\n" for number in numbers)]).encode()
        try:
            return _read(dialect, data, count, range(count), on_ragged)
        except pa.ArrowInvalid as error:
            raise DataError(f"{dialect.text}: {error}") from None

    if lines:
        read(range(len(lines)), 1, note_count)
    cells: list[list[str]] = [[] for _ in lines]
    for count in set(counts):
        if count > MAX_COLUMNS:
            raise DataError(f"{dialect.text} has more than the limit of {MAX_COLUMNS:,} columns.")
        numbers = [number for number, own in enumerate(counts) if own == count]
        columns = (column.to_pylist() for column in read(numbers, count))
        for number, *row in zip(numbers, *columns, strict=True):
            cells[number] = [cell or "" for cell in row]
    return cells


def _read(
    dialect: Dialect, data: bytes, count: int, places: Sequence[int], on_ragged: Any
) -> pa.Table:
    """Parse rows of `count` cells as text. `on_ragged` is told of each row that has not so many."""
    names = [str(place) for place in range(count)]
    data = _for_parser(dialect, data)
    # One block for all the data: smaller ones are no quicker.
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.delimiter,
            quote_char=dialect.quote or False,
            escape_char=dialect.escape or False,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_ragged,
        ),
        pyarrow.csv.ConvertOptions(
            include_columns=[names[place] for place in places],
            column_types={names[place]: pa.large_string() for place in places},
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,
        ),
    )
    if dialect.delimiter == dialect.separator:
        return table
    quoted = (pc.replace_substring(cells, dialect.delimiter, dialect.separator) for cells in table)
    return pa.table(list(quoted), table.column_names)


def _for_parser(dialect: Dialect, data: bytes) -> bytes:
    if dialect.delimiter != dialect.separator:
        if dialect.delimiter.encode() in data:
            raise DataError(
                f"{dialect.text} holds the character {dialect.delimiter!r}, so it can be read only "
                "with a separator of one character."
            )
        data = data.replace(dialect.separator.encode(), dialect.delimiter.encode())
    if dialect.escape is None:
        return data
    # The parser would drop an escape that escapes nothing, as in `C:\temp` or `\N`.
    lone = re.escape(dialect.escape).encode()
    return re.sub(b"(" + dialect.escaped + b")|(" + lone + b")", rb"\1\2\2", data)
