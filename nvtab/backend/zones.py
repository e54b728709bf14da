"""When the clocks of a time zone change, for the code that cannot ask Arrow row by row."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab.deferred import pc

DAY = 86_400
ERA = 146_097  # the days of 400 years, after which dates and weekdays repeat
# Zones did not change before 1800, and follow fixed rules from 2100 on.
_FIRST, _SETTLED = (int(np.datetime64(year, "s").astype("int64")) for year in ("1800", "2100"))


@cache
def clock_changes(zone: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the seconds at which the zone's offset changes, and the offsets around them.

    They are asked of Arrow, so that they are those that `transform` applies.
    """

    def offsets(seconds: np.ndarray) -> np.ndarray:
        local = pc.local_timestamp(pa.array(seconds, pa.timestamp("s", zone)))
        return local.cast(pa.int64()).to_numpy() - seconds

    days = np.arange(_FIRST, _SETTLED + (ERA + 1) * DAY, DAY)
    daily = offsets(days)
    changed = np.flatnonzero(daily[1:] != daily[:-1])
    before, after = days[changed], days[changed + 1]
    while (after - before > 1).any():
        middle = (before + after) // 2
        is_before = offsets(middle) == daily[changed]
        before, after = np.where(is_before, middle, before), np.where(is_before, after, middle)
    return after, np.r_[daily[0], daily[changed + 1]]


def within_known_years(seconds: Any, where: Callable[..., Any]) -> Any:
    """Move times beyond those of `clock_changes` back by whole eras, which keeps their offsets."""
    return where(seconds > _SETTLED, (seconds - _SETTLED) % (ERA * DAY) + _SETTLED, seconds)
