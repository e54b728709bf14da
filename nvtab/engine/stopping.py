"""Ending the long tasks of a job on threads, once that job has failed or been interrupted."""

import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from typing import TypeVar

T = TypeVar("T")

_this_thread = threading.local()


def stop_when(event: threading.Event) -> None:
    """Make this thread's tasks end between partitions once the event is set."""
    _this_thread.stop = event


def unless_stopped(partitions: Iterable[T]) -> Iterator[T]:
    stop = getattr(_this_thread, "stop", None)

    def checked(partition: T) -> T:
        if stop is not None and stop.is_set():
            raise CancelledError
        return partition

    return map(checked, partitions)
