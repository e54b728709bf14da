"""What turns a model's output into scores, as far as its folder tells."""

import warnings
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from nvtab.errors import ArgumentError, NvtabWarning
from nvtab.framework_utils.loss_names import takes_logits
from nvtab.schema import Schema

ACTIVATIONS = ("sigmoid", "softmax", "none")


def checked(activation: str | None) -> None:
    if activation is not None and activation not in ACTIVATIONS:
        choices = ", ".join(map(repr, ACTIVATIONS))
        raise ArgumentError(f"activation must be one of {choices}, but is {activation!r}.")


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
    """Return the activation, and the reason to doubt it if there is one."""
    on_logits = "softmax" if has_classes else "sigmoid"
    if "loss" not in description:  # an older folder
        is_classifier = has_classes or _were_binary(metrics, labels)
        if is_classifier is None:
            return "none", "The model was not validated, so its folder does not tell its kind"
        # Only a model from a factory can end in an activation of its own.
        if is_classifier and description["model"] is None:
            return on_logits, "The folder does not tell whether your factory's model gives logits"
        return on_logits if is_classifier else "none", None
    loss, is_binary = description["loss"], description["binary_labels"]
    if loss is None:
        return on_logits if has_classes or is_binary else "none", None
    are_logits = takes_logits(loss, has_classes)
    is_doubtful = are_logits is None and (has_classes or is_binary)
    doubt = f"The model was trained with your loss {loss!r}" if is_doubtful else None
    return on_logits if has_classes or are_logits else "none", doubt


def _were_binary(metrics: Mapping[str, Any], labels: Schema) -> bool | None:
    """Only a classifier's validation has an accuracy. None means that nothing tells."""
    if "loss" in metrics:
        return "accuracy" in metrics
    return True if len(labels) and all(pa.types.is_boolean(c.dtype) for c in labels) else None
