"""Columns that go through the same nodes, as the rows of one matrix.

For a few rows, a graph's time follows the number of its nodes, not the work in them.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nvtab.export.values import PER_ROW, Subgraph, Value, concat, constant, in_order, node

_LEAST_COLUMNS = 3
# Stacking copies the tables into one, which is not worth it for large ones.
_MOST_TABLE_BYTES = 4 * 2**20

Alike = tuple[Value, ...]


def stacked(outputs: Mapping[str, Value]) -> dict[str, Value]:
    """Return the same outputs, made by fewer nodes."""
    forms, alike = _forms(list(outputs.values())), dict[int, list[Value]]()
    for value in dict.fromkeys(filter(_is_opened, outputs.values())):
        alike.setdefault(forms[value], []).append(value)
    groups = [tuple(each) for each in alike.values() if len(each) >= _LEAST_COLUMNS]
    needed = in_order(groups, _operands)
    matrices = _joined([v for v in needed if v[0].shape == PER_ROW and not _is_opened(v[0])])
    for values in needed:
        if values not in matrices:
            matrices[values] = _matrix(values, [matrices[each] for each in _operands(values)])
    rows: dict[Value, Value] = {}
    for values in groups:
        count = len(values)
        split = node("Split", matrices[values].reshape(-1), num_outputs=count, outputs=count)
        rows |= {value: split.pick(index, shape=PER_ROW) for index, value in enumerate(values)}
    return {name: rows.get(value, value) for name, value in outputs.items()}


def _is_opened(value: Value) -> bool:
    """Return whether its node can work on a matrix. Other values are stacked as they come."""
    return value.is_elementwise and value.shape == PER_ROW


def _forms(roots: Sequence[Value]) -> dict[Value, int]:
    """Number the values, alike if only their constants and their columns differ."""
    numbers: dict[Hashable, int] = {}
    forms: dict[Value, int] = {}
    for value in in_order(roots, lambda each: each.inputs if _is_opened(each) else ()):
        form: Hashable
        if _is_opened(value):
            form = (value.op, repr(value.attributes), *(forms[each] for each in value.inputs))
        elif value.op == "Constant" and value.attributes["value"].nbytes <= _MOST_TABLE_BYTES:
            form = ("constant", value.dtype, value.shape == ())
        else:
            form = ("column", value.dtype) if value.shape == PER_ROW else value
        forms[value] = numbers.setdefault(form, len(numbers))
    return forms


def _operands(values: Alike) -> list[Alike]:
    if not _is_opened(values[0]):
        return []
    operands = list(zip(*(each.inputs for each in values), strict=True))
    return operands[1:] if values[0].op == "Gather" else operands


def _matrix(values: Alike, operands: Sequence[Value]) -> Value:
    first = values[0]
    if first.op == "Gather" and _is_opened(first):
        return _gathered([each.inputs[0] for each in values], operands[0])
    if _is_opened(first):
        return replace(first, inputs=tuple(operands), shape=None)
    if first.op != "Constant":
        return first
    numbers = [each.attributes["value"] for each in values]
    is_shared = all(each == numbers[0] for each in numbers)
    return first if is_shared else constant(np.stack(numbers)[:, None])


def _joined(groups: Sequence[Alike]) -> dict[Alike, Value]:
    """Return each group of columns as a matrix.

    That takes a node for each column, which checks its length or repeats a mask that was left out.
    A single row needs neither, and has a branch of its own.
    """
    if not groups:
        return {}
    given = {column: _as_given(column) for columns in groups for column in columns}
    first = groups[0][0]
    # A mask has been expanded to the number of rows, which is that node's second input.
    rows = first.measure() if given[first] is first else first.inputs[1]

    def as_row(column: Value) -> Value:
        if given[column] is column:
            return node("Unsqueeze", column, constant([0]))
        return given[column].expand(concat(constant([1]), rows), None)

    one = [concat(*map(given.__getitem__, each)).reshape(len(each), 1) for each in groups]
    many = [concat(*map(as_row, each)) for each in groups]
    branches: dict[str, Any] = {
        name: Subgraph((), [replace(each, shape=(None, None)) for each in outputs])
        for name, outputs in (("then_branch", one), ("else_branch", many))
    }
    chosen = node("If", rows.equals(1), rows, *given.values(), outputs=len(groups), **branches)
    return {each: chosen.pick(index, each[0].dtype) for index, each in enumerate(groups)}


def _as_given(column: Value) -> Value:
    is_mask = column.op == "Expand" and column.inputs[0].op == "Input"
    return column.inputs[0] if is_mask else column


def _gathered(tables: Sequence[Value], places: Value) -> Value:
    arrays = {table: table.attributes["value"] for table in tables}
    if len(arrays) == 1:
        return tables[0][places]
    starts = dict(zip(arrays, np.cumsum([0, *map(len, arrays.values())]), strict=False))
    joined = constant(np.concatenate(list(arrays.values())))
    return joined[places + constant([[starts[table]] for table in tables], places.dtype)]
