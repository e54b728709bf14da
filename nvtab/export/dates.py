"""The parts of a time, in its own zone, by integer arithmetic."""

import pyarrow as pa

from nvtab import dtypes
from nvtab.backend.zones import DAY, ERA, clock_changes, within_known_years
from nvtab.export.columns import Flat, search
from nvtab.export.values import Value, constant, where

_MARCH_OF_YEAR_0 = -719_468


def date_part(column: Flat, part: str) -> Flat:
    # Arrow takes the second without the zone, which differs where an offset was not whole minutes.
    seconds = _seconds(column, None if part == "second" else getattr(column.dtype, "tz", None))
    days = seconds // DAY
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
        "hour": seconds % DAY / 3600,
        "minute": seconds % 3600 / 60,
        "second": seconds % 60,
    }
    return Flat.of(parts[part].astype("int32"), column.mask)


def _seconds(column: Flat, zone: str | None) -> Value:
    values = column.values.astype("int64")
    if pa.types.is_date(column.dtype):
        return values * DAY
    seconds = values // dtypes.TIME_UNITS[column.dtype.unit]
    if not zone:
        return seconds
    changes, offsets = clock_changes(zone)
    return seconds + constant(offsets)[search(changes, within_known_years(seconds, where))]


def _civil(days: Value) -> tuple[Value, Value, Value, Value]:
    """Return year, month, day and day of the year. It counts from March, so leap days come last."""
    days -= _MARCH_OF_YEAR_0
    in_era = days % ERA
    years = (in_era - in_era / 1460 + in_era / 36_524 - in_era / (ERA - 1)) / 365
    since_march = in_era - (years * 365 + years / 4 - years / 100)
    months = (since_march * 5 + 2) / 153
    is_next_year = months >= 10
    is_leap = (years % 4).equals(0) & ((years % 100 > 0) | years.equals(0))
    return (
        days // ERA * 400 + years + is_next_year.astype("int64"),
        (months + 2) % 12 + 1,
        since_march - (months * 153 + 2) / 5 + 1,
        where(is_next_year, since_march - 305, since_march + 60 + is_leap.astype("int64")),
    )
