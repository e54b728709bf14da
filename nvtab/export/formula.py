"""A formula's tree as nodes. It follows `graph/bound/formula.py`, case by case."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.types as pat

from nvtab import dtypes
from nvtab.backend import casting
from nvtab.export import casts
from nvtab.export.columns import Column, Flat, storage
from nvtab.export.values import (
    Value,
    concat,
    constant,
    either,
    elementwise,
    node,
    unless,
    where,
)
from nvtab.graph.bound import Call, Constant, Name, Term

_COMPARISONS = {
    "==": Value.equals,
    "!=": lambda x, y: ~x.equals(y),
    "<": Value.__lt__,
    "<=": Value.__le__,
    ">": Value.__gt__,
    ">=": Value.__ge__,
}
_PLAIN = {"+": "Add", "-": "Sub", "*": "Mul", "abs": "Abs", "negative": "Neg"}
_PLAIN |= {"sqrt": "Sqrt", "exp": "Exp", "floor": "Floor", "min": "Min", "max": "Max"}
_SECOND = 10**9


@dataclass(frozen=True)
class Formula:
    """`rows` is the shape of a column. Rows that are `unused` count for nothing, and never fail."""

    columns: Mapping[str, Column]
    rows: Value

    def as_type(self, term: Term, dtype: pa.DataType, unused: Value | None = None) -> Flat:
        column = self._evaluate(term, unused)
        assert isinstance(column, Flat)
        if dtype not in (pa.bool_(), pa.int64()):
            return Flat.of(casts.floats(column))
        column = Flat.of(column.values, either(column.mask, unused), column.dtype)
        return casts.cast(column, dtype, term.text)

    def _evaluate(self, term: Term, unused: Value | None) -> Column:
        match term:
            case Name(name=name):
                return self.columns[name]
            case Constant(value=None):
                return Flat.of(self._repeated(False), self._repeated(True))
            case Constant(value=value, dtype=dtype):
                return Flat(constant(value, storage(dtype)).expand(self.rows), None, dtype)
            case Call(function="isnull", arguments=(argument,)):
                return Flat.of(self._evaluate(argument, unused).nulls or self._repeated(False))
            case Call(function="not", arguments=(argument,)):
                condition = self.as_type(argument, pa.bool_(), unused)
                return Flat.of(~condition.values, condition.mask)
            case Call(function="and" | "or"):
                return self._joined(term, unused)
            case Call(function="where"):
                return self._chosen(term, unused)
            case Call(function=symbol, arguments=sides) if symbol in _COMPARISONS:
                return _compared(symbol, *(self._evaluate(each, unused) for each in sides))
        assert isinstance(term, Call)
        numbers = [self.as_type(each, term.dtype, unused) for each in term.arguments]
        if pat.is_floating(term.dtype) and _is_square(term):
            return Flat.of(numbers[0].values * numbers[0].values)
        if pat.is_floating(term.dtype):
            return Flat.of(_on_floats(term.function, [each.values for each in numbers]))
        return _on_integers(term, numbers)

    def _repeated(self, value: bool) -> Value:
        return constant(value).expand(self.rows)

    def _joined(self, call: Call, unused: Value | None) -> Flat:
        """As in SQL, one true settles an `or` and one false an `and`, even beside a null."""
        is_or, settled, nulls = call.function == "or", constant(False), None
        for argument in call.arguments:
            condition = self.as_type(argument, pa.bool_(), either(unused, settled))
            settled |= where(condition.mask, False, condition.values.equals(is_or))
            nulls = either(nulls, condition.mask)
        return Flat.of(settled.equals(is_or), nulls and nulls & ~settled)

    def _chosen(self, call: Call, unused: Value | None) -> Flat:
        test, if_true, if_false = call.arguments
        condition = self.as_type(test, pa.bool_(), unused)
        unused, is_true = either(unused, condition.mask), condition.values
        first = self.as_type(if_true, call.dtype, either(unused, ~is_true))
        second = self.as_type(if_false, call.dtype, either(unused, is_true))
        nulls = either(first.mask and first.mask & is_true, second.mask and second.mask & ~is_true)
        return Flat.of(where(is_true, first.values, second.values), either(nulls, condition.mask))


def _is_square(call: Call) -> bool:
    power = call.arguments[-1]
    return call.function == "**" and isinstance(power, Constant) and power.value == 2


def _plainly(function: str, arguments: Sequence[Value]) -> Value:
    call = partial(elementwise, _PLAIN[function])
    if len(arguments) == 1:
        return arguments[0] if function in ("min", "max") else call(arguments[0])
    return reduce(call, arguments)


def _on_floats(function: str, arguments: Sequence[Value]) -> Value:
    x, y = arguments[0], arguments[-1]
    if function in ("/", "//", "%"):
        values = x / y if function == "/" else _float_divmod(x, y)[function == "%"]
        return where(y.equals(0), np.nan, values)
    if function == "**":
        is_known = x.equals(x) & y.equals(y) & ~(x.equals(0) & (y < 0))
        return where(is_known, where(y.equals(2), x * x, elementwise("Pow", x, y)), np.nan)
    if function == "log1p":  # the quotient makes up for what 1 + x has rounded away
        total = x + 1
        exact = total.equals(1) | x.call("IsInf", bool)
        return where(x > -1, where(exact, x, total.call("Log") * (x / (total - 1))), np.nan)
    return _plainly(function, arguments)


def _float_divmod(x: Value, y: Value) -> tuple[Value, Value]:
    """Round as Python does, for which 1 // 0.1 is 9."""
    rest = elementwise("Mod", x, y, fmod=1)
    is_short = ~rest.equals(0) & ((y < 0) ^ (rest < 0))
    quotient = (x - rest) / y - is_short.astype("float64")
    whole = quotient.call("Floor")
    return whole + (quotient - whole > 0.5).astype("float64"), where(is_short, rest + y, rest)


def _on_integers(call: Call, columns: Sequence[Flat]) -> Flat:
    function, arguments = call.function, [each.values for each in columns]
    nulls, x, y = either(*(each.mask for each in columns)), arguments[0], arguments[-1]
    rough = [each.astype("float64") for each in arguments]
    if function == "floor":
        return columns[0]
    if function in ("min", "max"):
        chosen = reduce(lambda a, b: where(a < b if function == "min" else a > b, a, b), arguments)
        return Flat.of(chosen, nulls)
    if function in ("//", "%"):
        # The processor traps a division by 0, and one of the least integer by -1.
        nulls, safe = either(nulls, y.equals(0)), where(y.equals(0) | y.equals(-1), 1, y)
        if function == "%":
            return Flat.of(x % safe, nulls)
        is_short = ~(x % safe).equals(0) & ((x < 0) ^ (y < 0))
        exact = where(y.equals(-1), 0 - x, x / safe - is_short.astype("int64"))
        roughly = rough[0] / rough[1]
    elif function == "**":
        power = call.arguments[1]
        assert isinstance(power, Constant) and isinstance(power.value, int)
        exact, roughly = _power(x, power.value), elementwise("Pow", *rough)
    else:
        exact, roughly = _plainly(function, arguments), _plainly(function, rough)
    # A result that has wrapped round is at least 2**64 from the truth, which floats can see.
    wrapped = where(nulls, False, (roughly - exact.astype("float64")).call("Abs") > 2.0**63)
    return Flat.of(unless(wrapped, exact, f"{call.text} does not fit in int64"), nulls)


def _power(base: Value, exponent: int) -> Value:
    """Multiply, since Pow rounds integers through floats."""
    result = base * 0 + 1
    for digit in f"{exponent:b}":
        result = result * result * base if digit == "1" else result * result
    return result


def _compared(symbol: str, left: Column, right: Column) -> Flat:
    """Compare by value, so that neither side is rounded to the other's type."""
    assert isinstance(left, Flat) and isinstance(right, Flat)
    compare, family = _COMPARISONS[symbol], dtypes.family(left.dtype)
    if family == "text" and symbol not in ("==", "!="):
        values = compare(*_ranks(left.values, right.values))
    elif left.dtype == right.dtype != pa.bool_():
        values = compare(left.values, right.values)
    else:
        split = _split_number if family == "numbers" else _split_time
        (x, x_rest), (y, y_rest) = split(left), split(right)
        values = where(x.equals(y), compare(x_rest, y_rest), compare(x, y))
    return Flat.of(values, either(left.nulls, right.nulls))


def _ranks(left: Value, right: Value) -> tuple[Value, Value]:
    """Return numbers that sort as the texts do."""
    ranks = node("Unique", concat(left, right), outputs=3).pick(2, "int64")
    halves = node("Split", ranks, num_outputs=2, outputs=2)
    return halves.pick(0), halves.pick(1)


def _split_number(column: Flat) -> tuple[Value, Value]:
    return column.values.astype("float64"), casts.rounding_errors(column)


def _split_time(column: Flat) -> tuple[Value, Value]:
    """Return whole seconds, and the rest in nanoseconds. No one unit holds every time."""
    values, unit = column.values.astype("int64"), casting.nanoseconds(column.dtype)
    if unit >= _SECOND:
        return values * (unit // _SECOND), constant(0)
    return values // (_SECOND // unit), values % (_SECOND // unit) * unit
