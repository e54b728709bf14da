"""Layers that take a loader's dict of features."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import keras
import numpy as np
from keras import ops

from nvtab.errors import ArgumentError, ColumnError
from nvtab.framework_utils.tensorflow.layers.specs import Spec, specs_of
from nvtab.io.sizes import as_count
from nvtab.schema import OFFSETS, VALUES

_SKIPS_PADDING = "skips_padding"


class _Features(keras.layers.Layer):
    def __init__(self, specs: list[Spec], **options: Any) -> None:
        super().__init__(**options)
        self._specs = tuple(specs)

    def _settle(self, shapes: Any) -> None:
        if not isinstance(shapes, Mapping):
            raise ArgumentError(f"{type(self).__name__} takes a dict of features by name.")
        self._specs = tuple(s for s in self._specs if not s.is_optional or s.name in shapes)
        if not self._specs:
            raise ColumnError(f"{type(self).__name__} has no categorical or continuous column.")
        for spec in self._specs:
            if spec.name not in shapes and not (spec.cardinality and _is_ragged(spec, shapes)):
                raise ColumnError(f"The features lack {spec.name!r}. They are {sorted(shapes)}.")

    def _numbers(self, spec: Spec, inputs: Any) -> Any:
        given = inputs[spec.name]
        return ops.cast(ops.reshape(given, (ops.shape(given)[0], spec.width)), self.compute_dtype)

    def _pooled(self, spec: Spec, inputs: Any, table: Any, combiner: str) -> Any:
        """`[B, width]` from one id a row, from a matrix of ids, or from values and offsets."""

        def vectors(ids: Any) -> Any:
            if table is None:
                return ops.one_hot(ids, spec.cardinality, dtype=self.compute_dtype)
            return ops.take(table, ids, axis=0)

        def weights(ids: Any) -> Any:
            """0 for padding and 1 for any other id, on an axis of their own."""
            is_value = ops.not_equal(ids, -1 if spec.padding_id is None else spec.padding_id)
            return ops.expand_dims(ops.cast(is_value, self.compute_dtype), -1)

        if _is_ragged(spec, inputs):
            ids, offsets = (ops.reshape(inputs[key], (-1,)) for key in _ragged_keys(spec))
            rows = ops.shape(offsets[1:])[0]
            # Not `repeat`: Keras learns shapes from made-up offsets that do not match the values.
            places = ops.cast(ops.arange(ops.shape(ids)[0]), offsets.dtype)
            owners = ops.searchsorted(offsets[1:-1], places, side="right")
            sums = ops.segment_sum(vectors(ids) * weights(ids), owners, rows)
            counts = ops.segment_sum(weights(ids), owners, rows)
        elif len((ids := inputs[spec.name]).shape) == 1:
            return vectors(ids)
        else:
            sums = ops.sum(vectors(ids) * weights(ids), axis=1)
            counts = ops.sum(weights(ids), axis=1)
        counts = ops.maximum(counts, 1)
        if combiner == "sum":
            return sums
        return sums / (ops.sqrt(counts) if combiner == "sqrtn" else counts)

    def _batch_size(self, shapes: Any) -> int | None:
        return next((shapes[spec.name][0] for spec in self._specs if spec.name in shapes), None)

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        store[_SKIPS_PADDING] = any(spec.padding_id is not None for spec in self._specs)

    def load_own_variables(self, store: Any) -> None:
        """Weights that were trained with the padding pooled in keep their scores."""
        saved = {key: store[key] for key in store.keys()}  # noqa: SIM118
        if not np.array(saved.pop(_SKIPS_PADDING, False)):
            self._specs = tuple(replace(spec, padding_id=None) for spec in self._specs)
        super().load_own_variables(saved)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "feature_columns": list(map(asdict, self._specs))}


def _ragged_keys(spec: Spec) -> tuple[str, str]:
    return spec.name + VALUES, spec.name + OFFSETS


def _is_ragged(spec: Spec, inputs: Any) -> bool:
    return all(key in inputs for key in _ragged_keys(spec))


@keras.saving.register_keras_serializable("nvtab")
class DenseFeatures(_Features):
    """Embeds ids, averages a list's embeddings without its padding, and passes numbers on.

    A column and its history share one table.

    Args:
        feature_columns: A Schema, or a list of `tf.feature_column`s. A schema's targets are left
            out, and its untagged numbers are used only if the batches hold them.
        aggregation: "concat" gives `[B, total width]`, and "stack" gives `[B, columns, width]`.
            Columns are sorted by name.
        embedding_dim: One width for all embeddings, as "stack" needs.
    """

    def __init__(
        self,
        feature_columns: Any,
        aggregation: str = "concat",
        *,
        embedding_dim: int | None = None,
        **options: Any,
    ) -> None:
        if aggregation not in ("concat", "stack"):
            raise ArgumentError(f"aggregation must be 'concat' or 'stack', not {aggregation!r}.")
        specs = specs_of(feature_columns)
        if embedding_dim is not None:
            width = as_count("embedding_dim", embedding_dim)
            specs = [replace(s, width=width) if _is_embedded(s) else s for s in specs]
        super().__init__(specs, **options)
        self.aggregation = aggregation

    def build(self, input_shape: Any) -> None:
        self._settle(input_shape)
        widths = {spec.name: spec.width for spec in self._specs}
        if self.aggregation == "stack" and len({spec.width for spec in self._specs}) > 1:
            raise ColumnError(f"Stacking needs one width, but has {widths}. Pass embedding_dim=.")
        users = dict(zip(_table_numbers(self._specs), self._specs, strict=True))
        self.tables = [
            self.add_weight(
                shape=(spec.cardinality, spec.width),
                initializer=keras.initializers.RandomNormal(stddev=0.01),
                name=f"table_{number}",
            )
            for number, spec in users.items()
            if number is not None
        ]

    def call(self, inputs: Any) -> Any:
        numbers = _table_numbers(self._specs)
        parts = [
            self._pooled(spec, inputs, None if n is None else self.tables[n], spec.combiner)
            if spec.cardinality
            else self._numbers(spec, inputs)
            for spec, n in zip(self._specs, numbers, strict=True)
        ]
        return (ops.stack if self.aggregation == "stack" else ops.concatenate)(parts, axis=1)

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, ...]:
        widths = [spec.width for spec in self._specs]
        rest = (len(widths), widths[0]) if self.aggregation == "stack" else (sum(widths),)
        return self._batch_size(input_shape), *rest

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "aggregation": self.aggregation}


def _is_embedded(spec: Spec) -> bool:
    return bool(spec.cardinality) and not spec.is_indicator


def _table_numbers(specs: Sequence[Spec]) -> list[int | None]:
    """Return the number of each column's table, or None if it is not embedded."""
    known: dict[object, int] = {}
    keys = (
        i if s.table is None else (s.table, s.cardinality, s.width) for i, s in enumerate(specs)
    )
    return [
        known.setdefault(key, len(known)) if _is_embedded(spec) else None
        for spec, key in zip(specs, keys, strict=True)
    ]


@keras.saving.register_keras_serializable("nvtab")
class LinearFeatures(_Features):
    """`[B, 1]`: a bias, plus a weight for each id in the row, plus each number times its weight.

    Args:
        feature_columns: As for DenseFeatures.
    """

    def __init__(self, feature_columns: Any, **options: Any) -> None:
        super().__init__(specs_of(feature_columns), **options)

    def build(self, input_shape: Any) -> None:
        self._settle(input_shape)
        self.tables = [
            self.add_weight(shape=(s.cardinality or s.width, 1), initializer="zeros", name=f"w_{i}")
            for i, s in enumerate(self._specs)
        ]
        self.bias = self.add_weight(shape=(1,), initializer="zeros", name="bias")

    def call(self, inputs: Any) -> Any:
        total = self.bias
        for spec, table in zip(self._specs, self.tables, strict=True):
            if spec.cardinality:
                total = ops.add(total, self._pooled(spec, inputs, table, "sum"))
            else:
                total = ops.add(total, ops.matmul(self._numbers(spec, inputs), table))
        return total

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, ...]:
        return self._batch_size(input_shape), 1
