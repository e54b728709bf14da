"""`nvtab predict` and `nvtab export`."""

import argparse
import importlib
import os
import sys
from functools import reduce
from typing import Any

from nvtab.cli import datasets
from nvtab.errors import ArgumentError
from nvtab.extras import needing
from nvtab.serving.activation import ACTIVATIONS
from nvtab.serving.folders import name_of
from nvtab.serving.predictor import Predictor, open_saved
from nvtab.workflow.onnx_graph import onnx_graph


def register(commands: Any) -> None:
    predict = commands.add_parser("predict", help="score raw data with a model, and write parquet")
    predict.add_argument("model_dir", help="the model's folder or .tar.gz, as a path or URL")
    datasets.add_source(predict)
    predict.add_argument("destination", help="a folder or URL")
    predict.add_argument(
        "--keep", type=datasets._listed, action="extend", help="raw columns to copy, as a,b,c"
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
        add_loading(parser)
        parser.set_defaults(run=run)


def add_loading(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `loading` turns into the options of `open_saved`."""
    group = parser.add_argument_group("for a model or a workflow with code of your own")
    group.add_argument("--factory", metavar="MODULE:NAME", help="what makes the model")
    group.add_argument("--activation", choices=ACTIVATIONS, help="what makes scores of its output")
    group.add_argument(
        "--functions",
        metavar="LABEL=MODULE:NAME",
        action="append",
        help="one of the workflow's functions or op classes; repeat it for more",
    )
    group.add_argument("--allow-pickle", action="store_true", help="run the workflow's saved code")


def loading(options: argparse.Namespace) -> dict[str, Any]:
    functions = {}
    for given in options.functions or ():
        label, _, path = given.rpartition("=")
        functions[label or path.rpartition(":")[2]] = _imported("--functions", path)
    return {
        "factory": options.factory and _imported("--factory", options.factory),
        "activation": options.activation,
        "functions": functions,
        "allow_pickle": options.allow_pickle,
    }


def _imported(flag: str, path: str) -> Any:
    module, _, name = path.partition(":")
    if not module or module.startswith(".") or not name:
        raise ArgumentError(f"{flag} takes module:name, such as models:make, but is {path!r}.")
    if os.getcwd() not in sys.path:  # last, so that a file here hides no installed package
        sys.path.append(os.getcwd())
    try:
        found = reduce(getattr, name.split("."), importlib.import_module(module))
    except (ImportError, AttributeError) as error:
        raise ArgumentError(f"{flag} {path} cannot be imported: {error}.") from None
    if not callable(found):
        raise ArgumentError(f"{flag} {path} must be a function or a class.")
    return found


def _predict(options: argparse.Namespace) -> None:
    predictor = Predictor.load(options.model_dir, **loading(options))
    scored = predictor._scored(datasets.source(options), options.keep or ())
    written = scored.to_parquet(
        options.destination, output_files=options.output_files, overwrite=options.overwrite
    )
    print(f"Wrote the scores of {written.num_rows:,} rows to {options.destination}.")


def _export(options: argparse.Namespace) -> None:
    if options.output is None and options.triton is None:
        raise ArgumentError("Name the .onnx file to write, or a repository with --triton.")
    if options.name is not None and options.triton is None:
        raise ArgumentError("--name is the model's name in a repository, so it needs --triton.")
    opened = open_saved(options.folder, **loading(options))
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
