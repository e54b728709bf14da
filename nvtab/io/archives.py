"""The files in a model's `.tar.gz`, as SageMaker and the Flyte task make one."""

import re
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

from nvtab.errors import DataError
from nvtab.io.storage import locate

# Patterns for `unpack`. No name that matches one can lead out of the folder.
MODEL_FILES = r"model\.(?:json|pth)"
WORKFLOW_FILES = r"workflow/(?:workflow\.json|_tables/\w+\.parquet)"


def read_member(archive: Any, name: str) -> bytes | None:
    """Return the content of the file with this name, or None if there is none."""
    with _members(archive, re.escape(name)) as members:
        return next((file.read() for _, file in members), None)


def unpack(archive: Any, folder: Path, *patterns: str) -> None:
    """Copy the files whose names match into the folder."""
    with _members(archive, "|".join(patterns)) as members:
        for name, file in members:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("wb") as copy:
                shutil.copyfileobj(file, copy)


@contextmanager
def _members(archive: Any, pattern: str) -> Iterator[Iterator[tuple[str, IO[bytes]]]]:
    def matching(opened: tarfile.TarFile) -> Iterator[tuple[str, IO[bytes]]]:
        for member in opened:
            name = member.name.removeprefix("./")
            if member.isfile() and re.fullmatch(pattern, name):
                yield name, cast(IO[bytes], opened.extractfile(member))

    fs, path = locate(archive, None)
    try:
        with fs.open(path, "rb") as file, tarfile.open(fileobj=file) as opened:
            yield matching(opened)
    except (tarfile.TarError, EOFError):
        raise DataError(
            f"{archive} is neither a model folder nor a whole archive of one."
        ) from None
