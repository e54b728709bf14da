"""Writing partitions to staged files. A task owns whole files, so it is safe to run twice."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from nvtab.backend import Backend, Batch
from nvtab.errors import DataError
from nvtab.io import footers, hive
from nvtab.io.files import create, replace_file
from nvtab.io.staging import Staging
from nvtab.schema import Schema

_MOST_GROUP_BYTES = 128_000_000
_LEAST_GROUP_BYTES = 16_000_000
_MOST_OPEN_FILES = 64


@dataclass(frozen=True)
class Written:
    name: str
    rows: int
    footer: pq.FileMetaData | None


class FileWriter(Protocol):
    def write(self, batch: Batch) -> None: ...

    def close(self) -> pq.FileMetaData | None: ...


class Format(Protocol):
    @property
    def ending(self) -> str: ...

    def writer(self, file: Any, backend: Backend) -> FileWriter: ...

    def count_rows(self, file: Any) -> int:
        """How many rows a finished file really holds."""

    def side_files(self, written: Sequence[Written], folder: str) -> dict[str, bytes]: ...


@dataclass(frozen=True)
class Parquet:
    schema: Schema
    partition_on: Sequence[str] = ()
    compression: Any = "auto"
    group_rows: int | None = None
    group_bytes: int | None = None

    ending = ".parquet"

    def writer(self, file: Any, backend: Backend) -> FileWriter:
        stored = Schema(column for column in self.schema if column.name not in self.partition_on)
        arrow = footers.with_saved_schema(stored.to_arrow(), self.schema)
        return _RowGroups(backend.parquet_writer(file, arrow, self.compression), self)

    def count_rows(self, file: Any) -> int:
        return pq.read_metadata(file).num_rows

    def side_files(self, written: Sequence[Written], folder: str) -> dict[str, bytes]:
        return {footers.SUMMARY: summary([(each.name, each.footer) for each in written])}


def summary(named_footers: Sequence[tuple[str, pq.FileMetaData]]) -> bytes:
    """The content of `_metadata`. The footers are used up."""
    first, sink = named_footers[0][1], pa.BufferOutputStream()
    for name, footer in named_footers:
        footer.set_file_path(name)
        if footer is not first:
            first.append_row_groups(footer)
    first.write_metadata_file(sink)
    return sink.getvalue().to_pybytes()


class _RowGroups:
    """Gathers and cuts partitions into row groups of the size asked for."""

    def __init__(self, writer: Any, sizes: Parquet) -> None:
        self._writer = writer
        self._sizes = sizes
        self._held: list[Batch] = []
        self._rows = self._bytes = 0

    def write(self, batch: Batch) -> None:
        if not batch.num_rows:
            return
        self._held.append(batch)
        self._rows += batch.num_rows
        self._bytes += sum(map(batch.backend.nbytes, batch.values()))
        sizes = self._sizes
        if sizes.group_rows or sizes.group_bytes:
            size = sizes.group_rows or self._rows_in(sizes.group_bytes or 0)
            if self._rows >= size:
                self._flush(range(0, self._rows + 1, size))
        elif self._bytes >= _LEAST_GROUP_BYTES // (16 if sizes.partition_on else 1):
            count = -(-self._rows // self._rows_in(_MOST_GROUP_BYTES))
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


class _StagedFile:
    """Takes its fixed name only once it is whole."""

    def __init__(self, staging: Staging, name: str, form: Format, backend: Backend) -> None:
        self._staging, self._name, self._form = staging, name + form.ending, form
        self._draft = staging.path(f"{uuid.uuid4().hex}.draft")
        self._file = create(staging.fs, self._draft)
        self._writer = form.writer(self._file, backend)
        self._rows = 0

    def write(self, batch: Batch) -> None:
        self._rows += batch.num_rows
        self._writer.write(batch)

    def finish(self) -> Written:
        footer, staging = self._writer.close(), self._staging
        self._file.close()
        with staging.fs.open(self._draft, "rb") as file:
            found = self._form.count_rows(file)
        if found != self._rows:
            raise DataError(f"{self._name} was given {self._rows:,} rows, but holds {found:,}.")
        replace_file(staging.fs, self._draft, staging.path(self._name))
        return Written(self._name, self._rows, footer)

    def abandon(self) -> None:
        for close in (self._writer.close, self._file.close):
            with contextlib.suppress(Exception):  # the error that led here is the one to report
                close()


@dataclass(frozen=True)
class Writing:
    staging: Staging
    form: Format
    schema: Schema
    partition_on: Sequence[str]
    keep_empty: bool

    def files(self, batches: Iterable[Batch], names: Sequence[str]) -> list[Written]:
        """Write to one file; or, given several names, write one batch evenly to as many."""
        if len(names) == 1:
            return self._write(batches, names[0])
        (batch,) = batches
        edges = [-(-batch.num_rows * i // len(names)) for i in range(len(names) + 1)]
        shares = zip(names, pairwise(edges), strict=True)
        return [each for name, rows in shares for each in self._write([batch.slice(*rows)], name)]

    def empty_file(self, name: str, backend: Backend) -> Written:
        """A dataset of no rows still needs a file, to carry its schema."""
        folder = hive.folder_for(dict.fromkeys(self.partition_on))
        return _StagedFile(
            self.staging, f"{folder}/{name}".lstrip("/"), self.form, backend
        ).finish()

    def _write(self, batches: Iterable[Batch], name: str) -> list[Written]:
        written: list[Written] = []
        opened: dict[str, _StagedFile] = {}
        times_opened: dict[str, int] = {}
        try:
            for batch in batches:
                for folder, rows in self._by_folder(batch.conform(self.schema)):
                    if folder not in opened:
                        if len(opened) == _MOST_OPEN_FILES:
                            written.append(opened.pop(next(iter(opened))).finish())
                        count = times_opened[folder] = times_opened.get(folder, -1) + 1
                        path = f"{folder}{name}_{count:06}" if count else f"{folder}{name}"
                        opened[folder] = _StagedFile(self.staging, path, self.form, batch.backend)
                    opened[folder].write(rows)
                batch = rows = None  # type: ignore[assignment]  # free them before the next is made
            return written + [file.finish() for file in opened.values()]
        except BaseException:
            for file in opened.values():
                file.abandon()
            raise

    def _by_folder(self, batch: Batch) -> Iterator[tuple[str, Batch]]:
        if not self.partition_on:
            yield from [("", batch)] if batch.num_rows or self.keep_empty else []
            return
        backend, keys = batch.backend, [batch[name] for name in self.partition_on]
        index = backend.key_index([key.dtype for key in keys])
        groups = index.add(keys)
        spelt = [backend.to_arrow(key).cast(pa.string()).to_pylist() for key in index.keys()]  # noqa: SIM118
        stored = batch.select(name for name in batch if name not in self.partition_on)
        order, offsets = backend.group_order(groups, len(index))
        ordered = stored.take(order)
        for *values, rows in zip(*spelt, pairwise(offsets.tolist()), strict=True):
            folder = hive.folder_for(dict(zip(self.partition_on, values, strict=True)))
            yield f"{folder}/", ordered.slice(*rows)
