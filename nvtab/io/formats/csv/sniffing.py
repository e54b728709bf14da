"""Finding a file's separator and header from its first rows."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from nvtab.errors import ArgumentError, DataError
from nvtab.io.formats.csv.blocks import RawRow, text_blocks
from nvtab.io.formats.csv.cells import NULL_WORDS
from nvtab.io.formats.csv.dialect import UNIT_SEPARATOR, Dialect
from nvtab.io.formats.csv.footer import without_footer
from nvtab.io.formats.csv.options import CsvOptions
from nvtab.io.formats.text_file import TextFile
from nvtab.io.schemas import MAX_COLUMNS

# Rarest in ordinary text first, which settles a tie.
_SEPARATORS = "\x01\t;|,"
_NO_SEPARATOR = UNIT_SEPARATOR
_HEAD_ROWS = 200
_HEAD_BYTES = 1 << 18
_NUMBER = re.compile(r"[+-]?[0-9.,]*[0-9]([eE][+-]?[0-9]+)?")


def match_key(name: str) -> str:
    """Return a key that is equal for names that differ only in case or spacing."""
    return re.sub(r"[\s_]+", "", name).casefold()


def sniff_dialect(text: TextFile, options: CsvOptions) -> Dialect:
    start, declared = _preamble(text, options)
    unsplit = Dialect(text, "", options.quotechar, start, escape=options.escapechar)
    dialect, rows = _split(unsplit, options.sep or declared, options)
    rows = _without_listed(text, rows, options)
    if options.names is not None and options.header in ("infer", None):
        names = options.names
        repeats_names = rows and [*map(match_key, rows[0].values)] == [*map(match_key, names)]
        header = 0 if repeats_names and options.header else None
    elif not rows:
        raise DataError(f"{text} is empty: it has no header. Pass names= to read it as no rows.")
    else:
        header = _header_row(text, rows) if options.header == "infer" else options.header  # type: ignore[assignment]
    if header is not None and header >= len(rows):
        raise DataError(f"{text} has no row {header} to take as its header.")
    body = rows if header is None else rows[header + 1 :]
    count = _usual_count(body) if body else len(options.names or rows[-1].cells)
    if header is not None and len(rows[header].cells) > count and rows[header].width > count:
        count = len(rows[header].cells)  # the short rows are reported when they are read
    given = options.names or (rows[header].values if header is not None else map(str, range(count)))
    dialect = replace(
        dialect,
        start=_data_start(text, start, None if header is None else rows[header], body, options),
        names=_names(text, list(given), count, body, options.names is not None),
        is_padded=_is_padded(dialect, rows[header or 0 :]),
    )
    if options.header == "infer" and header is not None:
        _refuse_units(text, body, options)
    return without_footer(dialect, options.skipfooter or 0)


def _preamble(text: TextFile, options: CsvOptions) -> tuple[int, str | None]:
    """Return where the table starts, after any skipped lines and Excel's `sep=`, and that sep."""
    with text.open() as stream:
        start = 3 if stream.read(3) == b"\xef\xbb\xbf" else 0
    left = _leading(options.skiprows)
    for block in text_blocks(Dialect(text, _NO_SEPARATOR, None, start), _HEAD_BYTES):
        if left < len(block.ends):
            skipped = int(block.ends[left - 1]) if left else 0
            declared = re.match(rb'"?sep=([^\r\n"])"?(\r\n|\r|\n)', block.data[skipped:][:16])
            if declared:
                return start + skipped + declared.end(), declared[1].decode()
            return start + skipped, None
        left, start = left - len(block.ends), start + len(block.data)
    return start, None


def _leading(skipped: int | tuple[int, ...]) -> int:
    """Return how many lines at the very top are skipped."""
    if isinstance(skipped, int):
        return skipped
    return sum(line == index for index, line in enumerate(skipped))


def _listed(options: CsvOptions) -> tuple[int, ...]:
    """Return the skipped lines that lie further down, counted from 1."""
    lines = options.skiprows
    return () if isinstance(lines, int) else tuple(n + 1 for n in lines[_leading(lines) :])


def _without_listed(text: TextFile, rows: list[RawRow], options: CsvOptions) -> list[RawRow]:
    listed = _listed(options)
    return [row for row in rows if not listed or text.line_at(row.start) not in listed]


def _data_start(
    text: TextFile, start: int, header: RawRow | None, body: Sequence[RawRow], options: CsvOptions
) -> int:
    if not (listed := _listed(options)):
        return start if header is None else header.stop
    if not body or listed[-1] > text.line_at(body[0].start):
        raise ArgumentError(
            f"skiprows can pass over only lines above the first row of data in {text}. "
            "To drop other rows, use filters= or skipfooter=."
        )
    return body[0].start


def _refuse_units(text: TextFile, body: Sequence[RawRow], options: CsvOptions) -> None:
    """Refuse a row of units, which would turn every column of numbers into text."""
    nulls = {*NULL_WORDS, *options.na_values}
    columns = zip(
        *(row.values for row in body if len(row.cells) == len(body[0].cells)), strict=True
    )
    tops = [
        top
        for top, *rest in columns
        if set(rest) - nulls and all(map(_NUMBER.fullmatch, set(rest) - nulls))
    ]
    words = [top for top in tops if top not in nulls]
    if len(body) <= 2 or not words or any(map(_NUMBER.fullmatch, words)):
        return
    # One word alone may be a bad cell in a row of data, unless the row holds nothing else.
    others = [value for value in body[0].values if value not in words]
    if len(words) > 1 or (len(others) > 1 and not any(others)):
        line = text.line_at(body[0].start)
        raise DataError(
            f"{text}, line {line}: {words[:6]} stand above columns of numbers, like units. Pass "
            f"skiprows=[{line - 1}] to pass over this row, na_values= if they mean null, or "
            "header=0 to read it as data."
        )


def _head(dialect: Dialect) -> list[RawRow]:
    """Return the first rows that are not blank."""
    rows: list[RawRow] = []
    for block in text_blocks(dialect, _HEAD_BYTES):
        rows += block.raw_rows((~block.skipped).nonzero()[0][: _HEAD_ROWS - len(rows)].tolist())
        enough = len(rows) >= 10 or block.start - dialect.start > 16 * _HEAD_BYTES
        if enough and len(rows) >= 2:
            break
    return rows


def _usual_count(rows: Sequence[RawRow]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda count: (counts[count], count))


def _split(
    dialect: Dialect, given: str | None, options: CsvOptions
) -> tuple[Dialect, list[RawRow]]:
    """Return the dialect with the separator that splits the most rows alike, and those rows."""
    if given:
        dialect = replace(dialect, separator=given)
        return dialect, _head(dialect)
    whole = replace(dialect, separator=_NO_SEPARATOR, quote=None)
    lines = "".join(row.line for row in _head(whole))
    scored, failures = [], {}
    for separator in (each for each in _SEPARATORS if each in lines):
        try:
            rows = _head(replace(dialect, separator=separator))
        except DataError as error:  # which is the file's fault only if this is its separator
            failures[separator] = error
            rows = _head(replace(dialect, separator=separator, quote=None))
        count = _usual_count(rows) if rows else 1
        share = sum(len(row.cells) == count for row in rows) / max(len(rows), 1)
        if count > 1 and (share > 0.5 or len(rows[0].cells) > 1 or len(rows) < 5):
            fits_names = options.names is not None and count == len(options.names)
            scored.append(((fits_names, share, separator not in failures), separator, rows))
        elif rows and len(rows[0].cells) > 1 and separator in ",\t":
            scored.append(((False, 0.0, separator not in failures), separator, rows))
    if not scored or (options.names is not None and len(options.names) == 1):
        return _split(dialect, _NO_SEPARATOR, options)
    top = max(score for score, _, _ in scored)
    best = [(separator, rows) for score, separator, rows in scored if score == top]
    if best[0][0] in failures:
        raise failures[best[0][0]]
    if len(best) > 1 and best[0][0] in ";|":
        raise DataError(
            f"{dialect.text} splits evenly at both {best[0][0]!r} and {best[1][0]!r}. "
            "Say which is its separator with sep=."
        )
    return replace(dialect, separator=best[0][0]), best[0][1]


def _header_row(text: TextFile, rows: Sequence[RawRow]) -> int:
    """Return the first row that is no title. Data is never taken for a header."""
    count = _usual_count(rows)
    width = max(row.width for row in rows if len(row.cells) == count)

    def is_title(row: RawRow) -> bool:
        if row.cells[0].startswith("#") and len(row.cells) != count:
            return True
        return row.width < width and (row.width <= max(width // 2, 1) or len(row.cells) < width - 1)

    index = next((i for i, row in enumerate(rows) if not is_title(row)), 0)
    header, body = rows[index], rows[index + 1 :]
    columns = list(zip(*(row.values for row in body if len(row.cells) == count), strict=True))
    pairs = list(zip(header.values, columns, strict=False))
    over_numbers = [
        name
        for name, values in pairs
        if name and any(values) and all(_NUMBER.fullmatch(value) for value in values if value)
    ]
    numbered = [value for value in header.values if value]
    is_data = bool(over_numbers) and all(map(_NUMBER.fullmatch, over_numbers))
    if is_data and numbered == [str(i) for i in range(len(numbered))] and len(numbered) > 1:
        is_data = False  # the names that pandas gives to unnamed columns
    if index and not over_numbers and not is_data:
        lone_word = index == 1 and " " not in rows[0].values[0] and rows[0].stop == header.start
        is_data = lone_word or any(name in values for name, values in pairs if name)
    if is_data:
        raise DataError(
            f"{text}, line {text.line_at(header.start)}: {header.values[:6]} looks like data, not "
            "like a header. Pass names=[...] if the file has none, or header=0 if its first row "
            "is one; sep= and skiprows= may be needed too."
        )
    return index


def _names(
    text: TextFile, names: list[str], count: int, body: Sequence[RawRow], were_given: bool
) -> tuple[str | None, ...]:
    if len(names) > MAX_COLUMNS:
        raise DataError(f"{text} has more than the limit of {MAX_COLUMNS:,} columns.")
    named = max((i + 1 for i, name in enumerate(names) if name), default=0)
    filled = max((row.width for row in body if len(row.cells) == count), default=0)
    if named > count or (filled > len(names) and body):
        giver = "names=" if were_given else "its header"
        raise DataError(
            f"{text} has rows of {count} cells, but {giver} has {named} names. Pass the right "
            "names=, with header=0 if they replace a header; or skiprows= to pass over a title."
        )
    kept = [name or f"Unnamed: {i}" for i, name in enumerate(names[: max(named, filled)])]
    for name, times in Counter(kept).items():
        if times > 1:
            raise DataError(f"{text} has two columns named {name!r}. Pass names= and header=0.")
    return (*kept, *[None] * (count - len(kept)))


def _is_padded(dialect: Dialect, rows: Sequence[RawRow]) -> bool:
    """Return whether the file was typed as `a, b` or set out in columns."""

    def is_spaced(row: RawRow) -> bool:
        quoted = list(_were_quoted(row, dialect))
        return all(
            left.endswith(" ") or right.startswith(" ") or not right or is_quoted
            for (left, right), is_quoted in zip(pairwise(row.cells), quoted[1:], strict=True)
        ) and any(
            cell != cell.strip() and not is_quoted
            for cell, is_quoted in zip(row.cells, quoted, strict=True)
        )

    rows = [row for row in rows if len(row.cells) > 1]
    return len(rows) > 1 and all(map(is_spaced, rows[1:]))


def _were_quoted(row: RawRow, dialect: Dialect) -> Iterator[bool]:
    """Yield for each cell whether it stood in quotes, which the parser does not tell."""
    start, quote = 0, dialect.quote
    for cell in row.cells:
        is_quoted = quote is not None and row.line.startswith(quote, start)
        yield is_quoted
        start += (
            len(cell)
            + len(dialect.separator)
            + (2 + cell.count(quote) if quote and is_quoted else 0)
        )
