"""Loops that Numba compiles. Numba is imported when the first of them is called."""

from typing import TYPE_CHECKING

from nvtab.deferred import Deferred

__all__ = [
    "digits",
    "numeric",
    "packing",
    "pages",
    "ranges",
    "rows",
    "snappy",
    "tables",
    "text_rows",
    "xxh64",
]

if not TYPE_CHECKING:
    globals().update({name: Deferred(f"{__name__}.{name}") for name in __all__})
