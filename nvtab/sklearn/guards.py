"""What a graph may not do within scikit-learn: change the rows, or show a row its own target."""

import warnings
from collections.abc import Sequence

from nvtab.errors import GraphError, NvtabWarning
from nvtab.graph.nodes import Apply, Node, walk
from nvtab.graph.plan import Plan
from nvtab.workflow.fingerprint import steps_with_folds
from nvtab.workflow.fitted import Fit


def check_keeps_rows(graph: Node) -> None:
    for node in walk(graph):
        if isinstance(node, Apply) and node.op.changes_rows:
            raise GraphError(
                f"{node.op.title} may drop, repeat or regroup rows, but scikit-learn pairs each "
                "row of X with one of y. Apply it before the pipeline, in a Workflow of its own."
            )


def check_no_leak(fit: Fit, features: Sequence[str], target: str) -> None:
    """Refuse features that read the target, and warn of those whose statistics have no folds."""
    plan = fit.plan()
    for name in features:
        if target in plan.trace([plan.outputs[name]]).inputs:
            raise GraphError(
                f"The output {name!r} reads the target {target!r}, so it would leak y, which "
                "transform does not get. Leave it out, or tag it with AddTags(Tags.TARGET); to "
                "make features of y, use TargetEncoding."
            )
    _warn_of_statistics(fit.plan(out_of_fold=True), features, target)


def _warn_of_statistics(plan: Plan, features: Sequence[str], target: str) -> None:
    safe = steps_with_folds(plan)
    for step in plan.trace([plan.outputs[name] for name in features]).steps:
        if step not in safe and target in plan.trace(step.measured).inputs:
            warnings.warn(
                f"{step.label} is fitted on the target {target!r} without folds, so each "
                "training row's features show its own y. TargetEncoding with kfold of 2 or more "
                "leaves that out.",
                NvtabWarning,
                stacklevel=2,
            )
