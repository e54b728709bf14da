"""Recognising the folders of table formats, whose files are not simply the table's rows."""

import contextlib
import os
import posixpath
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from fsspec.implementations.local import LocalFileSystem

DELTA, ICEBERG = "Delta Lake", "Iceberg"
ICEBERG_METADATA = r"\.metadata\.json(\.gz)?$"
# What follows the table's folder in the path of a file that gives the format away.
_MARKS = {
    DELTA: r"_delta_log/",
    ICEBERG: rf"metadata/[^/]*{ICEBERG_METADATA}",
    "Hudi": r"\.hoodie/",
    "Paimon": r"(snapshot/snapshot|schema/schema)-\d+$",
    "Lance": r"data/[^/]*\.lance$",
    "Hive ACID": r"(base|(delete_)?delta_0\d{6})_0\d{6}(_v?\d+)*/",
    "DuckLake": r"ducklake-[0-9a-f-]{36}(-delete)?\.parquet$",
    "Spark streaming": r"_spark_metadata/",
}
_ANY_MARK = re.compile("/(" + "|".join(f"({mark})" for mark in _MARKS.values()) + ")")
# Iceberg's, perhaps with folders named by a hash; and the random prefixes of Delta Lake.
_DATA_FOLDERS = r"/data(/[0-9a-f]{4,8})*$|/[0-9a-zA-Z]{2}$"
_LOG_FOLDERS = ("metadata", "snapshot", "schema")


class TableFolder(NamedTuple):
    format: str
    path: str


def dataset_folder(folder: str) -> str:
    """Return the folder without the hive folders at its end, which is where side files lie."""
    return re.sub(r"(/[^/]*=[^/]*)+$", "", folder)


def table_among(paths: Iterable[str], root: str) -> TableFolder | None:
    """Return a table at or below `root` that these paths belong to, if there is one."""
    for path in paths:
        if found := _ANY_MARK.search(path, len(root)):
            name = next(name for name, mark in _MARKS.items() if re.match(mark, found[1]))
            return TableFolder(name, path[: found.start()])
    return None


def table_at(fs: Any, folder: str) -> TableFolder | None:
    """Return the table whose own folder this is, without listing what lies deeper."""
    paths: list[str] = []
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        for path in (each.rstrip("/") for each in fs.ls(folder, detail=False)):
            is_log = posixpath.basename(path) in _LOG_FOLDERS
            paths += fs.ls(path, detail=False) if is_log else [path, f"{path}/"]
    # Some tables keep both logs, and Delta's is then the one that is up to date.
    return table_among(sorted(paths, key=lambda path: "_delta_log" not in path), folder)


def table_above(fs: Any, folder: str) -> TableFolder | None:
    """Return the table of which this is a folder of data, such as `day=3` or Iceberg's `data`."""
    real = os.path.realpath(folder) if isinstance(fs, LocalFileSystem) else folder
    top = dataset_folder(real)
    outer = dict.fromkeys([top, re.sub(_DATA_FOLDERS, "", top)])
    return next(filter(None, (table_at(fs, each) for each in outer if each != real)), None)
