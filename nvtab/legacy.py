"""NVTabular's old arguments: the ones that nvtab has no need of, and the ones it refuses."""

from collections.abc import Mapping
from typing import Any

from nvtab.errors import ArgumentError

# Tuning knobs for what the engine decides by itself.
_NEEDLESS = frozenset(
    {
        "apply_offline",
        "buffer_size",
        "cache",
        "cardinality_memory_limit",
        "cat_cache",
        "num_io_threads",
        "num_threads",
        "on_device",
        "on_host",
        "out_path",
        "search_sorted",
        "split_every",
        "split_out",
        "tree_width",
    }
)
_ID_LAYOUT = (
    "the id layout is fixed: 0 is padding, 1 is null, then come the ids for unseen values and "
    "then the known values"
)
_REFUSED = {
    "na_sentinel": _ID_LAYOUT,
    "start_index": _ID_LAYOUT,
    "seed_fn": "pass seed= instead",
    "devices": "pass device= instead",
}


def without_old_arguments(owner: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the old arguments that need do nothing, and refuse those that would change results."""
    for name in arguments:
        if name in _REFUSED:
            raise ArgumentError(f"{owner} does not take {name}=: {_REFUSED[name]}.")
    return {name: value for name, value in arguments.items() if name not in _NEEDLESS}


def accept_only_old_arguments(owner: str, arguments: Mapping[str, Any]) -> None:
    if unknown := list(without_old_arguments(owner, arguments)):
        raise ArgumentError(f"{owner} got an unexpected argument {unknown[0]!r}.")
