"""Embedding layers. Tables are ordered by column name, as the loader orders its columns."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from nvtab.errors import ArgumentError, ColumnError
from nvtab.ops.embedding_sizes import shared_table

__all__ = ["ConcatenatedEmbeddings", "MultiHotEmbeddings"]

Shapes = Mapping[str, tuple[int, int]]

# With torch's default of 1, a rare id's random start drowns the little that it can learn.
_INITIAL_STD = 0.01
PADDING_IDS = "padding_ids"
_NONE = -1
is_exporting = getattr(torch.compiler, "is_exporting", torch.compiler.is_compiling)  # torch 2.6


class _Tables(nn.Module):
    def __init__(
        self, shapes: Shapes, dropout: float, kind: type, other: "_Tables | None", **options: object
    ) -> None:
        super().__init__()
        if not isinstance(shapes, Mapping):
            raise ArgumentError(f"Expected a dict of column to (rows, width), but got {shapes!r}.")
        if not isinstance(other, _Tables | None):
            raise ArgumentError(f"share_with must be one of nvtab's embedding layers: {other!r}.")
        self.names = sorted(shapes)
        self.output_width = sum(width for _, width in shapes.values())
        self.embedding_layers = nn.ModuleList()
        self.dropout = nn.Dropout(dropout)
        # The modules stay apart, as each pools and pads in its own way. Only weights are shared.
        self._first_users: dict[tuple[object, ...], Any] = dict(other._first_users if other else {})
        new_weights = []
        for shape in (shapes[name] for name in self.names):
            key = (shared_table(shape), *shape)
            if first := self._first_users.get(key):
                layer = kind(*shape, _weight=first.weight, **options)
                layer.weight = first.weight  # torch has wrapped it in another Parameter
            else:
                layer = kind(*shape, **options)
                new_weights.append(layer.weight)
                if shared_table(shape) is not None:
                    self._first_users[key] = layer
            self.embedding_layers.append(layer)
        for weight in new_weights:
            nn.init.normal_(weight, std=_INITIAL_STD)


class ConcatenatedEmbeddings(_Tables):
    """From ids `[B, n]` to each column's embedding, side by side.

    Args:
        embedding_table_shapes: `{column: (rows, width)}`, as from `get_embedding_sizes`.
        dropout: The share of the output to drop in training.
    """

    def __init__(self, embedding_table_shapes: Shapes, dropout: float = 0.0) -> None:
        super().__init__(embedding_table_shapes, dropout, nn.Embedding, None)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        found = 0 if x is None else x.shape[-1]
        if found != len(self.names):
            raise ColumnError(f"There are tables for {self.names}, but {found} columns of ids.")
        columns = zip(self.embedding_layers, x.unbind(-1), strict=True)
        return self.dropout(torch.cat([table(ids) for table, ids in columns], dim=-1))


class MultiHotEmbeddings(_Tables):
    """From `{column: (values, offsets)}` to each list's pooled embedding, side by side.

    Offsets have B + 1 entries, and an empty list gives zeros. Padding is left out. It is id 0,
    unless the shapes come from `get_embedding_sizes` and the schema says otherwise.

    Args:
        embedding_table_shapes: `{column: (rows, width)}`, as from `get_embedding_sizes`.
        dropout: The share of the output to drop in training.
        mode: "sum", "mean" or "max".
        share_with: The model's ConcatenatedEmbeddings, so that a history uses its column's table.
    """

    def __init__(
        self,
        embedding_table_shapes: Shapes,
        dropout: float = 0.0,
        mode: str = "sum",
        *,
        share_with: ConcatenatedEmbeddings | None = None,
    ) -> None:
        if mode not in ("sum", "mean", "max"):
            raise ArgumentError(f"mode must be 'sum', 'mean' or 'max', but is {mode!r}.")
        options = {"mode": mode, "include_last_offset": True}
        super().__init__(embedding_table_shapes, dropout, nn.EmbeddingBag, share_with, **options)
        if self.names:
            ids = [getattr(embedding_table_shapes[name], "padding_id", 0) for name in self.names]
            if any(padding is not None and padding < 0 for padding in ids):
                raise ColumnError("A table has no row for negative padding. Change pad_value.")
            # It is saved with the weights, which suit only the pooling that they were trained with.
            self.register_buffer(
                PADDING_IDS, torch.tensor([_NONE if i is None else i for i in ids])
            )
            self._use_padding_ids()

    def _use_padding_ids(self) -> None:
        for table, padding in zip(self.embedding_layers, self.padding_ids.tolist(), strict=True):
            table.padding_idx = padding if padding >= 0 else None

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        has_ids = hasattr(self, PADDING_IDS)
        if has_ids and f"{prefix}embedding_layers.0.weight" in state:
            # Weights from a model folder of format 1 were trained with the padding pooled in.
            state.setdefault(prefix + PADDING_IDS, torch.full_like(self.padding_ids, _NONE))
        super()._load_from_state_dict(state, prefix, *rest)
        if has_ids:
            self._use_padding_ids()

    def forward(self, x: Mapping[str, tuple[torch.Tensor, torch.Tensor]]) -> torch.Tensor:
        return self._pooled(x, None)

    def _pooled(self, x: Mapping[str, Any], count: int | None) -> torch.Tensor:
        """`count` is the number of rows, for an export that has it from elsewhere."""
        if sorted(x) != self.names:
            raise ColumnError(f"There are tables for {self.names}, but lists of {sorted(x)}.")
        pooled = [
            _pooled_by_scatter(table, x[name], count) if is_exporting() else table(*x[name])
            for table, name in zip(self.embedding_layers, self.names, strict=True)
        ]
        return self.dropout(torch.cat(pooled, dim=-1))


def _pooled_by_scatter(bag: Any, lists: Any, count: int | None) -> torch.Tensor:
    """Return what an EmbeddingBag would. Its own ONNX form is a loop over the rows."""
    values, offsets = lists
    # Rows count from 1, which leaves row 0 for the padding.
    marks = offsets.new_zeros(values.shape[0] + 1)
    rows = marks.scatter_add(0, offsets, torch.ones_like(offsets)).cumsum(0)[:-1]
    if bag.padding_idx is not None:
        rows = torch.where(values == bag.padding_idx, 0, rows)
    vectors = nn.functional.embedding(values, bag.weight)
    places = rows.unsqueeze(1).expand_as(vectors)
    zeros = vectors.new_zeros(offsets.shape[0], bag.embedding_dim)
    counts = torch.zeros_like(offsets).scatter_add(0, rows, torch.ones_like(rows)).unsqueeze(1)
    if bag.mode == "max":
        greatest = (zeros - torch.inf).scatter_reduce(0, places, vectors, "amax")
        pooled = torch.where(counts > 0, greatest, zeros)
    else:
        pooled = zeros.scatter_add(0, places, vectors)
        pooled = pooled / counts.clamp(min=1) if bag.mode == "mean" else pooled
    if count is None:
        return pooled[1:]
    return pooled.index_select(0, torch.arange(count, device=offsets.device) + 1)
