"""`nvtab train`: alone, under torchrun, or as a SageMaker entry point."""

import argparse
from collections.abc import Sequence
from typing import Any

from nvtab.cli import own_code
from nvtab.errors import ArgumentError
from nvtab.workflow import Workflow

_PATHS = {
    "train": "the encoded training data",
    "valid": "the encoded validation data",
    "model_dir": "where the model goes",
    "checkpoint_dir": "by default the model's folder",
    "workflow": "a saved workflow to put beside the model",
    "init_from": "a model's folder or .tar.gz to start from; it may be the model's own",
}
_SETTINGS = {
    "epochs": "passes over the data",
    "batch_size": "rows a step, in each process",
    "test_batch_size": "the same, in validation",
    "optimizer": "adam or sgd",
    "learning_rate": "the optimizer's step size",
    "momentum": "for sgd",
    "seed": "of the weights and the order of rows",
    "log_interval": "steps between lines of the log",
    "backend": "gloo or nccl",
    "metrics_by": "a column of the validation data; adds AUC, NDCG and recall by its values",
    "top_k": "the rows of each key that count for NDCG and recall; by default 10",
    "nproc": "processes on this host; by default one for each GPU, or one",
}


def register(commands: Any) -> None:
    summary = "train the tabular model on encoded data"
    commands.add_parser("train", help=summary, parents=[_flags()]).set_defaults(run=run)


def without_sagemakers_argument(arguments: Sequence[str]) -> Sequence[str]:
    """Drop the `train` that SageMaker puts after a container's entry point, flags and all."""
    if not arguments or arguments[0] != "train" or arguments[-1] != "train":
        return arguments
    # Only a parser can tell it from a flag's value, as in `--train train`.
    _, left_over = _flags().parse_known_args(arguments[1:])
    return arguments[:-1] if left_over == ["train"] else arguments


def _flags() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("nvtab train", add_help=False)
    for name, meaning in {**_PATHS, **_SETTINGS}.items():
        # SageMaker's toolkit passes names as they are spelt in the job.
        parser.add_argument(
            *dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"]), help=meaning
        )
    parser.add_argument("--no-resume", action="store_true", help="ignore an earlier checkpoint")
    own_code.add_for_workflow(parser)
    return parser


def run(options: argparse.Namespace) -> None:
    from nvtab.training import sagemaker, train
    from nvtab.training.hyperparameters import job_settings

    with sagemaker.reporting_failure():
        given = {name: value for name, value in vars(options).items() if value is not None}
        settings = sagemaker.hyperparameters() | {n: given[n] for n in _SETTINGS if n in given}
        paths = sagemaker.paths()
        for name in settings.keys() & {"init_from", "init-from"}:
            # SageMaker's SDK quotes text as JSON.
            paths["init_from"] = str(settings.pop(name)).strip('"')
        paths |= {name: given[name] for name in _PATHS if name in given}
        for name in ("train", "model_dir"):
            if name not in paths:
                raise ArgumentError(f"--{name.replace('_', '-')} is needed: {_PATHS[name]}.")
        workflow = None
        if "workflow" in paths:
            workflow = Workflow.load(paths["workflow"], **own_code.for_workflow(options))
        nproc = str(settings.pop("nproc", ""))
        hyperparameters, metric_options = job_settings(settings)
        train(
            paths["train"],
            paths.get("valid"),
            paths["model_dir"],
            hyperparameters,
            workflow=workflow,
            nproc=int(nproc) if nproc.isdigit() else nproc or None,  # type: ignore[arg-type]
            checkpoint_dir=paths.get("checkpoint_dir"),
            init_from=paths.get("init_from"),
            resume=not options.no_resume,
            **metric_options,
        )
