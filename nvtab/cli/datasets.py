"""`nvtab inspect`, `nvtab validate` and `nvtab convert`."""

import argparse
import json
import math
from typing import Any

from nvtab.cli.source import add_source, dataset_of
from nvtab.dataset import Dataset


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
    _show(dataset_of(options).inspect(), options.json)


def _validate(options: argparse.Namespace) -> int:
    report = Dataset(options.path).validate_dataset(add_metadata=options.add_metadata)
    _show(report, options.json)
    return 0 if report else 1


def _convert(options: argparse.Namespace) -> None:
    written = dataset_of(options).regenerate_dataset(
        options.destination,
        row_group_size=options.row_group_size,
        file_size=options.file_size,
        overwrite=options.overwrite,
    )
    print(f"Wrote {written.num_rows:,} rows to {options.destination}.")
