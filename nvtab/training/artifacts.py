"""Writing the files of a model folder: the checkpoint, the model, its metrics and their plot."""

import io
import json
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nvtab.errors import DataError
from nvtab.framework_utils.folder_layout import CHECKPOINT, CURVES, DESCRIPTION, METRICS, WEIGHTS
from nvtab.framework_utils.torch.model_folder import (
    FORMAT_VERSION,
    check_version,
    model_fn,
    read_file,
    read_tensors,
)
from nvtab.io.storage import locate, make_lasting_folder, put_file

__all__ = ["load_checkpoint", "model_fn", "save_checkpoint", "save_results"]


def _put(folder: str, name: str, data: bytes) -> None:
    fs, path = locate(folder, None)
    make_lasting_folder(fs, path)
    put_file(fs, f"{path}/{name}", data)


def _put_tensors(folder: str, name: str, value: Any) -> None:
    torch.save(value, buffer := io.BytesIO())
    _put(folder, name, buffer.getvalue())


def save_checkpoint(folder: str, state: Mapping[str, Any]) -> None:
    _put_tensors(folder, CHECKPOINT, {"format_version": FORMAT_VERSION, **state})


def load_checkpoint(folder: str) -> dict[str, Any] | None:
    if (data := read_file(folder, CHECKPOINT)) is None:
        return None
    state = read_tensors(data, f"{folder}/{CHECKPOINT}")
    if not isinstance(state, dict) or "format_version" not in state:
        raise DataError(f"{folder}/{CHECKPOINT} is not nvtab's. Choose another folder.")
    check_version(state, f"{folder}/{CHECKPOINT}")
    return state


def save_results(
    folder: str, model: torch.nn.Module, description: Mapping[str, Any], metrics: Mapping[str, Any]
) -> None:
    described = {"format_version": FORMAT_VERSION, **description}
    _put_tensors(folder, WEIGHTS, {name: each.cpu() for name, each in model.state_dict().items()})
    _put(folder, DESCRIPTION, json.dumps(described, indent=1).encode())
    _put(folder, METRICS, json.dumps(metrics, indent=1).encode())
    _put(folder, CURVES, _plot([*metrics["history"], metrics]))


def _plot(epochs: Sequence[Mapping[str, Any]]) -> bytes:
    by_key = {name: name for name in epochs[-1] if "_by_" in name}
    panels = {"Loss": {"train_loss": "training", "loss": "validation"}}
    if "accuracy" in epochs[-1]:
        panels["Validation"] = {"auc": "AUC", "accuracy": "accuracy", **by_key}
    figure = Figure((5 * len(panels), 3.5), layout="constrained")
    (row,) = figure.subplots(1, len(panels), squeeze=False)
    for axes, (title, curves) in zip(row, panels.items(), strict=True):
        for key in (key for key in curves if key in epochs[-1]):
            points = [(each["epoch"], each[key]) for each in epochs if key in each]
            axes.plot(*zip(*points, strict=True), marker="o", label=curves[key])
        axes.set(title=title, xlabel="Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.legend()
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=110)
    return buffer.getvalue()
