"""Checks that must pass before a footer is looked into.

pyarrow's accessors for column chunks and their statistics end the process on damaged ones.
"""

import io

import pyarrow as pa
import pyarrow.parquet as pq

from nvtab.backend.cpu.parquet import thrift

_ROW_GROUPS, _ENCRYPTION, _CHUNKS, _METADATA, _STATISTICS = 4, 8, 1, 3, 12  # in parquet.thrift
_SIZES = {
    "BOOLEAN": 1,
    "INT32": 4,
    "INT64": 8,
    "INT96": 12,
    "FLOAT": 4,
    "DOUBLE": 8,
    "BYTE_ARRAY": 0,
}


class _NoData(io.RawIOBase):
    """A file of any size that has no bytes to give. pyarrow would leak an exception from it."""

    was_read = False

    def seekable(self) -> bool:
        return True

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return 0

    def tell(self) -> int:
        return 2**60

    def read(self, size: int = -1) -> bytes:
        self.was_read = True
        return b""


def check_chunks(metadata: pq.FileMetaData) -> None:
    """Raise OSError unless every column chunk can be described, and is of its column."""
    groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    if any(group.num_columns != metadata.num_columns for group in groups):
        raise OSError("a row group does not hold the file's columns")
    # To plan its reads, a reader makes the accessors' C++ calls on all chunks, but it raises.
    file = _NoData()
    try:
        reader = pq.ParquetFile(file, metadata=metadata, pre_buffer=True)
        next(reader.iter_batches(use_threads=False), None)
    except (OSError, pa.ArrowException):
        if not file.was_read:
            raise
    for place in range(metadata.num_columns):
        column = metadata.schema.column(place)
        expected = column.path, column.physical_type
        for chunk in (group.column(place) for group in groups):
            is_sized = min(chunk.num_values, chunk.total_uncompressed_size) >= 0
            if (chunk.path_in_schema, chunk.physical_type) != expected or not is_sized:
                raise OSError(f"a row group does not hold the column {column.path!r}")


def check_statistics(metadata: pq.FileMetaData, footer: bytes) -> None:
    """Raise OSError unless the footer can be written again, and its bounds decoded.

    No reader does either, so this goes through the footer's bytes, which is slow.
    """
    try:
        fields = thrift.decode(io.BytesIO(footer))
        for group in thrift.items_of(fields[_ROW_GROUPS]):
            for place, chunk in enumerate(thrift.items_of(group[_CHUNKS])):
                column = metadata.schema.column(place)
                size = _SIZES.get(column.physical_type, column.length)
                bounds = chunk[_METADATA][1].get(_STATISTICS, (None, {}))[1].values()
                if any(kind == thrift.BINARY and len(each) < size for kind, each in bounds):
                    raise OSError(f"the statistics of {column.path!r} are cut short")
    except (LookupError, TypeError, AttributeError, RecursionError, OverflowError):
        raise OSError("its footer has fields of the wrong kind") from None
    if _ENCRYPTION in fields:
        raise OSError("its footer asks for decryption")
