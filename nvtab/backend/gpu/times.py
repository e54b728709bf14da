"""Parts of dates and times.

cuDF's own zones are not used: it takes quarters and days of the year in UTC, knows no fixed
offsets, and searches a table of transitions that is not in order.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from nvtab import dtypes
from nvtab.backend.columns import Array, ArrayColumn
from nvtab.backend.gpu.series import DAY_SECONDS, to_series
from nvtab.deferred import pc


def date_part(backend: Any, column: Any, part: str) -> ArrayColumn:
    if not len(column):
        return ArrayColumn(backend.xp.zeros(0, "int64"))
    seconds = ArrayColumn(_local_seconds(backend, column), None, pa.timestamp("s"))
    clock = to_series(backend.library, seconds).dt
    parts = clock.isocalendar()["week"] if part == "week" else getattr(clock, part)
    return ArrayColumn(backend.library.to_array(parts.astype("int64")), column.valid)


def _local_seconds(backend: Any, column: ArrayColumn) -> Array:
    xp, dtype, ticks = backend.xp, column.dtype, backend.fill_array(column, 0).astype("int64")
    if pa.types.is_date(dtype):
        return ticks * DAY_SECONDS
    seconds = ticks // dtypes.TIME_UNITS[dtype.unit]
    if not dtype.tz:
        return seconds
    days = seconds // DAY_SECONDS
    distinct = xp.unique(days)
    before, change, after = map(xp.asarray, _day_offsets(backend.to_host(distinct), dtype.tz))
    rows = xp.searchsorted(distinct, days)
    return seconds + xp.where(seconds < change[rows], before[rows], after[rows])


def _day_offsets(days: np.ndarray, zone: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each UTC day: the zone's first offset, the second at which it changes, and its last."""

    def offsets(seconds: np.ndarray) -> np.ndarray:
        local = pc.local_timestamp(pa.array(seconds, pa.timestamp("s", zone)))
        return local.cast(pa.int64()).to_numpy() - seconds

    low, high = days * DAY_SECONDS, (days + 1) * DAY_SECONDS
    before, after = offsets(low), offsets(high)
    for _ in range(DAY_SECONDS.bit_length() if (before != after).any() else 0):
        middle = (low + high) // 2
        is_early = offsets(middle) == before
        low, high = np.where(is_early, middle, low), np.where(is_early, high, middle)
    return before, high, after
