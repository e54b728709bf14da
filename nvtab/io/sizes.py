"""Sizes and counts as users give them."""

import contextlib
from numbers import Integral, Real
from typing import Any

from nvtab.deferred import Deferred
from nvtab.errors import ArgumentError

MAX_PARTITIONS = 1_000_000


def as_bytes(name: str, size: Any) -> int:
    """Return the bytes that a number, or text such as "128MB" or "1GiB", stands for."""
    count = size
    if isinstance(size, str) and size.strip()[:1].isdigit():
        with contextlib.suppress(ValueError, OverflowError):
            count = Deferred("dask.utils").parse_bytes(size.strip())
    if not isinstance(count, Real) or isinstance(count, bool) or not 1 <= float(count) < 2**63:
        raise ArgumentError(f"{name} must be a size such as 1000000 or '128MB', but is {size!r}.")
    return int(float(count))


def as_count(name: str, count: Any, least: int = 1, most: int | None = None) -> int:
    if not isinstance(count, Integral) or isinstance(count, bool) or int(count) < least:
        raise ArgumentError(f"{name} must be a whole number from {least} up, but is {count!r}.")
    if most is not None and int(count) > most:
        raise ArgumentError(f"{name} is {int(count):,}, but the limit is {most:,}.")
    return int(count)


def as_seed(seed: Any) -> int:
    if as_count("seed", seed, 0) >= 2**64:
        raise ArgumentError(f"seed must be below 2**64, but is {seed!r}.")
    return int(seed)
