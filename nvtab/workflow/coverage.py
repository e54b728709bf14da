"""How much of some data a fit has not seen."""

from __future__ import annotations

from typing import Any

import numpy as np

from nvtab import engine
from nvtab.deferred import pd
from nvtab.engine import Flow, Workers
from nvtab.graph import bound
from nvtab.graph.passes import Measurement
from nvtab.graph.resolve import say_nothing
from nvtab.stats.shares import Nulls, Outside, Share, Unseen
from nvtab.workflow.fitted import Fit
from nvtab.workflow.transform import Transform


def coverage(fit: Fit, flow: Flow, workers: Workers) -> pd.DataFrame:
    plan = Transform(fit, flow.schema, say_nothing, False, has_helpers=False).plan
    given = filter(flow.schema.__contains__, fit.input_schema.column_names)
    nulls = {name: Measurement.of_inputs(plan, Nulls((name,)), "coverage") for name in given}
    asked = [(name, Nulls.title, measurement) for name, measurement in nulls.items()]
    for step in plan.used.steps:
        for share in filter(None, map(_share_for, step.bound)):
            if not any(plan.lacks(step.reads[name]) for name in share.columns):
                name = ", ".join(share.columns)
                if name not in nulls:
                    nulls[name] = Measurement.for_step(step, Nulls(share.columns))
                    asked.append((name, Nulls.title, nulls[name]))
                asked.append((name, share.title, Measurement.for_step(step, share)))
    rows: dict[str, dict[str, Any]] = {}
    found = engine.measure(plan, [measurement for *_, measurement in asked], flow, workers)
    for (name, title, _), fraction in zip(asked, found, strict=True):
        # One op may know a value that another lacks, as a join does beside a vocabulary.
        row = rows.setdefault(name, {})
        row[title] = np.fmax(row.get(title, np.nan), np.nan if fraction is None else fraction)
    titles = [kind.title for kind in (Nulls, Unseen, Outside)]
    return pd.DataFrame(list(rows.values()), list(rows), titles, "float64").rename_axis("column")


def _share_for(record: bound.Bound) -> Share | None:
    """Return what to measure of a record's inputs, if it knows anything of the fitted ones."""
    record = bound.lookup_in(record) or record
    match record:
        case bound.Keyed(keys, table):
            return Unseen(keys, table)
        case bound.Affine() | bound.Rank():
            return Outside((record.input,), *record.fitted_range)
        case bound.Midpoint(input=name, fitted_value=value):
            return Outside((name,), value, value)
    return None
