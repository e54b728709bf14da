"""Fetching row groups' column chunks from remote storage in few requests."""

import io
from collections.abc import Collection, Sequence
from typing import Any

import pyarrow.parquet as pq

from nvtab.backend.cpu.parquet_format import chunk_start
from nvtab.io.formats.parquet.footers import chunks_named

# Skipping fewer bytes than this saves less time than another request takes.
_LONGEST_GAP = 1 << 16


class Prefetched(io.RawIOBase):
    """An open file of `size` bytes, with the chunks of some columns read beforehand."""

    def __init__(
        self, file: Any, size: int, groups: Sequence[pq.RowGroupMetaData], names: Collection[str]
    ) -> None:
        self._file, self._size, self._position = file, size, 0
        self._held = [(start, self._fetch(start, stop)) for start, stop in _ranges(groups, names)]

    def seekable(self) -> bool:
        return True

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, stop = self._position, self._position + len(buffer)
        for first, held in self._held:
            if first <= start and stop <= first + len(held):
                data = held[start - first : stop - first]
                break
        else:
            data = self._fetch(start, stop)
        memoryview(buffer).cast("B")[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _fetch(self, start: int, stop: int) -> memoryview:
        self._file.seek(min(max(start, 0), self._size))
        return memoryview(self._file.read(max(min(stop - start, self._size), 0)))


def _ranges(groups: Sequence[pq.RowGroupMetaData], names: Collection[str]) -> list[list[int]]:
    spans = sorted(
        (chunk_start(chunk), chunk.total_compressed_size)
        for group in groups
        for chunk in chunks_named(group, names)
    )
    ranges: list[list[int]] = []
    for start, size in spans:
        if ranges and start - ranges[-1][1] <= _LONGEST_GAP:
            ranges[-1][1] = start + size
        else:
            ranges.append([start, start + size])
    return ranges
