"""The parts of a time, in its own zone, by integer arithmetic."""

from functools import cache

import numpy as np
import pyarrow as pa

from nvtab import dtypes
from nvtab.deferred import pc
from nvtab.export.columns import Flat, search
from nvtab.export.values import Value, constant, where

_DAY = 86_400
_ERA = 146_097  # the days of 400 years, after which dates and weekdays repeat
_MARCH_OF_YEAR_0 = -719_468
# Zones did not change before 1800, and follow fixed rules from 2100 on.
_FIRST_DAY, _SETTLED_DAY = (np.datetime64(day, "D").astype(int) for day in ("1800", "2100"))


def date_part(column: Flat, part: str) -> Flat:
    # Arrow takes the second without the zone, which differs where an offset was not whole minutes.
    seconds = _seconds(column, None if part == "second" else getattr(column.dtype, "tz", None))
    days = seconds // _DAY
    weekday = (days + 3) % 7
    # An ISO week belongs to the year of its Thursday.
    year, month, day, day_of_year = _civil(days - weekday + 3 if part == "week" else days)
    parts = {
        "year": year,
        "quarter": (month + 2) / 3,
        "month": month,
        "week": (day_of_year + 6) / 7,
        "day": day,
        "dayofyear": day_of_year,
        "weekday": weekday,
        "hour": seconds % _DAY / 3600,
        "minute": seconds % 3600 / 60,
        "second": seconds % 60,
    }
    return Flat.of(parts[part].astype("int32"), column.mask)


def _seconds(column: Flat, zone: str | None) -> Value:
    values = column.values.astype("int64")
    if pa.types.is_date(column.dtype):
        return values * _DAY
    seconds = values // dtypes.TIME_UNITS[column.dtype.unit]
    if not zone:
        return seconds
    changes, offsets = _clock_changes(zone)
    settled = _SETTLED_DAY * _DAY
    alike = where(seconds > settled, (seconds - settled) % (_ERA * _DAY) + settled, seconds)
    return seconds + constant(offsets)[search(changes, alike)]


def _civil(days: Value) -> tuple[Value, Value, Value, Value]:
    """Return year, month, day and day of the year. It counts from March, so leap days come last."""
    days -= _MARCH_OF_YEAR_0
    in_era = days % _ERA
    years = (in_era - in_era / 1460 + in_era / 36_524 - in_era / (_ERA - 1)) / 365
    since_march = in_era - (years * 365 + years / 4 - years / 100)
    months = (since_march * 5 + 2) / 153
    is_next_year = months >= 10
    is_leap = (years % 4).equals(0) & ((years % 100 > 0) | years.equals(0))
    return (
        days // _ERA * 400 + years + is_next_year.astype("int64"),
        (months + 2) % 12 + 1,
        since_march - (months * 153 + 2) / 5 + 1,
        where(is_next_year, since_march - 305, since_march + 60 + is_leap.astype("int64")),
    )


@cache
def _clock_changes(zone: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the seconds at which the zone's offset changes, and the offsets around them.

    They are asked of Arrow, so that they are those that `transform` applies.
    """

    def offsets(seconds: np.ndarray) -> np.ndarray:
        local = pc.local_timestamp(pa.array(seconds, pa.timestamp("s", zone)))
        return local.cast(pa.int64()).to_numpy() - seconds

    days = np.arange(_FIRST_DAY, _SETTLED_DAY + _ERA + 1) * _DAY
    daily = offsets(days)
    changed = np.flatnonzero(daily[1:] != daily[:-1])
    before, after = days[changed], days[changed + 1]
    while (after - before > 1).any():
        middle = (before + after) // 2
        is_before = offsets(middle) == daily[changed]
        before, after = np.where(is_before, middle, before), np.where(is_before, after, middle)
    return after, np.r_[daily[0], daily[changed + 1]]
