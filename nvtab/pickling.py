"""Pickling objects that another thread is using."""

from typing import Any


class SafeToSend:
    """A base for objects that cache attributes while a worker may be sending them to another.

    Pickle would walk the live `__dict__`, fail when that grows, and leave the job waiting.
    """

    def __getstate__(self) -> dict[str, Any]:
        return vars(self).copy()
