"""Telling a failure of storage from damage in a file, as parsers report the two alike."""

import errno
import io
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from nvtab.errors import NvtabError

_NOTE = "Storage gave this error for"
# Parsers give their OSErrors no number. A damaged offset or path gives the other two.
_DAMAGE_NUMBERS = (None, errno.EINVAL, errno.ENOENT)
_NEVER_DAMAGE = (NvtabError, MemoryError, PermissionError, ConnectionError, TimeoutError)


@contextmanager
def noting(note: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(note)
        raise


def from_storage(file: object) -> AbstractContextManager[None]:
    """Mark the errors within as storage's own, with a note that names the file."""
    return noting(f"{_NOTE} {file}.")


def is_from_storage(error: BaseException) -> bool:
    return any(note.startswith(_NOTE) for note in getattr(error, "__notes__", ()))


def raise_unless_damage(error: BaseException) -> None:
    """Raise a parser's error again, or storage's error behind it, unless the file is at fault."""
    if isinstance(error, _NEVER_DAMAGE) or is_from_storage(error):
        raise error
    if isinstance(error, OSError) and error.errno not in _DAMAGE_NUMBERS:
        raise error
    if error.__context__ is not None and is_from_storage(error.__context__):
        raise error.__context__ from error.__context__.__cause__


class RemoteFile(io.RawIOBase):
    """An open file whose failed reads are marked as storage's."""

    def __init__(self, opened: Any, file: object) -> None:
        self._opened, self._file = opened, file
        self.failure: Exception | None = None  # for parsers that keep nothing of it

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._opened.seek(offset, whence)

    def read(self, size: int | None = -1) -> bytes:
        try:
            with from_storage(self._file):
                return self._opened.read(size)
        except Exception as error:
            self.failure = error
            raise

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        memoryview(buffer).cast("B")[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._opened.close()
        super().close()
