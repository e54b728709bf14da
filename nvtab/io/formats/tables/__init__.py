"""Delta Lake and Iceberg tables. Their libraries say which files hold the rows; we read those."""

import os
import posixpath
import re
from collections.abc import Mapping
from typing import Any

from nvtab.extras import is_instance
from nvtab.io import table_folders
from nvtab.io.formats.tables import delta, iceberg
from nvtab.io.formats.tables.source import Snapshot, TableSource
from nvtab.io.storage import is_folder, locate

__all__ = ["TableSource", "snapshot_of"]


def snapshot_of(
    given: Any, version: Any, storage_options: Mapping[str, Any] | None
) -> Snapshot | None:
    """Return a version of the table that a path or a library's object names, if it names one."""
    if is_instance(given, "deltalake", "DeltaTable"):
        given, version = delta.location_of(given), given.version() if version is None else version
    elif is_instance(given, "pyiceberg.table", "Table"):
        given = given.metadata_location
    elif isinstance(given, list | tuple) and len(given) == 1:
        (given,) = given
    if not isinstance(given, str | os.PathLike):
        return None
    fs, path = locate(given, storage_options)
    if re.search(table_folders.ICEBERG_METADATA, path):
        return iceberg.snapshot(fs, posixpath.dirname(posixpath.dirname(path)), version, path)
    table = table_folders.table_at(fs, path) if is_folder(fs, path) else None
    readers = {table_folders.DELTA: delta.snapshot, table_folders.ICEBERG: iceberg.snapshot}
    return readers[table.format](fs, path, version) if table and table.format in readers else None
