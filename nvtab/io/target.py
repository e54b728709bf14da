"""Which folders a write may go to, and which of their files it replaces."""

import os
import posixpath
from collections.abc import Sequence
from typing import Any

from nvtab.errors import ArgumentError, OutputExistsError
from nvtab.io.data_files import is_in_written_format
from nvtab.io.files import File
from nvtab.io.formats import LEADING, engine_by_name
from nvtab.io.formats.parquet.footers import SUMMARY
from nvtab.io.listing import UNFINISHED, is_hidden, walk
from nvtab.io.storage import display, exists, is_file, is_local
from nvtab.io.table_folders import TableFolder, table_above, table_among

_SIDE_FILES = (SUMMARY, "_common_metadata", "_file_list.txt", "_metadata.json", "_SUCCESS")


def check_target(fs: Any, target: str, overwrite: bool, inputs: Sequence[File]) -> None:
    """Refuse a target that overlaps the input, or that holds data which may not be replaced."""
    if overwrite not in (True, False, None):  # "no" would count as yes
        raise ArgumentError(f"overwrite must be True or False, but is {overwrite!r}.")
    where = _real(fs, target) + "/"
    for file in inputs:
        paths = (_real(file.fs, file.path), _real(file.fs, posixpath.dirname(file.path)) + "/")
        within = file.folder_was_given and where.startswith(_real(file.fs, file.root) + "/")
        if within or any(f"{path}/".startswith(where) for path in paths):
            raise OutputExistsError(
                f"{display(fs, target)} overlaps the input {file}, so nvtab will not write there. "
                "Choose another folder."
            )
    if is_file(fs, target):
        raise OutputExistsError(f"{display(fs, target)} is a file, but the output is a folder.")
    if table := table_above(fs, target):
        raise _in_table(fs, table)
    replaced_files(fs, target, overwrite)


def _in_table(fs: Any, table: TableFolder) -> OutputExistsError:
    return OutputExistsError(
        f"{display(fs, table.path)} is a table in the format of {table.format}, which plain files "
        "would damage. Choose another folder."
    )


def _real(fs: Any, path: str) -> str:
    return os.path.realpath(path) if is_local(fs) else fs.unstrip_protocol(path)


def replaced_files(fs: Any, target: str, overwrite: bool) -> list[str]:
    """Return the names of the files of the dataset that is in the target now."""
    if not exists(fs, target):
        return []
    found = {info["name"][len(target) :].lstrip("/"): info for info in walk(fs, target)}
    if table := table_among((info["name"] for info in found.values()), target):
        raise _in_table(fs, table)
    # A write that was cut short has already been allowed to replace what is here.
    overwrite = overwrite or UNFINISHED in found
    old = [name for name in _SIDE_FILES if name in found]
    for file in (File.from_info(fs, found[n], target) for n in sorted(found) if not is_hidden(n)):
        is_ours = is_in_written_format(file)
        if (is_ours or engine_by_name(file) in LEADING) and not overwrite:
            raise OutputExistsError(
                f"{display(fs, target)} already holds data, such as {file.relative_path}. "
                "Pass overwrite=True to replace it, or choose another folder."
            )
        if is_ours and not all("=" in folder for folder in file.relative_path.split("/")[:-1]):
            raise OutputExistsError(
                f"{display(fs, target)} holds another dataset, with {file.relative_path}. nvtab "
                "will neither delete that nor mix new files with it. Choose another folder."
            )
        old += [file.relative_path] if is_ours else []
    return old
