"""What turns a model's output into scores, as far as its folder tells."""

import warnings
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from nvtab.errors import ArgumentError, NvtabWarning
from nvtab.schema import Schema

ACTIVATIONS = ("sigmoid", "softmax", "none")
# torch's losses, as classes and functions, without case or underscores.
_ON_CLASS_LOGITS = ("crossentropyloss", "crossentropy", "nllloss")
_ON_THE_OUTPUT_ITSELF = (
    *("bceloss", "binarycrossentropy"),
    *("mseloss", "l1loss", "smoothl1loss", "huberloss"),
)


def checked(activation: str | None) -> str | None:
    if activation is not None and activation not in ACTIVATIONS:
        choices = ", ".join(map(repr, ACTIVATIONS))
        raise ArgumentError(f"activation must be one of {choices}, but is {activation!r}.")
    return activation


def activation_of(
    description: Mapping[str, Any], metrics: Mapping[str, Any], labels: Schema, has_classes: bool
) -> str:
    """Return the activation that suits the loss of the training, and warn if that is a guess.

    `has_classes` means that the model gives several numbers for its one label.
    """
    activation, doubt = _best_guess(description, metrics, labels, has_classes)
    if doubt:
        given = "own output" if activation == "none" else f"output after a {activation}"
        warnings.warn(
            f"{doubt}, so the scores are the model's {given}. To confirm or change that, pass "
            "activation='sigmoid' or 'softmax' for a model that gives logits, or else 'none'.",
            NvtabWarning,
            stacklevel=4,
        )
    return activation


def _best_guess(
    description: Mapping[str, Any], metrics: Mapping[str, Any], labels: Schema, has_classes: bool
) -> tuple[str, str | None]:
    is_binary = description.get("binary_labels", _were_binary(metrics, labels))
    if not has_classes and not is_binary:
        unknown = "The model was not validated, and its folder does not tell if it is a classifier"
        return "none", unknown if is_binary is None else None
    on_logits = "softmax" if has_classes else "sigmoid"
    if "loss" not in description:
        # Only a model from a factory can end in an activation of its own.
        unknown = "The model's folder does not tell whether your factory's model gives logits"
        return on_logits, unknown if description["model"] is None else None
    if (loss := description["loss"]) is None:
        return on_logits, None
    name, unknown = loss.lower().replace("_", ""), f"The model was trained with your loss {loss!r}"
    if has_classes:
        return on_logits, None if name in _ON_CLASS_LOGITS else unknown
    # The rule by which training finds the accuracy.
    if "logits" in name:
        return on_logits, None
    return "none", None if name in _ON_THE_OUTPUT_ITSELF else unknown


def _were_binary(metrics: Mapping[str, Any], labels: Schema) -> bool | None:
    """For a folder that does not say: only a classifier's validation has an accuracy."""
    if "loss" in metrics:
        return "accuracy" in metrics
    return True if len(labels) and all(pa.types.is_boolean(c.dtype) for c in labels) else None
