"""A user's op that must see all of a key's rows, in a module that workers can import."""

from dataclasses import dataclass

import pandas as pd

from nvtab.custom import ArrayColumn, Op


@dataclass(frozen=True)
class RunningTotal(Op):
    """`{col}_by_{key}`: the sum of the key's values so far, in source order."""

    by: str
    fault: str = ""

    @property
    def regroups_by(self):
        return [self.by]

    def output_schema(self, step):
        return [step.column.with_values("float64").with_name(f"{step.column.name}_by_{self.by}")]

    def apply(self, step, batch):
        backend = batch.backend
        keys = pd.Series(backend.to_arrow(batch[self.by]).to_pylist(), dtype=object).map(repr)
        values = pd.Series(backend.floats(batch[step.column.name]), dtype="float64").fillna(0)
        totals = values.cumsum() if self.fault == "other keys" else values.groupby(keys).cumsum()
        if self.fault == "sorts":
            totals = totals[keys.sort_values(kind="stable").index]
        return {step.output.name: ArrayColumn(totals.to_numpy())}
