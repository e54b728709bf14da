"""Dropping rows."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from nvtab.backend import Array, Backend, Batch, Column
from nvtab.backend.columns import all_valid
from nvtab.errors import ArgumentError, ColumnError
from nvtab.graph import Op, Step, bound
from nvtab.ops.support import user_code
from nvtab.ops.support.formula_syntax import names_in, parse
from nvtab.ops.support.formula_types import typed_condition
from nvtab.schema import ColumnSchema, as_names


@dataclass(frozen=True)
class _RowFilter(Op):
    takes = "table"
    scope = "all"
    changes_rows = True

    def _test(self, step: Step) -> Callable[[Batch], Array]:
        """Return a function from the tested columns to the rows that stay."""
        raise NotImplementedError

    @property
    def _tested(self) -> tuple[str, ...] | None:
        """The columns that decide which rows stay, or None for all that the data has."""
        return None if self.columns is None else as_names(self.columns)

    @property
    def _own_columns(self) -> Any:
        return self._tested if self.columns is None else self.columns

    @property
    def _reads_all(self) -> bool:
        return self._tested is None

    def output_schema(self, step: Step) -> Iterable[ColumnSchema]:
        step.inputs.select_by_name(as_names(self.columns))
        return step.inputs

    def required(self, step: Step, wanted: Collection[str]) -> Iterable[str]:
        return [*wanted, *as_names(self._tested)]

    def _bind(self, step: Step) -> Sequence[bound.Bound]:
        names = tuple(step.outputs.column_names)
        copies = {name: name for name in names}
        return [bound.Opaque(names, self._filter(step), copies, takes_codes=True)]

    def apply(self, step: Step, batch: Batch) -> Mapping[str, Column]:
        return self._filter(step)(batch)

    def _filter(self, step: Step) -> Callable[[Batch], Batch]:
        return partial(_filtered, self._test(step), self._tested, step.outputs.column_names)


@dataclass(frozen=True)
class Dropna(_RowFilter):
    """The rows in which none of the selected columns is null.

    >>> data = pd.DataFrame({"a": [1, None, 3], "b": ["x", "y", None]}).convert_dtypes()
    >>> nvt.Workflow(["a", "b"] >> Dropna()).fit_transform(data)
       a  b
    0  1  x
    """

    def _test(self, step: Step) -> Callable[[Batch], Array]:
        return _complete_rows


@dataclass(frozen=True)
class Filter(_RowFilter):
    """The rows for which the condition `f` is true; null counts as false.

    `f` is text, written as for Formula, or a function that gets one partition at a time as a
    frame. Instead of a mask, a function may return the rows to keep, unchanged and with their
    index. `label` is the name under which it is saved.

    >>> data = pd.DataFrame({"a": [1, 2, None, 3]}).convert_dtypes()
    >>> nvt.Workflow(["a"] >> Filter(lambda frame: frame["a"] > 1)).fit_transform(data)
       a
    0  2
    1  3
    >>> nvt.Workflow(["a"] >> Filter("isnull(a) or 1 < a < 3")).fit_transform(data)
          a
    0     2
    1  <NA>
    """

    f: str | Callable[[Any], Any]
    _: KW_ONLY
    label: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.f, str):
            parse(self.title, self.f)
        elif not callable(self.f):
            raise ArgumentError(f"{self.title} needs a function or text, but got {self.f!r}.")

    @property
    def _tested(self) -> tuple[str, ...] | None:
        return names_in(parse(self.title, self.f)) if isinstance(self.f, str) else super()._tested

    def _condition(self, step: Step) -> bound.Calculate:
        columns = step.inputs.select_by_name(self.columns or step.inputs.column_names)
        term = typed_condition(self, parse(self.title, self.f), columns)
        return bound.Calculate(term, "kept", pa.bool_())

    def output_schema(self, step: Step) -> Iterable[ColumnSchema]:
        if isinstance(self.f, str):
            self._condition(step)
        return super().output_schema(step)

    def _test(self, step: Step) -> Callable[[Batch], Array]:
        if isinstance(self.f, str):
            return partial(_rows_where, self._condition(step))
        return partial(self._rows_from, self.f, step)

    def _rows_from(self, function: Callable[[Any], Any], step: Step, tested: Batch) -> Array:
        backend = tested.backend
        frame, result = user_code.on_frame(
            lambda frame: (frame, function(frame.copy(deep=False))), step, tested
        )
        if not hasattr(result, "columns"):
            mask = user_code.column_from(result, tested)
            if mask.dtype not in (pa.bool_(), pa.null()):
                raise ColumnError(
                    f"its function must return booleans or a frame, not {mask.dtype}."
                )
            return _true_rows(mask, backend)
        result = result.sort_index()
        kept, names = (
            frame[frame.index.isin(result.index)],
            [n for n in result.columns if n in frame],
        )
        if not kept[names].equals(result[names]):
            raise ColumnError(
                "its function must return rows of the frame as they are, with their index. "
                "Return a mask instead, and change values with LambdaOp."
            )
        return backend.xp.asarray(kept.index.values)


def _filtered(
    test: Callable[[Batch], Array], tested: Sequence[str] | None, names: Sequence[str], batch: Batch
) -> Batch:
    outputs = batch.select(names)
    if not batch.num_rows:
        return outputs
    rows = test(batch if tested is None else batch.select(tested))
    return outputs if len(rows) == batch.num_rows else outputs.take(rows)


def _complete_rows(tested: Batch) -> Array:
    xp, valid = tested.backend.xp, all_valid(*map(tested.backend.valid, tested.values()))
    return xp.arange(tested.num_rows) if valid is None else xp.flatnonzero(valid)


def _rows_where(condition: bound.Calculate, tested: Batch) -> Array:
    return _true_rows(condition.apply(tested)[condition.output], tested.backend)


def _true_rows(mask: Column, backend: Backend) -> Array:
    return backend.xp.flatnonzero(backend.fill_array(backend.numbers(mask), 0))
