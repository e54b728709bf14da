"""Advice for a column of the wrong kind that suits the values which it has."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Generator, Iterator

import pyarrow as pa

from nvtab import dtypes, engine
from nvtab.backend import host_backend
from nvtab.backend.columns import flat_values
from nvtab.deferred import pc, pd
from nvtab.engine import Flow, Workers
from nvtab.errors import ColumnError, NvtabError, NvtabWarning
from nvtab.graph.blame import WrongKindError
from nvtab.io.formats.csv import CsvSource
from nvtab.io.formats.csv.cells import tidy
from nvtab.io.formats.csv.inference import share_of_dates

_SAMPLE_VALUES = 10_000
_NUMBER = r"^[+-]?([\d.,' ]*\d\.?([eE][+-]?\d+)?|(?i:inf(inity)?))$"
_DIGIT_FORMATS = (
    "%Y%m%d",
    "%y%m%d%H",
    "%Y%m%d%H",
    "%Y%m%d%H%M",
    "%Y%m%d%H%M%S",
    "%y%m%d%H%M",
    "%Y%m",
    "%y%m%d",
)
# From 1973 to 2128. A count within these bounds in one unit lies outside them in every other.
_EPOCH_SECONDS = (1e8, 5e9)


def with_advice(error: WrongKindError, flow: Flow, workers: Workers, has_lists: bool) -> Exception:
    """Return the error with better advice, if the data has the column and that shows any."""
    advice = None
    with contextlib.suppress(NvtabError), warnings.catch_warnings():
        warnings.simplefilter("ignore", NvtabWarning)
        family = dtypes.family(flow.schema[error.column].dtype)
        with contextlib.closing(_distinct_values(flow, error.column, workers)) as parts:
            if error.wanted == "numbers" and family == "text" and error.is_input:
                advice = _for_numbers(parts, flow, error.column, has_lists)
            elif error.wanted == "times" and family in ("numbers", "text") and error.is_input:
                advice = next((_for_times(v[:_SAMPLE_VALUES], flow) for v, _ in parts), None)
    return ColumnError(str(error).replace(error.advice, advice or error.advice))


def _distinct_values(flow: Flow, name: str, workers: Workers) -> Generator[tuple[pa.Array, str]]:
    """Yield those of each partition that has any, and its files."""
    for batch in engine.iterate(flow, [name], workers):
        values = pc.unique(batch.backend.to_arrow(flat_values(batch[name]))).drop_null()
        if len(values):
            yield values, batch.origin


def _csv_source(flow: Flow) -> CsvSource | None:
    source = getattr(flow, "source", None)
    return source if isinstance(source, CsvSource) else None


def _for_numbers(
    parts: Iterator[tuple[pa.Array, str]], flow: Flow, name: str, has_lists: bool
) -> str | None:
    csv, are_plain = _csv_source(flow), True
    for values, origin in parts:
        if values.type != pa.string():
            return None
        is_number = pc.match_substring_regex(tidy(values), _NUMBER).fill_null(csv is not None)
        others = values.filter(pc.invert(is_number))
        if not len(others):
            are_plain = are_plain and _can_cast(values, pa.float64())
            continue
        cell = others[0].as_py()
        where = csv.locate(name, cell) if csv else origin
        found = f"It holds {cell!r:.80}{f' ({where})' if where else ''}."
        if len(others) == len(values):
            move = "move it to cat_names" if has_lists else "encode it with Categorify"
            return f"{found} If it is categorical, {move}; else make numbers of it in a LambdaOp."
        if csv:
            return f"{found} Mend that cell; or, if it means null, pass na_values=[{cell!r:.80}]."
        coerce = "LambdaOp(lambda column: pd.to_numeric(column, errors='coerce'))"
        return f"{found} Mend that cell; or, if it means null, put {coerce} first."
    if csv:
        return f"If its cells are numbers and not ids, pass dtypes={{{name!r}: 'float64'}}."
    remedy = "put Cast('float64') first" if are_plain else "strip their marks in a LambdaOp"
    return f"If its cells are numbers and not ids, {remedy}."


def _can_cast(values: pa.Array, dtype: pa.DataType) -> bool:
    try:
        host_backend().cast(host_backend().from_arrow(values), dtype)
    except ColumnError:
        return False
    return True


def _for_times(values: pa.Array, flow: Flow) -> str | None:
    first, is_text = values[0].as_py(), dtypes.family(values.type) == "text"
    found = f"Its values, such as {first!r:.80},"
    if not _can_cast(values, pa.float64()):
        for dtype in (
            "datetime64[us, UTC]",
            "datetime64[us]",
            "datetime64[ns, UTC]",
            "datetime64[ns]",
        ):
            if is_text and _can_cast(values, dtypes.to_type(dtype)):
                local = " For local days and hours, name your zone there." if "UTC" in dtype else ""
                return f"{found} are in ISO 8601, so put Cast({dtype!r}) first.{local}"
        if _csv_source(flow):
            return f"{found} need their spelling given with date_format=, in strptime's codes."
        return f"{found} need pd.to_datetime with their format=, in a LambdaOp."
    numbers = values.cast(pa.float64(), safe=False).to_numpy()
    are_whole = _can_cast(values, pa.int64())
    digits = values if is_text or not are_whole else values.cast(pa.int64())
    if fitting := [each for each in _DIGIT_FORMATS if are_whole and _are_dates(digits, each)]:
        others = "".join(f" They would also suit {each!r}." for each in fitting[1:])
        text = "column" if is_text else "column.astype('Int64').astype(str)"
        remedy = f"put LambdaOp(lambda column: pd.to_datetime({text}, format={fitting[0]!r})) first"
        remedy = f"pass date_format={fitting[0]!r}" if _csv_source(flow) else remedy
        return f"{found} look like dates. If they are, {remedy}.{others}"
    # The median, since 0 and -1 often stand for an unknown time.
    usual = float(pd.Series(numbers).median())
    for unit, ticks in dtypes.TIME_UNITS.items():
        if _EPOCH_SECONDS[0] <= usual / ticks <= _EPOCH_SECONDS[1]:
            remedy = f"Cast('datetime64[{unit}]')"
            if is_text or not are_whole:
                parse = f"pd.to_datetime(pd.to_numeric(column), unit={unit!r})"
                remedy = f"LambdaOp(lambda column: {parse})"
            return f"{found} look like counts of {unit} since 1970. If so, put {remedy} first."
    return (
        f"{found} are neither dates nor counts since 1970. Make times of them with pd.to_datetime "
        "and its unit= and origin=, in a LambdaOp."
    )


def _are_dates(digits: pa.Array, spelling: str) -> bool:
    text = digits.cast(pa.string())
    if share_of_dates(text, spelling) < 1:
        return False
    return 1900 <= pd.to_datetime(text.to_pandas(), format=spelling).dt.year.median() <= 2068
