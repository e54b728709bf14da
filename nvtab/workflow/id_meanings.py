"""Noting what a model's ids mean, and checking that they mean the same in a later workflow."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow.compute as pc

from nvtab.backend import Batch, host_backend
from nvtab.graph import bound
from nvtab.graph.plan import Plan
from nvtab.schema import Schema
from nvtab.stats.digest import RowsDigest
from nvtab.stats.table import ROW
from nvtab.workflow.fitted import Fit
from nvtab.workflow.lineage import lineage

# For each column, each step that gives ids on the way to it. It is saved in `model.json`.
Meanings = Mapping[str, Sequence[Mapping[str, Any]]]
_MakesIds = bound.Lookup | bound.Hash | bound.Cross | bound.Bucket


def meanings_of(fit: Fit, columns: Schema, conts: Sequence[str] = ()) -> Meanings:
    """Return what the ids in these columns stand for.

    Columns that were made or renamed after the workflow are left out. Of `conts`, OneHot's count
    too, since their positions are ids.
    """
    plan = fit.plan()
    names = [name for name in columns.column_names if name in plan.outputs]
    for name in filter(plan.outputs.__contains__, conts):
        if any(isinstance(link.record, bound.Indicators) for link in lineage(plan.outputs[name])):
            names.append(name)
    return {name: [_meaning(each) for each in _id_makers(plan, name)] for name in names}


def with_other_ids(earlier: Meanings, later: Fit) -> list[str]:
    """Return the columns whose old ids now stand for other values. New ids may follow them."""
    plan = later.plan()
    names = (name for name in earlier if name in plan.outputs)
    return [name for name in names if not _still_mean(earlier[name], _id_makers(plan, name))]


def other_fit_in(columns: Schema, fit: Fit) -> str | None:
    """Describe a column of encoded data that has another number of ids than the fit gives it."""
    outputs = fit.output_schema
    for column in (each for each in columns if each.name in outputs):
        ours, theirs = (c.properties.get("cardinality") for c in (column, outputs[column.name]))
        if ours and theirs and ours != theirs:
            return (
                f"{column.name!r} has {ours:,} ids in the training data, but {theirs:,} in the "
                "workflow. Transform the data after the last fit, and pass that same workflow."
            )
    return None


def _still_mean(meanings: Sequence[Mapping[str, Any]], makers: Sequence[_MakesIds]) -> bool:
    return len(meanings) == len(makers) and all(
        meaning == _meaning(maker, meaning.get("rows"))
        for meaning, maker in zip(meanings, makers, strict=True)
    )


def _id_makers(plan: Plan, name: str) -> list[_MakesIds]:
    """Return the records that give ids on the way to an output, as for a history of items."""
    return [
        record
        for step in plan.trace([plan.outputs[name]]).needed
        for record in (bound.lookup_in(each) or each for each in step.planned.bound)
        if isinstance(record, _MakesIds) and step.writes.keys() & set(record.outputs)
    ]


def _meaning(record: _MakesIds, rows: int | None = None) -> dict[str, Any]:
    """Of a vocabulary, only the first `rows` count if that is given."""
    match record:
        case bound.Lookup():
            digest = _digest(record, len(record.table) if rows is None else rows)
            return {"offset": record.offset, "buckets": record.buckets, **digest}
        case bound.Bucket():
            return {"boundaries": [repr(float(each)) for each in record.boundaries]}
    return {"crossed" if isinstance(record, bound.Cross) else "hashed": record.buckets}


def _digest(lookup: bound.Lookup, rows: int) -> dict[str, Any]:
    """Return a digest of values with their ranks, whatever the shards or the integers' width."""
    keys = lookup.table.keys
    digest, states = RowsDigest(tuple(keys)), []
    for piece in lookup.table.pieces():
        if len(first := piece.select([*keys, ROW]).filter(pc.less(piece[ROW], rows))):
            batch = Batch.from_arrow(first.select(keys), host_backend())
            states.append(digest.partial(replace(batch, positions=first[ROW].to_numpy())))
    return digest.finalize(digest.merge([(0, 0), *states]))
