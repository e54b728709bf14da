"""Giving each term of a formula its type, and refusing those that make no sense."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.types as pat

from nvtab import dtypes
from nvtab.backend.keys import compared_type
from nvtab.deferred import pc
from nvtab.errors import ColumnError
from nvtab.graph import Op
from nvtab.graph.bound import Call, Constant, Name, Term
from nvtab.graph.bound.formula_comparisons import COMPARISONS
from nvtab.graph.bound.widening import type_with
from nvtab.logical_types import CATEGORIES
from nvtab.ops.support import checks
from nvtab.schema import Schema, missing_column

_GIVE_FLOATS = ("/", "log1p", "sqrt", "exp")


def typed_value(op: Op, term: Term, columns: Schema) -> tuple[Term, pa.DataType]:
    """Return the typed tree of a number or a condition, and the type of its results."""
    typed = _Typer(op, columns).number(term)
    return typed, typed.dtype if pat.is_boolean(typed.dtype) else _number_type([typed])


def typed_condition(op: Op, term: Term, columns: Schema) -> Term:
    return _Typer(op, columns).condition(term)


class _Typer:
    def __init__(self, op: Op, columns: Schema) -> None:
        self._op, self._columns = op, columns

    def number(self, term: Term) -> Term:
        """Return the typed term if it is a number. A condition counts as 0 or 1."""
        typed = self._value(term)
        family = dtypes.family(typed.dtype)
        if isinstance(typed, Name):
            checks.require(self._op, self._columns[typed.name], "numbers")
        elif family not in ("numbers", "nulls"):
            raise self._refusal(
                f"{term.text} is text, which can only be compared. Names go in backticks."
            )
        return typed

    def condition(self, term: Term) -> Term:
        typed = self._value(term)
        if typed.dtype not in (pa.bool_(), pa.null()):
            raise self._refusal(
                f"{term.text} must be a condition, but is {dtypes.family(typed.dtype)}. Compare it "
                "with something, as in x != 0."
            )
        return typed

    def _refusal(self, why: str) -> ColumnError:
        return ColumnError(f"{self._op.title}: {why}")

    def _value(self, term: Term) -> Term:
        typed = self._typed(term)
        if isinstance(typed, Name):
            checks.require_scalar(self._op, self._columns[typed.name])
            checks.require_plain(self._op, self._columns[typed.name])
        return typed

    def _typed(self, term: Term) -> Term:
        if isinstance(term, Name):
            if term.name not in self._columns:
                where = f"the columns selected for {self._op.title}"
                raise missing_column(term.name, self._columns.column_names, where)
            return replace(term, dtype=self._columns[term.name].arrow_type)
        if not isinstance(term, Call):
            return term
        function, given, dtype = term.function, term.arguments, pa.bool_()
        if function == "isnull":
            arguments = [self._typed(given[0])]
            if given[0].dtype == pa.string():  # only constants have types as yet
                raise self._refusal(f"{term.text} asks about a constant. Names go in backticks.")
        elif function in ("and", "or", "not"):
            arguments = list(map(self.condition, given))
        elif function in COMPARISONS:
            arguments = self._comparable(term, *map(self._value, given))
        elif function == "where":
            arguments = [self.condition(given[0]), *map(self.number, given[1:])]
            dtype = _choice_type(arguments[1:])
        else:
            arguments = list(map(self.number, given))
            dtype = _result_type(function, arguments)
        return replace(term, arguments=tuple(arguments), dtype=dtype)

    def _comparable(self, call: Call, left: Term, right: Term) -> list[Term]:
        sides = [self._beside(left, right), self._beside(right, left)]
        constants = [side.value for side in sides if isinstance(side, Constant)]
        if None in constants:
            raise self._refusal(f"{call.text} would be null in every row. Write isnull(x).")
        if len(constants) == 2 and str in map(type, constants):
            raise self._refusal(f"{call.text} compares two constants. Names go in backticks.")
        for column in (self._columns[side.name] for side in sides if isinstance(side, Name)):
            if not dtypes.is_key(column.dtype) or pat.is_binary(column.dtype):
                raise self._refusal(
                    f"{column.name!r} is {column._type_name}, which cannot be compared."
                )
            if CATEGORIES in column.properties and call.function not in ("==", "!="):
                raise self._refusal(
                    f"{column.name!r} has ordered categories, but {call.function} would not follow "
                    "their order. Name the categories, with == and or."
                )
        ours, theirs = (dtypes.key_family(side.dtype) for side in sides)
        if ours != theirs and "nulls" not in (ours, theirs):
            raise self._refusal(
                f"{left.text} is {ours}, but {right.text} is {theirs}, so they cannot be compared."
            )
        return sides

    def _beside(self, term: Term, other: Term) -> Term:
        """Return a constant as it is meant beside the other side of a comparison."""
        if not isinstance(term, Constant):
            return term
        if isinstance(term.value, str) and dtypes.family(other.dtype) == "times":
            time = self._time(term, other)
            return replace(term, value=time.value, dtype=time.type)
        if isinstance(term.value, float) and other.dtype == pa.float32():
            # A float32 that was written as 0.1 must equal 0.1.
            return replace(term, dtype=type_with(other.dtype, term.value))
        return term

    def _time(self, term: Constant, other: Term) -> pa.TimestampScalar:
        time, zone = _iso_time(str(term.value)), getattr(other.dtype, "tz", None)
        if time is None:
            raise self._refusal(
                f"{other.text} is times, but {term.text} is not an ISO time, such as '2025-03-01' "
                "or '2025-03-01 14:30:00+01:00'."
            )
        try:
            return pc.assume_timezone(time, zone) if zone and not time.type.tz else time
        except pa.ArrowInvalid:
            raise self._refusal(
                f"clocks in {zone} skip or repeat {term.text}. Add its offset from UTC."
            ) from None


def _iso_time(text: str) -> pa.TimestampScalar | None:
    """Arrow refuses to drop an offset or a digit, so the first type that works is right."""
    for unit in ("us", "ns"):
        for zone in (None, "UTC"):
            with contextlib.suppress(pa.ArrowInvalid):
                return pa.scalar(text).cast(pa.timestamp(unit, zone))
    return None


def _number_type(terms: Sequence[Term]) -> pa.DataType:
    are_whole = all(
        not pat.is_null(term.dtype) and not pat.is_floating(compared_type(term.dtype))
        for term in terms
    )
    return dtypes.interned(pa.int64() if are_whole else pa.float64())


def _choice_type(choices: Sequence[Term]) -> pa.DataType:
    known = [term for term in choices if not pat.is_null(term.dtype)]
    if not known:
        return pa.null()
    return pa.bool_() if all(pat.is_boolean(term.dtype) for term in known) else _number_type(known)


def _result_type(function: str, arguments: Sequence[Term]) -> pa.DataType:
    if function == "**":  # only a constant can promise not to be negative
        power = arguments[1]
        if not (isinstance(power, Constant) and isinstance(power.value, int) and power.value >= 0):
            return pa.float64()
    return pa.float64() if function in _GIVE_FLOATS else _number_type(arguments)
