"""Writing parquet files, their row groups and the folder's `_metadata`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nvtab import logical_types
from nvtab.arithmetic import ceil_div
from nvtab.backend import Backend, Batch, ParquetWriter
from nvtab.io.formats.parquet import footers
from nvtab.io.formats.parquet.summary import summary_of
from nvtab.io.output import FileWriter, WrittenFile
from nvtab.schema import Schema

_MOST_GROUP_BYTES = 128_000_000
_LEAST_GROUP_BYTES = 16_000_000


@dataclass(frozen=True)
class ParquetOutput:
    schema: Schema
    partition_on: Sequence[str] = ()
    compression: Any = "auto"
    group_rows: int | None = None
    group_bytes: int | None = None

    ending = ".parquet"

    def writer(self, file: Any, backend: Backend) -> FileWriter:
        stored = Schema(column for column in self.schema if column.name not in self.partition_on)
        fields = (
            logical_types.storage_field(f, stored[f.name].properties) for f in stored.to_arrow()
        )
        arrow = footers.with_saved_schema(pa.schema(fields), self.schema)
        return _RowGroups(backend.parquet_writer(file, arrow, self.compression), self)

    def count_rows(self, file: Any) -> int:
        return pq.read_metadata(file).num_rows

    def side_files(self, written: Sequence[WrittenFile], folder: str) -> dict[str, bytes]:
        return {footers.SUMMARY: summary_of([(each.name, each.footer) for each in written])}


class _RowGroups:
    """Gathers and cuts partitions into row groups of the size asked for."""

    def __init__(self, writer: ParquetWriter, sizes: ParquetOutput) -> None:
        self._writer = writer
        self._sizes = sizes
        self._held: list[Batch] = []
        self._rows = self._bytes = 0

    def write(self, batch: Batch) -> None:
        if not batch.num_rows:
            return
        self._held.append(batch)
        self._rows += batch.num_rows
        self._bytes += batch.plain_nbytes
        sizes = self._sizes
        if sizes.group_rows or sizes.group_bytes:
            size = sizes.group_rows or self._rows_in(sizes.group_bytes or 0)
            if self._rows >= size:
                self._flush(range(0, self._rows + 1, size))
        elif self._bytes >= _LEAST_GROUP_BYTES // (16 if sizes.partition_on else 1):
            count = ceil_div(self._rows, self._rows_in(_MOST_GROUP_BYTES))
            self._flush([self._rows * i // count for i in range(count + 1)])

    def _rows_in(self, nbytes: int) -> int:
        return max(nbytes * self._rows // max(self._bytes, 1), 1)

    def _flush(self, edges: Sequence[int]) -> None:
        whole, self._held = Batch.concat(self._held), []
        for start, stop in pairwise(edges):
            self._writer.write(whole.slice(start, stop))
        left = self._rows - edges[-1]
        self._rows, self._bytes = left, self._bytes * left // self._rows
        self._held = [whole.slice(edges[-1], whole.num_rows)] if left else []

    def close(self) -> pq.FileMetaData:
        if self._held:
            self._flush([0, self._rows])
        return self._writer.close()
