"""Layers that multiply stacked embeddings with one another."""

from typing import Any

import keras
import numpy as np
from keras import ops

from nvtab.errors import ArgumentError
from nvtab.io.sizes import as_count

_INTERACTIONS = (None, "field_all", "field_each", "field_interaction")


def _check_stacked(layer: keras.layers.Layer, shape: Any) -> None:
    if len(shape) != 3 or None in shape[1:]:
        raise ArgumentError(
            f"{type(layer).__name__} needs [B, fields, width], as from DenseFeatures with "
            f"aggregation='stack', but got {tuple(shape)}."
        )


@keras.saving.register_keras_serializable("nvtab")
class DotProductInteraction(keras.layers.Layer):
    """From `[B, n, d]` to `[B, pairs]`: x_i · x_j for each i < j, in the order (0, 1), (0, 2), ...

    Args:
        interaction_type: Learn x_i W x_j instead, with one W for all ("field_all"), for each i
            ("field_each") or for each pair ("field_interaction").
        self_interaction: Include the pairs with i = j.
    """

    def __init__(
        self, interaction_type: str | None = None, self_interaction: bool = False, **options: Any
    ) -> None:
        if interaction_type not in _INTERACTIONS:
            raise ArgumentError(
                f"interaction_type must be one of {_INTERACTIONS}, but is {interaction_type!r}."
            )
        super().__init__(**options)
        self.interaction_type, self.self_interaction = interaction_type, self_interaction

    def _pairs(self, fields: int) -> tuple[np.ndarray, ...]:
        return np.triu_indices(fields, 0 if self.self_interaction else 1)

    def build(self, input_shape: Any) -> None:
        _check_stacked(self, input_shape)
        _, fields, width = input_shape
        if self.interaction_type is not None:
            counts = {"field_all": (), "field_each": (fields,)}
            count = counts.get(self.interaction_type, (len(self._pairs(fields)[0]),))
            self.kernel = self.add_weight(
                shape=(*count, width, width),
                initializer=keras.initializers.RandomNormal(stddev=width**-0.5),
                name="kernel",
            )

    def call(self, inputs: Any) -> Any:
        fields, left = inputs.shape[1], inputs
        firsts, seconds = self._pairs(fields)
        if self.interaction_type == "field_interaction":
            left = ops.einsum("bpd,pde->bpe", ops.take(inputs, firsts, axis=1), self.kernel)
            return ops.sum(left * ops.take(inputs, seconds, axis=1), axis=2)
        if self.interaction_type == "field_all":
            left = ops.matmul(inputs, self.kernel)
        elif self.interaction_type == "field_each":
            left = ops.einsum("bnd,nde->bne", inputs, self.kernel)
        products = ops.matmul(left, ops.swapaxes(inputs, 1, 2))
        return ops.take(ops.reshape(products, (-1, fields**2)), firsts * fields + seconds, axis=1)

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, ...]:
        return input_shape[0], len(self._pairs(input_shape[1])[0])

    def get_config(self) -> dict[str, Any]:
        own = {"interaction_type": self.interaction_type, "self_interaction": self.self_interaction}
        return {**super().get_config(), **own}


@keras.saving.register_keras_serializable("nvtab")
class XDeepFmOuterProduct(keras.layers.Layer):
    """One layer of xDeepFM's compressed interaction network, called on `[previous, first]`.

    From `[B, h, d]` and `[B, m, d]` to `[B, dim, d]`: out_k = Σ_ij W_ijk (previous_i ∘ first_j).

    Args:
        dim: The number of feature maps to make.
    """

    def __init__(self, dim: int, **options: Any) -> None:
        super().__init__(**options)
        self.dim = as_count("dim", dim)

    def build(self, input_shape: Any) -> None:
        if len(input_shape) != 2 or not all(isinstance(s, list | tuple) for s in input_shape):
            raise ArgumentError("XDeepFmOuterProduct takes a list of two tensors.")
        for shape in input_shape:
            _check_stacked(self, shape)
        previous, first = input_shape
        if previous[2] != first[2]:
            raise ArgumentError(f"The two widths must be equal, but are {previous[2]}, {first[2]}.")
        self.kernel = self.add_weight(
            shape=(previous[1], first[1], self.dim), initializer="glorot_uniform", name="kernel"
        )

    def call(self, inputs: Any) -> Any:
        previous, first = inputs
        products = ops.expand_dims(previous, 2) * ops.expand_dims(first, 1)
        return ops.einsum("bijd,ijk->bkd", products, self.kernel)

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, ...]:
        return input_shape[0][0], self.dim, input_shape[0][2]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "dim": self.dim}
