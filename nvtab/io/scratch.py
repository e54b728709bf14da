"""A folder for large state, which goes away with the last reference to it."""

import contextlib
import os
import tempfile
import threading
import uuid
import weakref
from typing import Any

from nvtab.errors import ClusterError
from nvtab.io.files import display, is_local, locate

_MARKER = "_nvtab_scratch"


class Scratch:
    """It is made when first needed. A pickled copy can use the folder, but does not own it."""

    def __init__(self, url: Any, temporary_directory: str | None = None) -> None:
        self._url = url or temporary_directory
        self._is_private = url is None
        self._place: tuple[Any, str] | None = None
        self._lock = threading.Lock()
        self._remove: Any = None

    @property
    def place(self) -> tuple[Any, str]:
        """The file system and the folder."""
        with self._lock:
            if self._place is None:
                fs, parent = locate(self._url or tempfile.gettempdir(), None)
                folder = f"{parent}/nvtab-{uuid.uuid4().hex}"
                if is_local(fs):
                    os.makedirs(folder, 0o700 if self._is_private else 0o777)
                self._remove = weakref.finalize(self, _remove, fs, folder, os.getpid())
                fs.pipe_file(f"{folder}/{_MARKER}", b"Temporary files of a running nvtab.\n")
                self._place = fs, folder
            return self._place

    def __reduce__(self) -> tuple[Any, ...]:
        return _borrowed, (self.place,)

    def __deepcopy__(self, memo: Any) -> "Scratch":
        return self

    def __str__(self) -> str:
        return display(*self.place)

    def probe(self) -> tuple[Any, str]:
        """Return a file by which a process can tell whether it sees the folder."""
        fs, folder = self.place
        return fs, f"{folder}/{_MARKER}"

    def is_visible(self) -> bool:
        fs, marker = self.probe()
        return fs.exists(marker)

    def new_file(self) -> tuple[Any, str]:
        """Return the file system, and a path that not even a second run of this task gets."""
        fs, folder = self.place
        if not self.is_visible():
            raise ClusterError(
                f"A table is too large for a worker's memory and must spill, but this worker "
                f"cannot see {self}. Pass Workflow(..., scratch=URL) with storage that all share."
            )
        return fs, f"{folder}/{uuid.uuid4().hex}"

    def remove(self) -> None:
        if self._remove is not None:
            self._remove()


def _borrowed(place: tuple[Any, str]) -> Scratch:
    scratch = Scratch(None)
    scratch._place = place
    return scratch


def _remove(fs: Any, folder: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must leave its parent's files alone
        # Twice, as a task that has not yet heard of a failure may add one more file.
        for _ in range(2):
            with contextlib.suppress(OSError):
                fs.invalidate_cache()
                fs.rm(folder, recursive=True)
