"""The flow that comes out of a workflow."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from nvtab.backend import Batch
from nvtab.engine.flow import DerivedFlow, Flow
from nvtab.engine.job import Job
from nvtab.engine.partitions import Partitions
from nvtab.engine.reshaped import sized_for
from nvtab.engine.stages import Edges, add_edges, open_pipeline
from nvtab.engine.tasks import TaskRef
from nvtab.graph.passes import EdgePass, OutputPass
from nvtab.graph.plan import Plan
from nvtab.graph.resolve import StepKey
from nvtab.graph.schedule import schedule_output
from nvtab.graph.widths import rows_for_each_input
from nvtab.schema import Schema


class TransformedFlow(DerivedFlow):
    """Those outputs of a fitted plan that `schema` lists, in its types."""

    def __init__(self, parent: Flow, plan: Plan, schema: Schema) -> None:
        parent = sized_for(parent, plan, [plan.outputs[c.name] for c in schema], plan.row_set)
        has_same_rows = plan.row_set is None
        shuffles = any(step.row_needs.shuffles for step in plan.used.steps)
        columnar = parent.columnar and has_same_rows and not shuffles
        super().__init__(parent, columnar, parent.has_lengths and has_same_rows)
        needs = (step.row_needs for step in plan.used.steps)
        self.order_follows_partitions = any(n.regroups_by and n.changes_rows for n in needs)
        self._plan = plan
        self._schema = schema

    @property
    def schema(self) -> Schema:
        return self._schema

    def sized_for(self, added: float) -> Flow:
        # The input is split, as a filter need not give the same rows each time that it runs.
        added *= rows_for_each_input(self._plan.row_set)
        return self._with_parent(self.parent.sized_for(added))

    def open(self, job: Job, names: Sequence[str]) -> Partitions:
        # The survey is done by now, and `open_pipeline` adds the count when it numbers rows.
        *earlier, last = schedule_output(self._plan, names, self.parent.known(job.workers))
        edges: dict[StepKey, TaskRef] = {}
        for each in earlier:
            if isinstance(each, EdgePass):
                wanted = tuple((step.planned.key, *step.reads) for step in each.steps)
                halos = job.once((self, wanted), partial(self._add_edges, job, each, edges))
                edges.update((step.planned.key, halos) for step in each.steps)
        assert isinstance(last, OutputPass)
        partitions = open_pipeline(job, self.parent, last.pipeline, edges)
        return partitions.map(_finished, self._schema.select_by_name(names))

    def _add_edges(self, job: Job, each: EdgePass, edges: Edges) -> TaskRef:
        return job.run_first("Edges", add_edges(job, self.parent, each, edges))


def _finished(batch: Batch, schema: Schema) -> Batch:
    return replace(batch.conform(schema), positions=None)
