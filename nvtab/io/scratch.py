"""A folder for large state, which goes away with the last reference to it.

Its name tells which process made it, so that a later job can clear it if that one is killed.
"""

import contextlib
import functools
import hashlib
import os
import posixpath
import re
import socket
import tempfile
import threading
import uuid
import weakref
from pathlib import Path
from typing import Any

from nvtab.errors import ClusterError
from nvtab.io import storage

_MARKER = "_nvtab_scratch"
_NAME = re.compile(r"nvtab-(?P<host>[0-9a-f]{12})-(?P<pid>\d{1,9})-[0-9a-f]{32}")
# Another host's process cannot be seen, so it renews the marker to show that it lives.
_RENEWAL_SECONDS = 3600
_ABANDONED_SECONDS = 24 * 3600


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
                self._place = self._make()
            return self._place

    def _parent(self) -> tuple[Any, str]:
        return storage.locate(self._url or tempfile.gettempdir(), None)

    def _make(self) -> tuple[Any, str]:
        self.clear_abandoned()
        fs, parent = self._parent()
        folder = f"{parent}/nvtab-{_this_host()}-{os.getpid()}-{uuid.uuid4().hex}"
        if storage.is_local(fs):
            os.makedirs(folder, 0o700 if self._is_private else 0o777)
        else:
            storage.make_folder(fs, folder)
        removed = threading.Event()
        self._remove = weakref.finalize(self, _remove, fs, folder, os.getpid(), removed)
        _mark(fs, folder)
        threading.Thread(target=_renew, args=(fs, folder, removed), daemon=True).start()
        return fs, folder

    def clear_abandoned(self) -> None:
        """Remove the folders beside this one that killed jobs have left."""
        fs, parent = self._parent()
        paths: list[str] = []
        with contextlib.suppress(Exception):  # tidying is no reason for a job to fail
            paths = storage.paths_in(fs, parent)
        for name in map(posixpath.basename, paths):
            with contextlib.suppress(Exception):
                if _is_abandoned(fs, parent, name):
                    storage.remove_tree(fs, f"{parent}/{name}")

    def __reduce__(self) -> tuple[Any, ...]:
        return _borrowed, (self.place,)

    def __deepcopy__(self, memo: Any) -> "Scratch":
        return self

    def __str__(self) -> str:
        return storage.display(*self.place)

    def probe(self) -> tuple[Any, str]:
        """Return a file by which a process can tell whether it sees the folder."""
        fs, folder = self.place
        return fs, f"{folder}/{_MARKER}"

    def is_visible(self) -> bool:
        return storage.is_visible(*self.probe())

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


@functools.cache
def _this_host() -> str:
    """Return a digest that processes share only if they can see one another's ids."""
    marks = [socket.gethostname()]
    with contextlib.suppress(OSError):  # containers and cloned machines may share a name
        marks += [Path("/proc/sys/kernel/random/boot_id").read_text()]
        marks += [os.readlink("/proc/self/ns/pid")]
    return hashlib.sha256(repr(marks).encode()).hexdigest()[:12]


def _is_abandoned(fs: Any, parent: str, name: str) -> bool:
    if not (maker := _NAME.fullmatch(name)):
        return False
    if maker["host"] == _this_host():
        import psutil

        return not psutil.pid_exists(int(maker["pid"]))
    return storage.seconds_since_change(fs, f"{parent}/{name}/{_MARKER}") > _ABANDONED_SECONDS


def _mark(fs: Any, folder: str) -> None:
    fs.pipe_file(f"{folder}/{_MARKER}", b"Temporary files of a running nvtab.\n")


def _renew(fs: Any, folder: str, removed: threading.Event) -> None:
    while not removed.wait(_RENEWAL_SECONDS):
        with contextlib.suppress(Exception):  # there are many more tries before it is too late
            _mark(fs, folder)


def _remove(fs: Any, folder: str, owner: int, removed: threading.Event) -> None:
    if os.getpid() == owner:  # a forked child must leave its parent's files alone
        removed.set()
        # Twice, as a task that has not yet heard of a failure may add one more file.
        for _ in range(2):
            with contextlib.suppress(Exception):  # a later job will clear it
                storage.remove_tree(fs, folder)
