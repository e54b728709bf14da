"""A folder for large state, which goes away with the last reference to it.

Its name tells which process made it, so that a later job can clear it if that one is killed.
"""

import contextlib
import functools
import hashlib
import os
import posixpath
import queue
import re
import socket
import tempfile
import threading
import uuid
import weakref
from pathlib import Path
from typing import Any

from nvtab.errors import ClusterError
from nvtab.extras import if_imported
from nvtab.io import storage

_MARKER = "_nvtab_scratch"
_NAME = re.compile(r"nvtab-(?P<host>[0-9a-f]{12})-(?P<pid>\d{1,9})-[0-9a-f]{32}")
# Another host's process cannot be seen, so it renews the marker to show that it lives.
_RENEWAL_SECONDS = 3600
_ABANDONED_SECONDS = 24 * 3600


class Scratch:
    """It is made when first needed. A pickled copy can use the folder, but does not own it."""

    def __init__(self, url: Any = None) -> None:
        self._url = url or _dasks_temporary_directory()
        self._is_private = url is None
        self._place: tuple[Any, str] | None = None
        self._lock = threading.Lock()
        self._finalizer: weakref.finalize | None = None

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
        keeper = _Keeper(fs, folder)
        self._finalizer = weakref.finalize(self, keeper.release)
        keeper.mark()
        keeper.start()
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
        if self._finalizer is not None and (held := self._finalizer.detach()):
            _, release, _, _ = held
            release(may_block=True)


def _dasks_temporary_directory() -> Any:
    """Opening a table may come before any use of Dask, which is slow to import."""
    if config := if_imported("dask", "config"):
        return config.get("temporary_directory", None)
    return os.environ.get("DASK_TEMPORARY_DIRECTORY")


def _borrowed(place: tuple[Any, str]) -> Scratch:
    scratch = Scratch()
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


class _Keeper(threading.Thread):
    """Renews a folder's marker until the folder is released, and then sees to its removal."""

    def __init__(self, fs: Any, folder: str) -> None:
        super().__init__(name="nvtab-scratch", daemon=True)
        self._fs, self._folder, self._owner = fs, folder, os.getpid()
        # Whether the removal is left to this thread. Unlike an Event, it is safe in a finalizer.
        self._released: queue.SimpleQueue[bool] = queue.SimpleQueue()

    def mark(self) -> None:
        self._fs.pipe_file(f"{self._folder}/{_MARKER}", b"Temporary files of a running nvtab.\n")

    def run(self) -> None:
        while True:
            try:
                if self._released.get(timeout=_RENEWAL_SECONDS):
                    self._remove()
                return
            except queue.Empty:
                with contextlib.suppress(Exception):  # there are many more tries in time
                    self.mark()

    def release(self, may_block: bool = False) -> None:
        if os.getpid() != self._owner:  # a forked child must leave its parent's files alone
            return
        # Garbage is collected in any thread, even the one that a remote call would wait for.
        is_main = threading.get_ident() == threading.main_thread().ident
        removes_now = may_block or is_main or storage.is_local(self._fs)
        self._released.put(not removes_now)
        if removes_now:
            self._remove()

    def _remove(self) -> None:
        # Twice, as a task that has not yet heard of a failure may add one more file.
        for _ in range(2):
            with contextlib.suppress(Exception):  # a later job will clear it
                storage.remove_tree(self._fs, self._folder)
