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
from fsspec.implementations.memory import MemoryFile

from nvtab.errors import ArgumentError, DataError, MissingExtraError, PathNotFoundError
from nvtab.io.table_folders import DELTA, ICEBERG, TableFolder, table_above, table_among, table_at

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
    arrived: float = 0  # unlike `modified`, a move or a `cp -p` cannot date it back
    etag: str | None = None
    outer_folders: str = ""  # hive folders above `root`
    keys: tuple[tuple[str, str | None], ...] | None = None  # from a table's log, not from folders

    @staticmethod
    def from_info(fs: Any, info: Mapping[str, Any], root: str) -> File:
        if info.get("islink"):
            if not os.path.exists(info["name"]):
                raise PathNotFoundError(f"{info['name']} is a link to a file that is gone.")
            info = {**fs.info(os.path.realpath(info["name"])), "name": info["name"]}
        modified = _seconds(info, "mtime", "LastModified", "last_modified", "created")
        arrived = _seconds(info, "created") or 0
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
                file = self.fs.open(self.path, "rb", cache_type="none")
                if self._is_unchanged(file):
                    # memory:// hands every thread the same object, and so the same position.
                    is_shared = isinstance(file, MemoryFile)
                    return pa.BufferReader(file.getvalue()) if is_shared else file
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


def _seconds(info: Mapping[str, Any], *keys: str) -> float | None:
    time: Any = next((info[key] for key in keys if key in info), None)
    time = time.timestamp() if hasattr(time, "timestamp") else time
    return time if isinstance(time, float) else None


def is_local(fs: Any) -> bool:
    return isinstance(fs, LocalFileSystem)


def display(fs: Any, path: str) -> str:
    return path if is_local(fs) else fs.unstrip_protocol(path)


def locate(url: Any, storage_options: Mapping[str, Any] | None) -> tuple[Any, str]:
    """Return the file system and the absolute path for a path or URL."""
    if not isinstance(url, str | os.PathLike) or not os.fspath(url):
        raise ArgumentError(f"Expected a path or URL, but got {url!r}.")
    try:
        fs, path = fsspec.core.url_to_fs(os.fspath(url), **(storage_options or {}))
    except ImportError as error:
        extra = " Install nvtab's extra 's3'." if str(url).startswith(("s3:", "s3a:")) else ""
        raise MissingExtraError(
            f"{url} needs a package that is not installed ({error}).{extra}"
        ) from None
    except ValueError as error:
        raise ArgumentError(f"{url} cannot be opened: {error}") from None
    fs.invalidate_cache()
    return fs, path.rstrip("/") or path


def create(fs: Any, path: str) -> Any:
    return pa.OSFile(path, "wb") if type(fs) is LocalFileSystem else fs.open(path, "wb")


def read_range(fs: Any, path: str, start: int, stop: int) -> Any:
    """Return some of a file's bytes, in an object that has the buffer protocol."""
    if type(fs) is not LocalFileSystem:
        return fs.cat_file(path, start=start, end=stop)
    with pa.OSFile(path) as file:
        file.seek(start)
        return file.read_buffer(stop - start)


def is_hidden(relative_path: str) -> bool:
    """Side files and their folders start with `_` or `.`; a hive folder's key may too."""
    parts = relative_path.split("/")
    folders = [part for part in parts[:-1] if "=" not in part]
    return any(part.startswith(("_", ".")) for part in [*folders, parts[-1]])


def natural_order(path: str) -> list[Any]:
    """Return a sort key that puts day_2 before day_10."""
    pieces = re.split(r"([0-9]+)", path)
    return [*((int(p), p) if i % 2 else (0, p) for i, p in enumerate(pieces))]


def list_files(url: Any, storage_options: Mapping[str, Any] | None) -> list[File]:
    """Return the files that a path, folder or glob names, without side files."""
    fs, path = locate(url, storage_options)
    is_folder = fs.isdir(path)
    if is_folder:
        root, found = path, walk(fs, path)
        _refuse_table(fs, table_among(_names(found), root) or table_above(fs, root))
    elif fs.exists(path):
        root, found = posixpath.dirname(path), [fs.info(path)]
    elif has_magic(path):
        root, found = posixpath.dirname(re.split(r"[*?\[]", path)[0]), []
        for name, info in fs.glob(path, detail=True).items():
            found += walk(fs, name) if fs.isdir(name) else [info]
        table = table_among(_names(found), root) or table_at(fs, root) or table_above(fs, root)
        _refuse_table(fs, table)
    else:
        raise PathNotFoundError(f"There is no file or folder {display(fs, path)}.")
    names = _names(found)
    _refuse_unfinished(fs, root, names)
    if is_folder or names != [path]:
        found = [info for info in found if not is_hidden(info["name"][len(root) :].lstrip("/"))]
    files = [replace(File.from_info(fs, i, root), folder_was_given=is_folder) for i in found]
    if not files:
        raise PathNotFoundError(f"There are no data files in {display(fs, path)}.")
    return sorted(files, key=lambda file: natural_order(file.path))


def _names(found: Sequence[Mapping[str, Any]]) -> list[str]:
    return [info["name"] for info in found]


def _refuse_table(fs: Any, table: TableFolder | None) -> None:
    if table is None:
        return
    remedy = "nvtab cannot read that format, so export the table to parquet"
    if table.format in (DELTA, ICEBERG):
        remedy = "Give its own folder alone, with filters= for a part of it"
    raise DataError(
        f"{display(fs, table.path)} is a table in the format of {table.format}, whose files may "
        f"hold deleted and outdated rows. {remedy}. To read files as they are, list each one."
    )


def walk(fs: Any, folder: str) -> list[dict[str, Any]]:
    """Return every file below a folder, through links too. Of a side folder, one name may do."""
    if is_local(fs):
        return _walk_local(fs, folder, [])
    found = fs.find(folder, detail=True)
    return [info for name, info in found.items() if not name.endswith("/")]


def _walk_local(fs: Any, folder: str, above: Sequence[str]) -> list[dict[str, Any]]:
    """Unlike fsspec's `find`, it does not pass over a folder that cannot be listed."""
    found, above = [], [*above, os.path.realpath(folder)]
    for name in os.listdir(folder):
        path = posixpath.join(folder, name)
        if not os.path.isdir(path):
            is_link = os.path.islink(path)  # it may be broken, which matters only if it is data
            found.append({"name": path, "islink": True} if is_link else fs.info(path))
        elif is_hidden(f"{name}/"):
            found.append({"name": f"{path}/."})
        elif name != "lost+found":
            real = os.path.realpath(path).rstrip("/") + "/"
            is_loop = any(f"{each}/".startswith(real) for each in above)
            found += [] if is_loop else _walk_local(fs, path, above)
    return found


def _refuse_unfinished(fs: Any, root: str, paths: Sequence[str]) -> None:
    folders = {root, *map(posixpath.dirname, paths)}
    tops = {re.sub(r"(/[^/]*=[^/]*)+$", "", folder) for folder in folders}
    for folder in sorted(tops):
        if fs.exists(f"{folder}/{UNFINISHED}"):
            raise DataError(
                f"A write to {display(fs, folder)} is under way or did not finish, so its files "
                "may be a mix of old and new. Run that write again."
            )


def for_each_file(function: Callable[[File], T], files: Sequence[File]) -> list[T]:
    """Call a function on each file. Small reads mostly wait, so many run at once."""
    if len(files) < 2:
        return [function(file) for file in files]
    with ThreadPoolExecutor(min(len(files), 4 if is_local(files[0].fs) else 32)) as pool:
        return list(pool.map(function, files))


def fingerprint(files: Sequence[File], extras: Iterable[Any] = ()) -> str:
    """Return a digest of the files' sizes and of sampled bytes. It ignores where they lie."""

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
