"""Joining what another table said of a key at each row's time."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any

from nvtab.backend import ticks
from nvtab.errors import ArgumentError
from nvtab.graph import Step, bound
from nvtab.io.side_table import LazyTable, read_side_table
from nvtab.ops.support import checks, durations, joins
from nvtab.ops.support.bases import BoundOp
from nvtab.schema import (
    ColumnSchema,
    Names,
    Schema,
    as_names,
    missing_column,
    schema_from_json,
    schema_to_json,
)
from nvtab.stats.versions import VersionColumns, stored_name


@dataclass(frozen=True)
class JoinAsOf(BoundOp):
    """The selected columns, and those of the key's latest row in `df_ext` at or before the time.

    With no such row they are null. Of table rows with one time, the last counts. The table is read
    when the op is made, and is saved with the workflow.

    Args:
        df_ext: A frame, an Arrow table, a path, or a Dataset, which may be larger than memory.
        on: The key columns.
        time: A column of times, or of integers.
        time_ext: The table's time column, if its name differs.
        columns_ext: The table's columns to join. By default all.
        tolerance: How much older than the row the table's may be, at most.
        exact: Whether a table row of the very same time counts.
        on_ext: The table's key columns, if their names differ.

    >>> prices = pd.DataFrame({"item": [1, 1], "t": [0, 10], "price": [9.0, 7.5]})
    >>> data = pd.DataFrame({"item": [1, 1, 2], "t": [12, 9, 12]})
    >>> nvt.Workflow(["item", "t"] >> JoinAsOf(prices, "item", "t")).fit_transform(data)
       item   t  price
    0     1  12    7.5
    1     1   9    9.0
    2     2  12    NaN
    """

    df_ext: Any
    on: Names
    time: str
    time_ext: str | None = None
    columns_ext: Names | None = None
    tolerance: Any = None
    exact: bool = True
    _: KW_ONLY
    on_ext: Names | None = None

    takes = "table"
    scope = "all"
    _carries_inputs = True

    def __post_init__(self) -> None:
        on, on_ext = joins.paired_keys(self, self.on, self.on_ext)
        checks.one_name(self, "time", self.time)
        checks.one_name(self, "time_ext", self.time_ext or self.time)
        if self.exact not in (True, False):
            raise ArgumentError(f"JoinAsOf: exact must be True or False, but is {self.exact!r}.")
        if self.tolerance is not None:
            self._settle(tolerance=durations.checked(self.title, "tolerance", self.tolerance))
        wanted = None if self.columns_ext is None else as_names(self.columns_ext)
        self._settle(on=on, on_ext=on_ext, time_ext=self.time_ext or self.time, columns_ext=wanted)
        is_loaded = isinstance(self.df_ext, dict) and isinstance(self.df_ext.get("versions"), dict)
        if not is_loaded:
            self._settle(df_ext=self._read(wanted))

    @property
    def dependencies(self) -> Sequence[str]:
        return (*self.on, self.time)

    @property
    def _matched_ext(self) -> tuple[str, ...]:
        """The table's keys, and last its time."""
        return (*as_names(self.on_ext), *as_names(self.time_ext))

    def _read(self, wanted: Sequence[str] | None) -> dict[str, Any]:
        given, theirs, batch = self.df_ext, self._matched_ext, None
        names = None if wanted is None else list(dict.fromkeys([*theirs, *wanted]))
        if isinstance(given, LazyTable):
            schema = given.schema.select_by_name(names or given.schema.column_names)
        else:
            batch, schema = read_side_table(given, names)
        if lacking := [name for name in theirs if name not in schema]:
            raise missing_column(lacking[0], schema.column_names, "JoinAsOf's table")
        *keys, time = map(schema.__getitem__, theirs)
        for key in keys:
            checks.require_key(self, key)
        durations.require_time(self, time)
        durations.in_ticks(self.title, "tolerance", self.tolerance or 0, time)
        joined = joins.joined_columns(schema, self.dependencies, theirs, wanted)
        tick_type = ticks.tick_type(time.dtype)
        columns = VersionColumns(theirs[:-1], time.name, tick_type, joined.column_names)
        versions = given._sharded_if_large(columns) if batch is None else columns.in_memory(batch)
        return {
            "versions": versions or columns.in_memory(read_side_table(given, columns.inputs)[0]),
            "schema": schema_to_json(joined),
            "key_schema": schema_to_json(schema.select_by_name(dict.fromkeys(theirs))),
        }

    @cached_property
    def _joined(self) -> Schema:
        return schema_from_json(self.df_ext["schema"])

    @cached_property
    def _matched(self) -> list[ColumnSchema]:
        schema = schema_from_json(self.df_ext["key_schema"])
        return [schema[name] for name in self._matched_ext]

    def _bytes_brought_in(self, output: str) -> float:
        rows = self.df_ext["versions"]["rows"]
        return rows.nbytes / max(len(rows), 1) / len(self._joined)

    def output_schema(self, step: Step) -> Iterable[ColumnSchema]:
        durations.require_time(self, step._schema_of(self.time))
        joins.require_alike(self, step, self.dependencies, self._matched)
        return [replace(c, nullable=True) for c in joins.new_columns(self, step, self._joined)]

    def required(self, step: Step, wanted: Collection[str]) -> Iterable[str]:
        return self.dependencies

    def _bind(self, step: Step) -> Sequence[bound.Bound]:
        time = step._schema_of(self.time)
        ours, theirs = ticks.tick_type(time.dtype), ticks.tick_type(self._matched[-1].dtype)
        finer = max(ours, theirs, key=ticks.ticks_per_second)
        scale = ticks.ticks_per_second(finer) // ticks.ticks_per_second(theirs)
        tolerance = self.tolerance and durations.in_ticks(
            self.title, "tolerance", self.tolerance, ColumnSchema(time.name, finer)
        )
        joined = {
            c.name: stored_name(i) for i, c in enumerate(self._joined) if c.name in step.outputs
        }
        return [
            bound.AsOf(
                as_names(self.on),
                self.time,
                tick_type=finer,
                scale=scale,
                tolerance=tolerance,
                exact=bool(self.exact),
                table=self.df_ext["versions"],
                joined=joined,
            )
        ]
