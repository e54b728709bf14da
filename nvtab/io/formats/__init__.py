"""The table of file formats. A new format is a module here, and a row in `FORMATS`."""

import re
from dataclasses import dataclass

from nvtab.io.files import File
from nvtab.io.formats.avro import AvroSource
from nvtab.io.formats.csv import CsvSource
from nvtab.io.formats.jsonl import JsonLinesSource
from nvtab.io.formats.orc import OrcSource
from nvtab.io.formats.parquet.source import ParquetSource
from nvtab.io.formats.tfrecord import TfRecordSource
from nvtab.io.source import FileSource


@dataclass(frozen=True)
class FileFormat:
    """A format by the name that `engine=` and `output_format=` use.

    Attributes:
        endings: A pattern that the names of its files match, in lower case.
        magic: The bytes that its files start with, if there are such.
        reader: The source that reads it, or None.
        is_written: Whether nvtab writes it, so that `overwrite=True` replaces its files.
        leads: Whether a folder that has its files holds no data of the formats that do not.
    """

    name: str
    endings: str
    magic: bytes | None = None
    reader: type[FileSource] | None = None
    is_written: bool = False
    leads: bool = False

    def matches_name(self, file: File) -> bool:
        return bool(re.search(self.endings, file.name.lower()))


PACKED = r"\.(gz|bz2|zst|zip|xz)$"
_PARQUET_ENDINGS = r"\.(parquet|parq|pq)(\.(\d+|snappy|sz|gzip|gz|zstd|zst|lz4|brotli|br))?$"
_TFRECORD_ENDINGS = r"\.tfrec(ords?)?(-\d+-of-\d+)?(\.gz(ip)?)?(-\d+-of-\d+)?$"

FORMATS = (
    FileFormat("parquet", _PARQUET_ENDINGS, b"PAR1", ParquetSource, is_written=True, leads=True),
    FileFormat("csv", rf"\.(csv|tsv|psv|tab)($|{PACKED})", reader=CsvSource, leads=True),
    FileFormat("avro", r"\.avro$", b"Obj\x01", AvroSource, leads=True),
    FileFormat("jsonl", rf"\.(jsonl|ndjson|json)($|{PACKED})", b'{"', JsonLinesSource),
    FileFormat("orc", r"\.orc$", b"ORC", OrcSource),
    FileFormat("tfrecord", _TFRECORD_ENDINGS, reader=TfRecordSource),
    FileFormat("hugectr", r"^part_.*\.data$", is_written=True),
)
READERS = {each.name: each.reader for each in FORMATS if each.reader}
WRITERS = [each.name for each in FORMATS if each.is_written]
LEADING = {each.name for each in FORMATS if each.leads}


def engine_by_name(file: File) -> str | None:
    """Return the readable format that the file's name shows, if it shows one."""
    return next((each.name for each in FORMATS if each.reader and each.matches_name(file)), None)


def engine_by_magic(file: File) -> str | None:
    """Return the readable format that the file's first bytes show, if they show one."""
    start = bytes(file.read(0, 8))
    return next(
        (e.name for e in FORMATS if e.reader and e.magic and start.startswith(e.magic)), None
    )
