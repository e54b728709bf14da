"""The columns that come of putting tables end to end, or of joining them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from nvtab import dtypes
from nvtab.dataset.splits import key_names
from nvtab.engine import Concatenated, Flow, Merged, Side
from nvtab.errors import ArgumentError, ColumnError
from nvtab.graph.input_types import described, is_same_kind
from nvtab.io.source import unify_columns
from nvtab.schema import ColumnSchema, Names, Schema

_CAST = "Cast one of them."
# Whether rows with no match are kept, on the left and on the right.
_KEPT = {
    "inner": (False, False),
    "left": (True, False),
    "right": (False, True),
    "outer": (True, True),
}


def concatenated(flows: Sequence[Flow]) -> Flow:
    found: dict[str, tuple[ColumnSchema, str]] = {}
    for number, flow in enumerate(flows):
        for column in flow.schema:
            known, first = found.setdefault(column.name, (column, f"datasets[{number}]"))
            if known != column:
                both = unify_columns(known, first, column, f"datasets[{number}]", _CAST)
                found[column.name] = both, first
    columns = (
        column if all(name in flow.schema for flow in flows) else replace(column, nullable=True)
        for name, (column, _) in found.items()
    )
    return Concatenated(flows, Schema(columns))


def merged(
    left: Flow, right: Flow, left_on: Names, right_on: Names, how: str, suffixes: Any
) -> Flow:
    if how not in list(_KEPT):
        raise ArgumentError(f"how must be one of {', '.join(map(repr, _KEPT))}, but is {how!r}.")
    is_pair = isinstance(suffixes, list | tuple) and len(suffixes) == 2
    if not is_pair or not all(isinstance(each, str | None) for each in suffixes):
        raise ArgumentError(f"suffixes must be two texts, but is {suffixes!r}.")
    schemas = left.schema, right.schema
    keys = key_names("merge", schemas[0], left_on), key_names("merge", schemas[1], right_on)
    if len(keys[0]) != len(keys[1]):
        raise ArgumentError(f"left_on and right_on must pair up, but are {keys[0]}, {keys[1]}.")
    pairs = [(schemas[0][ours], schemas[1][theirs]) for ours, theirs in zip(*keys, strict=True)]
    types = [_compared_type(*pair) for pair in pairs]
    shared = {a.name: _shared_key(a, b, how) for a, b in pairs if a.name == b.name}
    columns, sides = list[ColumnSchema](), []
    for own, other in ((0, 1), (1, 0)):
        outputs = {}
        for column in schemas[own]:
            is_twice = column.name in schemas[other] and column.name not in shared
            name = column.name + ((suffixes[own] or "") if is_twice else "")
            outputs[name] = column.name
            if column.name not in shared:
                nullable = column.nullable or _KEPT[how][other]
                columns.append(replace(column, name=name, nullable=nullable))
            elif own == 0:
                columns.append(shared[name])
        sides.append(Side(Schema(map(ColumnSchema, keys[own], types)), outputs, _KEPT[how][own]))
    return Merged([left, right], sides, Schema(columns))


def _compared_type(ours: ColumnSchema, theirs: ColumnSchema) -> pa.DataType:
    dtype = dtypes.unify(ours.dtype, theirs.dtype)
    if dtype is None or not is_same_kind(ours, theirs):
        raise ColumnError(
            f"merge: {ours.name!r} is {described(ours)} on the left, but {theirs.name!r} is "
            f"{described(theirs)} on the right. {_CAST}"
        )
    return dtype


def _shared_key(ours: ColumnSchema, theirs: ColumnSchema, how: str) -> ColumnSchema:
    if not _KEPT[how][1] or ours == theirs:
        return ours
    return unify_columns(ours, "the left", theirs, "the right", _CAST)
