"""What a column holds, judged from a sample of its cells."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import pyarrow as pa

from nvtab import dtypes
from nvtab.deferred import pc, pd
from nvtab.io.formats.csv.cells import ISO, BadCell, Spelling, convert, grouped_pattern, tidy
from nvtab.io.formats.csv.options import CsvOptions

TEXT = Spelling(pa.string())
_SPACERS = " '\xa0\u202f\u2019"
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_DOTTED = r"\d\d?\.\d\d?\.\d{4}"  # the day comes first unless the user says otherwise
# The shape of a date, and its formats; where there are two, the day comes first in the first.
_DATES = {
    r"\d{4}/\d\d?/\d\d?": ["%Y/%m/%d"],
    r"\d{4}-\d\d?-\d\d?": ["%Y-%m-%d"],
    r"\d{4}\.\d\d\.\d\d": ["%Y.%m.%d"],
    _DOTTED: ["%d.%m.%Y", "%m.%d.%Y"],
    r"\d\d?/\d\d?/\d{4}": ["%d/%m/%Y", "%m/%d/%Y"],
    r"\d\d?-\d\d?-\d{4}": ["%d-%m-%Y", "%m-%d-%Y"],
    r"\d\d?/\d\d?/\d\d": ["%d/%m/%y", "%m/%d/%y"],
    r"\d\d?-[A-Za-z]{3}-\d{4}": ["%d-%b-%Y"],
    r"\d\d?-[A-Za-z]{3}-\d\d": ["%d-%b-%y"],
    r"\d\d? [A-Za-z]{3} \d{4}": ["%d %b %Y"],
    r"\d\d? [A-Za-z]{3,9} \d{4}": ["%d %B %Y"],
    r"[A-Za-z]{3} \d\d?, \d{4}": ["%b %d, %Y"],
    r"[A-Za-z]{3,9} \d\d?, \d{4}": ["%B %d, %Y"],
}


def infer(
    samples: Mapping[str, pa.Array], asked: Mapping[str, Any], separator: str, options: CsvOptions
) -> dict[str, Spelling]:
    """Return the spelling of each column of one file. `asked` gives the types already settled."""
    values = {
        name: pc.unique(tidy(pc.unique(cells)).drop_null()) for name, cells in samples.items()
    }
    families = {name: dtypes.family(dtype) for name, dtype in asked.items()}
    marks = {
        name: _decimal_marks(column, options) if families.get(name, "numbers") == "numbers" else ""
        for name, column in values.items()
    }
    # One column that can be read only one way shows how the whole file writes its numbers.
    shown = {mark for mark in marks.values() if len(mark) == 1}
    if options.decimal or options.thousands in (".", ","):
        shown = {options.decimal or {".": ",", ",": "."}[options.thousands or ""]}
    # Where dtypes= names the times, other numbers that could be dates are left as they are.
    may_be_dates = options.date_format and "times" not in families.values()
    numbers = [name for name in values if may_be_dates and marks[name] and name not in asked]
    # Half will do: a bad cell is to be reported, and must not make another column the date.
    dates = [n for n in numbers if share_of_dates(values[n], options.date_format or "") >= 0.5]
    spellings = {}
    for name, column in values.items():
        if name in dates:
            doubt = (
                f"the numbers of {dates} all suit date_format. Say which are times with "
                f"dtypes={{{name!r}: 'datetime64[us]'}}"
            )
            found = Spelling(pa.timestamp("us"), time_format=options.date_format or ISO)
            found = replace(found, doubt=doubt if dates[1:] else None)
        elif marks[name]:
            found = _number_spelling(column, marks[name], shown, separator, options)
        elif not len(column):
            found = Spelling(pa.null(), decimal="," if shown == {","} else ".")
        elif families.get(name) == "text":
            found = TEXT
        elif _all_match(column, "(?i)^(true|false)$"):
            found = Spelling(pa.bool_())
        else:
            found = _time_spelling(column, options)
            if found == TEXT and name not in asked:
                found = replace(TEXT, odd_cell=_odd_cell(column))
        if name in asked:
            if families[name] == "times" and options.date_format and found.dtype == pa.string():
                found = replace(found, time_format=options.date_format)  # to find the bad cell
            found = replace(found, dtype=asked[name], is_inferred=False)
        spellings[name] = found
    return spellings


def share_of_dates(digits: pa.Array, date_format: str) -> float:
    """Return the share of some numbers that are times in a format, with every digit it writes."""
    text = digits.to_pandas()
    try:
        times = pd.to_datetime(text, format=date_format, errors="coerce")
    except ValueError:
        return 0.0
    return float((times.dt.strftime(date_format) == text).mean())


def _all_match(values: pa.Array, pattern: str) -> bool:
    first = pc.match_substring_regex(values[:1], pattern)[0].as_py()
    return first and pc.all(pc.match_substring_regex(values, pattern)).as_py()


def _any_match(values: pa.Array, pattern: str) -> bool:
    return pc.any(pc.match_substring_regex(values, pattern)).as_py()


def _odd_cell(values: pa.Array) -> str | None:
    odd = values.filter(pc.invert(pc.match_substring_regex(values, r"^[+-]?\d+([.,]\d+)*$")))
    are_ids = _any_match(values, r"^0\d")
    return odd[0].as_py() if 0 < len(odd) <= len(values) // 8 and not are_ids else None


def _thousands(decimal: str, options: CsvOptions) -> str:
    return options.thousands or {".": ",", ",": "."}[decimal] + _SPACERS


def _decimal_marks(values: pa.Array, options: CsvOptions) -> str:
    """Return the decimal marks with which every value is a number."""
    marks = ""
    for mark in options.decimal or ".," if len(values) else "":
        digits = rf"(\d+[{mark}]?\d*|[{mark}]\d+)([eE][+-]?\d{{1,3}})?"
        plain = rf"^[+\-\x{{2212}}]?({digits}|(?i:inf(inity)?))$"
        if mark != options.thousands:
            grouped = grouped_pattern(mark, _thousands(mark, options))
            marks += mark if _all_match(values, f"{plain}|{grouped}") else ""
    return marks


def _number_spelling(
    values: pa.Array, marks: str, shown: set[str], separator: str, options: CsvOptions
) -> Spelling:
    doubt = None
    if len(marks) == 1:
        mark = marks
        if mark == "," and "." in shown and not options.decimal:
            return TEXT  # beside decimal points, 1,2 is more likely a list than a number
    elif len(shown) == 1:
        (mark,) = shown
    else:
        mark, unclear = (
            ".",
            values.filter(pc.match_substring_regex(values, "[.,]" if separator == ";" else ",")),
        )
        if len(unclear):
            doubt = (
                f"{unclear[0].as_py()!r} may have decimals or thousands. Say which with "
                "decimal='.' or decimal=','"
            )
    thousands = _thousands(mark, options)
    is_grouped = options.thousands or _any_match(values, grouped_pattern(mark, thousands))
    spelling = Spelling(pa.int64(), True, mark, thousands if is_grouped else "", doubt=doubt)
    lengths = pc.min_max(pc.utf8_length(values)).as_py()
    is_hex = lengths["min"] == lengths["max"] > 5 and _all_match(values, r"^\d+([eE]\d+)?$")
    if is_hex and _any_match(values, "[eE]"):
        return replace(spelling, dtype=pa.string())
    # 260.0 is a float as its writer had it, unless being one would cost an id its digits.
    is_float = _any_match(values, f"[{mark}eEiI]")
    is_long = _any_match(values, rf"^[+-]?\d{{16,}}([{mark}]0*)?$")
    integers = [pa.int64(), pa.uint64()] if is_long or not is_float else []
    types = [*integers, pa.float64()] if is_float else integers
    suited = (each for each in (replace(spelling, dtype=t) for t in types) if _suits(values, each))
    return next(suited, replace(spelling, dtype=pa.string()))


def _suits(values: pa.Array, spelling: Spelling) -> bool:
    try:
        convert(values[:1], spelling)
        convert(values, spelling)
    except BadCell:
        return False
    return True


def _time_spelling(values: pa.Array, options: CsvOptions) -> Spelling:
    def spelt(time_format: str, unit: str = "us", zone: str | None = None) -> Spelling:
        zone = "UTC" if "%z" in time_format.lower() else zone
        return Spelling(pa.timestamp(unit, zone), time_format=time_format)

    if options.date_format and _suits(values, spelt(options.date_format)):
        return spelt(options.date_format)
    if _all_match(values, r"^\d{4}-\d\d-\d\d"):
        for unit, zone in product(("us", "ns"), (None, "UTC")):
            if _suits(values, spelt(ISO, unit, zone)):
                return spelt(ISO, unit, zone)
    for shape, dates in _DATES.items():
        if not _all_match(values, f"^{shape}( |$)"):
            continue
        if len(dates) == 2 and (options.dayfirst is not None or shape == _DOTTED):
            dates = (
                dates[1:] if options.dayfirst is not None and not options.dayfirst else dates[:1]
            )
        fits = [
            spelt(d + clock) for d in dates for clock in _CLOCKS if _suits(values, spelt(d + clock))
        ]
        if len(fits) > 1:
            example = values[0].as_py()
            doubt = f"{example!r} may have the day or the month first. Say which with dayfirst="
            return replace(fits[0], doubt=doubt)
        if fits:
            return fits[0]
    return TEXT
