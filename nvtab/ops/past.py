"""Features from a key's earlier rows."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import pyarrow as pa

from nvtab.errors import ArgumentError
from nvtab.graph import Step, bound
from nvtab.graph.bound.rolling import AGGREGATES
from nvtab.graph.op import Kind
from nvtab.ops.support import checks, durations
from nvtab.ops.support.bases import BoundOp
from nvtab.schema import EMBEDDING_TABLE, ColumnSchema, Names, Tags, as_names
from nvtab.stats.totals import aggregate_type

_ALL = "all"
_MOST_LENGTH = 10_000_000
_USUAL_MOST_LENGTH = 1000  # few keys have more rows, whatever length is asked for


@dataclass(frozen=True)
class _PastOp(BoundOp):
    by: Names

    takes: ClassVar[Kind] = "cont"
    replaces = False

    def __post_init__(self) -> None:
        keys = as_names(self.by)
        if not keys or len(set(keys)) < len(keys):
            raise ArgumentError(f"{self.title}: by must name distinct columns, but is {self.by!r}.")
        self._settle(by=keys)

    @property
    def dependencies(self) -> Sequence[Any]:
        return as_names(self.by)

    def _time(self, step: Step) -> ColumnSchema:
        return step.column

    def _timeline(self, step: Step) -> tuple[str, ...]:
        return (*self.by, self._time(step).name)

    def _made_from(self, step: Step, output: str) -> Iterable[str]:
        return ()  # earlier labels are features

    def _bytes_brought_in(self, output: str) -> float:
        return 8

    def _name(self, step: Step, what: str) -> str:
        return f"{step.column.name}_{what}_by_{'_'.join(self.by)}"

    def _check_columns(self, step: Step) -> None:
        for name in self.by:
            checks.require_key(self, step._schema_of(name))
        durations.require_time(self, self._time(step))
        checks.require_scalar(self, step.column)

    def _reach(self, step: Step, delay: Any, window: Any) -> int | None:
        """Return how many ticks before a row its window starts, or None if it has no start."""
        time = self._time(step)
        near = durations.in_ticks(self.title, "delay", delay, time)
        is_open = window in (None, _ALL)
        return None if is_open else near + durations.in_ticks(self.title, "a window", window, time)

    def _window(self, step: Step, delay: Any = 0, reach: int | None = None) -> dict[str, Any]:
        """Return the fields that every record of the past has."""
        time = self._time(step)
        fields = {"keys": as_names(self.by), "time": time.name, "time_type": time.dtype}
        return {
            **fields,
            "delay": durations.in_ticks(self.title, "delay", delay, time),
            "reach": reach,
        }


@dataclass(frozen=True)
class _OnValues(_PastOp):
    time: str

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.one_name(self, "time", self.time)

    @property
    def dependencies(self) -> Sequence[Any]:
        return (*self.by, self.time)

    def _time(self, step: Step) -> ColumnSchema:
        return step._schema_of(self.time)

    def _checked_window(self, window: Any) -> durations.Duration:
        is_all = isinstance(window, str) and window == _ALL
        return (
            _ALL if is_all else durations.checked(self.title, "a window", window, may_be_zero=False)
        )


@dataclass(frozen=True)
class Rolling(_OnValues):
    """`{col}_{agg}_{window}_by_{keys}`, over the key's rows in [t - delay - window, t - delay).

    A row never sees itself or a row of the same time, so the selected columns may be labels.
    Nulls are skipped. An empty window gives 0 for count and sum, and null for the rest.

    Args:
        by: The key columns.
        time: A column of times, or of integers.
        windows: Durations such as "1h" or "7d", or whole numbers for an integer time. "all" has
            no lower edge.
        aggs: Any of count, sum, mean, std (with ddof=1), min, max and last.
        delay: How long it takes until a row's values are known.

    >>> data = pd.DataFrame({"user": [1, 1, 2, 1], "t": [0, 5, 6, 12], "click": [1, 1, 1, 0]})
    >>> node = ["click"] >> Rolling("user", "t", [10, "all"], ["sum"])
    >>> nvt.Workflow(node).fit_transform(data)
       click_sum_10_by_user  click_sum_all_by_user
    0                     0                      0
    1                     1                      1
    2                     0                      0
    3                     1                      2
    """

    windows: Any
    aggs: Any
    delay: Any = 0

    gives = "cont"

    def __post_init__(self) -> None:
        super().__post_init__()
        is_several = isinstance(self.windows, Iterable) and not isinstance(self.windows, str)
        given = self.windows if is_several else [self.windows]
        windows = tuple(dict.fromkeys(map(self._checked_window, given)))
        aggs = tuple(dict.fromkeys(as_names(self.aggs)))
        if not windows or not aggs:
            raise ArgumentError("Rolling needs at least one window and one aggregate.")
        for how in aggs:
            checks.one_of(self, "an aggregate", how, [*AGGREGATES, "last"])
        self._settle(
            windows=windows, aggs=aggs, delay=durations.checked(self.title, "delay", self.delay)
        )

    def output_schema(self, step: Step) -> Iterable[ColumnSchema]:
        self._check_columns(step)
        for window in self.windows:
            self._reach(step, self.delay, window)
            for how in self.aggs:
                yield self._aggregate(step, how).with_name(self._name(step, f"{how}_{window}"))

    def _aggregate(self, step: Step, how: str) -> ColumnSchema:
        column = step.column
        if how == "last":
            return replace(_as_feature(column), nullable=True)
        if how != "count":
            also = ("times", "durations") if how in ("min", "max") else ()
            checks.require(self, column, "numbers", *also)
        dtype = aggregate_type(how, column.dtype)
        tags = frozenset() if pa.types.is_temporal(dtype) else frozenset({Tags.CONTINUOUS})
        return ColumnSchema(column.name, dtype, tags, nullable=how not in ("count", "sum"))

    def _bind(self, step: Step) -> Sequence[bound.Bound]:
        values: dict[str, Any] = {"input": step.column.name, "dtype": step.column.dtype}
        reaches = tuple(self._reach(step, self.delay, window) for window in self.windows)
        records = list[bound.Bound]()
        if aggs := tuple(how for how in self.aggs if how != "last"):
            widest = self._window(step, self.delay, max(reaches, key=lambda r: r or math.inf))
            names = tuple(
                tuple(self._name(step, f"{how}_{w}") for how in aggs) for w in self.windows
            )
            records.append(
                bound.Aggregates(**widest, **values, reaches=reaches, aggs=aggs, names=names)
            )
        if "last" in self.aggs:
            for window, reach in zip(self.windows, reaches, strict=True):
                fields, output = (
                    self._window(step, self.delay, reach),
                    self._name(step, f"last_{window}"),
                )
                records.append(bound.LastKnown(**fields, **values, output=output))
        return records


@dataclass(frozen=True)
class History(_OnValues):
    """`{col}_history_by_{keys}`: the key's last `length` values before t - delay, oldest first.

    Values of one time are in source order, and nulls are kept. After Categorify, the model layers
    give a column and its history one embedding table.

    Args:
        by: The key columns.
        time: A column of times, or of integers.
        length: The most values in a list.
        window: How far back from t - delay to look. By default there is no limit.
        delay: How long it takes until a row's values are known.

    >>> data = pd.DataFrame({"user": [1, 1, 2, 1], "t": [0, 5, 6, 12], "item": [7, 8, 9, 7]})
    >>> nvt.Workflow(["item"] >> History("user", "t", 2)).fit_transform(data)
      item_history_by_user
    0                   []
    1                  [7]
    2                   []
    3                [7 8]
    """

    length: int
    window: Any = None
    delay: Any = 0

    takes = "either"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle(
            length=checks.whole_number(self, "length", self.length, 1, _MOST_LENGTH),
            window=None if self.window is None else self._checked_window(self.window),
            delay=durations.checked(self.title, "delay", self.delay),
        )

    def output_schema(self, step: Step) -> Iterable[ColumnSchema]:
        self._check_columns(step)
        self._reach(step, self.delay, self.window)
        yield (
            _as_feature(step.column)
            .with_name(self._name(step, "history"))
            ._with_lengths(0, self.length)
        )

    def _made_from(self, step: Step, output: str) -> Iterable[str]:
        return () if Tags.TARGET in step.column.tags else (step.column.name,)

    def _bytes_brought_in(self, output: str) -> float:
        return 8 * min(self.length, _USUAL_MOST_LENGTH)

    def _bind(self, step: Step) -> Sequence[bound.Bound]:
        fields = self._window(step, self.delay, self._reach(step, self.delay, self.window))
        fields |= {"input": step.column.name, "dtype": step.column.dtype, "length": self.length}
        return [bound.LastValues(**fields, output=self._name(step, "history"))]


@dataclass(frozen=True)
class TimeSince(_PastOp):
    """`{col}_since_by_{keys}`: the seconds since the key's latest earlier row, or else null.

    The selected column is the time. If it holds integers, the result is in their units.

    >>> data = pd.DataFrame({"user": [1, 1, 2, 1], "t": [0, 5, 6, 12]})
    >>> nvt.Workflow(["t"] >> TimeSince("user")).fit_transform(data)
       t_since_by_user
    0              NaN
    1              5.0
    2              NaN
    3              7.0
    """

    gives = "cont"

    def output_schema(self, step: Step) -> Iterable[ColumnSchema]:
        self._check_columns(step)
        yield ColumnSchema(self._name(step, "since"), pa.float64(), frozenset({Tags.CONTINUOUS}))

    def _bind(self, step: Step) -> Sequence[bound.Bound]:
        return [bound.Elapsed(**self._window(step), output=self._name(step, "since"))]


@dataclass(frozen=True)
class Sessionize(_PastOp):
    """`{col}_session_by_{keys}`: the time of the first row of the row's session.

    The selected column is the time. A pause longer than `gap` starts a new session.

    >>> data = pd.DataFrame({"user": [1, 1, 2, 1], "t": [0, 5, 6, 12]})
    >>> nvt.Workflow(["t"] >> Sessionize("user", gap=5)).fit_transform(data)
       t_session_by_user
    0                  0
    1                  0
    2                  6
    3                 12
    """

    gap: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle(gap=durations.checked(self.title, "gap", self.gap))

    def output_schema(self, step: Step) -> Iterable[ColumnSchema]:
        self._check_columns(step)
        time = step.column
        durations.in_ticks(self.title, "gap", self.gap, time)
        tags = frozenset({Tags.SESSION})
        yield ColumnSchema(self._name(step, "session"), time.dtype, tags, nullable=time.nullable)

    def _bind(self, step: Step) -> Sequence[bound.Bound]:
        gap = durations.in_ticks(self.title, "gap", self.gap, step.column)
        return [
            bound.SessionStart(**self._window(step), output=self._name(step, "session"), gap=gap)
        ]


def _as_feature(column: ColumnSchema) -> ColumnSchema:
    """Return the schema of a column's earlier values. Ids point to the table that they share."""
    if "cardinality" in column.properties:
        column = column.with_properties({EMBEDDING_TABLE: column._embedding_table})
    return replace(column, tags=column.tags - {Tags.TARGET})
