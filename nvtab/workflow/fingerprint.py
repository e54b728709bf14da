"""Recognising the data that a workflow was fitted on, so that its rows stay out of fold."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from nvtab import engine
from nvtab.engine import Flow, Workers
from nvtab.graph.passes import Measurement
from nvtab.graph.plan import Plan
from nvtab.stats.digest import Digest

# The digests of flows, by their columns, so that a transform need not repeat its fit's.
_digests: weakref.WeakKeyDictionary[Flow, dict[tuple[str, ...], Any]] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Fingerprint:
    """Files are known by sampled bytes, and other data by a digest of `columns`.

    The fields are saved under these names.

    Attributes:
        columns: The inputs that the steps with folds were fitted from.
        targets: Those of them that the targets come from.
    """

    columns: list[str]
    targets: list[str]
    files: str | None = None
    content: Any = None

    @staticmethod
    def needed_by(plan: Plan) -> Fingerprint | None:
        """Return the columns to know the data by if a step has folds, and else None."""
        steps = [step for step in plan.used.steps if step.row_needs.uses_positions]
        if not steps:
            return None
        columns, targets = [], []
        for step in steps:
            columns += plan.trace(step.reads.values(), step.row_set).inputs
            dependencies = step.step.dependencies.column_names
            targets += plan.trace(step.reads[name] for name in dependencies).inputs
        return Fingerprint(list(dict.fromkeys(columns)), list(dict.fromkeys(targets)))

    def measurement(self, plan: Plan) -> Measurement:
        return Measurement.of_inputs(plan, Digest(tuple(self.columns)), "the data's fingerprint")

    def remember(self, flow: Flow, content: Any) -> None:
        _digests.setdefault(flow, {})[tuple(self.columns)] = content

    def content_of(self, flow: Flow, workers: Workers) -> Any:
        """Return the digest of the flow's rows, which takes a pass unless it is known."""
        if tuple(self.columns) not in _digests.get(flow, ()):
            plan = Plan.of_columns(flow.schema)
            self.remember(flow, *engine.measure(plan, [self.measurement(plan)], flow, workers))
        return _digests[flow][tuple(self.columns)]

    def matches(self, flow: Flow, workers: Workers) -> bool:
        if self.files is not None:
            return flow.fingerprint() == self.files
        if sum(flow.row_counts(workers)) != self.content["rows"]:
            return False
        return self.content_of(flow, workers) == self.content


def is_fitted_data(
    known: Sequence[Fingerprint],
    flow: Flow,
    workers: Callable[[], Workers],
    warn: Callable[[str], None],
) -> bool:
    """Return whether the flow has one of these fingerprints. Warn if it only has the targets."""
    if not known or not all(name in flow.schema for name in [*known[0].columns, *known[0].targets]):
        return False
    present = workers()
    if any(fingerprint.matches(flow, present) for fingerprint in known):
        return True
    warn(
        f"This data has {', '.join(map(repr, known[0].targets))} but is not the data that "
        "TargetEncoding was fitted on, so it gets the full totals. Pass out_of_fold=False "
        "to confirm that; or out_of_fold=True if it is the fitted rows in the same order."
    )
    return False
