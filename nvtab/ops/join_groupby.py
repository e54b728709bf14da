"""Fitted aggregates by key, joined back to each row."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import pyarrow as pa

from nvtab.errors import ArgumentError, ColumnError
from nvtab.graph import Step, bound
from nvtab.logical_types import CATEGORIES
from nvtab.ops.support import checks
from nvtab.ops.support.bases import BoundOp
from nvtab.schema import ColumnSchema, Names, Schema, Tags, as_names
from nvtab.stats import Request
from nvtab.stats.groups import GroupAggregates
from nvtab.stats.totals import AGGREGATES, aggregate_type, resumable


@dataclass(frozen=True)
class JoinGroupby(BoundOp):
    """`{keys}_count`, the key's rows in the fit, and `{keys}_{col}_{stat}` over those rows.

    Null values are skipped, and null is a key like any other. An unseen key gets a count of 0 and
    null for the rest. A nested group of columns is one compound key.

    Args:
        cont_cols: The columns to aggregate, as names or nodes; `cont_names=` is an alias.
        stats: Any of count, sum, mean, std, var (both with ddof=1), min and max.
        name_sep: What joins the parts of the outputs' names.

    >>> data = pd.DataFrame({"shop": [1, 1, 2], "price": [3, 5, 9]})
    >>> nvt.Workflow(["shop"] >> JoinGroupby("price", ["count", "mean"])).fit_transform(data)
       shop_count  shop_price_mean
    0           2              4.0
    1           2              4.0
    2           1              9.0
    """

    cont_cols: Any = None
    stats: Names = ("count",)
    _: KW_ONLY
    name_sep: str = "_"

    takes, gives = "cat", "cont"
    replaces = False
    scope = "group"

    @classmethod
    def _respell(
        cls, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return args, {
            "cont_cols" if name == "cont_names" else name: v for name, v in kwargs.items()
        }

    def __post_init__(self) -> None:
        stats = tuple(dict.fromkeys(as_names(self.stats)))
        self._settle(cont_cols=checks.column_list(self.cont_cols), stats=stats)
        for stat in stats or [None]:
            checks.one_of(self, "each of stats", stat, AGGREGATES)
        if self._of_values and not self.cont_cols:
            raise ArgumentError(f"JoinGroupby needs cont_cols to take the {self._of_values[0]} of.")

    @property
    def _of_values(self) -> tuple[str, ...]:
        return tuple(stat for stat in self.stats if stat != "count")

    @property
    def dependencies(self) -> Sequence[Any]:
        return self.cont_cols if self._of_values else ()

    def _outputs(self, step: Step) -> dict[str, tuple[str, pa.DataType]]:
        """Return each output's column in the fitted table, and its type."""
        keys, join = step.inputs.column_names, self.name_sep.join
        outputs = {join([*keys, "count"]): ("rows", pa.int64())} if "count" in self.stats else {}
        for i, column in enumerate(step.dependencies):
            for stat in self._of_values:
                outputs[join([*keys, column.name, stat])] = (
                    f"{stat}_{i}",
                    aggregate_type(stat, column.dtype),
                )
        return outputs

    def output_schema(self, step: Step) -> Iterable[ColumnSchema]:
        for key in step.inputs:
            checks.require_key(self, key)
        only_compares = set(self._of_values) <= {"min", "max"}
        families = ("numbers", "times") if only_compares else ("numbers",)
        for column in step.dependencies:
            checks.require_scalar(self, column)
            checks.require(self, column, *families)
            if CATEGORIES in column.properties and {"min", "max"} & {*self.stats}:
                raise ColumnError(
                    f"JoinGroupby compares numbers by value, but {column.name!r} has an order of "
                    "its own. Use Groupby, or drop the order with a Cast."
                )
        tags = frozenset({Tags.CONTINUOUS})
        return [
            ColumnSchema(name, dtype, tags, nullable=stored != "rows")
            for name, (stored, dtype) in self._outputs(step).items()
        ]

    def statistics(self, step: Step) -> Mapping[str, Request]:
        keys, values = step.inputs, step.dependencies
        names = (*keys.column_names, *values.column_names)
        return {
            "groups": GroupAggregates(
                names, _types(keys), _types(values), resumable(self._of_values)
            )
        }

    def required(self, step: Step, wanted: Collection[str]) -> Iterable[str]:
        return step.inputs.column_names

    def _bind(self, step: Step) -> Sequence[bound.Bound]:
        outputs = self._outputs(step).items()
        columns = {name: stored for name, (stored, _) in outputs if name in step.outputs}
        return [bound.GroupValues(tuple(step.inputs.column_names), step.stats["groups"], columns)]


def _types(schema: Schema) -> tuple[pa.DataType, ...]:
    return tuple(column.dtype for column in schema)
