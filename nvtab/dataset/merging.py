"""The columns that come of joining two Datasets."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from nvtab import dtypes
from nvtab.dataset.keys import key_names
from nvtab.engine import Flow, Merged, Side
from nvtab.errors import ArgumentError, ColumnError
from nvtab.graph.input_types import described, is_same_kind
from nvtab.io.schemas import unify_columns
from nvtab.schema import ColumnSchema, Names, Schema

_CAST = "Cast one of them."
# Whether rows with no match are kept, on the left and on the right.
_KEPT = {
    "inner": (False, False),
    "left": (True, False),
    "right": (False, True),
    "outer": (True, True),
}


def merged(
    left: Flow, right: Flow, left_on: Names, right_on: Names, how: str, suffixes: Any
) -> Flow:
    if how not in list(_KEPT):
        raise ArgumentError(f"how must be one of {', '.join(map(repr, _KEPT))}, but is {how!r}.")
    is_pair = isinstance(suffixes, list | tuple) and len(suffixes) == 2
    if not is_pair or not all(isinstance(each, str | None) for each in suffixes):
        raise ArgumentError(f"suffixes must be two texts, but is {suffixes!r}.")
    ours = key_names("merge's left side", left.schema, left_on)
    theirs = key_names("merge's right side", right.schema, right_on)
    if len(ours) != len(theirs):
        raise ArgumentError(f"left_on and right_on must pair up, but are {ours}, {theirs}.")
    pairs = [(left.schema[a], right.schema[b]) for a, b in zip(ours, theirs, strict=True)]
    types, (keeps_left, keeps_right) = [_compared_type(*pair) for pair in pairs], _KEPT[how]
    shared = {a.name: _shared_key(a, b, keeps_right) for a, b in pairs if a.name == b.name}
    twice = {name for name in left.schema.column_names if name in right.schema} - set(shared)
    if twice and (suffixes[0] or "") == (suffixes[1] or ""):
        raise ArgumentError(f"Both sides have {min(twice)!r}, so the suffixes must differ.")

    def outputs(schema: Schema, suffix: str | None) -> dict[str, str]:
        return {n + (suffix or "") if n in twice else n: n for n in schema.column_names}

    def columns(schema: Schema, side: Side, may_lack: bool) -> Iterator[ColumnSchema]:
        for name, source in side.outputs.items():
            column = replace(
                schema[source], name=name, nullable=schema[source].nullable or may_lack
            )
            yield shared.get(source, column)

    first = Side(
        Schema(map(ColumnSchema, ours, types)), outputs(left.schema, suffixes[0]), keeps_left
    )
    second = Side(
        Schema(map(ColumnSchema, theirs, types)), outputs(right.schema, suffixes[1]), keeps_right
    )
    if len(first.outputs) + len(second.outputs) < len(left.schema) + len(right.schema):
        raise ArgumentError(f"The suffixes {suffixes!r} give a name that is taken. Pass others.")
    added = (c for c in columns(right.schema, second, keeps_left) if c.name not in shared)
    schema = Schema([*columns(left.schema, first, keeps_right), *added])
    return Merged([left, right], [first, second], schema)


def _compared_type(ours: ColumnSchema, theirs: ColumnSchema) -> pa.DataType:
    dtype = dtypes.unify(ours.dtype, theirs.dtype)
    if dtype is None or not is_same_kind(ours, theirs):
        raise ColumnError(
            f"merge: {ours.name!r} is {described(ours)} on the left, but {theirs.name!r} is "
            f"{described(theirs)} on the right. {_CAST}"
        )
    return dtype


def _shared_key(ours: ColumnSchema, theirs: ColumnSchema, may_be_theirs: bool) -> ColumnSchema:
    if not may_be_theirs or ours == theirs:
        return ours
    return unify_columns(ours, "the left", theirs, "the right", _CAST)
