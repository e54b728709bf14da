"""Reading the folder that `train` writes. It needs only torch, so serving can do without more."""

import io
import json
import pickle
from collections.abc import Callable, Mapping
from typing import Any

import torch

from nvtab.errors import ArgumentError, DataError, PathNotFoundError
from nvtab.framework_utils.folder_layout import DESCRIPTION, METRICS, WEIGHTS
from nvtab.framework_utils.torch.models import Model
from nvtab.io.archives import read_member
from nvtab.io.storage import is_file, locate
from nvtab.ops.embedding_sizes import TableShape

FORMAT_VERSION = 2
SHARED_TABLES = "shared_tables"

Factory = Callable[[], torch.nn.Module]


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


def read_file(folder: Any, name: str) -> bytes | None:
    """A file of a folder, or of the `.tar.gz` that SageMaker and the Flyte task make of one."""
    fs, path = locate(folder, None)
    if not is_file(fs, path):
        return fs.cat_file(f"{path}/{name}") if is_file(fs, f"{path}/{name}") else None
    return read_member(folder, name)


def read_tensors(data: bytes, where: str) -> Any:
    try:
        return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, ValueError, LookupError, pickle.UnpicklingError) as error:
        raise DataError(f"{where} is damaged, or holds more than tensors: {error}") from None


def check_version(saved: Mapping[str, Any], where: str) -> None:
    if saved["format_version"] > FORMAT_VERSION:
        raise DataError(
            f"{where} is in format {saved['format_version']}, but this nvtab reads formats up to "
            f"{FORMAT_VERSION}. Upgrade nvtab."
        )


def no_model(where: Any) -> PathNotFoundError:
    hint = " Its files must be at the archive's top, as from: tar -C FOLDER -czf ARCHIVE ."
    is_archive = is_file(*locate(where, None))
    return PathNotFoundError(f"There is no trained model in {where}.{hint if is_archive else ''}")


def _needed_file(model_dir: Any, name: str) -> bytes:
    if (data := read_file(model_dir, name)) is None:
        raise no_model(model_dir)
    return data


def read_description(model_dir: Any) -> dict[str, Any]:
    """Return the contents of `model.json`."""
    where = f"{model_dir}/{DESCRIPTION}"
    description = _parsed(_needed_file(model_dir, DESCRIPTION), where)
    if not isinstance(description, dict) or "format_version" not in description:
        raise DataError(f"{where} is not nvtab's.")
    check_version(description, where)
    return description


def read_metrics(model_dir: Any) -> dict[str, Any]:
    """Return the contents of `metrics.json`, which are empty if there is none."""
    where = f"{model_dir}/{METRICS}"
    if not isinstance(metrics := _parsed(read_file(model_dir, METRICS) or b"{}", where), dict):
        raise DataError(f"{where} is damaged: it holds no JSON object.")
    return metrics


def _parsed(text: bytes, where: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise DataError(f"{where} is damaged: {error}") from None


def model_fn(model_dir: Any, factory: Factory | None = None) -> torch.nn.Module:
    """The trained model, on the CPU and ready to predict. No code is loaded from the files.

    Args:
        model_dir: The folder that `train` wrote, or a `.tar.gz` of it.
        factory: What was given to `train`, if anything.
    """
    description, weights = read_description(model_dir), _needed_file(model_dir, WEIGHTS)
    # SageMaker's server passes its context as a second argument.
    factory = factory if callable(factory) else None
    if factory is None and description["model"] is None:
        raise ArgumentError(f"The model in {model_dir} came from your own factory. Pass factory=.")
    model = factory() if factory else default_model(description["model"])
    model.load_state_dict(read_tensors(weights, f"{model_dir}/{WEIGHTS}"))
    return model.eval()
