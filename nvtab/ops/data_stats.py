"""A summary of each column, taken during a fit."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import Batch
from nvtab.backend.columns import flat_values
from nvtab.deferred import pc
from nvtab.graph import Step, bound
from nvtab.ops.support.bases import BoundOp
from nvtab.schema import ColumnSchema
from nvtab.stats import Moments, Request, Statistic
from nvtab.stats.distinct import DistinctCount


@dataclass(frozen=True)
class DataStats(BoundOp):
    """Passes the columns on unchanged. After a fit, `output` has a summary of each.

    That is its `dtype`, `cardinality` (exact up to 65,536 values, and then within about 1%) and
    `per_nan` (the nulls, in percent); and the `min`, `max`, `mean` and `std` of its numbers, or of
    the lengths of its text. `Dataset.inspect` gives much the same with no workflow.

    >>> stats = DataStats()
    >>> workflow = nvt.Workflow(["a"] >> stats).fit(pd.DataFrame({"a": [1, 3, None, 5]}))
    >>> stats.output["a"]["mean"], stats.output["a"]["per_nan"]
    (3.0, 25.0)
    """

    def output_schema(self, step: Step) -> Iterable[ColumnSchema]:
        return [step.column]

    def statistics(self, step: Step) -> Mapping[str, Request]:
        names, dtype = (step.column.name,), step.column.dtype
        asked: dict[str, Request] = {"nulls": _NullCount(names)}
        if dtypes.is_key(dtype):
            asked["distinct"] = DistinctCount(names)
        if dtypes.family(dtype) == "numbers" and not step.column._extension:
            asked["moments"] = Moments(names)
        elif dtype == pa.string():
            asked["moments"] = _LengthMoments(names)
        return asked

    def _bind(self, step: Step) -> Sequence[bound.Bound]:
        return [bound.Copy(step.column.name, step.column.name)]

    def _summary(self, step: Step) -> dict[str, Any]:
        (nulls, rows), moments = step.stats["nulls"], step.stats.get("moments")
        found = {"per_nan": 100 * nulls / rows if rows else math.nan}
        if "distinct" in step.stats:
            found["cardinality"] = step.stats["distinct"]["count"]
        for name in ("min", "max", "mean", "std") if moments else ():
            found[name] = moments[name] if moments and moments["count"] else math.nan
        return found


@dataclass(frozen=True)
class _NullCount(Statistic):
    """Gives `[nulls, rows]`."""

    def partial(self, batch: Batch) -> list[int]:
        return [int(batch.backend.null_count(batch[self.columns[0]])), batch.num_rows]

    def merge(self, states: Sequence[list[int]]) -> list[int]:
        return list(map(sum, zip(*states, strict=True)))


@dataclass(frozen=True)
class _LengthMoments(Moments):
    """The moments of the number of characters."""

    def partial(self, batch: Batch) -> Any:
        name, backend = self.columns[0], batch.backend
        lengths = pc.utf8_length(backend.to_arrow(flat_values(batch[name])).cast(pa.string()))
        return super().partial(Batch({name: backend.from_arrow(lengths)}, len(lengths), backend))
