"""Files of records with no index, as ranges of their decompressed bytes."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

import pyarrow as pa

from nvtab.io.formats.text_file import Stream, TextFile

T = TypeVar("T")

RANGE_BYTES = 4 << 20
MAX_RECORD_BYTES = 64 << 20
_MOST_THREADS = 8


@dataclass(frozen=True)
class Range:
    text: TextFile
    start: int
    stop: int

    @property
    def follows(self) -> bool:
        return self.start > 0 and not self.text.can_seek


def survey_ranges(
    text: TextFile, whole: Callable[[bytes], int], examine: Callable[[Range, bytes], T], files: int
) -> Iterator[T]:
    """Cut a file into ranges, and yield what `examine` finds in each. A few are held at a time.

    `whole` tells how many of some bytes are whole records. A range ends within a record only if
    the file does, or if the record is longer than `MAX_RECORD_BYTES`. The threads are shared among
    `files` files, which are surveyed side by side.
    """
    threads, ranges = min(pa.cpu_count(), _MOST_THREADS) // files or 1, _ranges(text, whole)
    with ThreadPoolExecutor(threads) as pool:
        while some := list(islice(ranges, threads)):
            yield from pool.map(lambda each: examine(*each), some)


def _ranges(text: TextFile, whole: Callable[[bytes], int]) -> Iterator[tuple[Range, bytes]]:
    start, data = 0, b""
    with text.open() as stream:
        while more := stream.read(min(max(RANGE_BYTES, len(data)), MAX_RECORD_BYTES - len(data))):
            data += more
            if size := whole(data):
                yield Range(text, start, start + size), data[:size]
                start, data = start + size, data[size:]
            elif len(data) == MAX_RECORD_BYTES:
                break
    if data:
        yield Range(text, start, start + len(data)), data


class RangeReader:
    """Keeps its file open between ranges, so that a compressed one is unpacked only once."""

    _stream: Stream | None = None

    def read_range(self, text: TextFile, start: int, stop: int) -> bytes:
        stream = self._stream
        if stream is None or stream.text != text or stream.position > start:
            self.close()
            stream = self._stream = text.open()
        stream.skip_to(start)
        return stream.read(stop - start)

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()
            self._stream = None
