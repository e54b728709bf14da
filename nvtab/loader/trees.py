"""Batches are tuples and dicts of arrays."""

from collections.abc import Callable
from typing import Any


def map_arrays(function: Callable[[Any], Any], batch: Any) -> Any:
    if isinstance(batch, dict):
        return {name: map_arrays(function, each) for name, each in batch.items()}
    if isinstance(batch, tuple | list):
        return tuple(map_arrays(function, each) for each in batch)
    return None if batch is None else function(batch)
