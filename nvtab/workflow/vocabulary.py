"""A fitted vocabulary as a frame."""

from __future__ import annotations

import pyarrow as pa

from nvtab import logical_types
from nvtab.backend import Batch, host_backend
from nvtab.backend.cpu import python_values
from nvtab.deferred import pd
from nvtab.graph.bound import Lookup, lookup_in
from nvtab.graph.resolve import PlannedStep
from nvtab.schema import ColumnSchema, Schema, missing_column
from nvtab.stats.table import ROW
from nvtab.workflow.fitted import Fit
from nvtab.workflow.lineage import lineage


def vocabulary(fit: Fit, column: str) -> pd.DataFrame:
    """Return the ids, values and counts behind an output, or behind any column that is encoded."""
    plan = fit.plan()
    lookups: dict[str, tuple[Lookup, PlannedStep]] = {}
    for step in plan.used.steps:
        for lookup in filter(None, map(lookup_in, step.bound)):
            lookups.setdefault(lookup.output, (lookup, step))
    for name, ref in plan.outputs.items():
        if found := [(each, step) for step, r, _ in lineage(ref) if (each := lookup_in(r))]:
            lookups[name] = found[0]
    if column not in lookups:
        raise missing_column(column, lookups, "the columns that Categorify encodes")
    return _as_frame(*lookups[column])


def _as_frame(lookup: Lookup, step: PlannedStep) -> pd.DataFrame:
    data, keys = pa.concat_tables(lookup.table.pieces()).sort_by(ROW), lookup.table.keys
    sources = [step.reads[name].schema for name in lookup.keys]
    frame = pd.DataFrame({"id": data[ROW].to_numpy() + lookup.first_known_id})
    columns = {"count": data["count"]}
    if len(keys) > 1:  # a combo's values are tuples
        parts = map(python_values.from_arrow, (data[key].combine_chunks() for key in keys), sources)
        frame["value"] = list(zip(*parts, strict=True))
    else:
        columns = {"value": data[keys[0]], **columns}
    meanings = {"value": logical_types.kept(sources[0].properties), "count": {}}
    schema = Schema(
        ColumnSchema(name, cells.type, properties=meanings[name], nullable=cells.null_count > 0)
        for name, cells in columns.items()
    )
    return frame.join(Batch.from_arrow(pa.table(columns), host_backend()).to_frame(schema))
