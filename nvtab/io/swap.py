"""Moving many files within a folder, and moving them all back if anything fails."""

import contextlib
import posixpath
from collections.abc import Sequence
from typing import Any

from nvtab.io import storage

# A file's path before and after.
Move = tuple[str, str]


class Swap(contextlib.AbstractContextManager["Swap"]):
    """Rounds of moves, each of which is on disk before the next begins."""

    def __init__(self, fs: Any, folder: str) -> None:
        self._fs, self._folder = fs, folder
        self._rounds: list[Sequence[Move]] = []

    def move(self, moves: Sequence[Move]) -> None:
        """Move files to paths at which nothing lies."""
        self._rounds.append(moves)
        storage.in_threads(self._fs, lambda move: storage.replace_file(self._fs, *move), moves)
        self._sync(moves)

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if error is None:
            return
        try:
            self._fs.invalidate_cache()
            for moves in reversed(self._rounds):
                storage.in_threads(self._fs, self._undo, moves)
                self._sync(moves)
                for path in {posixpath.dirname(destination) for _, destination in moves}:
                    storage.remove_empty_folders(self._fs, path, self._folder)
        except Exception as second:
            error.add_note(
                f"The old files in {storage.display(self._fs, self._folder)} could not all be put "
                f"back ({second}). None was deleted. Run this write again."
            )

    def _undo(self, move: Move) -> None:
        source, destination = move
        if storage.exists(self._fs, source):  # it was not moved, or only copied
            storage.remove_file(self._fs, destination)
        else:
            storage.replace_file(self._fs, destination, source)

    def _sync(self, moves: Sequence[Move]) -> None:
        """Sync each folder that has gained or lost a name, at any depth."""
        folders: set[str] = set()
        for path in (path for move in moves for path in move):
            folder = posixpath.dirname(path)
            while folder not in folders and len(folder) >= len(self._folder):
                folders.add(folder)
                folder = posixpath.dirname(folder)
        if storage.is_local(self._fs):
            storage.sync(self._fs, (path for path in folders if storage.exists(self._fs, path)))
