"""How far rows are mixed when they are written."""

from __future__ import annotations

from enum import Enum
from typing import Any

from nvtab.errors import ArgumentError


class Shuffle(Enum):
    """Mix rows within each partition, across groups of partitions drawn at random, or fully."""

    PER_PARTITION = 0
    PER_WORKER = 1
    FULL = 2


def as_shuffle(given: Any) -> Shuffle | None:
    if given is None or given is False:
        return None
    if given is True:
        return Shuffle.PER_WORKER
    if isinstance(given, Shuffle):
        return given
    if isinstance(given, str) and given.upper() in Shuffle.__members__:
        return Shuffle[given.upper()]
    raise ArgumentError(
        "shuffle must be None or nvtab.io.Shuffle's PER_PARTITION, PER_WORKER or FULL, "
        f"but is {given!r}."
    )
