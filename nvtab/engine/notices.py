"""Warnings from tasks: each reaches the user once, wherever the task ran."""

import logging
import threading
import uuid
import warnings
from typing import Any

from nvtab.engine.workers import current_worker
from nvtab.errors import NvtabWarning

_TOPIC = "nvtab-warnings"


class Notices:
    def __init__(self, token: str | None = None) -> None:
        self._token = token or uuid.uuid4().hex
        self._given: set[str] = set()
        self._lock = threading.Lock()
        self._is_copy = token is not None

    def __reduce__(self) -> tuple[Any, ...]:
        return Notices, (self._token,)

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
