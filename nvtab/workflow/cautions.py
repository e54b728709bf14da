"""Warnings about graphs that run, but whose numbers are probably not what was meant."""

from collections.abc import Iterator

from nvtab.graph import bound
from nvtab.graph.plan import Plan
from nvtab.graph.resolve import PlannedStep, Ref
from nvtab.ops import (
    Bucketize,
    Categorify,
    HashBucket,
    JoinGroupby,
    ListSlice,
    NegativeSample,
    OneHot,
    Rolling,
    TargetEncoding,
)
from nvtab.schema import Tags
from nvtab.stats import Moments, Vocabulary
from nvtab.stats.quantiles import Quantiles
from nvtab.workflow.lineage import lineage


def cautions(plan: Plan) -> Iterator[str]:
    if hidden := ", ".join(map(repr, plan.hidden)):
        yield (
            f"Two branches give different columns named {hidden}, and the left one is kept. "
            "Leave the other out with -, or keep both with Rename."
        )
    yield from _of_labels(plan)
    for step in plan.used.steps:
        yield from _of_padding(step)
        yield from _of_negatives(step)
        yield from _of_cut_ids(step)
        yield from (f"{step.op.title}: {each}." for each in _idle_options(step))


def _history(ref: Ref) -> list[Ref]:
    """Return the column, and what it was before each op that remade it under its name."""
    refs = [ref]
    while ref.maker and ref.made_as in ref.maker.reads:
        refs.append(ref := ref.maker.reads[ref.made_as])
    return refs


def _of_labels(plan: Plan) -> Iterator[str]:
    def dependencies(kind: type) -> list[Ref]:
        steps = (each for each in plan.used.steps if isinstance(each.op, kind))
        return [each.reads[column.name] for each in steps for column in each.step.dependencies]

    aggregated = dependencies(JoinGroupby)
    tagged = [r for r in (*plan.outputs.values(), *aggregated) if Tags.TARGET in r.schema.tags]
    labels = {_history(ref)[-1].slot for ref in (*tagged, *dependencies(TargetEncoding))}
    for ref in aggregated:
        if _history(ref)[-1].slot in labels:
            yield (
                f"JoinGroupby shows each fitted row statistics of {ref.schema.name!r} that include "
                "its own label. TargetEncoding leaves that out."
            )


def _of_padding(step: PlannedStep) -> Iterator[str]:
    op, requests = step.op, step.requests.values()
    counts_values = any(isinstance(each, Moments | Quantiles | Vocabulary) for each in requests)
    if counts_values or isinstance(op, HashBucket | Bucketize):
        for name, ref in step.reads.items():
            makers = (each.maker.op for each in _history(ref) if each.maker)
            if ref.schema.is_list and any(isinstance(m, ListSlice) and m.pad for m in makers):
                yield (
                    f"{op.title} takes the padding of {name!r} for values. Put the padded "
                    "ListSlice after it."
                )
    if isinstance(op, ListSlice) and op.pad:
        column = step.step.column
        size = column.properties.get("cardinality", 0)
        if column.properties.get("padding_id", 0) is None and op.pad_value in range(size):
            yield (
                f"ListSlice pads {column.name!r} with {op.pad_value}, which is also the id of a "
                f"value, so layers leave out both. Pass pad_value={size}."
            )


def _of_negatives(step: PlannedStep) -> Iterator[str]:
    rows = step.row_set if step.row_needs.timeline else None
    while rows and not _adds_events(rows, step):
        rows = rows.row_set
    if rows:
        yield (
            f"{step.op.title} takes the rows that NegativeSample adds for events. To see only real "
            "ones, put it before NegativeSample. For an item's popularity, sum the label."
        )


def _adds_events(sampler: PlannedStep, step: PlannedStep) -> bool:
    if not isinstance(sampler.op, NegativeSample):
        return False
    # The label is 0 in the added rows, so they change no sum of it.
    only_sums = isinstance(step.op, Rolling) and step.op.aggs == ("sum",)
    return not (
        only_sums and step.reads[step.step.column.name] is sampler.outputs[sampler.op.label]
    )


def _of_cut_ids(step: PlannedStep) -> Iterator[str]:
    if not isinstance(step.op, OneHot):
        return
    for record in step.bound:
        if isinstance(record, bound.Indicators) and record.width < record.cardinality:
            lookups = (bound.lookup_in(link.record) for link in lineage(step.reads[record.input]))
            if any(lookup and lookup.offset for lookup in lookups):
                yield (
                    f"OneHot's max_size cuts the ids of {record.input!r}, which single_table has "
                    "moved, so frequent values count as unseen. Put OneHot on the values instead."
                )


def _idle_options(step: PlannedStep) -> Iterator[str]:
    op = step.op
    if isinstance(op, ListSlice) and not op.pad and (op.pad_value, op.pad_side) != (0, "right"):
        yield "pad_value and pad_side have no effect without pad=True"
    if isinstance(op, Categorify):
        yield from op._idle_options(step.step)
