"""Recognising the data that a workflow was fitted on, so that its rows stay out of fold."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from nvtab import engine
from nvtab.engine import Flow, Workers
from nvtab.errors import ArgumentError
from nvtab.graph.passes import Measurement
from nvtab.graph.plan import Plan
from nvtab.graph.resolve import PlannedStep, StepKey
from nvtab.stats.digest import Digest, RowsDigest
from nvtab.workflow.flows import whole_frame

_PURPOSE = "the data's fingerprint"
# The digests of flows, by column, so that a transform need not repeat its fit's.
_digests: weakref.WeakKeyDictionary[Flow, dict[str, Any]] = weakref.WeakKeyDictionary()


class Likeness(Enum):
    SAME = auto()
    SAME_KEYS = auto()  # in their order, but with no targets or with others
    REORDERED = auto()
    OTHER = auto()
    UNKNOWN = auto()


@dataclass(frozen=True)
class Fingerprint:
    """Data is known by a digest of each of `columns`, and files by sampled bytes too.

    The fields are saved under these names.

    Attributes:
        columns: The inputs that the steps with folds were fitted from.
        targets: Those of them that the targets come from.
        content: What format 1 has in place of `digests`: one for all columns, unless of files.
    """

    columns: list[str]
    targets: list[str]
    files: str | None = None
    content: Any = None
    digests: Mapping[str, Any] | None = None

    @staticmethod
    def needed_by(plan: Plan, frozen: Container[StepKey] = ()) -> Fingerprint | None:
        """Return the columns to know the data by if a step puts it in folds, and else None."""
        steps = [step for step in steps_with_folds(plan) if step.key not in frozen]
        if not steps:
            return None
        columns, targets = [], []
        for step in steps:
            columns += plan.trace(step.reads.values(), step.row_set).inputs
            dependencies = step.step.dependencies.column_names
            targets += plan.trace(step.reads[name] for name in dependencies).inputs
        return Fingerprint(list(dict.fromkeys(columns)), list(dict.fromkeys(targets)))

    def likeness(self, flow: Flow, workers: Callable[[], Workers]) -> Likeness:
        if self.files is not None and flow.fingerprint() == self.files:
            return Likeness.SAME
        if self.digests is None:
            return self._likeness_in_format_1(flow, workers)
        names = [name for name in self.columns if name in flow.schema]
        if not names or _row_count(flow, workers) != self.digests[names[0]]["rows"]:
            return Likeness.OTHER
        found = digests_of(flow, names, workers())
        changed = {name for name in names if found[name] != self.digests[name]}
        moved = {name for name in changed if found[name]["values"] == self.digests[name]["values"]}
        if changed - moved - set(self.targets):
            return Likeness.OTHER
        if moved:
            return Likeness.REORDERED
        return Likeness.SAME if not changed and {*self.targets} <= {*names} else Likeness.SAME_KEYS

    def _likeness_in_format_1(self, flow: Flow, workers: Callable[[], Workers]) -> Likeness:
        if self.content is None:
            return Likeness.UNKNOWN
        if _row_count(flow, workers) != self.content["rows"]:
            return Likeness.OTHER
        if not all(name in flow.schema for name in self.columns):
            return Likeness.SAME_KEYS  # or so they may be
        plan = Plan.of_columns(flow.schema)
        asked = Measurement.of_inputs(plan, RowsDigest(tuple(self.columns)), _PURPOSE)
        is_same = engine.measure(plan, [asked], flow, workers()) == [self.content]
        return Likeness.SAME if is_same else Likeness.OTHER


def steps_with_folds(plan: Plan) -> list[PlannedStep]:
    """Return the steps that treat the fitted rows apart, in a plan that is out of fold."""
    numbered = (step for step in plan.used.steps if step.row_needs.uses_positions)
    return [step for step in numbered if step.op._treats_fitted_rows_apart]


def digest_measurements(plan: Plan, names: Iterable[str]) -> list[Measurement]:
    """Return one for each column, so that each can join the scan that reads its column anyway."""
    return [Measurement.of_inputs(plan, Digest((name,)), _PURPOSE) for name in names]


def remember(flow: Flow, digests: Mapping[str, Any]) -> None:
    _digests.setdefault(flow, {}).update(digests)


def digests_of(flow: Flow, names: Sequence[str], workers: Workers) -> dict[str, Any]:
    """Return the digests of the flow's columns, which takes a pass unless they are known."""
    if unknown := [name for name in names if name not in _digests.get(flow, ())]:
        plan = Plan.of_columns(flow.schema)
        found = engine.measure(plan, digest_measurements(plan, unknown), flow, workers)
        remember(flow, dict(zip(unknown, found, strict=True)))
    return {name: _digests[flow][name] for name in names}


def _row_count(flow: Flow, workers: Callable[[], Workers]) -> int:
    if (source := whole_frame(flow)) is not None:  # serving starts no job
        return source.batch.num_rows
    return sum(flow.row_counts(workers()))


def _fitted_rows(known: Sequence[Fingerprint]) -> list[int]:
    """Return how many rows each fit had, or nothing if one of them was saved in format 1."""
    counts = [next(iter(each.digests.values()))["rows"] for each in known if each.digests]
    return counts if len(counts) == len(known) else []


def is_plainly_new(
    asked: bool | None, known: Sequence[Fingerprint], names: Collection[str], count: int
) -> bool:
    """Return whether rows get TargetEncoding's full totals and no warning, whatever they hold.

    If not, only `is_out_of_fold` can tell, which needs them as a Dataset.
    """
    if not known or asked is not None:
        return not asked
    counts = _fitted_rows(known)
    if not counts or all(name in names for name in known[0].targets):
        return False
    return count not in counts and count != sum(counts)


def is_out_of_fold(
    asked: bool | None,
    known: Sequence[Fingerprint],
    flow: Flow,
    workers: Callable[[], Workers],
    warn: Callable[[str], None],
) -> bool:
    """Return whether to treat the flow as the fitted rows. Warn or refuse if labels may leak."""
    if not known or (asked is not None and not asked):
        return bool(asked)
    found: set[Likeness] = set()
    for fingerprint in known:
        if (likeness := fingerprint.likeness(flow, workers)) is Likeness.SAME:
            return True
        found.add(likeness)
    counts = _fitted_rows(known)
    if not asked and len(counts) > 1 and sum(counts) == _row_count(flow, workers):
        found.add(Likeness.SAME_KEYS)  # perhaps all that partial_fit was given
    if asked:
        _check_folds_hold(found, warn)
    elif doubt := _doubt(found, known[0].targets, flow):
        warn(doubt)
    return bool(asked)


def _check_folds_hold(found: set[Likeness], warn: Callable[[str], None]) -> None:
    if Likeness.SAME_KEYS in found:
        return
    if Likeness.UNKNOWN in found:
        warn(
            "This workflow was saved before nvtab could check out_of_fold=True. Folds go by "
            "position, so labels leak unless these are the fitted rows, all and in their order."
        )
        return
    what = "them in another order" if Likeness.REORDERED in found else "other rows, or only some"
    raise ArgumentError(
        f"out_of_fold=True needs the fitted rows, all and in their order, because folds go by "
        f"position; but this data holds {what}. Transform the fitted data, and shuffle or "
        "filter the result."
    )


def _doubt(found: set[Likeness], targets: Sequence[str], flow: Flow) -> str | None:
    if Likeness.REORDERED in found:
        return (
            "This data looks like the rows that TargetEncoding was fitted on, in another order. "
            "It gets the full totals, so those rows see their own labels. For training, transform "
            "them in their order and shuffle the result; else pass out_of_fold=False."
        )
    if all(name in flow.schema for name in targets):
        fact = f"has {', '.join(map(repr, targets))} but is not the data"
    elif Likeness.SAME_KEYS in found:
        # New rows can have the old keys, as when each customer is scored every day.
        fact = "has no target, but may be the data"
    else:
        return None
    return (
        f"This data {fact} that TargetEncoding was fitted on. It gets the full totals. Pass "
        "out_of_fold=False to confirm that; or out_of_fold=True if it is the fitted rows in the "
        "same order."
    )
