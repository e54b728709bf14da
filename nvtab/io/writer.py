"""Writing partitions to staged files. A task owns whole files, so it is safe to run twice."""

from __future__ import annotations

import contextlib
import errno
import posixpath
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from urllib.parse import unquote

import pyarrow as pa

from nvtab.arithmetic import ceil_div
from nvtab.backend import Backend, Batch
from nvtab.errors import DataError
from nvtab.io import hive
from nvtab.io.key_rounds import key_rounds
from nvtab.io.output import Output, WrittenFile
from nvtab.io.staging import Staging
from nvtab.io.storage import create, is_local, make_folder, replace_file, start_sync
from nvtab.schema import Schema

_MOST_OPEN_FILES = 64


class _StagedFile:
    """An output file, which takes its final name only once it is whole."""

    def __init__(self, staging: Staging, name: str, output: Output, backend: Backend) -> None:
        self._staging, self._name, self._output = staging, name + output.ending, output
        self._draft = staging.path(f"{uuid.uuid4().hex}.draft")
        _make_folder_for(staging, self._name)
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
        start_sync(staging.fs, self._draft)
        replace_file(staging.fs, self._draft, staging.path(self._name))
        return WrittenFile(self._name, self._rows, footer)

    def abandon(self) -> None:
        for close in (self._writer.close, self._file.close):
            with contextlib.suppress(Exception):  # the error that led here is the one to report
                close()


def _make_folder_for(staging: Staging, name: str) -> None:
    if "/" not in name or not is_local(staging.fs):
        return
    try:
        make_folder(staging.fs, posixpath.dirname(staging.path(name)))
    except OSError as error:
        if error.errno != errno.ENAMETOOLONG:
            raise
        longest = max(name.split("/"), key=len)
        raise DataError(
            f"partition_on: the folder for {unquote(longest)[:80]!r} needs a name "
            f"of {len(longest)} characters once it is escaped, which this file system refuses; "
            "most allow 255. Partition on a shorter key, such as an id from Categorify."
        ) from None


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
        conformed = map(partial(Batch.conform, schema=self.schema), batches)
        if not self.partition_on:
            return self._write_side_by_side(conformed, name)
        place = self.staging.fs, self.staging.folder
        rounds = key_rounds(conformed, self.partition_on, _MOST_OPEN_FILES, *place)
        return [file for each in rounds for file in self._write_side_by_side(each, name)]

    def _write_side_by_side(self, batches: Iterable[Batch], name: str) -> list[WrittenFile]:
        """Write one file in each folder, and keep them all open until the last batch."""
        opened: dict[str, _StagedFile] = {}
        try:
            for batch in batches:
                for folder, rows in self._by_folder(batch):
                    if folder not in opened:
                        path = f"{folder}{name}"
                        opened[folder] = _StagedFile(self.staging, path, self.output, batch.backend)
                    opened[folder].write(rows)
                batch = rows = None  # type: ignore[assignment]  # free them before the next is made
            return [file.finish() for file in opened.values()]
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
