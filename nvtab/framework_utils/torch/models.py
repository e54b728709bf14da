"""A plain model for tabular data."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from nvtab.errors import ArgumentError, ColumnError
from nvtab.framework_utils.torch.layers import (
    ConcatenatedEmbeddings,
    MultiHotEmbeddings,
    Shapes,
    is_exporting,
)

__all__ = ["Model"]


class _BatchNorm(nn.BatchNorm1d):
    """An epoch's last batch may be one row, which has no spread of its own."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # Asking for the length outside training would fix it in an exported model.
        if not self.training or len(x) > 1:
            return super().forward(x)
        running = (self.running_mean, self.running_var)
        return nn.functional.batch_norm(x, *running, self.weight, self.bias, eps=self.eps)


class Model(nn.Module):
    """Embeddings and normalised continuous columns, through hidden layers, to one number a row.

    Args:
        embedding_table_shapes: What `get_embedding_sizes` gives: a dict, or a pair of them.
        num_continuous: The width of the continuous matrix, with each vector counted in full.
        emb_dropout: The dropout on the embeddings.
        layer_hidden_dims: The width of each hidden layer (linear, ReLU, batch norm, dropout).
        layer_dropout_rates: The dropout of each hidden layer.
        max_output: If given, the output is this times a sigmoid.
        bag_mode: How the embeddings of a list are pooled: "sum", "mean" or "max".
    """

    def __init__(
        self,
        embedding_table_shapes: Shapes | tuple[Shapes, Shapes],
        num_continuous: int,
        emb_dropout: float,
        layer_hidden_dims: Sequence[int],
        layer_dropout_rates: Sequence[float],
        max_output: float | None = None,
        bag_mode: str = "sum",
    ) -> None:
        super().__init__()
        if len(layer_hidden_dims) != len(layer_dropout_rates):
            raise ArgumentError("layer_dropout_rates needs one rate for each of layer_hidden_dims.")
        shapes = embedding_table_shapes
        single, multi = (shapes, {}) if isinstance(shapes, Mapping) else shapes
        self.single_hot = ConcatenatedEmbeddings(single, emb_dropout)
        self.multi_hot = MultiHotEmbeddings(
            multi, emb_dropout, bag_mode, share_with=self.single_hot
        )
        self.continuous = _BatchNorm(num_continuous) if num_continuous else None
        self.num_continuous, self.max_output = num_continuous, max_output
        width = self.single_hot.output_width + self.multi_hot.output_width + num_continuous
        if not width:
            raise ArgumentError("A Model needs at least one embedding or continuous column.")
        layers: list[nn.Module] = []
        for hidden, rate in zip(layer_hidden_dims, layer_dropout_rates, strict=True):
            layers += [nn.Linear(width, hidden), nn.ReLU(), _BatchNorm(hidden), nn.Dropout(rate)]
            width = hidden
        self.layers = nn.Sequential(*layers, nn.Linear(width, 1))

    def forward(self, x_cat: Any, x_cont: torch.Tensor | None) -> torch.Tensor:
        """`[B]`, from the first two parts of a batch of `TorchAsyncItr`."""
        ids, lists = x_cat if isinstance(x_cat, tuple | list) else (x_cat, {})
        if isinstance(x_cont, tuple | list):
            raise ColumnError(
                f"Model takes vectors of one length, but {sorted(x_cont[1])} are ragged. Put "
                "ValueCount or a padded ListSlice on them."
            )
        found = 0 if x_cont is None else x_cont.shape[1]
        if found != self.num_continuous:
            raise ColumnError(f"num_continuous is {self.num_continuous}, but x_cont has {found}.")
        parts = [self.single_hot(ids)] if ids is not None or self.single_hot.names else []
        if lists and is_exporting():
            parts.append(self.multi_hot._pooled(lists, _row_count(ids, x_cont, lists)))
        elif lists or self.multi_hot.names:
            parts.append(self.multi_hot(lists))
        parts += [] if self.continuous is None else [self.continuous(x_cont)]
        output = self.layers(torch.cat(parts, dim=1))
        if output.shape[1] == 1:  # ONNX, unlike torch, cannot squeeze a wider last layer
            output = output.squeeze(1)
        return output if self.max_output is None else self.max_output * torch.sigmoid(output)


def _row_count(ids: Any, conts: Any, lists: Mapping[str, Any]) -> int:
    """Given `len(offsets) - 1` as a size, torch.export would refuse a batch of one row."""
    if ids is not None or conts is not None:
        return (conts if ids is None else ids).shape[0]
    _, offsets = next(iter(lists.values()))
    count = torch.arange(offsets.shape[0], device=offsets.device).nonzero().shape[0]
    torch._check(count > 0)  # which batch norm asks
    return count
