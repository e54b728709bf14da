"""The files of a model folder: the checkpoint, the model, its metrics and their plot."""

import io
import json
import pickle
import tarfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nvtab.errors import ArgumentError, DataError, PathNotFoundError
from nvtab.framework_utils.torch.models import Model
from nvtab.io.storage import is_file, locate, make_lasting_folder, put_file
from nvtab.ops.embedding_sizes import TableShape

FORMAT_VERSION = 2
CHECKPOINT = "checkpoint.pt"
SHARED_TABLES = "shared_tables"
_WEIGHTS, _DESCRIPTION = "model.pth", "model.json"


def default_model(config: Mapping[str, Any]) -> torch.nn.Module:
    """The tabular Model, with as many outputs as there are labels or classes."""
    options = dict(config)
    outputs, tables = options.pop("outputs"), options.pop(SHARED_TABLES, {})
    # JSON keeps only a shape's two numbers. The padding ids come back with the weights.
    single, multi = (
        {n: TableShape.of(s, tables.get(n), getattr(s, "padding_id", 0)) for n, s in shapes.items()}
        for shapes in options.pop("embedding_table_shapes")
    )
    model = Model((single, multi), **options)
    if outputs > 1:
        model.layers[-1] = torch.nn.Linear(model.layers[-1].in_features, outputs)
    return model


def _put(folder: str, name: str, data: bytes) -> None:
    fs, path = locate(folder, None)
    make_lasting_folder(fs, path)
    put_file(fs, f"{path}/{name}", data)


def _put_tensors(folder: str, name: str, value: Any) -> None:
    torch.save(value, buffer := io.BytesIO())
    _put(folder, name, buffer.getvalue())


def _get(folder: Any, name: str) -> bytes | None:
    """A file of a folder, or of the `.tar.gz` that SageMaker and the Flyte task make of one."""
    fs, path = locate(folder, None)
    if not is_file(fs, path):
        return fs.cat_file(f"{path}/{name}") if is_file(fs, f"{path}/{name}") else None
    try:
        with fs.open(path, "rb") as file, tarfile.open(fileobj=file) as archive:
            for member in (m for m in archive if m.isfile() and m.name in (name, f"./{name}")):
                return archive.extractfile(member).read()  # type: ignore[union-attr]
    except (tarfile.TarError, EOFError):
        raise DataError(f"{folder} is neither a model folder nor a whole archive of one.") from None
    return None


def _tensors(data: bytes, where: str) -> Any:
    try:
        return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, ValueError, LookupError, pickle.UnpicklingError) as error:
        raise DataError(f"{where} is damaged, or holds more than tensors: {error}") from None


def _check_version(saved: Mapping[str, Any], where: str) -> None:
    if saved["format_version"] > FORMAT_VERSION:
        raise DataError(
            f"{where} is in format {saved['format_version']}, but this nvtab reads formats up to "
            f"{FORMAT_VERSION}. Upgrade nvtab."
        )


def save_checkpoint(folder: str, state: Mapping[str, Any]) -> None:
    _put_tensors(folder, CHECKPOINT, {"format_version": FORMAT_VERSION, **state})


def load_checkpoint(folder: str) -> dict[str, Any] | None:
    if (data := _get(folder, CHECKPOINT)) is None:
        return None
    state = _tensors(data, f"{folder}/{CHECKPOINT}")
    if not isinstance(state, dict) or "format_version" not in state:
        raise DataError(f"{folder}/{CHECKPOINT} is not nvtab's. Choose another folder.")
    _check_version(state, f"{folder}/{CHECKPOINT}")
    return state


def save_results(
    folder: str, model: torch.nn.Module, description: Mapping[str, Any], metrics: Mapping[str, Any]
) -> None:
    described = {"format_version": FORMAT_VERSION, **description}
    _put_tensors(folder, _WEIGHTS, {name: each.cpu() for name, each in model.state_dict().items()})
    _put(folder, _DESCRIPTION, json.dumps(described, indent=1).encode())
    _put(folder, "metrics.json", json.dumps(metrics, indent=1).encode())
    _put(folder, "curves.png", _plot([*metrics["history"], metrics]))


def _plot(epochs: Sequence[Mapping[str, Any]]) -> bytes:
    by_key = {name: name for name in epochs[-1] if "_by_" in name}
    panels = [
        {"train_loss": "training", "loss": "validation"},
        *[{"auc": "AUC", "accuracy": "accuracy", **by_key}] * ("accuracy" in epochs[-1]),
    ]
    figure = Figure((5 * len(panels), 3.5), layout="constrained")
    for axes, title, curves in zip(
        figure.subplots(1, len(panels), squeeze=False)[0],
        ("Loss", "Validation"),
        panels,
        strict=False,
    ):
        for key in (key for key in curves if key in epochs[-1]):
            points = [(each["epoch"], each[key]) for each in epochs if key in each]
            axes.plot(*zip(*points, strict=True), marker="o", label=curves[key])
        axes.set(title=title, xlabel="Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.legend()
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=110)
    return buffer.getvalue()


def model_fn(
    model_dir: Any, factory: Callable[[], torch.nn.Module] | None = None
) -> torch.nn.Module:
    """The trained model, on the CPU and ready to predict. No code is loaded from the files.

    Args:
        model_dir: The folder that `train` wrote, or a `.tar.gz` of it.
        factory: What was given to `train`, if anything.
    """
    weights, described = (_get(model_dir, name) for name in (_WEIGHTS, _DESCRIPTION))
    if weights is None or described is None:
        raise PathNotFoundError(f"There is no trained model in {model_dir}.")
    description = json.loads(described)
    _check_version(description, f"{model_dir}/{_DESCRIPTION}")
    # SageMaker's server passes its context as a second argument.
    factory = factory if callable(factory) else None
    if factory is None and description["model"] is None:
        raise ArgumentError(f"The model in {model_dir} came from your own factory. Pass factory=.")
    model = factory() if factory else default_model(description["model"])
    model.load_state_dict(_tensors(weights, f"{model_dir}/{_WEIGHTS}"))
    return model.eval()
