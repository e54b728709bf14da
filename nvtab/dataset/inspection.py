"""Types, nulls, ranges and cardinalities, in one pass."""

from typing import Any

from nvtab import dtypes
from nvtab.dataset.reports import ColumnReport, Inspection
from nvtab.engine.flow import Flow
from nvtab.engine.job import Job
from nvtab.engine.measuring import measure
from nvtab.graph.nodes import Select
from nvtab.graph.plan import Measurement, Plan
from nvtab.stats.distinct import DistinctCount
from nvtab.stats.histogram import Histogram
from nvtab.stats.profile import Profile


def inspect(job: Job, flow: Flow) -> Inspection:
    plan = Plan(Select(None), flow.schema, {}, lambda message: None)
    asked = [(Profile, column.name) for column in flow.schema]
    countable = [column.name for column in flow.schema if dtypes.is_key(column.dtype)]
    asked += [(kind, name) for kind in (DistinctCount, Histogram) for name in countable]  # type: ignore[misc]
    measurements = [
        Measurement(kind((n,)), {n: plan.source[n]}, None, "inspect") for kind, n in asked
    ]
    found: dict[Any, Any] = dict(zip(asked, measure(job, flow, plan, measurements), strict=True))
    columns, rows = [], None
    for column in flow.schema:
        profile, distinct = found[Profile, column.name], found.get((DistinctCount, column.name), {})
        rows = profile["rows"]
        columns.append(
            ColumnReport(
                column.name,
                dtypes.type_name(column.arrow_type),
                profile["nulls"],
                profile["min"],
                profile["max"],
                distinct.get("count"),
                distinct.get("is_exact", False),
                [list(bar) for bar in found.get((Histogram, column.name), [])],
            )
        )
    return Inspection(sum(flow.row_counts(job.workers)) if rows is None else rows, columns)
