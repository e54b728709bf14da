"""`nvtab predict` and `nvtab export`."""

import argparse
from typing import Any

from nvtab.cli import own_code
from nvtab.cli.source import add_source, dataset_of, listed
from nvtab.errors import ArgumentError
from nvtab.extras import needing
from nvtab.serving.folders import name_of
from nvtab.serving.predictor import Predictor, open_saved
from nvtab.workflow.onnx_graph import onnx_graph


def register(commands: Any) -> None:
    predict = commands.add_parser("predict", help="score raw data with a model, and write parquet")
    predict.add_argument("model_dir", help="the model's folder or .tar.gz, as a path or URL")
    add_source(predict)
    predict.add_argument("destination", help="a folder or URL")
    predict.add_argument(
        "--keep", type=listed, action="extend", help="raw columns to copy, as a,b,c"
    )
    predict.add_argument("--output-files", type=int, help="how many files to write")
    predict.add_argument("--overwrite", action="store_true", help="replace the data that is there")

    export = commands.add_parser("export", help="write a workflow or a model as ONNX or for Triton")
    export.add_argument("folder", help="a saved workflow, or a model's folder or .tar.gz")
    # With nargs="?", argparse would refuse a flag between the two paths.
    export.add_argument("output", metavar="[output]", help="the .onnx file").required = False
    export.add_argument("--triton", metavar="REPO", help="a Triton model repository to write to")
    export.add_argument("--name", help="the model's name there; by default the folder's")
    for parser, run in ((predict, _predict), (export, _export)):
        own_code.add_for_model(parser)
        parser.set_defaults(run=run)


def _predict(options: argparse.Namespace) -> None:
    predictor = Predictor.load(options.model_dir, **own_code.for_model(options))
    scored = predictor._scored(dataset_of(options), options.keep or ())
    written = scored.to_parquet(
        options.destination, output_files=options.output_files, overwrite=options.overwrite
    )
    print(f"Wrote the scores of {written.num_rows:,} rows to {options.destination}.")


def _export(options: argparse.Namespace) -> None:
    if options.output is None and options.triton is None:
        raise ArgumentError("Name the .onnx file to write, or a repository with --triton.")
    if options.name is not None and options.triton is None:
        raise ArgumentError("--name is the model's name in a repository, so it needs --triton.")
    opened = open_saved(options.folder, **own_code.for_model(options))
    if isinstance(opened, Predictor):
        graph = opened._onnx_graph()
    else:
        graph = onnx_graph(opened._fitted("Export"))
    if options.triton is not None:
        with needing("onnx", "Export to Triton"):
            from nvtab.serving.triton import write_repository

        name = name_of(options.folder) if options.name is None else options.name
        version = write_repository(graph, options.triton, name)
        print(f"Wrote version {version} of {name!r} to {options.triton}.")
    if options.output is not None:
        graph.save(options.output)
        print(f"Wrote {options.output}.")
