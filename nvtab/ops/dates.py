"""Calendar features."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from nvtab.graph import Step, bound
from nvtab.ops.support import checks
from nvtab.ops.support.bases import BoundOp
from nvtab.schema import ColumnSchema, Names, as_names

# One more than each part's greatest value, which is the size of a table that holds them all.
_PARTS = {
    "year": 10_000,
    "quarter": 5,
    "month": 13,
    "week": 54,
    "day": 32,
    "dayofyear": 367,
    "weekday": 7,
    "hour": 24,
    "minute": 60,
    "second": 60,
}


@dataclass(frozen=True)
class DateParts(BoundOp):
    """`{col}_{part}` for each part of a date or time, as int32, in the column's own time zone.

    The parts are year, quarter, month, week (ISO), day, dayofyear, weekday (Monday is 0), hour,
    minute and second. For seconds since 1970, put `Cast("datetime64[s]")` first.

    >>> data = pd.DataFrame({"at": [pd.Timestamp("2024-02-29 13:05")]})
    >>> nvt.Workflow(["at"] >> DateParts(["weekday", "hour"])).fit_transform(data)
       at_weekday  at_hour
    0           3       13
    """

    parts: Names

    gives = "cat"
    replaces = False

    def __post_init__(self) -> None:
        self._settle(parts=tuple(dict.fromkeys(as_names(self.parts))))
        for part in self.parts or [""]:
            checks.one_of(self, "each of parts", part, _PARTS)

    def output_schema(self, step: Step) -> Iterable[ColumnSchema]:
        column = step.column
        checks.require(self, column, "times")
        for part in self.parts:
            ids = column._with_ids(pa.int32(), _PARTS[part], uses_zero=True)
            yield replace(ids, name=f"{column.name}_{part}", nullable=column.nullable)

    def _bind(self, step: Step) -> Sequence[bound.Bound]:
        name = step.column.name
        return [bound.DatePart(name, f"{name}_{part}", part) for part in self.parts]
