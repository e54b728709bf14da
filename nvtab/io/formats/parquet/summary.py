"""A folder's `_metadata`, which repeats the footers of all its files."""

import posixpath
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nvtab.errors import DataError, NvtabWarning
from nvtab.io import storage
from nvtab.io.files import File, for_each_file
from nvtab.io.formats.parquet.footers import (
    SUMMARY,
    Footer,
    cached_metadata,
    data_end,
    footer_of,
    naming,
    read_metadata,
)
from nvtab.io.table_folders import dataset_folder

# A summary's footer, and its row groups by the path of their file within the folder.
_Summary = tuple[Footer, dict[str, list[pq.RowGroupMetaData]]]


def summary_of(named_footers: Sequence[tuple[str, pq.FileMetaData]]) -> bytes:
    """Return the content of `_metadata`. The footers are used up."""
    first, sink = named_footers[0][1], pa.BufferOutputStream()
    for name, footer in named_footers:
        footer.set_file_path(name)
        if footer is not first:
            first.append_row_groups(footer)
    first.write_metadata_file(sink)
    return sink.getvalue().to_pybytes()


def read_footers(files: Sequence[File], listing: str) -> list[Footer]:
    return (len(files) > 1 and summarised(files, listing)) or for_each_file(
        lambda file: footer_of(file, cached_metadata(file, listing)), files
    )


def summarised(files: Sequence[File], listing: str) -> list[Footer] | None:
    """Return the footers from the folder's `_metadata`, unless it is missing, damaged or stale."""
    fs, root = files[0].fs, files[0].root
    if any(file.root != root for file in files) or not (found := _read(fs, root, listing)):
        return None
    summary, groups = found
    footers = [replace(summary, file=f, groups=groups.get(f.relative_path, [])) for f in files]
    if not groups.keys() <= {file.relative_path for file in files}:
        return None
    try:
        with naming(summary.file):
            return footers if all(map(_is_current, footers)) else None
    except DataError:
        return None


def warn_of_lost_parts(files: Sequence[File], listing: str) -> None:
    """Warn if a summary in a folder that was given whole lists a file that is gone."""
    present = {file.path for file in files}
    folders: dict[str, Any] = {}
    for file in (file for file in files if file.folder_was_given):
        own = dataset_folder(posixpath.dirname(file.path))
        folders |= {file.root: file.fs, max(own, file.root, key=len): file.fs}

    def lost_from(folder: str) -> list[str]:
        found = _read(storage.uncached(folders[folder]), folder, listing)
        listed = (posixpath.join(folder, name) for name in (found[1] if found else ()))
        return [path for path in listed if path not in present]

    for (folder, fs), lost in zip(
        folders.items(), storage.in_threads(files[0].fs, lost_from, list(folders)), strict=True
    ):
        if lost:
            others = f" and {len(lost) - 1:,} more" if len(lost) > 1 else ""
            message = (
                f"{storage.display(fs, folder)}/{SUMMARY} lists {storage.display(fs, lost[0])}"
                f"{others}, which is gone, so rows are missing. If that is meant, delete {SUMMARY} "
                "or renew it with `nvtab validate --add-metadata`."
            )
            warnings.warn(message, NvtabWarning, stacklevel=2)


def _read(fs: Any, folder: str, listing: str) -> _Summary | None:
    """Return None if there is no summary, or it is damaged."""
    if (info := storage.info_of(fs, posixpath.join(folder, SUMMARY))) is None:
        return None
    groups: dict[str, list[pq.RowGroupMetaData]] = {}
    try:
        file = File.from_info(fs, info, folder)
        summary = footer_of(file, cached_metadata(file, listing))
        with naming(file):
            for group in summary.groups:
                groups.setdefault(group.column(0).file_path, []).append(group)
    except (FileNotFoundError, IndexError, DataError):
        return None
    return None if "" in groups or None in groups else (summary, groups)


def _is_current(footer: Footer) -> bool:
    """Return whether a footer from the summary still describes its file."""
    file, summary = footer.file, footer.origin
    if file.modified is None or file.modified > (summary.modified or 0):
        return False
    if file.arrived > summary.arrived:
        return False
    if footer.groups:
        return file.size > data_end(footer.groups[-1])
    own = footer_of(file, read_metadata(file))  # a summary cannot list a file of no row groups
    return not own.groups and own.arrow_schema.equals(footer.arrow_schema)
