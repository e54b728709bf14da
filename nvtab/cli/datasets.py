"""`nvtab inspect`, `nvtab validate` and `nvtab convert`."""

import argparse
import json
import math
import re
from typing import Any

from nvtab.dataset import Dataset
from nvtab.errors import ArgumentError
from nvtab.io.formats import READERS

_CSV_OPTIONS = {
    "sep": "the separator; \\t for a tab",
    "escapechar": "what stands before a quote within a cell, such as a backslash",
    "encoding": "such as utf-8 or cp1251",
    "decimal": "the decimal mark, . or ,",
    "thousands": "the mark between thousands",
    "date_format": "such as %%d/%%m/%%Y",
}


def register(commands: Any) -> None:
    inspect = commands.add_parser("inspect", help="print types, nulls, ranges and cardinalities")
    add_source(inspect)
    inspect.set_defaults(run=_inspect)

    validate = commands.add_parser("validate", help="report how parquet files differ")
    validate.add_argument("path", help="a folder, file, glob or URL")
    validate.add_argument("--add-metadata", action="store_true", help="write _metadata")
    validate.set_defaults(run=_validate)
    for parser in (inspect, validate):
        parser.add_argument("--json", action="store_true", help="print JSON instead of a table")

    convert = commands.add_parser("convert", help="rewrite data as evenly sized parquet")
    add_source(convert)
    convert.add_argument("destination", help="a folder or URL")
    convert.add_argument("--row-group-size", default="128MB", help="in memory (%(default)s)")
    convert.add_argument("--file-size", default="1GB", help="in memory (%(default)s)")
    convert.add_argument("--overwrite", action="store_true", help="replace the data that is there")
    convert.set_defaults(run=_convert)


def add_source(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help="a folder, file, glob or URL")
    parser.add_argument("--engine", choices=list(READERS))
    parser.add_argument("--columns", type=_listed, help="the columns to keep, as a,b,c")
    parser.add_argument("--dtypes", type=_listed, help="types, as zip=str,id=hex")
    parser.add_argument("--version", type=_version, help="of a Delta Lake or Iceberg table")
    csv = parser.add_argument_group("for CSV, where the file leaves it open")
    for name, meaning in _CSV_OPTIONS.items():
        csv.add_argument(f"--{name.replace('_', '-')}", help=meaning)
    csv.add_argument("--names", type=_listed, help="column names, as a,b,c")
    csv.add_argument("--header", help="the number of the header's row, or none")
    csv.add_argument("--skiprows", type=_lines, help="lines to pass over: a count, or [1,2] from 0")
    csv.add_argument("--skipfooter", type=int, help="rows to leave out at the end")
    csv.add_argument("--quotechar", help="the quote, or none")
    csv.add_argument("--na-values", type=_listed, help="further words for null, as ?,-")
    csv.add_argument("--dayfirst", action=argparse.BooleanOptionalAction, help="as in 31/12/2024")


def _listed(text: str) -> list[str]:
    return re.split(r",(?![^\[(]*[\])])", text)  # but not within `datetime64[us, UTC]`


def _version(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _lines(text: str) -> int | list[int]:
    if not re.fullmatch(r"\d+|\[\d+(, ?\d+)*\]", text):
        raise argparse.ArgumentTypeError(f"{text!r} is neither a count nor a list like [1,2]")
    return int(text) if text.isdecimal() else list(map(int, text[1:-1].split(",")))


def source(options: argparse.Namespace) -> Dataset:
    names = [
        *_CSV_OPTIONS,
        "columns",
        "names",
        "header",
        "version",
        "skiprows",
        "skipfooter",
        "quotechar",
        "na_values",
        "dayfirst",
    ]
    given = {name: value for name in names if (value := getattr(options, name)) is not None}
    for name in given.keys() & {"header", "quotechar"}:
        is_row = name == "header" and given[name].isdigit()
        given[name] = (
            None if given[name].lower() == "none" else int(given[name]) if is_row else given[name]
        )
    if not all("=" in pair for pair in options.dtypes or ()):
        raise ArgumentError("--dtypes must look like zip=str,id=hex.")
    types = dict(
        re.split(r"=(?=[^=]*(?:, tz=.*)?$)", pair, maxsplit=1) for pair in options.dtypes or ()
    )
    return Dataset(options.path, options.engine, dtypes=types, **given)


def _strict(value: Any) -> Any:
    """JSON has no infinity, times or bytes, so those become text."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_strict, value))
    is_finite = isinstance(value, float) and math.isfinite(value)
    return value if is_finite or isinstance(value, int | str | None) else str(value)


def _show(report: Any, as_json: bool) -> None:
    print(json.dumps(_strict(report.to_dict()), indent=2) if as_json else report)


def _inspect(options: argparse.Namespace) -> None:
    _show(source(options).inspect(), options.json)


def _validate(options: argparse.Namespace) -> int:
    report = Dataset(options.path).validate_dataset(add_metadata=options.add_metadata)
    _show(report, options.json)
    return 0 if report else 1


def _convert(options: argparse.Namespace) -> None:
    written = source(options).regenerate_dataset(
        options.destination,
        row_group_size=options.row_group_size,
        file_size=options.file_size,
        overwrite=options.overwrite,
    )
    print(f"Wrote {written.num_rows:,} rows to {options.destination}.")
