"""The checks that the ops which join a table share."""

from collections.abc import Iterable, Iterator, Sequence

from nvtab.errors import ArgumentError, ColumnError
from nvtab.graph import Op, Step
from nvtab.graph.input_types import described, is_same_kind
from nvtab.ops.support import checks
from nvtab.schema import ColumnSchema, Names, Schema, as_names


def paired_keys(op: Op, on: Names, on_ext: Names | None) -> tuple[tuple[str, ...], tuple[str, ...]]:
    ours, theirs = as_names(on), as_names(on_ext or on)
    if not ours or len(ours) != len(theirs):
        raise ArgumentError(f"{op.title}: on and on_ext must pair up, but are {ours}, {theirs}.")
    return ours, theirs


def joined_columns(
    table: Schema, ours: Sequence[str], theirs: Sequence[str], wanted: Sequence[str] | None
) -> Schema:
    """Return the wanted columns of the table, but for keys that the data has under their name."""
    shared = {name for name, other in zip(ours, theirs, strict=True) if name == other}
    return Schema(c for c in table if c.name not in shared and c.name in (wanted or table))


def require_alike(op: Op, step: Step, names: Sequence[str], theirs: Iterable[ColumnSchema]) -> None:
    for name, other in zip(names, theirs, strict=True):
        ours = step._schema_of(name)
        checks.require_key(op, ours)
        if not is_same_kind(ours, other):
            raise ColumnError(
                f"{op.title}: {name!r} is {described(ours)}, but the table's {other.name!r} is "
                f"{described(other)}. Cast one."
            )


def new_columns(op: Op, step: Step, joined: Schema) -> Iterator[ColumnSchema]:
    for column in joined:
        if column.name in step.inputs:
            raise ColumnError(
                f"{op.title}: both sides have a column {column.name!r}. Rename one, or leave it "
                "out with columns_ext=."
            )
        yield column
