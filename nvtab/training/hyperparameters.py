"""The settings of a training run."""

import contextlib
import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from numbers import Real
from typing import Any

from nvtab.errors import ArgumentError
from nvtab.io.sizes import as_count

# These have no bearing on the weights, so a run that resumes may change them.
INCIDENTAL = ("backend", "log_interval", "test_batch_size")
# Arguments of `train` that a job gives among its hyperparameters. They are incidental too.
METRIC_OPTIONS = ("metrics_by", "top_k")


@dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    """Batch sizes are for each process, so a step takes that many rows times the world size.

    Args:
        backend: "gloo" or "nccl"; by default nccl on GPUs and gloo without.
        seed: Fixes the first weights, the order of rows and dropout.
        batch_size: Rows in a training batch.
        test_batch_size: Rows in a validation batch.
        epochs: Passes over the training data.
        optimizer: "adam" or "sgd".
        learning_rate: The optimizer's step size.
        momentum: For SGD.
        log_interval: Steps between lines of the log.

    >>> Hyperparameters.from_json('{"epochs": "3", "optimizer": "sgd"}').epochs
    3
    """

    backend: str | None = None
    seed: int = 0
    batch_size: int = 512
    test_batch_size: int = 8192
    epochs: int = 2
    optimizer: str = "adam"
    learning_rate: float = 0.001
    momentum: float = 0.9
    log_interval: int = 100

    def __post_init__(self) -> None:
        for name in ("seed", "batch_size", "test_batch_size", "epochs", "log_interval"):
            object.__setattr__(self, name, as_count(name, getattr(self, name), int(name != "seed")))
        for name, allowed in (("backend", (None, "gloo", "nccl")), ("optimizer", ("adam", "sgd"))):
            if (value := getattr(self, name)) not in allowed:
                raise ArgumentError(f"{name} must be one of {allowed}, but is {value!r}.")
        rate, momentum = self.learning_rate, self.momentum
        if not isinstance(rate, Real) or not 0 < rate < math.inf:
            raise ArgumentError(f"learning_rate must be a number above 0, but is {rate!r}.")
        if not isinstance(momentum, Real) or not 0 <= momentum < 1:
            raise ArgumentError(f"momentum must lie in [0, 1), but is {momentum!r}.")
        object.__setattr__(self, "learning_rate", float(rate))
        object.__setattr__(self, "momentum", float(momentum))

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, given: str | Mapping[str, Any]) -> "Hyperparameters":
        """From JSON text or a dict. Values may be text, as SageMaker makes them."""
        values = {name: _decoded(value) for name, value in _by_name(given).items()}
        known = [field.name for field in fields(cls)]
        if unknown := values.keys() - set(known):
            raise ArgumentError(
                f"There is no hyperparameter {min(unknown)!r}. They are {', '.join(known)}."
            )
        return cls(**values)


def job_settings(given: str | Mapping[str, Any]) -> tuple[Hyperparameters, dict[str, Any]]:
    """Return a job's hyperparameters, and the arguments of `train` that were given among them."""
    values, options = _by_name(given), dict[str, Any]()
    if "top_k" in values:
        options["top_k"] = as_count("top_k", _decoded(values.pop("top_k")))
    written = values.pop("metrics_by", None)
    if (key := _decoded(written)) is not None:
        options["metrics_by"] = key if isinstance(key, str) else written  # a name such as "7"
    return Hyperparameters.from_json(values), options


def _by_name(given: str | Mapping[str, Any]) -> dict[str, Any]:
    try:
        values = dict(json.loads(given) if isinstance(given, str) else given)
    except (ValueError, TypeError) as error:
        raise ArgumentError(f"Hyperparameters must be a JSON object: {error}") from None
    return {name.replace("-", "_"): value for name, value in values.items()}


def _decoded(value: Any) -> Any:
    with contextlib.suppress(ValueError, TypeError):
        return None if value == "None" else json.loads(value)
    return value
