"""Joining another table by key."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from nvtab.backend import Array, ArrayColumn, Batch, host_backend
from nvtab.graph import Step, bound
from nvtab.io.side_table import read_side_table
from nvtab.ops.support import checks, joins
from nvtab.ops.support.bases import BoundOp
from nvtab.schema import ColumnSchema, Names, as_names, schema_from_json, schema_to_json
from nvtab.stats import Table


@dataclass(frozen=True)
class JoinExternal(BoundOp):
    """The selected columns, and those of the rows of `df_ext` whose `on_ext` equals their `on`.

    Rows keep their order, and are repeated where several match. Null matches null, as in pandas.
    The table is read into memory when the op is made, and is saved with the workflow.

    Args:
        df_ext: A frame, an Arrow table, a Dataset or a path.
        on: The key columns.
        how: "left" keeps rows with no match, with nulls; "inner" drops them.
        on_ext: The table's key columns, if their names differ.
        columns_ext: The table's columns to join. By default all.
        drop_duplicates_ext: Drop the table's rows that repeat an earlier one in full.
        kind_ext: The format of a path, as Dataset's `engine`. A table in memory needs none.
        columns: The columns to keep. The table's are as `columns_ext`; the data's are for the
            list API. A side of which it names none, keys aside, keeps all its columns.

    >>> titles = pd.DataFrame({"movie": [1, 2], "title": ["Up", "Heat"]})
    >>> data = pd.DataFrame({"movie": [2, 9, 1]})
    >>> nvt.Workflow(["movie"] >> JoinExternal(titles, on="movie")).fit_transform(data)
       movie title
    0      2  Heat
    1      9   NaN
    2      1    Up
    """

    df_ext: Any
    on: Names
    how: str = "left"
    on_ext: Names | None = None
    columns_ext: Names | None = None
    drop_duplicates_ext: bool | None = None
    kind_ext: str | None = field(default=None, metadata={"saved": False})

    takes = "table"
    scope = "all"

    def __post_init__(self) -> None:
        checks.one_of(self, "how", self.how, ("left", "inner"))
        on, on_ext = joins.paired_keys(self, self.on, self.on_ext)
        wanted = None if self.columns_ext is None else as_names(self.columns_ext)
        self._settle(on=on, on_ext=on_ext, columns_ext=wanted)
        if not (isinstance(self.df_ext, dict) and isinstance(self.df_ext.get("keys"), Table)):
            self._settle(df_ext=self._indexed(on, on_ext, wanted))

    def _indexed(
        self, on: Sequence[str], on_ext: Sequence[str], wanted: Sequence[str] | None
    ) -> dict[str, Any]:
        """Return the table's distinct `keys`, and its `rows` in the order of those."""
        names = None if wanted is None else list(dict.fromkeys([*on_ext, *wanted]))
        batch, schema = read_side_table(self.df_ext, names, self.kind_ext)
        if theirs := [n for n in as_names(self.columns) if n in schema and n not in on]:
            ours = [name for name in self.columns if name not in theirs and name not in on]
            wanted = tuple(dict.fromkeys([*(wanted or ()), *theirs]))
            schema = schema.select_by_name(dict.fromkeys([*on_ext, *wanted]))
            batch = batch.select(schema.column_names)
            self._settle(columns=ours or None, columns_ext=wanted)
        for key in schema.select_by_name(on_ext):
            checks.require_key(self, key)
        if self.drop_duplicates_ext:
            batch = batch.take(_first_of_each(batch))
        backend = batch.backend
        index = backend.key_index([schema[name].dtype for name in on_ext])
        order, offsets = backend.group_order(index.add([batch[n] for n in on_ext]), len(index))
        joined = joins.joined_columns(schema, on, on_ext, wanted)
        spans = {
            "start": ArrayColumn(offsets[:-1]),
            "count": ArrayColumn(offsets[1:] - offsets[:-1]),
        }
        return {
            "keys": Table.from_columns(index.keys(), spans, backend),
            "rows": Table(batch.select(joined.column_names).take(order).to_arrow(), ()),
            "schema": schema_to_json(joined),
            "key_schema": schema_to_json(schema.select_by_name(dict.fromkeys(on_ext))),
            "is_unique": len(index) == batch.num_rows,
        }

    @property
    def dependencies(self) -> Sequence[Any]:
        return as_names(self.on)

    @property
    def changes_rows(self) -> bool:
        return self.how == "inner" or not self.df_ext["is_unique"]

    @property
    def _carries_inputs(self) -> bool:
        return not self.changes_rows

    @property
    def _rows_for_each_row(self) -> float:
        return max(len(self.df_ext["rows"]) / max(len(self.df_ext["keys"]), 1), 1)

    def _bytes_brought_in(self, output: str) -> float:
        table = self.df_ext["rows"].data
        return table[output].nbytes / max(len(table), 1) if output in table.column_names else 0

    @property
    def _table_keys(self) -> list[ColumnSchema]:
        if "key_schema" in self.df_ext:
            schema = schema_from_json(self.df_ext["key_schema"])
            return [schema[name] for name in as_names(self.on_ext)]
        table = self.df_ext["keys"]  # from a workflow saved in format 1
        return [ColumnSchema(key, table.data[key].type) for key in table.keys]

    def output_schema(self, step: Step) -> Iterable[ColumnSchema]:
        joins.require_alike(self, step, as_names(self.on), self._table_keys)
        yield from step.inputs if self.changes_rows else ()
        for column in joins.new_columns(self, step, schema_from_json(self.df_ext["schema"])):
            yield replace(column, nullable=column.nullable or self.how == "left")

    def required(self, step: Step, wanted: Collection[str]) -> Iterable[str]:
        return [*self.on, *(name for name in wanted if name in step.inputs)]

    def _bind(self, step: Step) -> Sequence[bound.Bound]:
        names = step.outputs.column_names
        return [
            bound.Join(
                as_names(self.on),
                self.df_ext["keys"],
                self.df_ext["rows"],
                self.how,
                self.changes_rows,
                carried=tuple(name for name in names if name in step.inputs),
                joined=tuple(name for name in names if name not in step.inputs),
            )
        ]


def _first_of_each(batch: Batch) -> Array:
    """Return the rows that do not repeat an earlier one."""
    backend = host_backend()
    columns = [
        backend.from_arrow(pa.array(map(repr, backend.to_arrow(column).to_pylist()), pa.string()))
        if pa.types.is_nested(column.dtype) or pa.types.is_time(column.dtype)
        else column
        for column in batch.values()
    ]
    index = backend.key_index([column.dtype for column in columns])
    order, offsets = backend.group_order(index.add(columns), len(index))
    return order[offsets[:-1]]
