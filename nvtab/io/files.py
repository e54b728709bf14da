"""A data file as it was when it was listed, and reading it only while it stays so."""

from __future__ import annotations

import hashlib
import os
import posixpath
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFile

from nvtab.errors import DataError, PathNotFoundError
from nvtab.io.failures import RemoteFile, from_storage
from nvtab.io.storage import Info, display, in_threads, modified_time, seconds_in, uncached

T = TypeVar("T")

_SAMPLE_BYTES = 1 << 16


@dataclass(frozen=True)
class File:
    """A file as it was when it was listed. `root` is the folder that it was found under."""

    fs: Any
    path: str
    size: int
    modified: float | None
    root: str
    folder_was_given: bool = False
    arrived: float = 0  # unlike `modified`, a move or a `cp -p` cannot date it back
    etag: str | None = None
    outer_folders: str = ""  # hive folders above `root`
    keys: tuple[tuple[str, str | None], ...] | None = None  # from a table's log, not from folders

    @staticmethod
    def from_info(fs: Any, info: Info, root: str) -> File:
        if info.get("islink"):
            if not os.path.exists(info["name"]):
                raise PathNotFoundError(f"{info['name']} is a link to a file that is gone.")
            info = {**fs.info(os.path.realpath(info["name"])), "name": info["name"]}
        elif info["size"] is None:  # a web page of links gives no sizes
            info = uncached(fs).info(info["name"])
        modified, arrived = modified_time(info), seconds_in(info, "created") or 0
        return File(
            fs, info["name"], info["size"], modified, root, arrived=arrived, etag=info.get("ETag")
        )

    def __str__(self) -> str:
        return display(self.fs, self.path)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def relative_path(self) -> str:
        return self.path[len(self.root) :].lstrip("/")

    def open(self) -> Any:
        """Open for reading. Offsets worked out earlier would misread a file that has changed."""
        try:
            if type(self.fs) is LocalFileSystem:
                status = os.stat(self.path)
                if (status.st_size, status.st_mtime) == (self.size, self.modified):
                    return pa.OSFile(self.path)
            else:
                self.fs.invalidate_cache(self.path)
                with from_storage(self):
                    file = self.fs.open(self.path, "rb", cache_type="none")
                    is_unchanged = self._is_unchanged(file)
                if is_unchanged:
                    # memory:// hands every thread the same object, and so the same position.
                    is_shared = isinstance(file, MemoryFile)
                    return pa.BufferReader(file.getvalue()) if is_shared else RemoteFile(file, self)
                file.close()
        except FileNotFoundError:
            raise PathNotFoundError(f"{self} is gone, or this process cannot see it.") from None
        raise DataError(f"{self} has changed since the Dataset was made. Make a new Dataset.")

    def _is_unchanged(self, opened: Any) -> bool:
        if isinstance(opened, MemoryFile):
            return (len(opened.getvalue()), opened.created.timestamp()) == (self.size, self.arrived)
        if self.etag and getattr(opened, "details", {}).get("ETag", self.etag) != self.etag:
            return False
        return getattr(opened, "size", self.size) == self.size

    def read(self, start: int, size: int) -> bytes:
        with self.open() as file:
            file.seek(max(start, 0))
            return file.read(min(size, self.size))


def for_each_file(function: Callable[[File], T], files: Sequence[File]) -> list[T]:
    return in_threads(files[0].fs, function, files) if files else []


def fingerprint(files: Sequence[File], extras: Iterable[Any] = ()) -> str:
    """Return a digest of the files' sizes and of sampled bytes. It ignores where they lie."""

    def sample(file: File) -> bytes:
        if file.size <= 16 * _SAMPLE_BYTES:
            return hashlib.sha256(file.read(0, file.size)).digest()
        starts = [(file.size - _SAMPLE_BYTES) * i // 7 for i in range(8)]
        return hashlib.sha256(b"".join(file.read(s, _SAMPLE_BYTES) for s in starts)).digest()

    described = repr([[file.size for file in files], *extras]).encode()
    return hashlib.sha256(b"".join([described, *for_each_file(sample, files)])).hexdigest()
