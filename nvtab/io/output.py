"""What a format must offer for nvtab to write it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import pyarrow.parquet as pq

from nvtab.backend import Backend, Batch


@dataclass(frozen=True)
class WrittenFile:
    name: str
    rows: int
    footer: pq.FileMetaData | None


class FileWriter(Protocol):
    def write(self, batch: Batch) -> None: ...

    def close(self) -> pq.FileMetaData | None: ...


class Output(Protocol):
    """A format with the options of one write. It travels with each task."""

    @property
    def ending(self) -> str: ...

    def writer(self, file: Any, backend: Backend) -> FileWriter: ...

    def count_rows(self, file: Any) -> int:
        """Return how many rows a finished file really holds."""

    def side_files(self, written: Sequence[WrittenFile], folder: str) -> dict[str, bytes]:
        """Return the names and contents of the files that describe the data files."""
