"""`nvtab serve`."""

from typing import Any


def register(commands: Any) -> None:
    """Add the command."""
