"""The flags that describe a command's input data, and the Dataset that they make."""

import argparse
import re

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


def add_source(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help="a folder, file, glob or URL")
    parser.add_argument("--engine", choices=list(READERS))
    parser.add_argument("--columns", type=listed, help="the columns to keep, as a,b,c")
    parser.add_argument("--dtypes", type=listed, help="types, as zip=str,id=hex")
    parser.add_argument("--version", type=_version, help="of a Delta Lake or Iceberg table")
    csv = parser.add_argument_group("for CSV, where the file leaves it open")
    for name, meaning in _CSV_OPTIONS.items():
        csv.add_argument(f"--{name.replace('_', '-')}", help=meaning)
    csv.add_argument("--names", type=listed, help="column names, as a,b,c")
    csv.add_argument("--header", help="the number of the header's row, or none")
    csv.add_argument("--skiprows", type=_lines, help="lines to pass over: a count, or [1,2] from 0")
    csv.add_argument("--skipfooter", type=int, help="rows to leave out at the end")
    csv.add_argument("--quotechar", help="the quote, or none")
    csv.add_argument("--na-values", type=listed, help="further words for null, as ?,-")
    csv.add_argument("--dayfirst", action=argparse.BooleanOptionalAction, help="as in 31/12/2024")


def listed(text: str) -> list[str]:
    return re.split(r",(?![^\[(]*[\])])", text)  # but not within `datetime64[us, UTC]`


def _version(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _lines(text: str) -> int | list[int]:
    if not re.fullmatch(r"\d+|\[\d+(, ?\d+)*\]", text):
        raise argparse.ArgumentTypeError(f"{text!r} is neither a count nor a list like [1,2]")
    return int(text) if text.isdecimal() else list(map(int, text[1:-1].split(",")))


def dataset_of(options: argparse.Namespace) -> Dataset:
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
