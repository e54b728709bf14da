"""How much of some data a fit has not seen."""

from __future__ import annotations

from itertools import chain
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
    asked: dict[tuple[str, str], list[Measurement]] = {}
    for name in filter(flow.schema.__contains__, fit.input_schema.column_names):
        asked[name, Nulls.title] = [Measurement.of_inputs(plan, Nulls((name,)), "coverage")]
    for step in plan.used.steps:
        for share in filter(None, map(_share_for, step.bound)):
            if not any(plan.lacks(step.reads[name]) for name in share.columns):
                name, nulls = ", ".join(share.columns), Nulls(share.columns)
                asked.setdefault((name, Nulls.title), [Measurement.for_step(step, nulls)])
                asked.setdefault((name, share.title), []).append(Measurement.for_step(step, share))
    rows: dict[str, dict[str, Any]] = {}
    found = iter(engine.measure(plan, list(chain(*asked.values())), flow, workers))
    for (name, title), alike in asked.items():
        # One op may know a value that another lacks, as a join does beside a vocabulary.
        shares = np.array([next(found) for _ in alike], "float64")
        rows.setdefault(name, {})[title] = np.fmax.reduce(shares)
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
