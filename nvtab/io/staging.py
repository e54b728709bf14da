"""Output is written beside its target and published last, so that readers never see a mix."""

from __future__ import annotations

import contextlib
import os
import posixpath
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from glob import has_magic
from typing import Any

from nvtab.errors import ArgumentError, DataError, OutputExistsError
from nvtab.io.files import (
    UNFINISHED,
    File,
    display,
    is_hidden,
    is_local,
    replace_file,
    walk,
)
from nvtab.io.formats import engine_by_name
from nvtab.io.formats.parquet.footers import SUMMARY
from nvtab.io.opening import is_in_written_format
from nvtab.io.table_folders import TableFolder, table_above, table_among

_STAGING = "_nvtab_staging_"
_SIDE_FILES = (SUMMARY, "_common_metadata", "_file_list.txt", "_metadata.json", "_SUCCESS")


@dataclass(frozen=True)
class Staging:
    """A hidden folder within the target, so that publishing is a rename on one file system."""

    fs: Any
    target: str
    folder: str
    overwrite: bool

    def path(self, name: str) -> str:
        # The ending keeps what a killed write leaves out of other tools' `**/*.parquet`.
        return f"{self.folder}/{name}.staged"

    def put(self, name: str, data: bytes) -> None:
        self.fs.makedirs(self.folder, exist_ok=True)
        self.fs.pipe_file(self.path(name), data)

    def probe(self) -> tuple[Any, str]:
        """Write a file by which others can tell whether they see this folder, and return it."""
        self.put("_probe", b"")
        return self.fs, self.path("_probe")

    def publish(self, names: Sequence[str]) -> None:
        """Swap the target's old files for these staged ones, in this order."""
        fs, marker = self.fs, f"{self.target}/{UNFINISHED}"
        fs.invalidate_cache()
        old = _replaceable(fs, self.target, self.overwrite)
        self.put(UNFINISHED, b"A write to this folder is under way, or did not finish.\n")
        self._check_staged(names)
        replace_file(fs, self.path(UNFINISHED), marker)
        for path in old:
            fs.rm_file(path)
        for name in names:
            replace_file(fs, self.path(name), f"{self.target}/{name}")
        fs.rm_file(marker)
        for path in old:
            _remove_empty_folders(fs, posixpath.dirname(path), self.target)
        for path in fs.ls(self.target, detail=False):  # with any that a killed write left
            if posixpath.basename(path.rstrip("/")).startswith(_STAGING):
                _remove_tree(fs, path)

    def _check_staged(self, names: Sequence[str]) -> None:
        """Nothing old is deleted unless all that replaces it is at hand."""
        present = {info["name"] for info in walk(self.fs, self.folder)}
        for name in names:
            if self.path(name) not in present:
                raise DataError(
                    f"{name} was written but is not in {display(self.fs, self.target)}, so nothing "
                    "was published. All workers must see that folder, and no other write may go "
                    "to it at the same time."
                )


@contextlib.contextmanager
def staged(fs: Any, target: str, overwrite: bool, inputs: Sequence[File]) -> Iterator[Staging]:
    check_target(fs, target, overwrite, inputs)
    existing = target
    while is_local(fs) and not fs.exists(existing):
        existing = posixpath.dirname(existing)
    staging = Staging(fs, target, f"{target}/{_STAGING}{uuid.uuid4().hex}", overwrite)
    try:
        fs.makedirs(staging.folder, exist_ok=True)
        yield staging
    except BaseException:
        with contextlib.suppress(OSError):
            _remove_tree(fs, staging.folder)
            _remove_empty_folders(fs, target, existing)
        raise
    finally:
        fs.invalidate_cache()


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
    if fs.isfile(target):
        raise OutputExistsError(f"{display(fs, target)} is a file, but the output is a folder.")
    if table := table_above(fs, target):
        raise _in_table(fs, table)
    _replaceable(fs, target, overwrite)


def _in_table(fs: Any, table: TableFolder) -> OutputExistsError:
    return OutputExistsError(
        f"{display(fs, table.path)} is a table in the format of {table.format}, which plain files "
        "would damage. Choose another folder."
    )


def _real(fs: Any, path: str) -> str:
    return os.path.realpath(path) if is_local(fs) else fs.unstrip_protocol(path)


def _replaceable(fs: Any, target: str, overwrite: bool) -> list[str]:
    """Return the files of the dataset that is in the target now."""
    if not fs.exists(target):
        return []
    found = {info["name"][len(target) :].lstrip("/"): info for info in walk(fs, target)}
    if table := table_among((info["name"] for info in found.values()), target):
        raise _in_table(fs, table)
    # A write that was cut short has already been allowed to replace what is here.
    overwrite = overwrite or UNFINISHED in found
    old = [found[name]["name"] for name in _SIDE_FILES if name in found]
    for file in (File.from_info(fs, found[n], target) for n in sorted(found) if not is_hidden(n)):
        is_ours = is_in_written_format(file)
        if (is_ours or engine_by_name(file)) and not overwrite:
            raise OutputExistsError(
                f"{display(fs, target)} already holds data, such as {file.relative_path}. "
                "Pass overwrite=True to replace it, or choose another folder."
            )
        if is_ours and not all("=" in folder for folder in file.relative_path.split("/")[:-1]):
            raise OutputExistsError(
                f"{display(fs, target)} holds another dataset, with {file.relative_path}. nvtab "
                "will neither delete that nor mix new files with it. Choose another folder."
            )
        old += [file.path] if is_ours else []
    return old


def _remove_tree(fs: Any, folder: str) -> None:
    fs.invalidate_cache()
    with contextlib.suppress(FileNotFoundError):
        # By name: to a remote `rm`, brackets in a path are a pattern.
        if has_magic(folder) and not is_local(fs):
            for info in walk(fs, folder):
                fs.rm_file(info["name"])
        else:
            fs.rm(folder, recursive=True)


def _remove_empty_folders(fs: Any, folder: str, below: str) -> None:
    with contextlib.suppress(OSError):
        while is_local(fs) and len(folder) > len(below):
            os.rmdir(folder)
            folder = posixpath.dirname(folder)
