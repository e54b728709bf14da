"""Recognising the data that a workflow was fitted on, so that its rows stay out of fold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from nvtab.dataset import Dataset
from nvtab.engine.flow import Flow
from nvtab.engine.job import Job
from nvtab.engine.measuring import measure
from nvtab.engine.notices import Notices
from nvtab.engine.workers import Workers
from nvtab.graph.nodes import as_node
from nvtab.graph.plan import Measurement, Plan
from nvtab.stats.digest import Digest


@dataclass(frozen=True)
class Identity:
    """Files are known by sampled bytes; other data by a digest of the columns that matter."""

    columns: list[str]  # the inputs that the out-of-fold steps were fitted from
    targets: list[str]
    files: str | None
    content: Any = None

    def measurement(self, plan: Plan) -> Measurement:
        refs = {name: plan.source[name] for name in self.columns}
        return Measurement(Digest(tuple(self.columns)), refs, None, "the fingerprint of the data")

    def with_content(self, content: Any) -> Identity:
        return replace(self, content=content)

    def matches(self, flow: Flow, workers: Workers) -> bool:
        if self.files is not None:
            return flow.fingerprint() == self.files
        if sum(flow.row_counts(workers)) != self.content["rows"]:
            return False
        return self.content_of(flow, workers) == self.content

    def content_of(self, flow: Flow, workers: Workers) -> Any:
        plan = Plan(as_node(self.columns), flow.schema, {}, lambda message: None)
        with Job(workers) as job:
            return measure(job, flow, plan, [self.measurement(plan)])[0]


def is_fitted_data(known: Sequence[Identity], dataset: Dataset, warn: Notices) -> bool:
    flow = dataset._flow
    if not known or not all(name in flow.schema for name in [*known[0].columns, *known[0].targets]):
        return False
    workers = dataset._workers()
    if any(identity.matches(flow, workers) for identity in known):
        return True
    warn(
        f"This data has {', '.join(map(repr, known[0].targets))} but is not the data that "
        "TargetEncoding was fitted on, so it gets the full totals. Pass out_of_fold=False "
        "to confirm that; or out_of_fold=True if it is the fitted rows in the same order."
    )
    return False


def wanted(plan: Plan, flow: Flow) -> Identity | None:
    """The flow's identity, short of its content, if any step treats the fitted rows apart."""
    steps = [step for step in plan.used()[0] if step.op.uses_positions(step.step)]
    if not steps:
        return None
    columns, targets = {}, {}
    for step in steps:
        columns.update(dict.fromkeys(plan.inputs_of(step.reads.values(), step.rows)))
        refs = [step.reads[name] for name in step.step.dependencies.column_names]
        targets.update(dict.fromkeys(plan.inputs_of(refs, None)))
    return Identity(list(columns), list(targets), flow.fingerprint())
