"""A formula as a typed tree, and the record that works it out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.types as pat

from nvtab import dtypes
from nvtab.backend import Array, ArrayColumn, Backend, Batch, Column, coded
from nvtab.backend.columns import all_valid
from nvtab.errors import ColumnError
from nvtab.graph.bound.base import Bound
from nvtab.graph.bound.formula_arithmetic import on_floats, on_integers
from nvtab.graph.bound.formula_comparisons import COMPARISONS, compared


@dataclass(frozen=True)
class Term:
    """A part of a formula, and the `text` that it was written as.

    `dtype` is Arrow's null type for None, and wherever a column's type is not yet known.
    """

    text: str
    dtype: pa.DataType = field(default_factory=pa.null, kw_only=True)


@dataclass(frozen=True)
class Name(Term):
    """A column. Its numbers and times may come in another type than in the fit."""

    name: str


@dataclass(frozen=True)
class Constant(Term):
    """A value. A time is a count of its type's unit."""

    value: bool | int | float | str | None


@dataclass(frozen=True)
class Call(Term):
    """A function or an operator, by its name in a formula. "negative" is the minus sign.

    Arithmetic is done in the call's own type, int64 or float64. Comparisons go by value.
    """

    function: str
    arguments: tuple[Term, ...]


@dataclass(frozen=True)
class Calculate(Bound):
    """The value of `term` for each row, as bool, int64 or float64."""

    term: Term
    output: str
    dtype: pa.DataType

    @property
    def outputs(self) -> Sequence[str]:
        return (self.output,)

    def apply(self, batch: Batch) -> Mapping[str, Column]:
        with np.errstate(all="ignore"):
            return {self.output: _as_type(self.term, self.dtype, batch, None)}


def _evaluate(term: Term, batch: Batch, used: Array | None) -> Column:
    """Return the term's values. Those outside `used` count for nothing, and raise no error."""
    backend = batch.backend
    match term:
        case Name(name=name):
            return batch[name]
        case Constant():
            return _constant(term, batch)
        case Call(function="isnull", arguments=(argument,)):
            return ArrayColumn(~_known(_evaluate(argument, batch, used), backend))
        case Call(function="not", arguments=(argument,)):
            condition = _as_type(argument, pa.bool_(), batch, used)
            return ArrayColumn(~condition.values, condition.valid)
        case Call(function="and" | "or"):
            return _joined(term, batch, used)
        case Call(function="where"):
            return _chosen(term, batch, used)
        case Call(function=function, arguments=arguments) if function in COMPARISONS:
            left, right = (_evaluate(each, batch, used) for each in arguments)
            return compared(function, left, right, batch)
    assert isinstance(term, Call)
    numbers = [_as_type(each, term.dtype, batch, used) for each in term.arguments]
    if pat.is_floating(term.dtype):
        return on_floats(term.function, numbers, backend.xp)
    return on_integers(term.function, numbers, used, term.text, backend.xp)


def _constant(term: Constant, batch: Batch) -> Column:
    backend = batch.backend
    if term.value is None:
        return backend.nulls(pa.null(), batch.num_rows)
    if isinstance(term.value, str):
        return backend.one_text(term.value)  # text is only compared, and one row will do for that
    values = backend.xp.full(batch.num_rows, term.value, dtypes.storage(term.dtype))
    return ArrayColumn(values, None, term.dtype)


def _as_type(term: Term, dtype: pa.DataType, batch: Batch, used: Array | None) -> ArrayColumn:
    """Return the term's values as bool or int64 with no loss, or else as float64."""
    backend = batch.backend
    column = coded.plain(backend, _evaluate(term, batch, used))
    if (family := dtypes.family(column.dtype)) not in ("numbers", "nulls"):
        raise ColumnError(f"{term.text} must be numbers, but is {family}.")
    if dtype not in (pa.bool_(), pa.int64()):
        return ArrayColumn(backend.floats(column).astype("float64", copy=False))
    if used is not None and isinstance(column, ArrayColumn):
        column = ArrayColumn(column.values, all_valid(column.valid, used))
    try:
        cast: Any = backend.cast(column, dtype)
    except ColumnError as error:
        raise ColumnError(
            f"{term.text} is worked on as {dtype}, but {error} To work in floats, write "
            f"1.0 * {term.text}."
        ) from None
    return cast


def _known(column: Column, backend: Backend) -> Array:
    valid = backend.valid(column)
    return backend.xp.ones(len(column), bool) if valid is None else valid


def _joined(call: Call, batch: Batch, used: Array | None) -> Column:
    """As in SQL, one true settles an `or` and one false an `and`, even beside a null."""
    settling = call.function == "or"
    settled, valid = batch.backend.xp.zeros(batch.num_rows, bool), None
    for argument in call.arguments:
        condition = _as_type(argument, pa.bool_(), batch, all_valid(used, ~settled))
        settled = settled | all_valid(condition.values == settling, condition.valid)
        valid = all_valid(valid, condition.valid)
    return ArrayColumn(settled == settling, None if valid is None else valid | settled)


def _chosen(call: Call, batch: Batch, used: Array | None) -> Column:
    backend, (test, if_true, if_false) = batch.backend, call.arguments
    condition = _as_type(test, pa.bool_(), batch, used)
    used, is_true = all_valid(used, condition.valid), condition.values
    first = _as_type(if_true, call.dtype, batch, all_valid(used, is_true))
    second = _as_type(if_false, call.dtype, batch, all_valid(used, ~is_true))
    valid = backend.xp.where(is_true, _known(first, backend), _known(second, backend))
    values = backend.xp.where(is_true, first.values, second.values)
    return ArrayColumn(values, all_valid(valid, condition.valid))
