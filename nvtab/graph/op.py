"""The contract between an op and the engine. Built-in ops and users' ops share it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Literal

import pyarrow as pa

from nvtab.backend import Backend, Batch, Column
from nvtab.backend.columns import ListColumn, shaped_like
from nvtab.graph.bound import Bound, Opaque
from nvtab.graph.nodes import Node, as_node
from nvtab.graph.selection import Selection
from nvtab.graph.step import Step
from nvtab.legacy import without_old_arguments
from nvtab.pickling import SafeToSend
from nvtab.schema import ColumnSchema
from nvtab.stats import Request

Scope = Literal["column", "group", "all"]
# "flags" are zeros and ones, which an op on all the continuous columns leaves as they are.
Kind = Literal["cat", "cont", "flags", "either", "table"]
# For a field that is newer than a saved format, so that stats saved without it still fit the op.
SAVED_IF_SET = {"saved": "if set"}


class _OpType(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        own = {k: kwargs.pop(k) for k in list(kwargs) if k in cls.__dataclass_fields__}  # type: ignore[attr-defined]
        kwargs = {**own, **without_old_arguments(cls.__name__, kwargs)}
        args, kwargs = cls._respell(args, kwargs)  # type: ignore[attr-defined]
        if kwargs.get("columns") is not None:
            # A generator would be spent by its first use, and a list could change later.
            kwargs["columns"] = Selection(kwargs["columns"]).grouped_names
        return super().__call__(*args, **kwargs)


@dataclass(frozen=True)
class Op(SafeToSend, metaclass=_OpType):
    """An op is a frozen dataclass of parameters. What it learns in a fit belongs to the workflow.

    It declares its outputs, names the statistics that it needs, and applies itself to the
    columns of one partition. Before a fit, a column whose type is not yet known has Arrow's null
    type, so every op must accept that type.

    Args:
        columns: In the list API, the columns to work on instead of all those of the op's kind.
        replace: In the list API, whether the outputs take the place of the inputs.
    """

    columns: Any = field(default=None, kw_only=True, repr=False)
    replace: bool | None = field(default=None, kw_only=True, repr=False)

    # For the list API: the kinds of column that the op takes and gives (None: the same), and
    # whether its outputs take the place of its inputs by default.
    takes: ClassVar[Kind] = "either"
    gives: ClassVar[Kind | None] = None
    replaces: ClassVar[bool] = True

    @property
    def scope(self) -> Scope:
        """How much of the selection one step gets. Narrow steps let the planner read less."""
        return "column"

    @property
    def dependencies(self) -> Sequence[Any]:
        """Further columns that the op reads, as names, selectors or nodes."""
        return ()

    def output_schema(self, step: Step) -> Iterable[ColumnSchema]:
        """Return the columns that the step makes. It is asked again once `step.stats` is filled."""
        raise NotImplementedError(f"{type(self).__name__} must define output_schema.")

    def statistics(self, step: Step) -> Mapping[str, Request]:
        """Return what the step needs fitted, on its inputs and dependencies."""
        return {}

    def check_fit(self, step: Step) -> None:
        """Raise or warn if `step.stats` shows a problem. It is called once, after the fit."""

    def apply(self, step: Step, batch: Batch) -> Mapping[str, Column]:
        """Make the columns of `step.outputs`. An op that changes rows returns a Batch."""
        raise NotImplementedError(f"{type(self).__name__} must define apply.")

    def required(self, step: Step, wanted: Collection[str]) -> Iterable[str]:
        """Return the columns without which `apply` cannot make the wanted outputs."""
        return [*step.inputs.column_names, *step.dependencies.column_names]

    @property
    def _reads_all(self) -> bool:
        """Whether `apply` also gets every other input and dependency that the data has."""
        return False

    @property
    def changes_rows(self) -> bool:
        """Whether the op drops, repeats or groups rows, and so starts a new row set."""
        return False

    @property
    def regroups_by(self) -> Sequence[str]:
        """Key columns whose rows `apply` must see together, in source order.

        Unless the op changes rows, they are then put back where they were.
        """
        return ()

    @property
    def neighbours(self) -> tuple[int, int]:
        """How many rows before and after a row `apply` must see, across partition borders."""
        return 0, 0

    def uses_positions(self, step: Step) -> bool:
        """Return whether `apply` reads `batch.positions`."""
        return False

    @property
    def _treats_fitted_rows_apart(self) -> bool:
        """Whether positions are used for folds, so that the fitted data must be recognised."""
        return True

    @property
    def _helper(self) -> Op | None:
        """An op that runs first on the same columns. This one reads what that can make."""
        return None

    def _timeline(self, step: Step) -> tuple[str, ...]:
        """Return the keys and then the time, if the step's records look into a key's past."""
        return ()

    @property
    def _named_columns(self) -> Iterable[str]:
        """Columns that the op's options name, so that a misspelt one is reported."""
        return ()

    @property
    def title(self) -> str:
        """What messages call the op. In lower case, it is the suffix that `replace=False` adds."""
        return type(self).__name__

    def __rrshift__(self, columns: Any) -> Node:
        return as_node(columns) >> self

    def _as_op(self) -> Op:
        return self

    @classmethod
    def _respell(
        cls, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Turn the list API's spelling of the arguments into the fields'."""
        return args, kwargs

    def _in_table(self, others: Callable[[], Node]) -> Op:
        """Return the op as the list API runs it. `others` gives the table's other columns."""
        return self

    def _made_from(self, step: Step, output: str) -> Iterable[str]:
        """Return the columns whose kind an output inherits in the list API."""
        return self.required(step, [output])

    @property
    def _own_columns(self) -> Any:
        """In the list API, the columns that the op's arguments select, if they select any."""
        return self.columns

    @property
    def _keeps_values(self) -> bool:
        """Whether an output under an input's name still shows what that input held."""
        return self.changes_rows

    @property
    def _carries_inputs(self) -> bool:
        """Whether the node gives its inputs, untouched, before the op's outputs."""
        return False

    @property
    def _rows_for_each_row(self) -> float:
        """About how many rows come out for each that goes in, at most."""
        return 1

    def _bytes_brought_in(self, output: str) -> float:
        """Return the mean size of an output's values, if they come from outside the data."""
        return 0

    def _bind(self, step: Step) -> Sequence[Bound]:
        """Return the records that make a fitted step's outputs. By default they call `apply`."""
        return [Opaque(tuple(step.outputs.column_names), partial(self._apply_as_fitted, step))]

    def _apply_as_fitted(self, step: Step, batch: Batch) -> Mapping[str, Column]:
        """Call `apply` with times in the unit that the step was told of."""
        times = {
            column.name: batch.backend.cast(batch[column.name], column.arrow_type)
            for column in (*step.inputs, *step.dependencies)
            if column.name in batch and pa.types.is_temporal(column.dtype)
        }
        return self.apply(step, batch.with_columns({**batch, **times}) if times else batch)

    def _settle(self, **values: Any) -> None:
        """Store checked forms of the arguments, from `__post_init__`."""
        for name, value in values.items():
            object.__setattr__(self, name, value)


@dataclass(frozen=True)
class ColumnOp(Op):
    """An op that maps each value of a column to a new one. It works on list columns unchanged."""

    def output_column(self, step: Step) -> ColumnSchema:
        """Return what becomes of `step.column`."""
        raise NotImplementedError(f"{type(self).__name__} must define output_column.")

    def transform(self, step: Step, values: Any, backend: Backend) -> Column:
        """Map a column, or the flat values of a list column."""
        raise NotImplementedError(f"{type(self).__name__} must define transform.")

    def output_schema(self, step: Step) -> Iterable[ColumnSchema]:
        return [self.output_column(step)]

    def apply(self, step: Step, batch: Batch) -> Mapping[str, Column]:
        column = batch.columns[step.column.name]
        if type(column) is not ListColumn:
            return {step.output.name: self.transform(step, column, batch.backend)}
        values = self.transform(step, column.values, batch.backend)
        return {step.output.name: shaped_like(column, values)}


@dataclass(frozen=True)
class SchemaOp(Op):
    """An op that changes what is said of a column, or drops it. It never touches the data."""

    def output_column(self, step: Step) -> ColumnSchema | None:
        raise NotImplementedError(f"{type(self).__name__} must define output_column.")
