"""Types, nulls, ranges and cardinalities, in one pass."""

from nvtab import dtypes
from nvtab.dataset.reports import ColumnReport, Inspection
from nvtab.engine.flow import Flow
from nvtab.engine.job import Job
from nvtab.engine.measuring import measure
from nvtab.graph.nodes import Select
from nvtab.graph.plan import Measurement, Plan
from nvtab.stats.distinct import DistinctCount
from nvtab.stats.profile import Profile


def inspect(job: Job, flow: Flow) -> Inspection:
    plan = Plan(Select(None), flow.schema, {}, lambda message: None)
    countable = [column.name for column in flow.schema if dtypes.is_key(column.dtype)]
    requests = [Profile((name,)) for name in plan.source], [DistinctCount((n,)) for n in countable]
    measurements = [
        Measurement(request, {name: plan.source[name] for name in request.columns}, None, "inspect")
        for request in [*requests[0], *requests[1]]
    ]
    results = measure(job, flow, plan, measurements)
    counts = dict(zip(countable, results[len(plan.source) :], strict=True))
    columns = [
        ColumnReport(
            column.name,
            dtypes.type_name(column.arrow_type),
            profile["nulls"],
            profile["min"],
            profile["max"],
            counts.get(column.name, {}).get("count"),
            counts.get(column.name, {}).get("is_exact", False),
        )
        for column, profile in zip(flow.schema, results, strict=False)
    ]
    return Inspection(results[0]["rows"] if results else sum(flow.row_counts(job.workers)), columns)
