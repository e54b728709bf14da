"""`nvtab fit`, `nvtab transform` and `nvtab explain`."""

import argparse
from typing import Any

from nvtab.cli import own_code
from nvtab.cli.source import add_source, dataset_of
from nvtab.dataset import Dataset
from nvtab.errors import ArgumentError, OutputExistsError
from nvtab.io import Shuffle
from nvtab.schema import Schema
from nvtab.workflow import Workflow
from nvtab.workflow.partial_fit import classes_in, no_such_op
from nvtab.workflow.saved import document
from nvtab.workflow.saved.store import Store


def register(commands: Any) -> None:
    fit = commands.add_parser("fit", help="fit a saved workflow, or add data to its fit")
    transform = commands.add_parser("transform", help="apply a saved workflow, and write parquet")
    explain = commands.add_parser("explain", help="print a saved workflow's passes and outputs")
    for parser, run in ((fit, _fit), (transform, _transform), (explain, _explain)):
        parser.add_argument("workflow", help="its folder or URL")
        own_code.add_for_workflow(parser)
        parser.set_defaults(run=run)
    add_source(fit)
    fit.add_argument("destination", help="for the fitted workflow; it may be the first folder")
    fit.add_argument("--partial", action="store_true", help="add to the fit, and keep its ids")
    fit.add_argument(
        "--freeze",
        type=lambda text: text.split(","),
        action="extend",
        help="with --partial, the ops that keep their fit, as Normalize,TargetEncoding",
    )
    fit.add_argument("--overwrite", action="store_true", help="replace another fit that is there")
    add_source(transform)
    transform.add_argument("destination", help="a folder or URL")
    transform.add_argument("--shuffle", type=str.upper, choices=list(Shuffle.__members__))
    transform.add_argument("--output-files", type=int, help="how many files to write")
    transform.add_argument(
        "--overwrite", action="store_true", help="replace the data that is there"
    )


def _opened(options: argparse.Namespace) -> Workflow:
    return Workflow.load(options.workflow, **own_code.for_workflow(options))


def _fit(options: argparse.Namespace) -> None:
    if options.freeze and not options.partial:
        raise ArgumentError("--freeze needs --partial: a new fit has nothing to keep.")
    workflow = _opened(options)
    destination = Store(options.destination, None)
    destination.check_replaceable()
    extends = options.partial and workflow._fit is not None
    extends_it = extends and str(Store(options.workflow, None)) == str(destination)
    if not extends_it and not options.overwrite and document.holds_fit(destination):
        raise OutputExistsError(
            f"{destination} holds a fitted workflow, whose ids a model may depend on. To add to "
            "it, give that folder twice, and --partial; or else pass --overwrite."
        )
    data = dataset_of(options)
    frozen = _classes(workflow, data, options.freeze) if options.freeze else []
    if extends:
        workflow.partial_fit(data, freeze=frozen)
    else:
        workflow.fit(data)
    workflow.save(options.destination, allow_pickle=options.allow_pickle)
    print(f"Saved the {'extended' if extends else 'fitted'} workflow in {destination}.")


def _classes(workflow: Workflow, data: Dataset, names: list[str]) -> list[type]:
    """Return the workflow's op classes of these names. Nothing is imported by its name."""
    fit = workflow._fit or workflow._unfitted(workflow._dataset(data, Schema()).schema)
    known = {each.__name__: each for each in classes_in(fit).values()}
    if unknown := [name for name in names if name not in known]:
        raise no_such_op(unknown[0], fit)
    return [known[name] for name in names]


def _transform(options: argparse.Namespace) -> None:
    written = _opened(options).apply(
        dataset_of(options),
        record_stats=False,
        output_path=options.destination,
        shuffle=options.shuffle,
        output_files=options.output_files,
        overwrite=options.overwrite,
    )
    print(f"Wrote {written.num_rows:,} rows to {options.destination}.")


def _explain(options: argparse.Namespace) -> None:
    workflow = _opened(options)
    print(workflow.explain())
    if workflow.output_schema is not None:
        print(f"\nOutput: {workflow.output_schema!r}")
