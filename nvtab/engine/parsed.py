"""Which of a source's parsed columns are kept, and for how long."""

import shutil
from collections.abc import Collection, Hashable
from typing import Any

from nvtab.backend import host_backend
from nvtab.errors import DataError
from nvtab.io.parsed_cache import ParsedCache
from nvtab.io.reader import PartitionReader
from nvtab.io.scratch import Scratch
from nvtab.io.source import Source

_MOST_BYTES = 32 * 10**9
_FREE_SHARE = 4


def disk_limit(folder: str) -> int:
    """Return how many bytes of partitions, by their size in memory, may be kept in a folder."""
    return min(shutil.disk_usage(folder).free // _FREE_SHARE, _MOST_BYTES)


class ParsedPartitions:
    """A Dataset's one cache. Its files go when another replaces it, or with this object.

    `cut_for` stands for all that decides the rows and types of each partition.
    """

    def __init__(self) -> None:
        self._held: tuple[Hashable, ParsedCache, Scratch] | None = None

    def __reduce__(self) -> tuple[Any, ...]:  # a copy cannot keep the files alive
        return ParsedPartitions, ()

    def having(self, cut_for: Hashable, names: Collection[str]) -> ParsedCache | None:
        held = self._held
        return held[1] if held and held[0] == cut_for and held[1].names.issuperset(names) else None

    def prepare(
        self, source: Source, cut_for: Hashable, names: Collection[str], count: int, nbytes: int
    ) -> PartitionReader | None:
        """Make a cache for these columns of `count` partitions, and return its filler."""
        earlier = self.having(cut_for, ())
        wanted = {*names, *(earlier.names if earlier else ())}
        kept = [
            name for name in source.options.chosen(source.schema).column_names if name in wanted
        ]
        try:
            filler = PartitionReader.of(source, kept, host_backend())
            if self.having(cut_for, kept) is None:
                self._held, scratch = None, Scratch()
                _, folder = scratch.place
                count = min(count * disk_limit(folder) // max(nbytes, 1), count)
                cache = ParsedCache(folder, frozenset(kept), count)
                self._held = cut_for, cache, scratch
        except (DataError, OSError):  # a column that is ambiguous, or nowhere to write
            return None
        return filler
