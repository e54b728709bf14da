"""Output is written beside its target and published last, so that readers never see a mix."""

from __future__ import annotations

import contextlib
import os
import posixpath
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from nvtab.errors import OutputExistsError
from nvtab.io.files import UNFINISHED, File, display, is_hidden, is_local, replace_file, walk
from nvtab.io.footers import SUMMARY
from nvtab.io.opening import engine_by_name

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
        return f"{self.folder}/{name}"

    def put(self, name: str, data: bytes) -> None:
        self.fs.pipe_file(self.path(name), data)

    def publish(self, names: Sequence[str]) -> None:
        """Swap the target's old files for these staged ones, in this order."""
        fs, marker = self.fs, f"{self.target}/{UNFINISHED}"
        fs.invalidate_cache()
        old = _replaceable(fs, self.target, self.overwrite)
        fs.pipe_file(marker, b"A write to this folder is under way, or did not finish.\n")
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
    _replaceable(fs, target, overwrite)


def _real(fs: Any, path: str) -> str:
    return os.path.realpath(path) if is_local(fs) else fs.unstrip_protocol(path)


def _replaceable(fs: Any, target: str, overwrite: bool) -> list[str]:
    """The files of the dataset that is in the target now."""
    if not fs.exists(target):
        return []
    files = [File.from_info(fs, info, target) for info in walk(fs, target)]
    # A write that was cut short has already been allowed to replace what is here.
    overwrite = overwrite or any(file.relative_path == UNFINISHED for file in files)
    old = [file.path for file in files if file.relative_path in _SIDE_FILES]
    for file in (file for file in files if not is_hidden(file.relative_path)):
        is_ours = (
            engine_by_name(file.name) == "parquet"
            or (file.name.startswith("part_") and file.name.endswith(".data"))
            or ("." not in file.name and file.read(0, 4) == b"PAR1")
        )
        if (is_ours or engine_by_name(file.name)) and not overwrite:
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
        fs.rm(folder, recursive=True)


def _remove_empty_folders(fs: Any, folder: str, below: str) -> None:
    with contextlib.suppress(OSError):
        while is_local(fs) and len(folder) > len(below):
            os.rmdir(folder)
            folder = posixpath.dirname(folder)
