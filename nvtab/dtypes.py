"""Arrow types: how users may spell them, which are alike, and which holds two others."""

import base64
import contextlib
import re
import warnings
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.types as pat

from nvtab.deferred import pd
from nvtab.errors import ArgumentError, NvtabWarning

TIME_UNITS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_LISTS = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)


def to_type(dtype: Any) -> pa.DataType:
    """The Arrow type for an Arrow, NumPy, pandas or Python type, or for its name."""
    if isinstance(dtype, pa.DataType):
        if isinstance(dtype, pa.BaseExtensionType) and not isinstance(dtype, pa.Bool8Type):
            _warn_of_meaning(dtype, canonical(dtype))
        return canonical(dtype)
    if isinstance(dtype, str) and dtype in ("date", "date32"):
        return pa.date32()
    if isinstance(dtype, str) and dtype in _PLAIN_NAMES:  # which spares importing pandas
        return from_numpy(np.dtype(dtype))
    try:
        known = pd.api.types.pandas_dtype(dtype)
        if isinstance(known, pd.ArrowDtype):
            return to_type(known.pyarrow_dtype)
        if isinstance(known, pd.DatetimeTZDtype):
            return pa.timestamp(known.unit, str(known.tz))
        if isinstance(known, pd.PeriodDtype | pd.IntervalDtype) or getattr(known, "ordered", False):
            _warn_of_meaning(known, pa.string())
        if known.kind in "OU":
            return pa.string()
        if known == np.dtype("datetime64"):
            return pa.timestamp("us")
        return canonical(pa.from_numpy_dtype(getattr(known, "numpy_dtype", known)))
    except (TypeError, ValueError, pa.ArrowNotImplementedError):
        with contextlib.suppress(TypeError, ValueError):
            return _named(dtype)
        raise ArgumentError(
            f"{dtype!r} is not a type. Use a name such as 'int64', 'float32' or 'str'."
        ) from None


def is_numpy_name(dtype: Any) -> bool:
    """Return whether this spells integers or booleans as NumPy does: "int16", but not "Int16"."""
    try:
        return np.dtype(dtype).kind in "iub"
    except (TypeError, ValueError, SyntaxError):
        return False


def _warn_of_meaning(asked: Any, given: pa.DataType) -> None:
    message = (
        f"nvtab cannot convert to {asked!r}, so the column becomes plain {type_name(given)}. To "
        "get that type, make it in a LambdaOp."
    )
    warnings.warn(message, NvtabWarning, stacklevel=3)


def _named(name: str) -> pa.DataType:
    """The reverse of `type_name`, so that a type that a message shows can be given back."""
    if lists := re.fullmatch(r"list<(.+)>", name):
        return pa.list_(_named(lists[1]))
    if zoned := re.fullmatch(r"timestamp\[(\w+), tz=(.+)\]", name):
        return pa.timestamp(*zoned.groups())
    if decimal := re.fullmatch(r"decimal128\((\d+), (\d+)\)", name):
        return pa.decimal128(*map(int, decimal.groups()))
    return canonical(pa.type_for_alias(name))


def canonical(dtype: pa.DataType) -> pa.DataType:
    """One type for all the ways in which Arrow can lay out the same values."""
    if isinstance(dtype, pa.BaseExtensionType):  # which may not be hashable
        return canonical(pa.bool_() if isinstance(dtype, pa.Bool8Type) else dtype.storage_type)
    return _canonical(dtype)


@cache
def _canonical(dtype: pa.DataType) -> pa.DataType:
    if pat.is_dictionary(dtype) or pat.is_run_end_encoded(dtype):
        return canonical(dtype.value_type)
    if pat.is_large_string(dtype) or pat.is_string_view(dtype):
        return pa.string()
    if pat.is_large_binary(dtype) or pat.is_binary_view(dtype) or pat.is_fixed_size_binary(dtype):
        return pa.binary()
    if pat.is_float16(dtype):
        return pa.float32()
    if pat.is_date64(dtype):
        return pa.date32()
    if is_list(dtype):
        return pa.list_(canonical(dtype.value_type))
    if pat.is_struct(dtype):
        return pa.struct(map(_within_struct, dtype))
    if pat.is_map(dtype):
        return pa.map_(*map(_within_struct, (dtype.key_field, dtype.item_field)))
    return interned(dtype)


def _within_struct(field: pa.Field) -> pa.Field:
    """Only Arrow looks into a struct, so an extension type can stay there."""
    dtype = field.type
    if is_list(dtype):
        return field.with_type(pa.list_(_within_struct(dtype.value_field).type))
    return field if isinstance(dtype, pa.BaseExtensionType) else field.with_type(canonical(dtype))


def interned(dtype: pa.DataType) -> pa.DataType:
    """One object for each plain type, so that `is` can spare a comparison."""
    is_plain = pat.is_integer(dtype) or pat.is_floating(dtype) or pat.is_boolean(dtype)
    return from_numpy(number_dtype(dtype)) if is_plain else dtype


def number_dtype(dtype: pa.DataType) -> np.dtype:
    """Return NumPy's type for numbers or booleans. Arrow's own method may import pandas."""
    if pat.is_boolean(dtype):
        return np.dtype(bool)
    kind = "f" if pat.is_floating(dtype) else "i" if pat.is_signed_integer(dtype) else "u"
    return np.dtype(f"{kind}{dtype.bit_width // 8}")


def is_list(dtype: pa.DataType) -> bool:
    return isinstance(dtype, _LISTS) and not isinstance(dtype, pa.MapType)


def innermost(dtype: pa.DataType) -> pa.DataType:
    """Return the type of the values within all levels of lists. Any other type is its own."""
    while is_list(dtype):
        dtype = dtype.value_type
    return dtype


@cache
def family(dtype: pa.DataType) -> str:
    """What the values are, in the words of an error message. Only like can be compared."""
    if pat.is_integer(dtype) or pat.is_floating(dtype) or pat.is_decimal(dtype):
        return "numbers"
    if pat.is_boolean(dtype):
        return "numbers"
    if pat.is_string(dtype) or pat.is_binary(dtype):
        return "text"
    if pat.is_timestamp(dtype) or pat.is_date(dtype):
        return "times"
    if pat.is_duration(dtype):
        return "durations"
    if is_list(dtype):
        return f"lists of {family(dtype.value_type)}"
    return "nulls" if pat.is_null(dtype) else str(dtype)


def key_family(dtype: pa.DataType) -> str:
    """As `family`, but a time in a zone is unlike one in none: matching them would guess UTC."""
    if is_list(dtype):
        return f"lists of {key_family(dtype.value_type)}"
    return "times with a zone" if getattr(dtype, "tz", None) else family(dtype)


@cache
def is_zone(name: str) -> bool:
    try:
        pa.lib.string_to_tzinfo(name)
    except (pa.ArrowException, LookupError, ValueError, OSError):
        return False
    return True


def is_key(dtype: pa.DataType) -> bool:
    """Whether such values can be hashed and looked up."""
    return family(dtype) in ("numbers", "text", "times", "durations", "nulls")


# Hashing an Arrow type takes ten times as long as finding these few by their identity.
_PLAIN = {
    np.dtype(name): pa.type_for_alias(name)
    for name in (
        "bool",
        "float32",
        "float64",
        *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)),
    )
}
_PLAIN_NAMES = {held.name for held in _PLAIN}
_STORAGE_BY_IDENTITY = {id(dtype): held for held, dtype in _PLAIN.items()}


def storage(dtype: pa.DataType) -> np.dtype | None:
    """The NumPy type that holds such values, if there is one."""
    held = _STORAGE_BY_IDENTITY.get(id(dtype))
    return _storage(dtype) if held is None else held


@cache
def _storage(dtype: pa.DataType) -> np.dtype | None:
    if pat.is_integer(dtype) or pat.is_floating(dtype) or pat.is_boolean(dtype):
        return number_dtype(dtype)
    if pat.is_timestamp(dtype) or pat.is_duration(dtype):
        return np.dtype("int64")
    return np.dtype("int32") if pat.is_date32(dtype) else None


@cache
def from_numpy(dtype: np.dtype) -> pa.DataType:
    return _PLAIN[dtype] if dtype in _PLAIN else pa.from_numpy_dtype(dtype)


def unify(left: pa.DataType, right: pa.DataType) -> pa.DataType | None:
    """The narrowest type for the values of both, or None if they are not alike."""
    if left == right or pat.is_null(right):
        return left
    if pat.is_null(left):
        return right
    if is_list(left) and is_list(right):
        values = unify(left.value_type, right.value_type)
        return None if values is None else pa.list_(values)
    if family(left) != family(right):
        return None
    if family(left) == "text":
        return pa.binary()
    if family(left) == "numbers":
        return _unify_numbers(left, right)
    if getattr(left, "tz", None) != getattr(right, "tz", None):
        zoned = all(getattr(side, "tz", None) for side in (left, right))
        return pa.timestamp(_finer(left, right).unit, "UTC") if zoned else None
    return _finer(left, right)


def _finer(left: pa.DataType, right: pa.DataType) -> pa.DataType:
    return max(left, right, key=lambda side: TIME_UNITS.get(getattr(side, "unit", ""), 0))


def _unify_numbers(left: pa.DataType, right: pa.DataType) -> pa.DataType | None:
    if pat.is_decimal(left) or pat.is_decimal(right):
        sides = [pa.schema({"value": side}) for side in (left, right)]
        try:
            return pa.unify_schemas(sides, promote_options="permissive")[0].type
        except (pa.ArrowTypeError, pa.ArrowInvalid):
            return None
    wider = np.promote_types(number_dtype(left), number_dtype(right))
    if wider.kind == "f" and pat.is_integer(left) and pat.is_integer(right):
        return pa.int64()  # uint64 beside a signed type: an id never passes through a float
    return from_numpy(wider)


def type_name(dtype: pa.DataType) -> str:
    if is_list(dtype):
        return f"list<{type_name(dtype.value_type)}>"
    return {pa.float32(): "float32", pa.float64(): "float64"}.get(dtype, str(dtype))


def type_to_json(dtype: pa.DataType) -> Any:
    if is_list(dtype):
        return {"list": type_to_json(dtype.value_type)}
    if pat.is_timestamp(dtype) and dtype.tz:
        return {"timestamp": dtype.unit, "zone": dtype.tz}
    try:
        pa.type_for_alias(type_name(dtype))
    except ValueError:
        return {"arrow": serialized(dtype)}
    return type_name(dtype)


def type_from_json(saved: Any) -> pa.DataType:
    if isinstance(saved, str):
        return pa.type_for_alias(saved)
    if "list" in saved:
        return pa.list_(type_from_json(saved["list"]))
    if "timestamp" in saved:
        return pa.timestamp(saved["timestamp"], saved["zone"])
    return deserialized(saved["arrow"])


def serialized(dtype: pa.DataType) -> str:
    return base64.b64encode(pa.schema({"value": dtype}).serialize()).decode()


def deserialized(text: str) -> pa.DataType:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))[0].type
