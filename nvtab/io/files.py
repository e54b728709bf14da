"""Finding and opening files, local or remote."""

from __future__ import annotations

import contextlib
import hashlib
import os
import posixpath
import re
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from glob import has_magic
from typing import Any, TypeVar

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from nvtab.errors import ArgumentError, DataError, MissingExtraError, PathNotFoundError

T = TypeVar("T")

# Lies in a folder while its old files are swapped for new ones.
UNFINISHED = "_nvtab_unfinished"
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

    @staticmethod
    def from_info(fs: Any, info: Mapping[str, Any], root: str) -> File:
        if info.get("islink"):
            info = {**fs.info(os.path.realpath(info["name"])), "name": info["name"]}
        time = next((info[k] for k in ("mtime", "LastModified", "created") if k in info), None)
        time = time.timestamp() if hasattr(time, "timestamp") else time  # type: ignore[union-attr]
        return File(fs, info["name"], info["size"], time if isinstance(time, float) else None, root)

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
                file = self.fs.open(self.path, "rb", cache_type="none")
                if getattr(file, "size", self.size) == self.size:
                    return file
                file.close()
        except FileNotFoundError:
            raise PathNotFoundError(f"{self} is gone, or this process cannot see it.") from None
        raise DataError(f"{self} has changed since the Dataset was made. Make a new Dataset.")

    def read(self, start: int, size: int) -> bytes:
        with self.open() as file:
            file.seek(max(start, 0))
            return file.read(min(size, self.size))


def is_local(fs: Any) -> bool:
    return isinstance(fs, LocalFileSystem)


def display(fs: Any, path: str) -> str:
    return path if is_local(fs) else fs.unstrip_protocol(path)


def locate(url: Any, storage_options: Mapping[str, Any] | None) -> tuple[Any, str]:
    """The file system and the absolute path for a path or URL."""
    if not isinstance(url, str | os.PathLike) or not os.fspath(url):
        raise ArgumentError(f"Expected a path or URL, but got {url!r}.")
    try:
        fs, path = fsspec.core.url_to_fs(os.fspath(url), **(storage_options or {}))
    except ImportError as error:
        raise MissingExtraError(f"{url} needs a package that is not installed: {error}") from None
    fs.invalidate_cache()
    return fs, path.rstrip("/") or path


def create(fs: Any, path: str) -> Any:
    return pa.OSFile(path, "wb") if type(fs) is LocalFileSystem else fs.open(path, "wb")


def is_hidden(relative_path: str) -> bool:
    """Side files and their folders start with `_` or `.`; a hive folder's key may too."""
    parts = relative_path.split("/")
    folders = [part for part in parts[:-1] if "=" not in part]
    return any(part.startswith(("_", ".")) for part in [*folders, parts[-1]])


def natural_order(path: str) -> list[Any]:
    """A sort key that puts day_2 before day_10."""
    pieces = re.split(r"([0-9]+)", path)
    return [*((int(p), p) if i % 2 else (0, p) for i, p in enumerate(pieces))]


def list_files(url: Any, storage_options: Mapping[str, Any] | None) -> list[File]:
    """The files that a path, folder or glob names, without side files."""
    fs, path = locate(url, storage_options)
    is_folder = fs.isdir(path)
    if is_folder:
        root, found = path, walk(fs, path)
    elif fs.exists(path):
        root, found = posixpath.dirname(path), [fs.info(path)]
    elif has_magic(path):
        root, found = posixpath.dirname(re.split(r"[*?\[]", path)[0]), []
        for name, info in fs.glob(path, detail=True).items():
            found += walk(fs, name) if fs.isdir(name) else [info]
    else:
        raise PathNotFoundError(f"There is no file or folder {display(fs, path)}.")
    files = [replace(File.from_info(fs, i, root), folder_was_given=is_folder) for i in found]
    _refuse_unfinished(fs, root, files)
    if is_folder or [file.path for file in files] != [path]:
        files = [file for file in files if not is_hidden(file.relative_path)]
    if not files:
        raise PathNotFoundError(f"There are no data files in {display(fs, path)}.")
    return sorted(files, key=lambda file: natural_order(file.path))


def walk(fs: Any, folder: str) -> list[dict[str, Any]]:
    """Every file below a folder, through links too."""
    found = []
    for name, info in fs.find(folder, detail=True).items():
        if info.get("islink") and os.path.isdir(name):
            is_loop = os.path.realpath(folder).startswith(os.path.realpath(name))
            found += [] if is_loop else walk(fs, name + "/")
        elif not name.endswith("/"):
            found.append(info)
    return found


def _refuse_unfinished(fs: Any, root: str, files: Sequence[File]) -> None:
    folders = {root, *(posixpath.dirname(file.path) for file in files)}
    tops = {re.sub(r"(/[^/]*=[^/]*)+$", "", folder) for folder in folders}
    for folder in sorted(tops):
        if fs.exists(f"{folder}/{UNFINISHED}"):
            raise DataError(
                f"A write to {display(fs, folder)} is under way or did not finish, so its files "
                "may be a mix of old and new. Run that write again."
            )


def for_each_file(function: Callable[[File], T], files: Sequence[File]) -> list[T]:
    """Small reads mostly wait, so many run at once."""
    if len(files) < 2:
        return [function(file) for file in files]
    with ThreadPoolExecutor(min(len(files), 4 if is_local(files[0].fs) else 32)) as pool:
        return list(pool.map(function, files))


def fingerprint(files: Sequence[File], extras: Iterable[Any] = ()) -> str:
    """A digest of the files' sizes and of bytes sampled from them. It ignores where they lie."""

    def sample(file: File) -> bytes:
        if file.size <= 16 * _SAMPLE_BYTES:
            return hashlib.sha256(file.read(0, file.size)).digest()
        starts = [(file.size - _SAMPLE_BYTES) * i // 7 for i in range(8)]
        return hashlib.sha256(b"".join(file.read(s, _SAMPLE_BYTES) for s in starts)).digest()

    described = repr([[file.size for file in files], *extras]).encode()
    return hashlib.sha256(b"".join([described, *for_each_file(sample, files)])).hexdigest()


def replace_file(fs: Any, source: str, destination: str) -> None:
    """Move a file into place in one step, over any that is there."""
    if is_local(fs):
        os.makedirs(posixpath.dirname(destination), exist_ok=True)
        os.replace(source, destination)
    else:
        fs.cp_file(source, destination)
        fs.rm_file(source)


def put_file(fs: Any, path: str, data: bytes) -> None:
    """Write a small file whole or not at all."""
    draft = f"{path}.{uuid.uuid4().hex}.draft"
    try:
        fs.pipe_file(draft, data)
        replace_file(fs, draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            fs.rm_file(draft)
        raise
