"""One row for each key."""

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from nvtab.backend import Batch, Column, categories
from nvtab.errors import ArgumentError, ColumnError, NvtabWarning
from nvtab.graph import Op, Step, bound
from nvtab.logical_types import CATEGORIES
from nvtab.ops.support import checks
from nvtab.ops.support.grouping import Grouping
from nvtab.schema import ColumnSchema, Names, Tags, as_names
from nvtab.stats.totals import AGGREGATES, aggregate_type

_ALL = ("list", "first", "last", "nunique", "median", *AGGREGATES)


@dataclass(frozen=True)
class Groupby(Op):
    """One row for each key, wherever its rows lie: the selected keys, then each `{col}_{agg}`.

    Rows come in no promised order, and null is a key like any other. `list` keeps nulls; the other
    aggregates skip them, as in pandas.

    Args:
        groupby_cols: The key columns.
        sort_cols: The order within a key for list, first and last. Ties keep their source order,
            and nulls come last.
        aggs: A name, a list of them, or a dict of either by column: list, first, last, count,
            nunique, sum, mean, std, var (both with ddof=1), median, min and max.
        name_sep: What joins a column's name to its aggregate's.
        ascending: The direction of `sort_cols`, or a list with one for each.

    >>> node = ["user", "item"] >> Groupby("user", sort_cols="t", aggs=["list", "last"])
    >>> data = pd.DataFrame({"user": [1, 2, 1], "item": [7, 8, 9], "t": [30, 20, 10]})
    >>> nvt.Workflow(node).fit_transform(data)
       user item_list  item_last
    0     1     [9 7]          7
    1     2       [8]          8
    """

    groupby_cols: Names
    sort_cols: Names | None = None
    aggs: Any = "list"
    _: KW_ONLY
    name_sep: str = "_"
    ascending: Any = True

    takes = "table"
    scope = "all"
    changes_rows = True
    _rows_for_each_row = 0.25  # a guess, on the safe side for sessions

    def __post_init__(self) -> None:
        keys, order = as_names(self.groupby_cols), as_names(self.sort_cols)
        is_list = isinstance(self.ascending, list | tuple)
        rising = tuple(self.ascending) if is_list else (bool(self.ascending),) * len(order)
        if not keys or len(rising) != len(order):
            raise ArgumentError(
                "Groupby needs key columns, and one direction for each of sort_cols."
            )
        if not order and self.ascending is False:
            message = "Groupby: ascending has no effect without sort_cols."
            warnings.warn(message, NvtabWarning, stacklevel=4)
        if isinstance(self.aggs, Mapping):
            aggs: Any = {name: self._checked(each) for name, each in self.aggs.items()}
        else:
            aggs = self._checked(self.aggs)
        self._settle(groupby_cols=keys, sort_cols=order, ascending=rising, aggs=aggs)

    def _checked(self, aggs: Any) -> tuple[str, ...]:
        given = aggs if isinstance(aggs, list | tuple) else [aggs]
        names = tuple(dict.fromkeys("list" if each is list else each for each in given))
        for name in names:
            checks.one_of(self, "an aggregate", name, _ALL)
        return names

    @property
    def dependencies(self) -> Sequence[Any]:
        return [*self.groupby_cols, *as_names(self.sort_cols)]

    @property
    def regroups_by(self) -> Sequence[str]:
        return as_names(self.groupby_cols)

    def _aggregates(self, step: Step) -> dict[str, tuple[ColumnSchema, str]]:
        by_column = self.aggs
        if not isinstance(by_column, Mapping):
            by_column = {c.name: self.aggs for c in step.inputs if c.name not in self.groupby_cols}
        for name in by_column:
            if name not in step.inputs:
                raise ColumnError(f"Groupby: aggs names {name!r}, which is not among its inputs.")
        return {
            f"{name}{self.name_sep}{how}": (step.inputs[name], how)
            for name, aggs in by_column.items()
            for how in aggs
        }

    def output_schema(self, step: Step) -> Iterable[ColumnSchema]:
        for key in step.dependencies:
            checks.require_key(self, key)
        yield from (column for column in step.inputs if column.name in self.groupby_cols)
        for name, (column, how) in self._aggregates(step).items():
            yield self._aggregate_schema(column, how).with_name(name)

    def _aggregate_schema(self, column: ColumnSchema, how: str) -> ColumnSchema:
        if how == "list":
            return ColumnSchema(
                column.name, column.arrow_type, column.tags, column.properties, True
            )._with_lengths()
        if how in ("count", "nunique"):
            if how == "nunique":
                checks.require_key(self, column)
            return ColumnSchema(
                column.name, pa.int64(), frozenset({Tags.CONTINUOUS}), nullable=False
            )
        if how in ("min", "max"):
            checks.require_key(self, column)
        if how in ("first", "last", "min", "max"):
            return column
        checks.require_scalar(self, column)
        checks.require(self, column, "numbers")
        values = column.with_values(aggregate_type(how, column.dtype), nullable=False)
        return values.with_tags(Tags.CONTINUOUS)

    def required(self, step: Step, wanted: Collection[str]) -> Iterable[str]:
        aggregates = self._aggregates(step)
        return [*self.dependencies, *(aggregates[n][0].name for n in wanted if n in aggregates)]

    def _bind(self, step: Step) -> Sequence[bound.Bound]:
        copies = {name: name for name in self.groupby_cols}
        for name, (column, how) in self._aggregates(step).items():
            if how in ("list", "first", "last"):
                copies[name] = column.name
        names = tuple(step.outputs.column_names)
        return [bound.Opaque(names, partial(self.apply, step), copies, takes_codes=True)]

    def apply(self, step: Step, batch: Batch) -> Mapping[str, Column]:
        order = [categories.ranks(batch, step._schema_of(n)) for n in as_names(self.sort_cols)]
        falling = [not rising for rising in self.ascending]
        grouping = Grouping(
            [batch[name] for name in self.groupby_cols], order, falling, batch.backend
        )
        made = dict(zip(self.groupby_cols, grouping.keys, strict=True))
        for name, (column, how) in self._aggregates(step).items():
            if name not in step.outputs:
                continue
            if how in ("min", "max") and CATEGORIES in column.properties:
                ranks = categories.ranks(batch, column)
                made[name] = grouping.extreme(batch[column.name], ranks, how)
            else:
                made[name] = grouping.aggregate(column.name, batch[column.name], how)
        # A group stands in the source where its first row does.
        positions = None if batch.positions is None else batch.positions[grouping.first_rows]
        return Batch(made, grouping.size, batch.backend, positions)
