"""Writing partitions to staged files. A task owns whole files, so it is safe to run twice."""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import pyarrow as pa

from nvtab.arithmetic import ceil_div
from nvtab.backend import Backend, Batch
from nvtab.errors import DataError
from nvtab.io import hive
from nvtab.io.files import create, replace_file
from nvtab.io.output import Output, WrittenFile
from nvtab.io.staging import Staging
from nvtab.schema import Schema

_MOST_OPEN_FILES = 64


class _StagedFile:
    """An output file, which takes its final name only once it is whole."""

    def __init__(self, staging: Staging, name: str, output: Output, backend: Backend) -> None:
        self._staging, self._name, self._output = staging, name + output.ending, output
        self._draft = staging.path(f"{uuid.uuid4().hex}.draft")
        self._file = create(staging.fs, self._draft)
        self._writer = output.writer(self._file, backend)
        self._rows = 0

    def write(self, batch: Batch) -> None:
        self._rows += batch.num_rows
        self._writer.write(batch)

    def finish(self) -> WrittenFile:
        footer, staging = self._writer.close(), self._staging
        self._file.close()
        with staging.fs.open(self._draft, "rb") as file:
            found = self._output.count_rows(file)
        if found != self._rows:
            raise DataError(f"{self._name} was given {self._rows:,} rows, but holds {found:,}.")
        replace_file(staging.fs, self._draft, staging.path(self._name))
        return WrittenFile(self._name, self._rows, footer)

    def abandon(self) -> None:
        for close in (self._writer.close, self._file.close):
            with contextlib.suppress(Exception):  # the error that led here is the one to report
                close()


@dataclass(frozen=True)
class PartitionWriter:
    """Writes partitions as files, or to hive folders. It travels with each task."""

    staging: Staging
    output: Output
    schema: Schema
    partition_on: Sequence[str]
    keep_empty: bool

    def files(self, batches: Iterable[Batch], names: Sequence[str]) -> list[WrittenFile]:
        """Write to one file; or, given several names, write one batch evenly to as many."""
        if len(names) == 1:
            return self._write(batches, names[0])
        (batch,) = batches
        edges = [ceil_div(batch.num_rows * i, len(names)) for i in range(len(names) + 1)]
        shares = zip(names, pairwise(edges), strict=True)
        return [each for name, rows in shares for each in self._write([batch.slice(*rows)], name)]

    def empty_file(self, name: str, backend: Backend) -> WrittenFile:
        """Write a file of no rows, which an empty dataset needs to carry its schema."""
        folder = hive.folder_for(dict.fromkeys(self.partition_on))
        return _StagedFile(
            self.staging, f"{folder}/{name}".lstrip("/"), self.output, backend
        ).finish()

    def _write(self, batches: Iterable[Batch], name: str) -> list[WrittenFile]:
        written: list[WrittenFile] = []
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
                        opened[folder] = _StagedFile(self.staging, path, self.output, batch.backend)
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
