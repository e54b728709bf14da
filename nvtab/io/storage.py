"""Calls to local or remote storage. Unlike fsspec's own, none takes a failure for absence."""

import contextlib
import errno
import os
import posixpath
import time
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from glob import has_magic
from typing import Any, TypeVar

import fsspec
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from nvtab.errors import ArgumentError, MissingExtraError, PathNotFoundError
from nvtab.io.failures import noting

T = TypeVar("T")
R = TypeVar("R")

# What fsspec says of a file or folder: its name, type and size, and more that varies.
Info = dict[str, Any]

_OBJECT_STORES = {"s3", "s3a", "gs", "gcs", "abfs", "az"}
# Some network file systems cannot sync a folder, and Windows cannot open one.
_CANNOT_SYNC = (errno.EINVAL, errno.ENOTSUP, errno.EACCES, errno.EBADF)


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


def is_local(fs: Any) -> bool:
    return isinstance(fs, LocalFileSystem)


def uncached(fs: Any) -> Any:
    """Return the file system behind a `simplecache::` or its like, which may hold old copies."""
    return uncached(fs.fs) if hasattr(fs, "target_protocol") and hasattr(fs, "storage") else fs


def is_object_store(fs: Any) -> bool:
    """Return whether it has buckets and no real folders, and writes each file in one step."""
    protocol = uncached(fs).protocol
    return (protocol if isinstance(protocol, str) else protocol[0]) in _OBJECT_STORES


def display(fs: Any, path: str) -> str:
    return path if is_local(fs) else fs.unstrip_protocol(path)


def in_threads(fs: Any, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Call a function on each item. Calls to storage mostly wait, so many run at once."""
    if len(items) < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(min(len(items), 4 if is_local(fs) else 32)) as pool:
        return list(pool.map(function, items))


# Looking


def info_of(fs: Any, path: str) -> Info | None:
    """Return what lies at a path, or None if nothing does."""
    try:
        return fs.info(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def exists(fs: Any, path: str) -> bool:
    return info_of(fs, path) is not None


def is_visible(fs: Any, path: str) -> bool:
    """Return whether this process can see a file. A worker may be another user than the client."""
    try:
        return exists(fs, path)
    except PermissionError:
        return False


def is_file(fs: Any, path: str) -> bool:
    info = info_of(fs, path)
    return info is not None and not describes_folder(fs, info)


def is_folder(fs: Any, path: str) -> bool:
    info = info_of(fs, path)
    return info is not None and describes_folder(fs, info)


def describes_folder(fs: Any, info: Info) -> bool:
    if info.get("islink") and is_local(fs):
        return os.path.isdir(info["name"])
    if info["type"] == "directory" or info.get("size") != 0 or not is_object_store(fs):
        return info["type"] == "directory"
    # Some tools mark a folder with an empty object of its name, which a cached listing gives first.
    fs.invalidate_cache()
    return fs.isdir(info["name"])


def modified_time(info: Info) -> float | None:
    return seconds_in(info, "mtime", "LastModified", "last_modified", "created")


def seconds_in(info: Info, *keys: str) -> float | None:
    """Return the time under the first of these keys that is there."""
    found: Any = next((info[key] for key in keys if key in info), None)
    seconds = found.timestamp() if hasattr(found, "timestamp") else found
    return seconds if isinstance(seconds, float) else None


def entries(fs: Any, folder: str) -> list[Info]:
    """Return the files and folders directly within a folder."""
    found = ({**info, "name": info["name"].rstrip("/")} for info in fs.ls(folder, detail=True))
    return [info for info in found if info["name"] != folder.rstrip("/")]


def paths_in(fs: Any, folder: str) -> list[str]:
    """Return the paths directly within a folder as they are now, whatever fsspec has cached."""
    fs.invalidate_cache()
    options = {"refresh": True} if is_object_store(fs) else {}
    return [path.rstrip("/") for path in fs.ls(folder, detail=False, **options)]


def seconds_since_change(fs: Any, path: str) -> float:
    """Return a file's age, or 0 if it is gone or the storage keeps no times."""
    modified = modified_time(info_of(fs, path) or {})
    return 0 if modified is None else time.time() - modified


def files_below(fs: Any, folder: str) -> list[Info]:
    """Return the files at any depth within a remote folder."""
    if is_object_store(fs):  # one listing gives them all; elsewhere `find` hides failures
        found = fs.find(folder, detail=True)
        return [info for name, info in found.items() if not name.endswith("/") and name != folder]
    files = []
    for info in entries(fs, folder):
        files += files_below(fs, info["name"]) if info["type"] == "directory" else [info]
    return files


# Reading and writing


def create(fs: Any, path: str) -> Any:
    return pa.OSFile(path, "wb") if type(fs) is LocalFileSystem else fs.open(path, "wb")


def read_range(fs: Any, path: str, start: int, stop: int) -> Any:
    """Return some of a file's bytes, in an object that has the buffer protocol."""
    if type(fs) is not LocalFileSystem:
        return fs.cat_file(path, start=start, end=stop)
    with pa.OSFile(path) as file:
        file.seek(start)
        return file.read_buffer(stop - start)


def make_folder(fs: Any, folder: str) -> None:
    """Make a folder and those above it, but never a bucket: one that is missing was mistyped."""
    if not is_object_store(fs):
        fs.makedirs(folder, exist_ok=True)
        return
    bucket = folder.partition("/")[0]
    with contextlib.suppress(PermissionError):  # a role may be confined to part of the bucket
        if not exists(fs, bucket):
            raise PathNotFoundError(f"There is no bucket {display(fs, bucket)}.")


def make_lasting_folder(fs: Any, folder: str) -> None:
    """Do as `make_folder`, so that the folder is still there after a power cut."""
    _, *parents = up_to_existing(fs, folder)
    make_folder(fs, folder)
    sync(fs, parents)


def up_to_existing(fs: Any, folder: str) -> list[str]:
    """Return a folder and, if it is local, those above it as far as the first that exists."""
    folders = [folder]
    while is_local(fs) and not exists(fs, folders[-1]):
        folders.append(posixpath.dirname(folders[-1]))
    return folders


def replace_file(fs: Any, source: str, destination: str) -> None:
    """Move a file into place in one step, over any that is there."""
    if not is_object_store(fs):
        fs.makedirs(posixpath.dirname(destination), exist_ok=True)
    if is_local(fs):
        os.replace(source, destination)
    else:
        fs.cp_file(source, destination)
        fs.rm_file(source)


def put_file(fs: Any, path: str, data: bytes) -> None:
    """Write a file whole or not at all, even through a power cut."""
    if is_object_store(fs) or fs.protocol == "memory":
        fs.pipe_file(path, data)
        return
    draft = f"{path}.{uuid.uuid4().hex}.draft"
    try:
        fs.pipe_file(draft, data)
        sync(fs, [draft])
        if is_local(fs):
            os.replace(draft, path)
        else:
            fs.cp_file(draft, path)
    finally:
        with contextlib.suppress(OSError):
            fs.rm_file(draft)
    with noting(f"{path} is in place, but may not outlast a power cut."):
        sync(fs, [posixpath.dirname(path)])


def start_sync(fs: Any, path: str) -> None:
    """Have the system begin to put a local file on disk, so that `sync` waits less."""
    if is_local(fs) and hasattr(os, "posix_fadvise"):
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def sync(fs: Any, paths: Iterable[str]) -> None:
    """Wait until these local files, or the names in these local folders, are on disk."""
    if is_local(fs):
        in_threads(fs, _sync, list(paths))


def _sync(path: str) -> None:
    try:
        descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise


# Removing


def remove_file(fs: Any, path: str) -> None:
    """Remove a file if it is there."""
    with contextlib.suppress(FileNotFoundError):
        fs.rm_file(path)


def remove_tree(fs: Any, folder: str) -> None:
    """Remove a folder if it is there, with all that it holds."""
    fs.invalidate_cache()
    with contextlib.suppress(FileNotFoundError):
        # By name: to a remote `rm`, brackets in a path are a pattern.
        if has_magic(folder) and not is_local(fs):
            for info in files_below(fs, folder):
                fs.rm_file(info["name"])
        else:
            fs.rm(folder, recursive=True)


def remove_empty_folders(fs: Any, folder: str, below: str) -> None:
    """Remove a folder and those above it, short of `below`, for as long as they are empty."""
    with contextlib.suppress(OSError):
        while not is_object_store(fs) and len(folder) > len(below):
            uncached(fs).rmdir(folder)
            folder = posixpath.dirname(folder)
