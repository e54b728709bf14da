"""A fit as an ONNX graph: which columns it gives, and the program that makes them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from nvtab.export.values import NotExportableError
from nvtab.extras import needing
from nvtab.graph.resolve import say_nothing
from nvtab.schema import Schema, Tags, missing_column
from nvtab.workflow.fitted import Fit
from nvtab.workflow.transform import Transform

if TYPE_CHECKING:
    from nvtab.export.graph import Graph


def onnx_graph(fit: Fit, names: Sequence[str] | None = None) -> Graph:
    """Return the graph for these outputs; by default for all but targets and undeclared columns."""
    with needing("onnx", "Export to ONNX"):
        from nvtab.export.program import graph_of
        from nvtab.export.tensors import as_input
    known = fit.output_schema
    if names is None:
        names = [c.name for c in known if Tags.TARGET not in c.tags]
        names = [name for name in names if name not in fit.loose_inputs]
    if unknown := [name for name in names if name not in known]:
        raise missing_column(unknown[0], known.column_names, "the workflow's outputs")
    if not names:
        raise NotExportableError("The workflow gives no features, so there is nothing to export.")
    given = Schema(as_input(column) for column in fit.schema if column.name not in fit.removed)
    transform = Transform(fit, given, say_nothing, out_of_fold=False, has_state=True)
    plan = transform.plan
    refs = [*plan.source.values(), *(ref for step in plan.steps for ref in step.outputs.values())]
    program = transform.pipeline(names).whole.program()
    return graph_of(program, {ref.slot: ref.schema for ref in refs}, transform.schema)
