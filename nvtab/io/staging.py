"""Output is written beside its target and published last, so that readers never see a mix."""

from __future__ import annotations

import contextlib
import posixpath
import uuid
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from nvtab.errors import DataError, NvtabWarning
from nvtab.io import storage
from nvtab.io.failures import noting
from nvtab.io.files import File
from nvtab.io.listing import UNFINISHED, walk
from nvtab.io.storage import display
from nvtab.io.swap import Swap
from nvtab.io.target import check_target, replaced_files

_STAGING = "_nvtab_staging_"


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
        storage.make_folder(self.fs, self.folder)
        self.fs.pipe_file(self.path(name), data)

    def probe(self) -> tuple[Any, str]:
        """Write a file by which others can tell whether they see this folder, and return it."""
        self.put("_probe", b"")
        return self.fs, self.path("_probe")

    def publish(self, data_files: Sequence[str], side_files: Sequence[str]) -> None:
        """Swap the target's old files for these staged ones. If that fails, put the old back."""
        fs, target, marker = self.fs, self.target, f"{self.target}/{UNFINISHED}"
        fs.invalidate_cache()
        old, new = replaced_files(fs, target, self.overwrite), [*data_files, *side_files]
        self.put(UNFINISHED, b"A write to this folder is under way, or did not finish.\n")
        self._check_staged(new)
        storage.sync(fs, map(self.path, new))
        aside = f"{self.folder}_old"
        with Swap(fs, target) as swap:
            # A marker that a killed write left must outlast a failure of this one.
            if not storage.exists(fs, marker):
                swap.move([(self.path(UNFINISHED), marker)])
            swap.move([(f"{target}/{name}", f"{aside}/{name}.old") for name in old])
            for names in (data_files, side_files):  # `_metadata` counts only if it is the newest
                swap.move([(self.path(name), f"{target}/{name}") for name in names])
            fs.rm_file(marker)
        with noting("The write itself is complete, but may not outlast a power cut."):
            storage.sync(fs, [target])
        self._tidy(old)

    def _check_staged(self, names: Sequence[str]) -> None:
        """Nothing old is touched unless all that replaces it is at hand."""
        present = {info["name"] for info in walk(self.fs, self.folder)}
        for name in names:
            if self.path(name) not in present:
                raise DataError(
                    f"{name} was written but is not in {display(self.fs, self.target)}, so nothing "
                    "was published. All workers must see that folder, and no other write may go "
                    "to it at the same time."
                )

    def _tidy(self, old: Sequence[str]) -> None:
        """Remove the old data, this staging folder, and any that a killed write left."""
        fs, target = self.fs, self.target
        for folder in {posixpath.dirname(f"{target}/{name}") for name in old}:
            storage.remove_empty_folders(fs, folder, target)
        try:
            for path in storage.paths_in(fs, target):
                if posixpath.basename(path).startswith(_STAGING):
                    storage.remove_tree(fs, path)
        except Exception as error:
            message = (
                f"The write to {display(fs, target)} is complete, but its folders {_STAGING}* "
                f"could not be removed ({error}). The next write will clear them."
            )
            warnings.warn(message, NvtabWarning, stacklevel=2)


@contextlib.contextmanager
def staged(fs: Any, target: str, overwrite: bool, inputs: Sequence[File]) -> Iterator[Staging]:
    check_target(fs, target, overwrite, inputs)
    existing = storage.up_to_existing(fs, target)[-1]
    staging = Staging(fs, target, f"{target}/{_STAGING}{uuid.uuid4().hex}", overwrite)
    try:
        storage.make_lasting_folder(fs, target)
        storage.make_folder(fs, staging.folder)
        yield staging
    except BaseException:
        with contextlib.suppress(Exception):  # the error that led here is the one to report
            storage.remove_tree(fs, staging.folder)
            storage.remove_empty_folders(fs, target, existing)
        raise
    finally:
        fs.invalidate_cache()
