"""`nvtab transform` and `nvtab explain`."""

import argparse
from typing import Any

from nvtab.cli import datasets
from nvtab.io import Shuffle
from nvtab.workflow import Workflow


def register(commands: Any) -> None:
    transform = commands.add_parser("transform", help="apply a saved workflow, and write parquet")
    explain = commands.add_parser("explain", help="print a saved workflow's passes and outputs")
    for parser, run in ((transform, _transform), (explain, _explain)):
        parser.add_argument("workflow", help="its folder or URL")
        parser.add_argument("--allow-pickle", action="store_true", help="run the code saved in it")
        parser.set_defaults(run=run)
    datasets.add_source(transform)
    transform.add_argument("destination", help="a folder or URL")
    transform.add_argument("--shuffle", type=str.upper, choices=list(Shuffle.__members__))
    transform.add_argument("--output-files", type=int, help="how many files to write")
    transform.add_argument(
        "--overwrite", action="store_true", help="replace the data that is there"
    )


def _transform(options: argparse.Namespace) -> None:
    written = Workflow.load(options.workflow, allow_pickle=options.allow_pickle).apply(
        datasets.source(options),
        record_stats=False,
        output_path=options.destination,
        shuffle=options.shuffle,
        output_files=options.output_files,
        overwrite=options.overwrite,
    )
    print(f"Wrote {written.num_rows:,} rows to {options.destination}.")


def _explain(options: argparse.Namespace) -> None:
    workflow = Workflow.load(options.workflow, allow_pickle=options.allow_pickle)
    print(workflow.explain())
    if workflow.output_schema is not None:
        print(f"\nOutput: {workflow.output_schema!r}")
