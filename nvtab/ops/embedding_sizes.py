"""Suggested shapes for embedding tables."""

from typing import Any

from nvtab.errors import ArgumentError, NotFittedError
from nvtab.schema import Schema, Tags

Sizes = dict[str, tuple[int, int]]


class TableShape(tuple[int, int]):
    """A table's rows and width. It also tells a layer which id, if any, pads in place of 0."""

    padding_id: int | None


def get_embedding_sizes(
    source: Any, *, min_size: int = 16, max_size: int = 512
) -> Sizes | tuple[Sizes, Sizes]:
    """`{column: (n, round(1.6 * n**0.56))}` for the id columns of a fitted workflow or a schema.

    n is the size of the column's table. Widths are clamped to `min_size` and `max_size`, and
    columns sorted by name. If some hold lists, the result is a (single-hot, multi-hot) pair.
    Targets and columns tagged as continuous are left out.
    """
    if not 0 < min_size <= max_size:
        raise ArgumentError(f"Expected 0 < min_size <= max_size, but got {min_size}, {max_size}.")
    if not (isinstance(source, Schema) or hasattr(source, "output_schema")):
        raise ArgumentError(
            f"get_embedding_sizes takes a workflow or a schema, not a {type(source).__name__}. "
            "For a Dataset, pass its .schema."
        )
    schema = source if isinstance(source, Schema) else source.output_schema
    if schema is None:
        raise NotFittedError("Embedding sizes follow from the data, so fit the workflow first.")
    single: Sizes = {}
    multi: Sizes = {}
    for column in sorted(
        schema.excluding_by_tag([Tags.TARGET, Tags.CONTINUOUS]), key=lambda column: column.name
    ):
        if size := column.properties.get("cardinality"):
            width = min(max(round(1.6 * size**0.56), min_size), max_size)
            shape = (size, width)
            if column.is_list and (padding := column.properties.get("padding_id", 0)) != 0:
                shape = TableShape(shape)
                shape.padding_id = padding
            (multi if column.is_list else single)[column.name] = shape
    return (single, multi) if multi else single
