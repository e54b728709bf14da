"""Checks of arguments and input columns, with the messages that ops share."""

import json
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import pyarrow as pa

from nvtab import dtypes
from nvtab.errors import ArgumentError, ColumnError
from nvtab.graph import Node, Op
from nvtab.graph.blame import WrongKindError
from nvtab.graph.selection import Selection
from nvtab.schema import ColumnSchema, as_names, extension_advice

PerColumn = int | Mapping[str, int]

_INT64_MAX = 2**63 - 1

ADVICE = {
    "numbers": "If it is categorical, encode it with Categorify; else convert it with Cast.",
    "text": "Convert it with Cast('str') first.",
    "times": (
        "Convert it first: counts since 1970 with a Cast to datetime64 in their unit, and other "
        "spellings with pandas.to_datetime in a LambdaOp."
    ),
}


def require(op: Op, column: ColumnSchema, *families: str) -> None:
    """Raise unless the column, or its lists, hold values of one of these families."""
    require_plain(op, column)
    found = dtypes.family(column.dtype)
    if found not in (*families, "nulls"):
        fault = f"{op.title} needs {families[0]}, but {column.name!r} is {found}."
        raise WrongKindError(fault, ADVICE[families[0]], column.name, families[0])


def require_plain(op: Op, column: ColumnSchema) -> None:
    """Raise for an extension type, whose stored values mean nothing by themselves."""
    if column._extension:
        raise ColumnError(
            f"{op.title} cannot work on {column.name!r}, which is {column._type_name}. "
            f"{extension_advice(column)}"
        )


def require_scalar(op: Op, column: ColumnSchema) -> None:
    if column.is_list:
        raise ColumnError(f"{op.title} needs one value a row, but {column.name!r} holds lists.")


def require_key(op: Op, column: ColumnSchema, *, lists: bool = False) -> None:
    if not lists:
        require_scalar(op, column)
    if not dtypes.is_key(column.dtype):
        raise ColumnError(
            f"{op.title} needs numbers, text or times as keys, but {column.name!r} is "
            f"{column._type_name}. {extension_advice(column) if column._extension else ''}".strip()
        )


def whole_number(
    op: Op, name: str, value: Any, least: int | None = None, most: int | None = None
) -> int:
    is_whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not is_whole or (least is not None and value < least):
        bound = "" if least is None or (least < 0 and not is_whole) else f" of at least {least}"
        raise ArgumentError(f"{op.title}: {name} must be a whole number{bound}, but is {value!r}.")
    if most is not None and value > most:
        raise ArgumentError(f"{op.title}: {name} is {value:,}, but the limit is {most:,}.")
    return int(value)


def distance(op: Op, name: str, value: Any) -> int:
    """Check a number of rows or items, which may be negative."""
    return whole_number(op, name, value, -_INT64_MAX - 1, _INT64_MAX)


def per_column(op: Op, name: str, value: Any, least: int, most: int | None = None) -> PerColumn:
    """Check an option that is a whole number, or a dict of them by column."""
    if isinstance(value, Mapping):
        return {k: whole_number(op, f"{name}[{k!r}]", v, least, most) for k, v in value.items()}
    return whole_number(op, name, value, least, most)


def columns_in(*options: Any) -> Iterable[str]:
    """Return the columns that options given as dicts name."""
    return [name for option in options if isinstance(option, Mapping) for name in option]


def one_of(op: Op, name: str, value: Any, allowed: Iterable[str]) -> None:
    if value not in list(allowed):
        choices = ", ".join(map(repr, allowed))
        raise ArgumentError(f"{op.title}: {name} must be one of {choices}, but is {value!r}.")


def one_name(op: Op, name: str, value: Any) -> None:
    if not isinstance(value, str):
        raise ArgumentError(f"{op.title}: {name} must be one column's name, but is {value!r}.")


def float_type(op: Op, name: str, value: Any) -> pa.DataType:
    dtype = dtypes.to_type(value)
    if not pa.types.is_floating(dtype):
        raise ArgumentError(f"{op.title}: {name} must be float32 or float64, but is {value!r}.")
    return dtype


def plain_value(value: Any) -> Any:
    """Return a NumPy scalar as Python's own."""
    if getattr(getattr(value, "dtype", None), "kind", "") in ("M", "m"):
        return pa.scalar(value).as_py()
    return value.item() if hasattr(value, "item") else value


def for_column(op: Op, option: str, column: ColumnSchema) -> Any:
    """Return a column's value of an option that is one value for all, or a dict by column."""
    value = getattr(op, option)
    if isinstance(value, Mapping) and column.name not in value:
        raise ColumnError(f"{op.title}: {option} has no entry for {column.name!r}.")
    return value[column.name] if isinstance(value, Mapping) else value


def function(op: Op, value: Any) -> None:
    if not callable(value):
        raise ArgumentError(f"{op.title} needs a function, but got {value!r}.")


def column_list(given: Any) -> tuple[Any, ...]:
    """Return an argument that names further columns in the form of `Op.dependencies`."""
    items = given if isinstance(given, list | tuple) else [] if given is None else [given]
    return tuple(
        name
        for item in items
        for name in ([item] if isinstance(item, Node | Selection) else as_names(item))
    )


def properties(op: Op, given: Any) -> dict[str, Any]:
    """Return a column's properties as they will be once they are saved."""
    try:
        return json.loads(json.dumps(dict(given or {}), default=_json_value))
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"{op.title}: properties must suit JSON: {error}") from None


def _json_value(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{value!r} does not")
