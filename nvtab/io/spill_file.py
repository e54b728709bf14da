"""Temporary files of rows in numbered pieces, stored as Arrow streams with an index."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab.backend import ArrayColumn, Backend, Batch
from nvtab.io.storage import create, read_range

_POSITIONS = "\0positions"
_PLACEHOLDER = "\0no columns"
# Smaller pieces share a block, as each block repeats the schema.
_LEAST_BLOCK_BYTES = 32_000
# One entry for each border between pieces: the bytes of the blocks around it, and its row.
_BORDER = np.dtype([(name, "<i8") for name in ("next_block", "last_end", "row_in_block", "row")])


@dataclass(frozen=True)
class SpillFile:
    """Blocks of whole pieces, each an Arrow stream, and then an index of the pieces' borders.

    Any run of pieces takes two reads. This handle is small however many pieces there are.
    """

    fs: Any
    path: str
    schema: pa.Schema
    pieces: int
    index_start: int
    nbytes: int  # in memory

    @staticmethod
    def write(table: pa.Table, borders: Sequence[int] | None, fs: Any, path: str) -> SpillFile:
        """Piece i holds the rows from `borders[i]` to `borders[i + 1]`. None makes one piece."""
        rows = np.array([0, len(table)] if borders is None else borders, "int64")
        block_rows = max(len(table) * _LEAST_BLOCK_BYTES // max(table.nbytes, 1), 1)
        is_first_in_block = np.diff(rows // block_rows, prepend=-1) > 0
        starts = rows[is_first_in_block & (rows < max(len(table), 1))]
        offsets = [0]
        with create(fs, path) as file:
            for start, stop in pairwise([*starts.tolist(), len(table)]):
                _write_stream(table.slice(start, stop - start), file)
                offsets.append(file.tell())
            block = np.searchsorted(starts, rows, "right") - 1
            index = np.empty(len(rows), _BORDER)
            index["next_block"] = np.take(offsets, block)
            index["last_end"] = np.take(offsets, np.searchsorted(starts, rows, "left"))
            index["row_in_block"], index["row"] = rows - starts[block], rows
            file.write(index.tobytes())
        return SpillFile(fs, path, table.schema, len(rows) - 1, offsets[-1], table.nbytes)

    def read(self, first: int = 0, stop: int | None = None) -> pa.Table:
        """Return the pieces from `first` to just before `stop`; by default all."""
        stop = self.pieces if stop is None else stop
        places = (self.index_start + border * _BORDER.itemsize for border in (first, stop + 1))
        index = np.frombuffer(read_range(self.fs, self.path, *places), _BORDER)
        (start_byte, _, skipped, start_row), (_, stop_byte, _, stop_row) = index[[0, -1]].tolist()
        if start_row == stop_row:
            return self.schema.empty_table()
        data = read_range(self.fs, self.path, start_byte, stop_byte)
        return from_streams([data]).slice(skipped, stop_row - start_row)


def to_table(batch: Batch) -> pa.Table:
    """Return a batch as a table from which `to_batch` gets back its positions and length too."""
    positions = {} if batch.positions is None else {_POSITIONS: ArrayColumn(batch.positions)}
    columns = {**batch, **positions} or {
        _PLACEHOLDER: batch.backend.nulls(pa.null(), batch.num_rows)
    }
    return batch.with_columns(columns).to_arrow()


def to_batch(table: pa.Table, backend: Backend) -> Batch:
    batch = Batch.from_arrow(table, backend)
    positions = backend.numbers(batch[_POSITIONS]).values if _POSITIONS in batch else None
    own = (name for name in batch if name not in (_POSITIONS, _PLACEHOLDER))
    return replace(batch.select(own), positions=positions)


def to_stream(table: pa.Table) -> bytes:
    """Return a table as the bytes of one block."""
    sink = pa.BufferOutputStream()
    _write_stream(table, sink)
    return sink.getvalue().to_pybytes()


def from_streams(runs: Iterable[Any]) -> pa.Table:
    """Return the rows in runs of bytes, each of which holds one or more blocks."""
    tables = []
    for data in map(pa.BufferReader, runs):
        while data.tell() < data.size():
            tables.append(pa.ipc.open_stream(data).read_all())
    return joined(tables)


def joined(tables: Iterable[pa.Table]) -> pa.Table:
    """Return pieces end to end. Their integers may have been narrowed to other widths."""
    return pa.concat_tables(tables, promote_options="permissive")


def _write_stream(table: pa.Table, sink: Any) -> None:
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)


@dataclass(frozen=True)
class SpilledPartition:
    """A whole partition in a spill file."""

    file: SpillFile
    rows: int
    origin: str

    @staticmethod
    def of(batch: Batch, fs: Any, path: str) -> SpilledPartition:
        file = SpillFile.write(to_table(batch), None, fs, path)
        return SpilledPartition(file, batch.num_rows, batch.origin)

    def read(self, backend: Backend) -> Batch:
        return replace(to_batch(self.file.read(), backend), origin=self.origin)
