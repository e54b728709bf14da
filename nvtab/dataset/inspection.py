"""Types, nulls, ranges and cardinalities, in one pass."""

from typing import Any

from nvtab import dtypes
from nvtab.dataset.reports import ColumnReport, Inspection
from nvtab.engine import Flow, Workers, measure
from nvtab.graph.passes import Measurement
from nvtab.graph.plan import Plan
from nvtab.stats.distinct import DistinctCount
from nvtab.stats.histogram import Histogram
from nvtab.stats.profile import Profile


def inspect(flow: Flow, workers: Workers) -> Inspection:
    plan = Plan.of_columns(flow.schema)
    asked: dict[tuple[type, str], Any] = {}
    for column in flow.schema:
        asked[Profile, column.name] = Profile((column.name,), column)
        if dtypes.is_key(column.dtype):
            asked[DistinctCount, column.name] = DistinctCount((column.name,))
            if not column._extension:
                asked[Histogram, column.name] = Histogram((column.name,))
    measurements = [Measurement.of_inputs(plan, request, "inspect") for request in asked.values()]
    found = dict(zip(asked, measure(plan, measurements, flow, workers), strict=True))
    columns, rows = [], None
    for column in flow.schema:
        profile, distinct = found[Profile, column.name], found.get((DistinctCount, column.name), {})
        rows = profile["rows"]
        columns.append(
            ColumnReport(
                column.name,
                column._type_name,
                profile["nulls"],
                profile["min"],
                profile["max"],
                distinct.get("count"),
                distinct.get("is_exact", False),
                [list(bar) for bar in found.get((Histogram, column.name), [])],
            )
        )
    return Inspection(sum(flow.row_counts(workers)) if rows is None else rows, columns)
