"""How much of some data a fit has not seen."""

from typing import Any

import pandas as pd

from nvtab.engine.flow import Flow
from nvtab.engine.job import Job
from nvtab.engine.measuring import measure
from nvtab.graph.plan import Measurement
from nvtab.stats.shares import Nulls, Outside, Unseen
from nvtab.workflow.fit import Fit
from nvtab.workflow.transform import Transform


def coverage(fit: Fit, flow: Flow, job: Job) -> pd.DataFrame:
    transform = Transform(fit, flow.schema, lambda message: None, False)
    plan = transform.plan
    asked: dict[tuple[str, str], Measurement] = {}
    for name in (name for name in fit.input_schema.column_names if name in flow.schema):
        asked[name, Nulls.title] = Measurement(
            Nulls((name,)), {name: plan.source[name]}, None, "coverage"
        )
    for step in plan.used()[0]:
        for share in step.op._coverage(step.step):
            if not any(plan.lacks(step.reads[name]) for name in share.columns):
                for each in (Nulls(share.columns), share):
                    asked.setdefault(
                        (", ".join(share.columns), each.title), Measurement.of(step, each)
                    )
    rows: dict[str, dict[str, Any]] = {}
    found = measure(job, transform.as_fitted(flow), plan, list(asked.values()))
    for (name, title), fraction in zip(asked, found, strict=True):
        rows.setdefault(name, {})[title] = fraction
    titles = [kind.title for kind in (Nulls, Unseen, Outside)]
    return pd.DataFrame(list(rows.values()), list(rows), titles, "float64").rename_axis("column")
