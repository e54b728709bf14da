"""The default loss, and what is reported of a validation."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from nvtab.framework_utils.torch.utils import aligned

Loss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def are_class_scores(output: torch.Tensor, labels: torch.Tensor) -> bool:
    return labels.ndim == 1 and output.ndim == 2 and output.shape[1] > 1


def paired(output: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Both in the shapes and types that torch's losses take."""
    if are_class_scores(output, labels):
        return output, labels.long()
    return aligned(output, labels), labels.to(output.dtype)


def default_loss(is_binary: bool, output: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    if are_class_scores(output, labels):
        return torch.nn.functional.cross_entropy(output, labels)
    if is_binary:
        return torch.nn.functional.binary_cross_entropy_with_logits(output, labels)
    return torch.nn.functional.mse_loss(output, labels)


def kept_for_scoring(output: torch.Tensor, labels: torch.Tensor, is_binary: bool) -> Any:
    """As little of a batch as `scores` needs: whether each class is right, or scores and labels."""
    if are_class_scores(output, labels):
        hits = (output.argmax(dim=1) == labels).cpu().numpy()
        is_pair = is_binary and output.shape[1] == 2
        margins = (output[:, 1] - output[:, 0]).float().cpu().numpy() if is_pair else None
        return hits, margins, labels.bool().cpu().numpy() if is_pair else None
    if is_binary and output.shape == labels.shape:
        return None, output.float().cpu().numpy(), labels.bool().cpu().numpy()
    return None, None, None


def joined(kept: list[Any]) -> list[Any]:
    """Return the hits, outputs and labels of all the batches. Any of them may be None."""
    return [None if part[0] is None else np.concatenate(part) for part in zip(*kept, strict=True)]


def scores(hits: Any, outputs: Any, labels: Any, are_logits: bool | None) -> dict[str, float]:
    """`accuracy` and `auc`, where they apply. Several binary labels give their means."""
    found = {}
    if outputs is not None and labels is not None:
        if are_logits is None:  # the loss does not tell, but probabilities lie in [0, 1]
            are_logits = outputs.min() < 0 or outputs.max() > 1
        hits = (outputs > (0 if are_logits else 0.5)) == labels if hits is None else hits
        columns = zip(*(each.reshape(len(each), -1).T for each in (outputs, labels)), strict=True)
        if areas := [_auc(*pair) for pair in columns if 0 < pair[1].sum() < len(labels)]:
            found["auc"] = float(np.mean(areas))
    return found if hits is None else {**found, "accuracy": float(hits.mean())}


def _auc(outputs: np.ndarray, labels: np.ndarray) -> float:
    """The chance that a positive row outscores a negative one, with ties as halves."""
    negatives, positives = np.sort(outputs[~labels]), np.sort(outputs[labels])
    beaten = sum(
        int(np.searchsorted(negatives, positives, side).sum()) for side in ("left", "right")
    )
    return beaten / (2 * len(negatives) * len(positives))
