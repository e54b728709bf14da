"""Lengths of time as users give them: text such as "1h30m", a timedelta, or a whole number."""

import datetime
import re
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import casting, ticks
from nvtab.errors import ArgumentError, ColumnError
from nvtab.graph import Op
from nvtab.graph.blame import WrongKindError
from nvtab.ops.support import checks
from nvtab.schema import ColumnSchema

Duration = int | str

_SECOND = 10**9
_UNITS = {
    "w": 604_800 * _SECOND,
    "d": 86_400 * _SECOND,
    "h": 3600 * _SECOND,
    "m": 60 * _SECOND,
    "s": _SECOND,
    "ms": 10**6,
    "us": 10**3,
    "ns": 1,
}
_SPELLINGS = {**_UNITS, "min": _UNITS["m"], "D": _UNITS["d"], "W": _UNITS["w"]}  # pandas' too
_PART = re.compile(rf"([0-9]{{1,24}})({'|'.join(sorted(_SPELLINGS, key=len, reverse=True))})")
# A delay and a window together then fit in an int64.
_MOST_TICKS = 2**62 - 1


def checked(title: str, name: str, given: Any, *, may_be_zero: bool = True) -> Duration:
    """Return a duration as text or a whole number, which is how it is saved and shown."""
    if isinstance(given, datetime.timedelta | np.timedelta64):
        given = _as_text(given)
    is_whole = isinstance(given, Integral) and not isinstance(given, bool)
    if not is_whole and not (isinstance(given, str) and given and not _PART.sub("", given)):
        raise ArgumentError(
            f"{title}: {name} must be a duration such as '30m' or '1h30m', in the units "
            f"{', '.join(_UNITS)}; or a whole number for an integer time. It is {given!r:.80}."
        )
    length = int(given) if is_whole else _nanoseconds(given)
    if length < 0 or (length == 0 and not may_be_zero):
        least = "0 or more" if may_be_zero else "more than 0"
        raise ArgumentError(f"{title}: {name} must be {least}, but is {given!r}.")
    return length if is_whole else given


def _as_text(given: Any) -> Any:
    """Return a timedelta in the largest unit that it is a multiple of, up to days."""
    try:
        scalar = pa.scalar(given, pa.duration("ns") if hasattr(given, "nanoseconds") else None)
    except (pa.ArrowException, OverflowError):  # Arrow has no days, hours or minutes
        is_fixed = isinstance(given, np.timedelta64) and np.datetime_data(given.dtype)[0] in "WDhm"
        return _as_text(given.astype("m8[s]")) if is_fixed else str(given)
    if not scalar.is_valid or scalar.value < 0:
        return str(given)
    length = scalar.value * casting.nanoseconds(scalar.type)
    unit = next(unit for unit, size in _UNITS.items() if unit != "w" and length % size == 0)
    return f"{length // _UNITS[unit]}{unit}"


def _nanoseconds(text: str) -> int:
    return sum(int(count) * _SPELLINGS[unit] for count, unit in _PART.findall(text))


def require_time(op: Op, column: ColumnSchema) -> None:
    """Raise unless the column holds times or integers, which may come as floats."""
    checks.require_scalar(op, column)
    checks.require_plain(op, column)
    found = "booleans" if column.dtype == pa.bool_() else dtypes.family(column.dtype)
    if found not in ("times", "numbers", "nulls"):
        fault = f"{op.title} needs times or integers as its time, but {column.name!r} is {found}."
        raise WrongKindError(fault, checks.ADVICE["times"], column.name, "times")


def in_ticks(title: str, name: str, duration: Duration, time: ColumnSchema) -> int:
    """Return a checked duration in the units that the time column is counted in."""
    family, is_text = dtypes.family(time.dtype), isinstance(duration, str)
    length = _nanoseconds(duration) if isinstance(duration, str) else duration
    if not length or family == "nulls":
        return min(length, 1)
    if is_text != (family == "times"):
        advice = "a whole number in its units" if is_text else "text with a unit, such as '30s'"
        raise ColumnError(
            f"{title}: {name} is {duration!r}, but {time.name!r} holds {family}. Give {advice}."
        )
    tick = casting.nanoseconds(ticks.tick_type(time.dtype)) if is_text else 1
    if length % tick:
        raise ColumnError(f"{title}: {name} is {duration!r}, which is finer than {time.name!r}.")
    if length // tick > _MOST_TICKS:
        raise ColumnError(
            f"{title}: {name} is {duration!r}, but the limit is 2**62 - 1 of the units that "
            f"{time.name!r} is counted in."
        )
    return length // tick
