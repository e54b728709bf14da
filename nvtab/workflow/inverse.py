"""`inverse_transform`: undoing the bound records that made some columns."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa

from nvtab import dtypes, logical_types
from nvtab.backend import Array, ArrayColumn, Backend, Column, ListColumn
from nvtab.backend.columns import flat_values, shaped_like
from nvtab.errors import ArgumentError, ColumnError, NvtabWarning
from nvtab.extras import described_type
from nvtab.graph import bound
from nvtab.graph.blame import blaming
from nvtab.graph.resolve import PlannedStep, Ref
from nvtab.io.formats.memory import MemorySource
from nvtab.io.frames import in_form_of, is_table
from nvtab.io.options import ReadOptions
from nvtab.schema import ColumnSchema, Schema
from nvtab.workflow.fitted import Fit
from nvtab.workflow.lineage import lineage

_Undone = dict[str, tuple[Column, ColumnSchema]]


def inverse_transform(fit: Fit, frame: Any) -> Any:
    if not is_table(frame):
        raise ArgumentError(f"inverse_transform takes a frame, not {described_type(frame)}.")
    outputs, source = fit.plan().outputs, MemorySource(frame, ReadOptions())
    source.check_readable(source.schema.column_names)
    batch, stuck = source.batch, []
    columns: dict[str, Column] = {}
    schemas: dict[str, ColumnSchema] = {}
    for name in source.schema.column_names:
        undone = _undone(outputs[name], name, batch[name], batch.backend) if name in outputs else {}
        if undone is None:
            stuck.append(name)
        if not undone:
            columns[name], schemas[name] = batch[name], source.schema[name]
            continue
        for part, (column, was) in undone.items():
            # A combo's part never takes the place of a column that was given.
            if part == name or not (part in batch or part in columns):
                meaning = logical_types.kept(was.properties)
                columns[part] = column
                schemas[part] = ColumnSchema(part, column.dtype, properties=meaning)
    if stuck:
        message = f"The ops that made {stuck} cannot be undone, so those columns stay as they are."
        warnings.warn(message, NvtabWarning, stacklevel=3)
    return in_form_of(frame, batch.with_columns(columns), Schema(schemas.values()))


def _undone(ref: Ref, name: str, column: Column, backend: Backend) -> _Undone | None:
    """Return the column as it was, or a combo's named parts, each with the schema that it had.

    The result is empty if the column needs no undoing, and None if it cannot be undone.
    """
    was, given = None, ColumnSchema(name, column.dtype).dtype
    slices: list[bound.SliceLists] = []
    for step, record, source in lineage(ref):
        if isinstance(record, bound.SliceLists):
            slices.insert(0, record)
        with blaming(step.label):
            parts = _inputs(step, record, column, backend, slices)
        if parts is None:
            if source is None and was is None:
                return None
            continue
        if dtypes.family(given) not in ("nulls", dtypes.family(ref.schema.dtype)):
            raise ColumnError(
                f"The workflow gives {name!r} as {dtypes.family(ref.schema.dtype)}, but this frame "
                f"holds {dtypes.family(given)} there."
            )
        if len(parts) > 1:
            found: _Undone = {}
            for part, values in parts.items():
                read = step.reads[part]
                found |= _undone(read, part, values, backend) or {part: (values, read.schema)}
            return found
        ((part, column),) = parts.items()
        was = step.reads[part].schema
    return {} if was is None else {name: (column, was)}


def _inputs(
    step: PlannedStep,
    record: bound.Bound | None,
    column: Column,
    backend: Backend,
    slices: Sequence[bound.SliceLists],
) -> dict[str, Column] | None:
    """Return the inputs from which a record makes this column, or None if it has no inverse.

    `slices` have cut the column since.
    """

    def mapped(function: Callable[[Array], Array]) -> Column:
        floats = backend.floats(flat_values(column)).astype("float64")
        return shaped_like(column, ArrayColumn(function(floats)))

    match record:
        case bound.Affine(input=name, centre=centre, spread=spread):
            return {name: mapped(lambda x: x * spread + (record.centre_error or 0) + centre)}
        case bound.Midpoint(input=name, fitted_value=value):
            return {name: mapped(lambda x: x * 0 + value)}  # null stays null
        case bound.Log1p(input=name):
            return {name: mapped(backend.xp.expm1)}
        case bound.Rank(input=name, values_at=values_at):
            return {name: mapped(lambda x: backend.xp.asarray(values_at(backend.to_host(x))))}
        case bound.Indicators(input=name, lookup=lookup):
            kept = record.kept_by(slices)
            if not kept:
                raise ColumnError("its lists were padded or emptied, so they cannot be undone.")
            ids = _hot_ids(column, kept, step.step.inputs[name].is_list, backend)
            return _keys(lookup, ids, backend) if lookup else {name: ids}
        case bound.Lookup():
            return _keys(record, column, backend)
    return None


def _hot_ids(column: Column, kept: range, were_lists: bool, backend: Backend) -> Column:
    """Return where each list is greatest, or null if it has nothing above 0.

    If the ids were lists, return all positions above 0.5. Either rule also reads a model's scores.
    """
    width = len(kept)
    if not isinstance(column, ListColumn):
        raise ColumnError(f"expected lists of {width} values, but got one value a row.")
    xp, lengths = backend.xp, column.lengths
    is_there = xp.ones(len(column), bool) if column.valid is None else column.valid
    if (is_odd := is_there & (lengths != width)).any():
        found = int(lengths[is_odd][0])
        raise ColumnError(f"expected lists of {width} values, but one holds {found}.")
    floats = backend.floats(column.values)
    matrix = xp.zeros((len(column), width), floats.dtype)
    matrix[is_there] = xp.where(floats == floats, floats, 0).reshape(-1, width)
    if not were_lists:
        return ArrayColumn(kept.start + matrix.argmax(axis=1), matrix.max(axis=1) > 0)
    is_hot = matrix > 0.5
    ids = ArrayColumn(kept.start + xp.flatnonzero(is_hot) % width)
    return ListColumn(backend.offsets(is_hot.sum(axis=1)), ids, column.valid)


def _keys(lookup: bound.Lookup, column: Column, backend: Backend) -> dict[str, Column]:
    """Return the keys that have these ids, with null for the reserved ids and for padding."""
    xp, last = backend.xp, lookup.first_known_id + len(lookup.table) - 1
    ids = backend.fill_array(backend.numbers(backend.cast(flat_values(column), pa.int64())), 0)
    if (alien := (ids != 0) & ((ids < lookup.offset) | (ids > last))).any():
        raise ColumnError(f"{int(ids[alien][0])} is not among its ids, which end at {last}.")
    ranks = ids - lookup.first_known_id
    found = lookup.table.ranked(backend.to_host(ranks[ranks >= 0]))
    rows = xp.where(ranks >= 0, xp.cumsum(ranks >= 0) - 1, -1)
    return {
        name: shaped_like(column, backend.take(backend.from_arrow(found[key]), rows, missing=True))
        for name, key in zip(lookup.keys, lookup.table.keys, strict=True)
    }
