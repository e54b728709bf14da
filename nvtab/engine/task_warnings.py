"""Warnings from tasks: each reaches the user once, wherever the task ran."""

import contextlib
import logging
import threading
import uuid
import warnings
from typing import Any

from nvtab.errors import NvtabWarning
from nvtab.extras import if_imported

_TOPIC = "nvtab-warnings"


def current_worker() -> Any:
    """Return the cluster's worker that is running this code, if one is."""
    if get_worker := if_imported("distributed", "get_worker"):
        with contextlib.suppress(ValueError):  # there is none
            return get_worker()
    return None


class TaskWarnings:
    """Call it with a message. A copy on a worker logs that, for the original to collect."""

    def __init__(self, token: str | None = None) -> None:
        self._token = token or uuid.uuid4().hex
        self._given: set[str] = set()
        self._lock = threading.Lock()
        self._is_copy = token is not None

    def __reduce__(self) -> tuple[Any, ...]:
        return TaskWarnings, (self._token,)

    def __call__(self, message: str) -> None:
        with self._lock:
            if message in self._given:
                return
            self._given.add(message)
        worker = current_worker() if self._is_copy else None
        if worker is None:
            warnings.warn(message, NvtabWarning, stacklevel=2)
        else:
            logging.getLogger("nvtab").warning(message)
            worker.log_event(_TOPIC, [self._token, message])

    def collect(self, client: Any) -> None:
        """Give the warnings that a cluster's workers have logged."""
        for _, (token, message) in client.get_events(_TOPIC):
            if token == self._token:
                self(message)
