"""Following a column back through the bound records that made it."""

from collections.abc import Iterator
from typing import NamedTuple

from nvtab.graph import bound
from nvtab.graph.resolve import PlannedStep, Ref


class Link(NamedTuple):
    """A record that made a column, and the input whose values that column stands for, if one."""

    step: PlannedStep
    record: bound.Bound | None
    source: str | None


def lineage(ref: Ref) -> Iterator[Link]:
    """Yield the records that made a column, last first, while each had one source."""
    while (step := ref.maker) is not None:
        record = next((each for each in step.bound if ref.made_as in each.outputs), None)
        source = _source(record, ref.made_as)
        yield Link(step, record, source)
        if source is None:
            return
        ref = step.reads[source]


def _source(record: bound.Bound | None, output: str) -> str | None:
    """Return the input whose values an output holds: as they were, or in a way that is undone."""
    match record:
        case bound.Copy() | bound.Cast() | bound.Fill() | bound.Clip() | bound.SliceLists():
            return record.input
        case bound.Log1p() | bound.Affine() | bound.Midpoint() | bound.Rank() | bound.Indicators():
            return record.input
        case bound.Lookup(keys=(key,)):
            return key
        case bound.Join(carried=carried) if output in carried:
            return output
        case bound.AddNegatives():
            return output
        case bound.Opaque(copies=copies):
            return copies.get(output)
    return None
