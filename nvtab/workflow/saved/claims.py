"""Letting several processes save to one folder at once, on storage that has no locks.

A save claims its tables before it writes them, and until its document is in place. A clean-up
spares what is claimed or in the document. Each puts down its own note before it looks for the
other's, so at least one of the two sees the other.
"""

import contextlib
import posixpath
import re
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from typing import Any

from nvtab.io import storage

TABLE_NAME = re.compile(r"[0-9a-f]{64}\.parquet")

_CLAIM, _CLEANING = ".claim", ".cleaning"
# A clean-up stops deleting after this long, so one that takes twice as long has been killed.
_CLEANING_SECONDS = 10.0
_ABANDONED_SECONDS = 24 * 3600


@contextlib.contextmanager
def claiming(fs: Any, folder: str, names: Collection[str]) -> Iterator[None]:
    """Keep every clean-up from deleting these tables meanwhile."""
    if not names:
        yield
        return
    with _note(fs, folder, _CLAIM, "\n".join(names)):
        deadline = time.monotonic() + 2 * _CLEANING_SECONDS
        for path in (path for path in storage.paths_in(fs, folder) if path.endswith(_CLEANING)):
            while path in storage.paths_in(fs, folder) and time.monotonic() < deadline:
                time.sleep(0.02)
            storage.remove_file(fs, path)
        yield


def remove_unused(fs: Any, folder: str, read_document: Callable[[], bytes]) -> None:
    """Delete the tables that neither the document nor a save under way needs."""
    if not storage.exists(fs, folder):
        return
    deadline = time.monotonic() + _CLEANING_SECONDS
    with _note(fs, folder, _CLEANING, ""):
        listed, texts = storage.paths_in(fs, folder), []
        for path in (path for path in listed if path.endswith(_CLAIM)):
            if storage.seconds_since_change(fs, path) > _ABANDONED_SECONDS:
                storage.remove_file(fs, path)
            with contextlib.suppress(FileNotFoundError):
                texts.append(fs.cat_file(path))
        texts.append(read_document())  # last, as a claim goes only once its document is in place
        needed = {name for text in texts for name in TABLE_NAME.findall(text.decode())}

        def remove(path: str) -> None:
            table = TABLE_NAME.match(posixpath.basename(path))  # or a draft of one
            if table and table[0] not in needed and time.monotonic() < deadline:
                storage.remove_file(fs, path)

        storage.in_threads(fs, remove, listed)


@contextlib.contextmanager
def _note(fs: Any, folder: str, ending: str, text: str) -> Iterator[None]:
    path = f"{folder}/{uuid.uuid4().hex}{ending}"
    try:
        fs.pipe_file(path, text.encode())
        yield
    finally:
        with contextlib.suppress(Exception):  # others will take it for a killed process's
            fs.rm_file(path)
