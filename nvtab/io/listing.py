"""Finding the files that a path, folder or glob names. A listing that fails is an error."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from glob import has_magic
from itertools import accumulate
from typing import Any

from fsspec.utils import glob_translate

from nvtab.errors import ArgumentError, DataError, PathNotFoundError
from nvtab.io import storage
from nvtab.io.files import File
from nvtab.io.storage import Info, display
from nvtab.io.table_folders import (
    DELTA,
    ICEBERG,
    TableFolder,
    dataset_folder,
    table_above,
    table_among,
    table_at,
)

# Lies in a folder while its old files are swapped for new ones.
UNFINISHED = "_nvtab_unfinished"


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
    fs, path = storage.locate(url, storage_options)
    is_folder = storage.is_folder(fs, path)
    if is_folder:
        root, found = path, walk(fs, path)
        _refuse_table(fs, table_among(_names(found), root) or table_above(fs, root))
    elif info := storage.info_of(fs, path):
        root, found = posixpath.dirname(path), [info]
    elif has_magic(path):
        root = posixpath.dirname(re.split(r"[*?\[]", path)[0])
        pattern = path[len(root) :].lstrip("/").split("/")
        if any("**" in part and part != "**" for part in pattern):
            raise ArgumentError(f"In {display(fs, path)}, ** must stand alone, as in **/*.parquet.")
        found = _glob(fs, root, pattern)
        _refuse_table(fs, table_among(_names(found), root) or table_above(fs, root))
        for folder in _dataset_folders(root, _names(found)):
            _refuse_table(fs, table_at(fs, folder))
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


def _names(found: Sequence[Info]) -> list[str]:
    return [info["name"] for info in found]


def _dataset_folders(root: str, paths: Iterable[str]) -> list[str]:
    return sorted({dataset_folder(each) for each in {root, *map(posixpath.dirname, paths)}})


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


def _refuse_unfinished(fs: Any, root: str, paths: Sequence[str]) -> None:
    listed = set(paths)
    data = (path for path in paths if not is_hidden(path[len(root) :].lstrip("/")))
    for folder in _dataset_folders(root, data):
        marker = f"{folder}/{UNFINISHED}"
        if marker in listed or storage.exists(fs, marker):
            raise DataError(
                f"A write to {display(fs, folder)} is under way or did not finish, so its files "
                "may be a mix of old and new. Run that write again."
            )


def walk(fs: Any, folder: str, follows: Callable[[str], bool] = lambda link: True) -> list[Info]:
    """Return every file below a folder, and below the links that `follows` accepts.

    Of a side folder, one name may do.
    """
    if storage.is_local(fs):
        return _walk_local(fs, folder, [], follows)
    return storage.files_below(fs, folder)


def _walk_local(
    fs: Any, folder: str, above: Sequence[str], follows: Callable[[str], bool]
) -> list[Info]:
    found, above = [], [*above, os.path.realpath(folder)]
    for entry in list(os.scandir(folder)):
        path = posixpath.join(folder, entry.name)
        if not entry.is_dir():
            # A link may be broken, which matters only if it is data.
            found.append({"name": path, "islink": True} if entry.is_symlink() else fs.info(path))
        elif is_hidden(f"{entry.name}/"):
            found.append({"name": f"{path}/."})
        elif entry.name != "lost+found" and (not entry.is_symlink() or follows(path)):
            real = os.path.realpath(path).rstrip("/") + "/"
            is_loop = any(f"{each}/".startswith(real) for each in above)
            found += [] if is_loop else _walk_local(fs, path, above, follows)
    return found


def _glob(fs: Any, folder: str, pattern: Sequence[str]) -> list[Info]:
    """Return the files that the parts of a pattern match within a folder, or that lie in a match.

    As in a shell, `*` goes through links, and `**` only into those that the pattern matches.
    """
    if not (storage.is_folder(fs, folder) or folder.startswith(("http://", "https://"))):
        return []
    if not pattern:
        return walk(fs, folder)
    first, *rest = pattern
    if first == "**":
        matches = re.compile(glob_translate("/".join(pattern))).match

        def is_wanted(path: str) -> bool:
            parts = path[len(folder) :].lstrip("/").split("/")
            return any(map(matches, accumulate(parts, posixpath.join)))

        return [info for info in walk(fs, folder, is_wanted) if is_wanted(info["name"])]
    if rest and not has_magic(first):
        return _glob(fs, posixpath.join(folder, first), rest)
    found: list[Info] = []
    linked: list[Info] = []
    for info in storage.entries(fs, folder):
        path, name = info["name"], posixpath.basename(info["name"])
        if not fnmatchcase(name, first) or name == "lost+found":
            continue
        if not storage.describes_folder(fs, info):
            found += [] if rest else [info]
        elif not is_hidden(f"{name}/"):
            (linked if rest and info.get("islink") else found).extend(_glob(fs, path, rest))
    # A link such as `latest` must not give its neighbour's rows twice.
    real = {os.path.realpath(info["name"]) for info in found} if linked else set()
    found += [info for info in linked if os.path.realpath(info["name"]) not in real]
    # S3 lists a marked folder both as the mark and as the folder.
    return list({info["name"]: info for info in found}.values())
