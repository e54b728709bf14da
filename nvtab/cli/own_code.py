"""The flags by which a command is given users' own functions, op classes and models."""

import argparse
import importlib
import os
import sys
from functools import reduce
from typing import Any

from nvtab.errors import ArgumentError
from nvtab.serving.activation import ACTIVATIONS


def add_for_workflow(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for a workflow with code of your own")
    group.add_argument(
        "--functions",
        metavar="LABEL=MODULE:NAME",
        action="append",
        help="one of the workflow's functions or op classes; repeat it for more",
    )
    group.add_argument("--allow-pickle", action="store_true", help="run the workflow's saved code")


def add_for_model(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for a model of your own")
    group.add_argument("--factory", metavar="MODULE:NAME", help="what makes the model")
    group.add_argument("--activation", choices=ACTIVATIONS, help="what makes scores of its output")
    add_for_workflow(parser)


def for_workflow(options: argparse.Namespace) -> dict[str, Any]:
    """Return the options of `Workflow.load`."""
    functions = {}
    for given in options.functions or ():
        label, _, path = given.rpartition("=")
        functions[label or path.rpartition(":")[2]] = _imported("--functions", path)
    return {"functions": functions, "allow_pickle": options.allow_pickle}


def for_model(options: argparse.Namespace) -> dict[str, Any]:
    """Return the options of `Predictor.load`."""
    factory = options.factory and _imported("--factory", options.factory)
    return {"factory": factory, "activation": options.activation, **for_workflow(options)}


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
