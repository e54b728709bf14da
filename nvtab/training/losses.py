"""What can be found out about a user's loss: by its name, or by trying it on made-up rows."""

import copy
import warnings
from functools import partial
from typing import NamedTuple

import torch

from nvtab.framework_utils.loss_names import takes_logits
from nvtab.schema import Schema
from nvtab.training.metrics import Loss

_LABELS = (0.0, 1.0, 1.0, 0.0)


class _Trial(NamedTuple):
    value: float
    slopes: list[float]


def name_of(loss: Loss) -> str:
    while isinstance(loss, partial):
        loss = loss.func
    return getattr(loss, "__name__", type(loss).__name__)


def is_on_logits(loss: Loss | None, labels: Schema) -> bool | None:
    """Return whether a loss for labels of 0 and 1 takes logits, or None if nothing tells."""
    if loss is None:
        return True
    if (by_name := takes_logits(name_of(loss))) is not None:
        return by_name
    # A loss on the output itself is least at the label. One on logits goes on falling beyond it.
    trials = _tried(loss, labels, _LABELS, (-4.0, 4.0, 4.0, -4.0))
    return None if trials is None else trials[1].value < trials[0].value


def sample_slopes(loss: Loss, labels: Schema) -> list[float] | None:
    """Return the gradient at fixed outputs, or None if it is not steady.

    It shows the loss's settings. Unlike the value, it ignores a penalty on the model's weights.
    """
    outputs = (0.1, 0.3, 0.8, 0.6)
    trials = _tried(loss, labels, outputs, outputs)
    return trials[0].slopes if trials and trials[0].slopes == trials[1].slopes else None


def _tried(loss: Loss, labels: Schema, *outputs: tuple[float, ...]) -> list[_Trial] | None:
    """Return a trial of each of the outputs, or None if the loss cannot take them on the CPU."""
    width = sum(column.list_length or 1 for column in labels)

    def as_batch(rows: tuple[float, ...]) -> torch.Tensor:
        return torch.tensor([[each] * width for each in rows], device="cpu").squeeze(1)

    def trial(output: torch.Tensor) -> _Trial:
        value = loss(output.requires_grad_(), as_batch(_LABELS))
        (slopes,) = torch.autograd.grad(value, output)
        return _Trial(value.item(), slopes.ravel().tolist())

    try:
        loss = copy.deepcopy(loss)  # it may keep a state
        with warnings.catch_warnings(action="ignore"):
            return [trial(as_batch(each)) for each in outputs]
    except Exception:
        return None
