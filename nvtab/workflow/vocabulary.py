"""A fitted vocabulary as a frame."""

from __future__ import annotations

import pyarrow as pa

from nvtab.backend import Batch, host_backend
from nvtab.deferred import pd
from nvtab.graph.bound import Lookup
from nvtab.schema import Schema, missing_column
from nvtab.stats.table import ROW
from nvtab.workflow.fitted import Fit
from nvtab.workflow.lineage import lineage


def vocabulary(fit: Fit, column: str) -> pd.DataFrame:
    """Return the ids, values and counts behind an output, or behind any column of Categorify."""
    plan = fit.plan()
    lookups: dict[str, Lookup] = {}
    for record in (record for step in plan.used.steps for record in step.bound):
        if isinstance(record, Lookup):
            lookups.setdefault(record.output, record)
    for name, ref in plan.outputs.items():
        if found := [link.record for link in lineage(ref) if isinstance(link.record, Lookup)]:
            lookups[name] = found[0]
    if column not in lookups:
        raise missing_column(column, lookups, "the columns that Categorify encodes")
    return _as_frame(lookups[column])


def _as_frame(lookup: Lookup) -> pd.DataFrame:
    data, keys = pa.concat_tables(lookup.table.pieces()).sort_by(ROW), lookup.table.keys
    frame = pd.DataFrame({"id": data[ROW].to_numpy() + lookup.first_known_id})
    columns = {"count": data["count"]}
    if len(keys) > 1:  # a combo's values are tuples
        frame["value"] = list(zip(*(data[key].to_pylist() for key in keys), strict=True))
    else:
        columns = {"value": data[keys[0]], **columns}
    fields = [pa.field(name, cells.type, cells.null_count > 0) for name, cells in columns.items()]
    batch = Batch.from_arrow(pa.table(columns), host_backend())
    return frame.join(batch.to_frame(Schema.from_arrow(pa.schema(fields))))
