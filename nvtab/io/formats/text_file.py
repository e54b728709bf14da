"""A text file's bytes, after any decompression and in an encoding that extends ASCII."""

from __future__ import annotations

import lzma
import re
import zipfile
import zlib
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from nvtab.errors import DataError
from nvtab.io.failures import raise_unless_damage
from nvtab.io.files import File
from nvtab.io.formats.encoding import narrow_encoding, wide_encoding

_COMPRESSIONS = {
    b"\x1f\x8b": "gzip",
    b"BZh91AY": "bz2",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\xfd7zXZ": "xz",
    b"PK\x03\x04": "zip",
}
_NOT_TEXT = {
    rb"PAR1": "parquet",
    rb"Obj\x01": "Avro",
    rb"PK\x03\x04|\x1f\x8b": "an archive within an archive",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook",
    rb"(?s).{257}ustar[ \0]": "a tar archive",
}
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_READ_IN_PLACE = (None, "utf-8", "ascii", "cp1252", "iso8859-1")
_HEAD_BYTES = 4096
_SKIP_BYTES = 1 << 22


@dataclass(frozen=True)
class TextFile:
    """`encoding` is None while it may be UTF-8 or Windows-1252, which only the bytes can tell."""

    file: File
    compression: str | None
    encoding: str | None

    @staticmethod
    def of(file: File, encoding: str | None) -> TextFile:
        start = re.sub(rb"^BZh\d", b"BZh9", file.read(0, 8))
        compression = next(
            (c for magic, c in _COMPRESSIONS.items() if start.startswith(magic)), None
        )
        with TextFile(file, compression, None).open() as stream:
            start = stream.read(_HEAD_BYTES)
        for magic, what in _NOT_TEXT.items():
            if re.match(magic, start):
                raise DataError(f"{file} is {what}, not delimited text.")
        return TextFile(file, compression, encoding or wide_encoding(start))

    def __str__(self) -> str:
        return str(self.file)

    @property
    def is_transcoded(self) -> bool:
        return self.encoding not in _READ_IN_PLACE

    @property
    def can_seek(self) -> bool:
        return not self.compression and not self.is_transcoded

    def open(self) -> Stream:
        return Stream(self)

    def encoding_of(self, data: bytes) -> str | None:
        """Return the encoding of whole rows read from this file; None if they are plain ASCII."""
        if data.isascii():
            return None
        if self.encoding:
            return "utf-8" if self.is_transcoded else self.encoding
        if encoding := narrow_encoding(data):
            return encoding
        raise self.wrong_encoding()

    def decode(self, data: bytes, encoding: str | None) -> str:
        try:
            return data.decode(encoding or "ascii")
        except UnicodeDecodeError:
            raise self.wrong_encoding() from None

    def wrong_encoding(self) -> DataError:
        tried = self.encoding or "UTF-8 or Windows-1252"
        return DataError(f"{self} is not {tried} throughout. Name its encoding with encoding=.")

    def line_at(self, offset: int) -> int:
        """Return the number of the line that holds this byte. It is slow, and meant for errors."""
        feeds = returns = 0
        with self.open() as stream:
            while stream.position < offset:
                data = stream.read(min(_SKIP_BYTES, offset - stream.position))
                feeds, returns = feeds + data.count(b"\n"), returns + data.count(b"\r")
        return 1 + (feeds or returns)


def _only_member(file: Any, text: TextFile) -> Any:
    try:
        archive = zipfile.ZipFile(file)
        names = [name for name in archive.namelist() if not name.endswith("/")]
        if "[Content_Types].xml" in names or "content.xml" in names:
            raise DataError(f"{text} is an Excel workbook or the like, not delimited text.")
        names = [name for name in names if not re.search(r"(^|/)(\.|__MACOSX/)", name)]
        if len(names) != 1:
            raise DataError(f"{text} holds {len(names)} files, not one: {names[:5]}. Unpack it.")
        return archive.open(names[0])
    except (RuntimeError, *_DAMAGE) as error:  # a password, or an unusual compression
        raise_unless_damage(error)
        raise DataError(f"{text} is a zip archive that cannot be opened: {error}") from None


class Stream:
    """Reads forward. Where the file cannot seek, it reads through what it skips."""

    def __init__(self, text: TextFile) -> None:
        self.text = text
        self.position = 0
        self._file = text.file.open()
        self._stream: Any = self._file
        if text.compression == "zip":
            self._stream = _only_member(self._file, text)
        elif text.compression == "xz":
            self._stream = lzma.open(self._file)  # noqa: SIM115
        elif text.compression:
            self._stream = pa.CompressedInputStream(self._stream, text.compression)
        if text.is_transcoded:
            self._stream = pa.transcoding_input_stream(
                pa.input_stream(self._stream), text.encoding, "utf-8"
            )

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()

    def read(self, size: int) -> bytes:
        try:
            data = self._stream.read(size)
        except UnicodeError:
            raise self.text.wrong_encoding() from None
        except _DAMAGE as error:
            if not self.text.compression:
                raise
            raise_unless_damage(error)
            raise DataError(f"{self.text} is cut short or corrupt: {error}") from None
        self.position += len(data)
        return data

    def skip_to(self, offset: int) -> None:
        if self.text.can_seek:
            self._file.seek(offset)
            self.position = offset
        while self.position < offset and self.read(min(_SKIP_BYTES, offset - self.position)):
            pass
