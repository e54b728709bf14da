"""A formula's arithmetic. Null spreads, and so does whatever has no value, such as x / 0."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from nvtab.backend import Array, ArrayColumn
from nvtab.backend.columns import all_valid
from nvtab.errors import ColumnError

_ARRAY_FUNCTIONS = {
    "+": "add",
    "-": "subtract",
    "*": "multiply",
    "/": "true_divide",
    "//": "floor_divide",
    "%": "remainder",
    "**": "power",
    "negative": "negative",
    "abs": "absolute",
    "log1p": "log1p",
    "sqrt": "sqrt",
    "exp": "exp",
    "floor": "floor",
    "min": "minimum",
    "max": "maximum",
}


def on_floats(function: str, columns: Sequence[ArrayColumn], xp: Any) -> ArrayColumn:
    arrays = [column.values for column in columns]
    x, y = arrays[0], arrays[-1]
    if function in ("//", "%"):
        return ArrayColumn(_floored(function, x, y, xp), y != 0)
    values, valid = _called(function, arrays, xp), None
    if function == "/":
        valid = y != 0
    elif function == "**":
        values = xp.where(y == 2, x * x, values)  # a general power may miss the last digit
        valid = (x == x) & (y == y) & ((x != 0) | (y >= 0))  # NaN ** 0 and 1 ** NaN would be 1
    elif function == "log1p":
        valid = x > -1
    return ArrayColumn(values, valid)


def _floored(function: str, x: Array, y: Array, xp: Any) -> Array:
    """Work as Python does. CuPy's own functions round the quotient first, so 1 // 0.1 is 10."""
    rest = xp.fmod(x, y)
    is_over = (rest != 0) & ((rest < 0) != (y < 0))
    if function == "%":
        return xp.copysign(xp.where(is_over, rest + y, rest), y)
    return xp.copysign(xp.rint((x - rest) / y) - is_over, x / y)


def on_integers(
    function: str, columns: Sequence[ArrayColumn], used: Array | None, text: str, xp: Any
) -> ArrayColumn:
    """Work in int64, and raise if the result of a `used` row does not fit."""
    if function == "floor":
        return columns[0]
    arrays = [column.values for column in columns]
    valid = all_valid(*(column.valid for column in columns))
    if function in ("//", "%"):
        valid = all_valid(valid, arrays[1] != 0)
    exact = _called(function, arrays, xp)
    if function not in ("%", "min", "max"):
        # A result that has wrapped round is at least 2**64 from the truth, which floats can see.
        rough = _called(function, [array.astype("float64") for array in arrays], xp)
        wrapped: Array = all_valid(xp.absolute(rough - exact) > 2.0**63, valid, used)
        if wrapped.any():
            raise ColumnError(
                f"{text} is about {float(rough[wrapped][0]):.3g} in one row, which does not fit "
                "in int64. To work in floats, multiply its first value by 1.0."
            )
    return ArrayColumn(exact, valid)


def _called(function: str, arrays: Sequence[Array], xp: Any) -> Array:
    call = getattr(xp, _ARRAY_FUNCTIONS[function])
    return call(arrays[0]) if len(arrays) == 1 else reduce(call, arrays)
