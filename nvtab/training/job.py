"""`train`: checks its arguments, makes the loaders, and runs or starts the ranks."""

import copy
import warnings
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch

from nvtab.dataset import Dataset
from nvtab.engine import measure
from nvtab.errors import ArgumentError, ColumnError, NvtabWarning, SavedWorkflowError
from nvtab.framework_utils.folder_layout import holds_description, holds_workflow, workflow_folder
from nvtab.framework_utils.torch.model_folder import SHARED_TABLES
from nvtab.graph.passes import Measurement
from nvtab.graph.plan import Plan
from nvtab.io.sizes import as_count
from nvtab.io.storage import display, locate
from nvtab.loader.core import loaded_dataset
from nvtab.loader.torch import TorchAsyncItr
from nvtab.ops.embedding_sizes import shared_table, single_and_multi_hot
from nvtab.schema import Names, Tags, as_names
from nvtab.stats.ranges import IsBinary
from nvtab.training import group, identity, launch, loop, losses, stopping
from nvtab.training.hyperparameters import Hyperparameters
from nvtab.training.metrics import Loss
from nvtab.training.placement import Placement
from nvtab.training.ranking import ByKey
from nvtab.training.warm_start import id_columns
from nvtab.workflow import Workflow
from nvtab.workflow.id_meanings import meanings_of, other_fit_in
from nvtab.workflow.saved.encoder import Encoder


def train(
    train_data: Any,
    valid_data: Any,
    model_dir: Any,
    hyperparameters: Hyperparameters | None = None,
    *,
    factory: Callable[[], torch.nn.Module] | None = None,
    loss: Loss | None = None,
    workflow: Workflow | None = None,
    cats: Names | None = None,
    conts: Names | None = None,
    labels: Names | None = None,
    metrics_by: str | None = None,
    top_k: int = 10,
    nproc: int | None = None,
    placement: Placement | None = None,
    checkpoint_dir: Any = None,
    checkpoint_seconds: float = 300,
    resume: bool = True,
    init_from: Any = None,
) -> dict[str, Any]:
    """Train on encoded data, save the model, and return the contents of `metrics.json`.

    On SIGTERM it saves a checkpoint and raises TrainingError.

    Args:
        train_data: A Dataset, or what one can be made from. Every host must get the same.
        valid_data: The same, to evaluate on after each epoch; or None.
        model_dir: Gets `model.pth`, `model.json`, `metrics.json` and `curves.png`.
        hyperparameters: By default `Hyperparameters()`.
        factory: Makes the model, which is called as `model(cats, conts)` on the batches of
            `TorchAsyncItr`. By default the tabular Model, sized from the schema.
        loss: `loss(output, labels)`, a mean over the rows. By default cross-entropy for class
            scores, binary cross-entropy on logits for labels of 0 and 1, and else squared error.
        workflow: The fitted workflow that encoded the data. It is saved beside the model.
        cats: The categorical columns; by default those tagged so, as for the next two.
        conts: The continuous columns and vectors.
        labels: The targets.
        metrics_by: A column of the validation data, such as the user. AUC, NDCG and recall are
            then also taken within each of its values, and averaged. The labels must be 0 and 1.
        top_k: How many of a key's best-scored rows count for NDCG and recall.
        nproc: Processes on this host; by default one for each GPU, or one.
        placement: By default read from torchrun's or SageMaker's variables, or else this host.
        checkpoint_dir: By default `model_dir`.
        checkpoint_seconds: The time between checkpoints within an epoch; each epoch ends with one.
        resume: Go on from a checkpoint if there is one.
        init_from: A model folder or its `.tar.gz` whose weights to start from, with rows added to
            the tables that `partial_fit` grew. It may be `model_dir`.
    """
    settings = Hyperparameters() if hyperparameters is None else hyperparameters
    if not isinstance(settings, Hyperparameters):
        raise ArgumentError(f"Expected Hyperparameters, not {settings!r}. See its from_json.")
    if placement is not None and nproc is not None:
        raise ArgumentError("Give only one of nproc and placement.")
    place = placement or Placement.detect(nproc)
    if settings.backend == "nccl" and not place.gpus:
        raise ArgumentError("The backend nccl needs GPUs, and there are none. Use gloo.")
    if isinstance(factory, torch.nn.Module):
        raise ArgumentError("factory must be a class or function that makes the model.")
    _check_savable(workflow)
    top_k = as_count("top_k", top_k)
    by_key = None if metrics_by is None else ByKey(metrics_by, top_k)
    if by_key is not None and valid_data is None:
        raise ArgumentError("metrics_by needs validation data. Pass some, or leave it out.")

    data = _readable(train_data, place)
    ranks: dict[str, Any] = {"global_rank": 0, "global_size": place.world_size}
    training = TorchAsyncItr(
        data, cats, conts, labels, settings.batch_size, True, seed=settings.seed, **ranks
    )
    if not training.label_names or not len(training):
        raise ArgumentError(
            "Training needs rows, and a label: tag one as a target, or pass labels=."
        )
    roles = (training.cat_names, training.cont_names, training.label_names)
    validation = None
    if valid_data is not None:
        valid_data = _readable(valid_data, place)
        if by_key is not None:
            by_key.check(valid_data.schema)
        keys = as_names(metrics_by)
        validation = TorchAsyncItr(
            valid_data, *roles, settings.test_batch_size, _also_read=keys, **ranks
        )
        _check_alike(training, validation)
    is_binary = _are_binary(data, training.label_names)
    if by_key is not None and not (is_binary and _are_binary(valid_data, training.label_names)):
        raise ColumnError(
            f"metrics_by needs labels of 0 and 1, but there are others in {training.label_names}. "
            "Make such labels, as with a threshold, or leave it out."
        )
    config = None if factory else _model_config(training)
    columns = dict(zip(("cats", "conts", "labels"), roles, strict=True))
    ids = id_columns(training.schema, training.cat_names, training.label_names)
    model_dir = display(*locate(model_dir, None))
    fit = None if workflow is None else workflow._fitted("train")
    if fit is None:
        _warn_of_earlier_workflow(model_dir)
    elif mismatch := other_fit_in(ids, fit):
        if init_from is not None:
            raise ColumnError(mismatch)
        warnings.warn(mismatch, NvtabWarning, stacklevel=2)
    meanings = None if fit is None else meanings_of(fit, ids, training.cont_names)
    description = {
        "model": config,
        **columns,
        "hyperparameters": asdict(settings),
        # From these two a Predictor knows whether the model gives logits.
        "binary_labels": is_binary,
        "loss": None if loss is None else losses.name_of(loss),
        "ids": meanings,
    }
    task = loop.Task(
        settings=settings,
        train=training,
        valid=validation,
        factory=factory,
        loss=loss,
        gives_logits=losses.is_on_logits(loss, training.schema.select_by_name(columns["labels"])),
        by_key=by_key,
        description=description,
        fingerprint=identity.fingerprint_of(data, training, columns, init_from is not None),
        digests=identity.digests_for(data, training, loss, meanings),
        workflow=workflow,
        init_from=None if init_from is None else display(*locate(init_from, None)),
        model_dir=model_dir,
        checkpoint_dir=display(*locate(checkpoint_dir or model_dir, None)),
        checkpoint_seconds=checkpoint_seconds,
        resume=resume,
    )
    if place.local_index is None and place.world_size > 1:
        return launch.launch(task, place)
    with group.joined(place, settings.backend), stopping.sigterm_put_off() as sigterm:
        return loop.run_rank(task, place, sigterm)


def _readable(data: Any, place: Placement) -> Dataset:
    """Ranks that share a host read on the CPU: CuPy could put all their rows on its first GPU."""
    dataset = copy.copy(loaded_dataset(data, None))
    if place._may_share_host:
        dataset._cpu = True
    return dataset


def _check_savable(workflow: Workflow | None) -> None:
    """A workflow that cannot be saved should fail now, not after the last epoch."""
    if workflow is not None:
        if not isinstance(workflow, Workflow) or workflow._fit is None:
            raise ArgumentError("workflow must be the fitted Workflow that encoded the data.")
        try:
            Encoder(lambda table: "", allow_pickle=False).encode(workflow._fit.graph)
        except SavedWorkflowError as error:
            raise SavedWorkflowError(
                f"{error} Training saves no pickle; to use one, save the workflow yourself, in "
                "the model's folder as 'workflow'."
            ) from None


def _warn_of_earlier_workflow(model_dir: str) -> None:
    """A Predictor will put the workflow in the model's folder before the new weights."""
    if holds_description(model_dir) and holds_workflow(workflow_folder(model_dir)):
        warnings.warn(
            f"{model_dir} holds an earlier model's workflow, which will stay beside the new one. "
            "If another fit encoded this data, its scores will be wrong: pass that one as "
            "workflow=.",
            NvtabWarning,
            stacklevel=3,
        )


def _check_alike(training: TorchAsyncItr, validation: TorchAsyncItr) -> None:
    if not len(validation):
        raise ArgumentError("The validation data has no rows. Pass None to do without.")
    for column in training.schema:
        sizes = (
            s[column.name].properties.get("cardinality")
            for s in (training.schema, validation.schema)
        )
        if len(set(sizes) - {None}) > 1:
            raise ColumnError(
                f"{column.name!r} has other ids in the validation data than in the training data. "
                "Encode both with one fit: use transform, or record_stats=False."
            )


def _model_config(loader: TorchAsyncItr) -> dict[str, Any]:
    schema = loader.schema
    single, multi = single_and_multi_hot(schema.select_by_name(loader.cat_names), max_size=64)
    if unsized := [name for name in loader.cat_names if name not in {*single, *multi}]:
        raise ColumnError(
            f"{unsized[0]!r} has no cardinality to size a table by. Put Categorify on it."
        )
    targets = list(schema.select_by_name(loader.label_names))
    outputs = sum(column.list_length or 1 for column in targets)
    if any(Tags.CATEGORICAL in column.tags for column in targets):
        outputs = targets[0].properties.get("cardinality", 0)
        if len(targets) > 1 or targets[0].is_list or not outputs:
            raise ColumnError("The default model takes one label of classes, from Categorify.")
    shapes = {**single, **multi}
    return {
        "embedding_table_shapes": [single, multi],
        SHARED_TABLES: {n: t for n in shapes if (t := shared_table(shapes[n])) is not None},
        "num_continuous": sum(schema[name].list_length or 1 for name in loader.cont_names),
        "emb_dropout": 0.1,
        "layer_hidden_dims": [128, 64],
        "layer_dropout_rates": [0.1, 0.1],
        "outputs": outputs,
    }


def _are_binary(data: Dataset, labels: list[str]) -> bool:
    plan = Plan.of_columns(data.schema)
    asked = [Measurement.of_inputs(plan, IsBinary((name,)), "the labels") for name in labels]
    return all(measure(plan, asked, data._flow, data._workers()))
