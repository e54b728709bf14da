"""The data of one tensor of a request as an array. No value is cut, wrapped or guessed at."""

import math
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from mlserver.raw import unpack
from mlserver.types import RequestInput

from nvtab.errors import ColumnError
from nvtab.serving.server.signature import TEXT

# JSON has no numbers for these, so they are spelled as protobuf's JSON spells them.
_SPELLED = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_EXACT_IN_A_FLOAT = 2**53


def read_data(given: RequestInput, dtype: np.dtype) -> np.ndarray:
    """Return the flat values. Null is NaN among floats, None in text, and masked in the rest."""
    data, count = given.data.root, math.prod(given.shape)
    if isinstance(data, bytes) and dtype != TEXT:
        if len(data) != count * dtype.itemsize:
            raise ColumnError(f"its shape is {given.shape}, but it holds {len(data):,} bytes.")
        if dtype.kind == "b":
            return np.frombuffer(data, "uint8") != 0
        return np.frombuffer(data, dtype)
    values = _raw_texts(given, data) if isinstance(data, bytes) else _flat(data, given.shape)
    if len(values) != count:
        raise ColumnError(f"its shape is {given.shape}, but it holds {len(values):,} values.")
    if dtype == TEXT:
        return _texts(values)
    return _floats(values, dtype) if dtype.kind == "f" else _integers(values, dtype)


def _raw_texts(given: RequestInput, data: bytes) -> list[bytes]:
    try:
        return unpack(given, data)
    except struct.error:
        raise ColumnError("each text must be 4 bytes of length, and then as many bytes.") from None


def _flat(data: Any, shape: list[int]) -> list[Any]:
    if not isinstance(data, list):
        raise ColumnError(f"its data must be a list, but is {data!r:.80}.")
    if len(shape) == 1 or not data or not isinstance(data[0], list):
        return data
    if any(not isinstance(row, list) or len(row) != shape[1] for row in data):
        raise ColumnError(f"its shape is {shape}, so each row must be a list of {shape[1]}.")
    return [value for row in data for value in row]


def _texts(values: list[Any]) -> np.ndarray:
    def text(value: Any) -> str:
        if type(value) not in (str, bytes):
            raise _unfit(value, "text")
        try:
            # JSON can spell half of a surrogate pair, which is no text either.
            return (value.encode() if type(value) is str else value).decode()
        except UnicodeError:
            raise _unfit(value, "valid UTF-8") from None

    return np.array(_each(text, values, None), TEXT)


def _floats(values: list[Any], dtype: np.dtype) -> np.ndarray:
    def number(value: Any) -> float:
        value = _SPELLED.get(value, value) if type(value) is str else value
        if type(value) not in (int, float):
            raise _unfit(value, "a number")
        return value

    if not set(map(type, values)) <= {int, float}:
        values = _each(number, values, math.nan)
    try:
        with np.errstate(over="raise"):
            return np.array(values, "float64").astype(dtype)
    except (OverflowError, FloatingPointError):
        finite = (each for each in values if abs(each) < math.inf)
        raise _unfit(max(finite, key=abs), f"within the range of {dtype}") from None


def _integers(values: list[Any], dtype: np.dtype) -> np.ndarray:
    """Booleans too."""
    kind, wanted = (bool, "true or false") if dtype.kind == "b" else (int, "an exact integer")

    def whole(value: Any) -> int:
        # Clients that hold nullable integers as floats write 3.0.
        if type(value) is float and value.is_integer() and abs(value) < _EXACT_IN_A_FLOAT:
            value = int(value)
        if type(value) is not kind:
            raise _unfit(value, wanted)
        return value

    nulls = None
    if not set(map(type, values)) <= {kind}:
        nulls, values = [value is None for value in values], _each(whole, values, 0)
    try:
        array = np.array(values, dtype)
    except OverflowError:
        outside = min(values) if min(values) < np.iinfo(dtype).min else max(values)
        raise _unfit(outside, f"within the range of {dtype}") from None
    return np.ma.masked_array(array, nulls) if nulls and any(nulls) else array


def _each(read: Callable[[Any], Any], values: list[Any], for_null: Any) -> list[Any]:
    return [for_null if value is None else read(value) for value in values]


def _unfit(value: Any, wanted: str) -> ColumnError:
    return ColumnError(f"{value!r:.80} is not {wanted}.")
