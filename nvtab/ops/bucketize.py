"""Numbers to the ids of their ranges."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from numbers import Real
from typing import Any

import pyarrow as pa

from nvtab.errors import ArgumentError
from nvtab.graph import Step, bound
from nvtab.ops.support import checks
from nvtab.ops.support.bases import ElementwiseOp
from nvtab.schema import ColumnSchema
from nvtab.stats import Request
from nvtab.stats.quantiles import Quantiles, interpolate

_MOST_BUCKETS = 1_000_000


@dataclass(frozen=True)
class Bucketize(ElementwiseOp):
    """The number of boundaries that are <= x. Null gets the id after the last.

    Args:
        boundaries: Rising numbers, or a dict of them by column.
        num_buckets: Fit the boundaries instead, as the quantiles that give this many equal
            shares; equal quantiles count once. It is one number or a dict by column.

    >>> data = pd.DataFrame({"age": [5, 18, 70, None]}).convert_dtypes()
    >>> nvt.Workflow(["age"] >> Bucketize([18, 65])).fit_transform(data)
       age
    0    0
    1    1
    2    2
    3    3
    """

    boundaries: Any = None
    _: KW_ONLY
    num_buckets: checks.PerColumn | None = None

    takes, gives = "cont", "cat"

    def __post_init__(self) -> None:
        given = self.boundaries
        if (given is None) == (self.num_buckets is None):
            raise ArgumentError("Bucketize needs either boundaries or num_buckets.")
        if given is None:
            count = checks.per_column(self, "num_buckets", self.num_buckets, 1, _MOST_BUCKETS)
            self._settle(num_buckets=count)
        elif isinstance(given, Mapping):
            self._settle(boundaries={name: _rising(each) for name, each in given.items()})
        else:
            self._settle(boundaries=_rising(given))

    @property
    def _named_columns(self) -> Iterable[str]:
        return checks.columns_in(self.boundaries, self.num_buckets)

    @property
    def _own_columns(self) -> Any:
        return (list(self._named_columns) or None) if self.columns is None else self.columns

    def statistics(self, step: Step) -> Mapping[str, Request]:
        if self.num_buckets is None:
            return {}
        parts = checks.for_column(self, "num_buckets", step.column)
        return {"quantiles": Quantiles((step.column.name,), parts)}

    def _boundaries(self, step: Step) -> list[float] | None:
        if self.num_buckets is None:
            return checks.for_column(self, "boundaries", step.column)
        if not step.stats:
            return None
        parts = checks.for_column(self, "num_buckets", step.column)
        return sorted({_boundary(cut, parts) for cut in step.stats["quantiles"]})

    def output_column(self, step: Step) -> ColumnSchema:
        checks.require(self, step.column, "numbers")
        boundaries = self._boundaries(step)
        return step.column._with_ids(
            pa.int64(), None if boundaries is None else len(boundaries) + 2, uses_zero=True
        )

    def _record(self, step: Step, input: str, output: str) -> bound.Elementwise:
        return bound.Bucket(input, output, tuple(self._boundaries(step) or ()))


def _boundary(cut: Sequence[Any], parts: int) -> float:
    """Return a quantile as a float, or as an integer if a float would part integers elsewhere."""
    x = interpolate(cut, parts)
    if isinstance(cut[0], int) and (x == int(x) or math.ceil(float(x)) != math.ceil(x)):
        return math.ceil(x)
    return float(x)


def _rising(given: Any) -> list[float]:
    edges = list(map(checks.plain_value, given)) if isinstance(given, Iterable) else []
    are_numbers = all(isinstance(edge, Real) and edge == edge for edge in edges)
    if not (edges and are_numbers and all(a < b for a, b in pairwise(edges))):
        raise ArgumentError(f"Bucketize: boundaries must be rising numbers, but are {given!r}.")
    return edges
