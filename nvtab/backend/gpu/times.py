"""Parts of dates and times.

The host has the calendar and the zones, so that both backends agree. It sees only distinct days.
"""

from typing import Any

import pyarrow as pa

from nvtab import dtypes
from nvtab.backend.columns import Array, ArrayColumn
from nvtab.backend.cpu import CPU
from nvtab.backend.zones import DAY, clock_changes, within_known_years

_CLOCK_PARTS = {"hour": (DAY, 3600), "minute": (3600, 60), "second": (60, 1)}


def date_part(backend: Any, column: Any, part: str) -> ArrayColumn:
    xp = backend.xp
    if not len(column):
        return ArrayColumn(xp.zeros(0, "int64"))
    # Arrow takes the second without the zone, which differs where an offset was not whole minutes.
    zone = None if part == "second" else getattr(column.dtype, "tz", None)
    seconds = _local_seconds(backend, column, zone)
    if part in _CLOCK_PARTS:
        period, unit = _CLOCK_PARTS[part]
        return ArrayColumn(seconds % period // unit, column.valid)
    midnights = seconds - seconds % DAY
    distinct = xp.unique(midnights)
    days = ArrayColumn(backend.to_host(distinct), None, pa.timestamp("s"))
    parts = xp.asarray(CPU.numbers(CPU.date_part(days, part)).values)
    return ArrayColumn(parts[xp.searchsorted(distinct, midnights)], column.valid)


def _local_seconds(backend: Any, column: ArrayColumn, zone: str | None) -> Array:
    xp, ticks = backend.xp, backend.fill_array(column, 0).astype("int64")
    if pa.types.is_date(column.dtype):
        return ticks * DAY
    seconds = ticks // dtypes.TIME_UNITS[column.dtype.unit]
    if not zone:
        return seconds
    changes, offsets = clock_changes(zone)
    if not len(changes):
        return seconds + int(offsets[0])
    alike = within_known_years(seconds, xp.where)
    return seconds + xp.asarray(offsets)[xp.searchsorted(xp.asarray(changes), alike, side="right")]
