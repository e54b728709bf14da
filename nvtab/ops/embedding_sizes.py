"""Suggested shapes for embedding tables."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

from nvtab.errors import ArgumentError, NotFittedError, NvtabWarning
from nvtab.schema import EMBEDDING_TABLE, ColumnSchema, Schema, Tags

Sizes = dict[str, tuple[int, int]]


class TableShape(tuple[int, int]):
    """A table's rows and width, equal to the plain pair, with what else a layer needs to know.

    Columns with one `table` and one shape share their weights. `padding_id` pads a list.
    """

    table: str | None = None
    padding_id: int | None = 0

    @classmethod
    def of(cls, shape: Sequence[int], table: str | None, padding_id: int | None = 0) -> Self:
        made = cls(shape)
        made.table, made.padding_id = table, padding_id
        return made


def shared_table(shape: Sequence[int]) -> str | None:
    """Return the name of the table that a column shares, if it does. Plain pairs share none."""
    return shape.table if isinstance(shape, TableShape) else None


def get_embedding_sizes(
    source: Any, *, min_size: int = 16, max_size: int = 512
) -> Sizes | tuple[Sizes, Sizes]:
    """`{column: (n, round(1.6 * n**0.56))}` for the id columns of a fitted workflow or a schema.

    n is the size of the column's table. Widths are clamped to `min_size` and `max_size`, and
    columns sorted by name. If some hold lists, the result is a (single-hot, multi-hot) pair.
    Targets and columns tagged as continuous are left out. The pairs of a column and its history
    also tell the model layers to give them one table. A column's property `embedding_sizes` may
    set a `dimension`, or a larger `cardinality`.
    """
    if not 0 < min_size <= max_size:
        raise ArgumentError(f"Expected 0 < min_size <= max_size, but got {min_size}, {max_size}.")
    if not getattr(source, "_is_fitted", True):
        raise NotFittedError(
            "Embedding sizes follow from the data, so fit the workflow first. To ask one of its "
            "nodes, keep the workflow in a variable."
        )
    if not (isinstance(source, Schema) or hasattr(source, "output_schema")):
        raise ArgumentError(
            "get_embedding_sizes takes a workflow, a node or a schema, not a "
            f"{type(source).__name__}. For a Dataset, pass its .schema."
        )
    schema = source if isinstance(source, Schema) else source.output_schema
    features = schema.excluding_by_tag([Tags.TARGET, Tags.CONTINUOUS])
    columns = [c for c in features if c.properties.get("cardinality") or _declared_sizes(c)]
    tables = _shared_tables([column for column in columns if "cardinality" in column.properties])
    single: Sizes = {}
    multi: Sizes = {}
    for column in sorted(columns, key=lambda column: column.name):
        declared = _declared_sizes(column)
        size = max(column.properties.get("cardinality") or 0, declared.get("cardinality", 0))
        shape = (size, declared.get("dimension") or embedding_width(size, min_size, max_size))
        padding = column.properties.get("padding_id", 0) if column.is_list else 0
        if padding != 0 or column.name in tables:
            shape = TableShape.of(shape, tables.get(column.name), padding)
        (multi if column.is_list else single)[column.name] = shape
    return (single, multi) if multi else single


def single_and_multi_hot(schema: Schema, max_size: int = 512) -> tuple[Sizes, Sizes]:
    """Return `get_embedding_sizes` as a pair, even if no column holds lists."""
    sizes = get_embedding_sizes(schema, max_size=max_size)
    return sizes if isinstance(sizes, tuple) else (sizes, {})


def _declared_sizes(column: ColumnSchema) -> Mapping[str, int]:
    """Return what a user has set. A plain copy lacks the sizes that an alias works out."""
    return dict(column.properties).get("embedding_sizes", {})


def embedding_width(rows: int, least: int = 16, most: int = 512) -> int:
    return min(max(round(1.6 * rows**0.56), least), most)


def _shared_tables(columns: Sequence[ColumnSchema]) -> dict[str, str]:
    """Return the table's name for each column that shares one.

    Some column must ask for the table: renamed copies of the same ids otherwise keep their own.
    """
    tables: dict[str, str] = {}
    for asking in (column for column in columns if EMBEDDING_TABLE in column.properties):
        table = asking._embedding_table
        named = [column for column in columns if column._embedding_table == table]
        sizes = {column.name: column.properties["cardinality"] for column in named}
        alike = [column.name for column in named if _encoding(column) == _encoding(asking)]
        if len(alike) > 1:
            tables |= dict.fromkeys(alike, table)
        elif len(sizes) > 1:
            warnings.warn(
                f"{asking.name!r} cannot share the embedding table {table!r}, as the encodings "
                f"or cardinalities differ: {sizes}. It gets its own. To share, make the columns "
                "from one encoding; or else Rename the column before you encode it.",
                NvtabWarning,
                stacklevel=3,
            )
    return tables


def _encoding(column: ColumnSchema) -> tuple[int, bool]:
    """Return the table's size, and whether id 0 is a value, as for a hash but not a vocabulary."""
    return column.properties["cardinality"], column.properties.get("padding_id", 0) is None
