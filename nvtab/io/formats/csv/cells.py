"""From cells of text to values. Whatever cannot be read without loss is reported, not guessed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.types as pat

from nvtab import dtypes
from nvtab.backend.cpu.text import first_padded, iso_times, short_integers
from nvtab.deferred import pc, pd
from nvtab.io.formats.csv.options import CsvOptions

# Null among numbers and times. Among text they are words like any other.
NULL_WORDS = (
    *("", "NA", "N/A", "n/a", "na", "#N/A", "#NA", "<NA>", "NaN", "nan", "NAN", "-nan", "-NaN"),
    *("NULL", "null", "Null", "None", "none", "NaT", r"\N"),
)
BLANKS = " \t\xa0\u202f"
ISO = "ISO"


class BadCell(Exception):
    def __init__(self, row: int) -> None:
        self.row = row


@dataclass(frozen=True)
class Spelling:
    """How one column is written.

    `is_inferred` means that nobody asked for this type, so a cell that it would change, such as
    007, is an error. `doubt` says why the column cannot be read without a further option.
    """

    dtype: pa.DataType
    is_inferred: bool = True
    decimal: str = "."
    thousands: str = ""
    time_format: str = ISO
    doubt: str | None = None
    odd_cell: str | None = None  # one of the few that make text of a column of numbers


def grouped_pattern(decimal: str, thousands: str) -> str:
    return rf"^[+-]?[1-9]\d{{0,2}}([{thousands}]\d{{3}})+([{decimal}]\d*)?$"


def without_nulls(cells: pa.Array, words: tuple[str, ...]) -> pa.Array:
    return pc.if_else(pc.is_in(cells, pa.array(words, cells.type)), None, cells)


def without_numbers(values: pa.Array, spelling: Spelling, options: CsvOptions) -> pa.Array:
    """Make nulls of the numbers in `na_values`, however the cells spelt them."""
    is_number = dtypes.family(values.type) == "numbers" and not pat.is_boolean(values.type)
    if not options.na_values or not is_number:
        return values
    as_in_file, as_in_python = replace(spelling, is_inferred=False), Spelling(values.type, False)
    found = (
        _attempt(
            _numbers,
            pa.array([word], pa.large_string()),
            as_in_python if word in options.na_numbers else as_in_file,
        )
        for word in options.na_values
    )
    numbers = pa.chunked_array([each for each in found if each is not None], values.type)
    return pc.if_else(pc.is_in(values, numbers), None, values)


def tidy(cells: pa.Array) -> pa.Array:
    """Strip cells of numbers or times, and make nulls of the words that mean null."""
    return without_nulls(pc.utf8_trim(cells, BLANKS), NULL_WORDS)


def convert(cells: pa.Array, spelling: Spelling) -> pa.Array:
    """Return the values, or raise BadCell for the first cell that does not suit."""
    kind = dtypes.family(spelling.dtype)
    if kind == "text":
        return cells
    reader = _numbers if kind == "numbers" else _times if kind == "times" else _others
    if pat.is_boolean(spelling.dtype):
        reader = _others
    converted = _attempt(reader, cells, spelling)
    if converted is not None:
        return converted
    good, bad = 0, len(cells)  # the first bad cell lies in [good, bad)
    while bad - good > 1:
        middle = (good + bad) // 2
        is_fine = _attempt(reader, cells[good:middle], spelling) is not None
        good, bad = (middle, bad) if is_fine else (good, middle)
    raise BadCell(good)


def _attempt(
    reader: Callable[[pa.Array, Spelling], pa.Array], cells: pa.Array, spelling: Spelling
) -> pa.Array | None:
    try:
        return reader(cells, spelling)
    except (pa.ArrowException, ValueError, OverflowError):
        return None


def _numbers(cells: pa.Array, spelling: Spelling) -> pa.Array:
    if spelling.decimal == "." and not spelling.thousands:
        plain = _attempt(_plain_numbers, cells, spelling)
        if plain is not None:
            return plain
    text = pc.replace_substring(tidy(cells), "\u2212", "-")
    if spelling.thousands:
        grouped = pc.match_substring_regex(
            text, grouped_pattern(spelling.decimal, spelling.thousands)
        )
        text = pc.if_else(
            grouped, pc.replace_substring_regex(text, f"[{spelling.thousands}]", ""), text
        )
    if spelling.decimal != ".":
        if pc.any(pc.match_substring(text, ".")).as_py():
            raise ValueError("a point among decimal commas")
        text = pc.replace_substring(text, spelling.decimal, ".")
    if pat.is_integer(spelling.dtype):
        text = pc.replace_substring_regex(text, r"^\+?(-?\d+)(\.0*)?$", r"\1")
    return _plain_numbers(text, spelling)


def _plain_numbers(text: pa.Array, spelling: Spelling) -> pa.Array:
    if pat.is_signed_integer(spelling.dtype) and (short := short_integers(text)) is not None:
        return short.cast(spelling.dtype)
    if spelling.is_inferred and first_padded(text) >= 0:
        raise ValueError("a leading zero")
    numbers = text.cast(spelling.dtype)
    if pat.is_floating(spelling.dtype):
        large = pc.greater_equal(pc.abs(numbers), 2.0**53)
        if pc.any(large).as_py():
            pairs = zip(
                text.filter(large).to_pylist(), numbers.filter(large).to_pylist(), strict=True
            )
            if any(_is_lost(cell, number, spelling.is_inferred) for cell, number in pairs):
                raise ValueError("digits would be lost")
    return numbers


def _is_lost(cell: str, number: float, is_inferred: bool) -> bool:
    if abs(number) == float("inf"):
        return "inf" not in cell.lower()
    return is_inferred and cell.lstrip("+-").isdigit() and int(cell) != number


def _times(cells: pa.Array, spelling: Spelling) -> pa.Array:
    text, dtype = tidy(cells), spelling.dtype
    if spelling.time_format == ISO:
        zone = getattr(dtype, "tz", None)
        parsed = pa.timestamp(getattr(dtype, "unit", "s"), zone and "UTC")
        times = iso_times(text, parsed, may_drop_utc=not spelling.is_inferred)
    else:
        # Arrow's strptime would take 30 February for 2 March.
        coded = text.dictionary_encode()
        has_zone = "%z" in spelling.time_format.lower()
        distinct = pd.to_datetime(
            coded.dictionary.to_pandas(), format=spelling.time_format, utc=has_zone
        )
        times = pa.array(distinct).take(coded.indices)
    cast = times.cast(dtype)
    if pat.is_date(dtype) and not cast.cast(times.type).equals(times):
        raise ValueError("the time of day would be lost")
    return cast


def _others(cells: pa.Array, spelling: Spelling) -> pa.Array:
    text = tidy(cells)
    if text.null_count == len(text):
        return pa.nulls(len(text), spelling.dtype)
    return text.cast(spelling.dtype)
