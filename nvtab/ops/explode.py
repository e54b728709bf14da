"""Making rows of the values in lists."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from nvtab.backend import Backend, Batch, Column, ListColumn
from nvtab.errors import ColumnError
from nvtab.graph import Op, Step, bound
from nvtab.graph.bound.lists import as_lists
from nvtab.schema import ColumnSchema, Tags, as_names


@dataclass(frozen=True)
class Explode(Op):
    """A row for each value of the selected lists, in order. The other columns are repeated.

    Several lists go in step, so they must be equally long in each row. An empty or null list gives
    no rows, and lists of lists lose one level. In the list API, `columns` names the lists to
    explode, if not all.

    >>> data = pd.DataFrame({"user": [1, 2, 3], "item": [[7, 8], [], [9]]})
    >>> nvt.Workflow(["user", "item"] >> Explode()).fit_transform(data)
       user  item
    0     1     7
    1     1     8
    2     3     9
    """

    takes = "table"
    scope = "all"
    changes_rows = True
    _rows_for_each_row = 10  # a guess, as partitions are sized before any list is read

    def _lists(self, step: Step) -> list[ColumnSchema]:
        """Return the columns to explode. One whose type is not yet known may hold lists."""
        if names := as_names(self.columns):
            named = list(step.inputs.select_by_name(names))
            for column in named:
                if not column.is_list and not pa.types.is_null(column.dtype):
                    raise ColumnError(
                        f"Explode needs lists, but {column.name!r} has one value a row. Take it "
                        "out of columns=; it is repeated anyway."
                    )
            return named
        lists = [column for column in step.inputs if column.is_list]
        lists = lists or [column for column in step.inputs if pa.types.is_null(column.dtype)]
        if not lists:
            raise ColumnError(
                f"Explode needs lists, but none of {step.inputs.column_names} holds any. Select a "
                "list column too, or make one of text with Split."
            )
        return lists

    def output_schema(self, step: Step) -> Iterable[ColumnSchema]:
        exploded = {column.name: _of_values(column) for column in self._lists(step)}
        return [exploded.get(column.name, column) for column in step.inputs]

    def required(self, step: Step, wanted: Collection[str]) -> Iterable[str]:
        # One list is enough to tell the rows. A target may be absent when serving.
        leading = min(self._lists(step), key=lambda column: Tags.TARGET in column.tags)
        return [leading.name, *wanted]

    def _bind(self, step: Step) -> Sequence[bound.Bound]:
        names = tuple(step.outputs.column_names)
        copies = {name: name for name in names}
        return [bound.Opaque(names, partial(self.apply, step), copies, takes_codes=True)]

    def apply(self, step: Step, batch: Batch) -> Mapping[str, Column]:
        backend, names = batch.backend, step.outputs.column_names
        lists = {
            column.name: as_lists(batch[column.name], column.dtype, backend)
            for column in self._lists(step)
            if column.name in batch
        }
        _check_lengths(lists, backend)
        offsets = next(iter(lists.values())).offsets
        # The new rows keep their source's position, and so its fold.
        rows = backend.repeat(backend.xp.arange(batch.num_rows), offsets)
        repeated = batch.select(name for name in names if name not in lists).take(rows)
        return repeated.with_columns(
            {name: lists[name].values if name in lists else repeated[name] for name in names}
        )


def _of_values(column: ColumnSchema) -> ColumnSchema:
    properties = {key: value for key, value in column.properties.items() if key != "value_count"}
    return replace(column, properties=properties, is_list=False, is_ragged=None, nullable=True)


def _check_lengths(lists: Mapping[str, ListColumn], backend: Backend) -> None:
    (first, ours), *others = lists.items()
    for name, theirs in others:
        if len(rows := backend.xp.flatnonzero(ours.lengths != theirs.lengths)):
            raise ColumnError(
                f"its lists must be equally long, but in one row {first!r} has "
                f"{int(ours.lengths[rows[0]])} values and {name!r} has "
                f"{int(theirs.lengths[rows[0]])}. Select only lists that go in step; in the "
                "list API, with columns=."
            )
