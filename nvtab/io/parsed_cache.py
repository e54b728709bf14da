"""Partitions that a fit has parsed, kept in temporary files so that later passes need not."""

from __future__ import annotations

import contextlib
import os
import uuid
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import ArrayColumn, Batch, CodedColumn, Column, coded, host_backend
from nvtab.errors import NvtabError
from nvtab.io.partitions import Partition
from nvtab.io.reader import PartitionReader


@dataclass(frozen=True)
class ParsedCache:
    """The files for some columns of a source's first `count` partitions.

    A partition with no file, as on a worker that cannot see the folder, is parsed again.
    """

    folder: str
    names: frozenset[str]
    count: int

    def partitions(
        self,
        reader: PartitionReader,
        filler: PartitionReader | None,
        numbered: Sequence[tuple[int, Partition]],
    ) -> Iterator[Batch]:
        """Yield what `reader` would. A `filler`, which reads all of `names`, makes the files."""
        names = reader.wanted.column_names
        is_kept = [os.path.exists(self._path(number)) for number, _ in numbered]
        missing = [each for each, kept in zip(numbered, is_kept, strict=True) if not kept]
        with contextlib.closing(self._parsed(reader, filler, missing)) as parsed:
            for (number, spans), kept in zip(numbered, is_kept, strict=True):
                if not kept:
                    yield next(parsed).select(names)
                elif (batch := self._kept(number, spans, names)) is not None:
                    yield batch
                else:
                    yield from reader.partitions([spans])

    def _kept(self, number: int, spans: Partition, names: Sequence[str]) -> Batch | None:
        for file in filter(None, {span.fragment.file for span in spans}):
            file.open().close()  # which refuses a file that has changed
        try:
            return _read(self._path(number), names)
        except FileNotFoundError:  # another fit has replaced this cache meanwhile
            return None

    def _parsed(
        self,
        reader: PartitionReader,
        filler: PartitionReader | None,
        numbered: Sequence[tuple[int, Partition]],
    ) -> Generator[Batch]:
        done = 0
        if filler and self.names == set(filler.wanted.column_names) and os.path.isdir(self.folder):
            wanted = [spans for _, spans in takewhile(lambda each: each[0] < self.count, numbered)]
            # A bad cell in a column that this pass does not need is for a later pass to report.
            with contextlib.suppress(NvtabError):
                for batch in filler.partitions(wanted):
                    batch = batch.with_columns({n: _coded(column) for n, column in batch.items()})
                    _write(batch, self._path(numbered[done][0]))
                    done += 1
                    yield batch
        yield from reader.partitions([spans for _, spans in numbered[done:]])

    def _path(self, number: int) -> str:
        return f"{self.folder}/{number}.arrow"


def _coded(column: Column) -> Column:
    """Codes make the file several times smaller, and every pass quicker. Floats seldom repeat."""
    is_worthwhile = dtypes.family(column.dtype) == "text" or pa.types.is_integer(column.dtype)
    return coded.encoded(host_backend(), column) if is_worthwhile else column


def _write(batch: Batch, path: str) -> None:
    to_arrow = batch.backend.to_arrow

    def stored(column: Column) -> pa.Array:
        if not isinstance(column, CodedColumn):
            return to_arrow(column)
        codes, entries = to_arrow(ArrayColumn(column.codes)), to_arrow(column.entries)
        return pa.DictionaryArray.from_arrays(codes, entries, safe=False)

    origin = {"origin": os.fsencode(batch.origin)}
    table = pa.Table.from_arrays(list(map(stored, batch.values())), list(batch), metadata=origin)
    draft = f"{path}.{uuid.uuid4().hex}"
    try:
        with pa.OSFile(draft, "wb") as file, pa.ipc.new_file(file, table.schema) as writer:
            writer.write_table(table)
        os.replace(draft, path)
    except OSError:  # such as a full disk, which only costs the time to parse again
        with contextlib.suppress(OSError):
            os.remove(draft)


def _read(path: str, names: Sequence[str]) -> Batch:
    backend = host_backend()
    with pa.memory_map(path) as file:  # so that only the named columns are read
        table = pa.ipc.open_file(file).read_all()

    def column(stored: pa.ChunkedArray) -> Column:
        if not pa.types.is_dictionary(stored.type) or not stored.num_chunks:
            return backend.from_arrow(stored)
        (array,) = stored.chunks
        entries: Any = backend.from_arrow(array.dictionary)
        return CodedColumn(backend.numbers(backend.from_arrow(array.indices)).values, entries)

    origin = os.fsdecode(table.schema.metadata[b"origin"])
    return Batch({name: column(table[name]) for name in names}, len(table), backend, origin=origin)
