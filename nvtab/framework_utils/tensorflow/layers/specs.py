"""What a layer knows of each input column, from a schema or from TensorFlow's feature columns."""

import math
from dataclasses import dataclass
from typing import Any

from nvtab import dtypes
from nvtab.errors import ArgumentError, ColumnError
from nvtab.ops.embedding_sizes import shared_table, single_and_multi_hot
from nvtab.schema import ColumnSchema, Schema, Tags


@dataclass(frozen=True)
class Spec:
    """Saved in `.keras` files as a dict. With no `cardinality`, it stands for `width` numbers."""

    name: str
    width: int
    cardinality: int = 0
    combiner: str = "mean"
    is_indicator: bool = False
    is_optional: bool = False  # it is used only if the first batch has it
    padding_id: int | None = None  # left out when a list's embeddings are pooled
    table: str | None = None  # columns with one table and one shape share their embeddings


def specs_of(columns: Any) -> list[Spec]:
    """Sorted by name."""
    if isinstance(columns, Schema):
        single, multi = single_and_multi_hot(columns)
        widths = single | multi
        found = [_of_column(c, widths) for c in columns.excluding_by_tag(Tags.TARGET)]
    elif isinstance(columns, list | tuple):
        found = [Spec(**c) if isinstance(c, dict) else _of_feature_column(c) for c in columns]
    else:
        raise ArgumentError(f"Expected a Schema or a list of feature columns, not {columns!r}.")
    return sorted(filter(None, found), key=lambda spec: spec.name)


def _of_column(column: ColumnSchema, widths: Any) -> Spec | None:
    name = column.name
    if name in widths:
        cardinality, width = widths[name]
        padding = column.properties.get("padding_id", 0) if column.is_list else None
        return Spec(name, width, cardinality, padding_id=padding, table=shared_table(widths[name]))
    if Tags.CATEGORICAL in column.tags:
        raise ColumnError(f"{name!r} is categorical, but has no cardinality. Put Categorify on it.")
    is_dense = dtypes.family(column.dtype) == "numbers" and not column.is_ragged
    is_optional = Tags.CONTINUOUS not in column.tags
    if not is_dense and not is_optional:
        raise ColumnError(
            f"{name!r} must hold numbers, or lists of them of one length. For lists, put "
            "ValueCount or a padded ListSlice on it."
        )
    return Spec(name, column.list_length or 1, is_optional=is_optional) if is_dense else None


def _of_feature_column(column: Any) -> Spec:
    kind, ids = type(column).__name__, getattr(column, "categorical_column", column)
    if kind == "NumericColumn" and column.normalizer_fn is None:
        return Spec(column.key, math.prod(column.shape))
    if type(ids).__name__ == "IdentityCategoricalColumn":
        size = ids.num_buckets
        if kind == "EmbeddingColumn":
            return Spec(ids.key, column.dimension, size, column.combiner)
        if kind in ("IndicatorColumn", "IdentityCategoricalColumn"):
            return Spec(ids.key, size, size, "sum", is_indicator=True)
    raise ArgumentError(
        f"{getattr(column, 'name', column)!r} transforms its input, which is a workflow's job. Use "
        "numeric_column, or categorical_column_with_identity in an embedding or indicator column."
    )
