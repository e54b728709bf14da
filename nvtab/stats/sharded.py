"""Fitted tables that are too large for memory, as parquet files by the hash of their keys."""

import hashlib
import mmap
import os
import tempfile
import threading
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nvtab.arithmetic import ceil_div
from nvtab.backend import Array, ArrayColumn, Backend, Batch, Column, host_backend
from nvtab.backend.cpu.arrow import held_type
from nvtab.deferred import pc
from nvtab.errors import SavedWorkflowError
from nvtab.io.scratch import Scratch
from nvtab.io.storage import display
from nvtab.stats.table import ROW, Table, one_per_process

BUCKETS = 1024
HASH = "\0hash"


def bucket_of(hashes: Array) -> Array:
    """Return a hash's top ten bits. Bucket b lies in shard `b * shards // 1024`, even if saved."""
    return (hashes >> 54).view("int64")


def buckets_in(shard: int, shards: int) -> tuple[int, int]:
    return ceil_div(shard * BUCKETS, shards), ceil_div((shard + 1) * BUCKETS, shards)


@dataclass(frozen=True)
class Shard:
    path: str
    digest: str
    rows: int
    nbytes: int  # in memory

    @staticmethod
    def write(data: pa.Table, scratch: Scratch) -> "Shard":
        sink = pa.BufferOutputStream()
        packed = {f.name: "DELTA_BINARY_PACKED" for f in data.schema if f.name in (ROW, "count")}
        pq.write_table(
            data, sink, use_dictionary=False, write_statistics=False, column_encoding=packed
        )
        content, (fs, path) = sink.getvalue(), scratch.new_file()
        with fs.open(path, "wb") as file:
            file.write(memoryview(content))
        return Shard(path, hashlib.sha256(content).hexdigest(), len(data), data.nbytes)


class ShardedTable:
    """A fitted table in files, which brings into memory only the rows that are looked up.

    A process decodes a shard once, sorts it by hash into an unnamed temporary file, and maps that
    only while it searches it. So a look-up costs by the keys asked for, not by the table's size,
    and the pages that the system caches do not count against a worker's memory limit.
    """

    def __init__(
        self,
        fs: Any,
        shards: Sequence[Shard],
        schema: pa.Schema,
        keys: Sequence[str],
        owner: Scratch | None = None,
    ) -> None:
        self.fs, self.shards, self.schema, self.keys = fs, shards, schema, tuple(keys)
        self.token = uuid.uuid4().hex
        self._owner = owner  # keeps the files alive
        self._decoded: dict[int, tuple[Any, int, int]] = {}
        self._files: dict[int, tuple[Any, threading.Lock]] = {}

    def __len__(self) -> int:
        return sum(shard.rows for shard in self.shards)

    def __repr__(self) -> str:
        return f"ShardedTable({len(self):,} rows in {len(self.shards)} shards)"

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = (self.fs, self.shards, self.schema, self.keys)
        return one_per_process, (self.token, ShardedTable, *arguments)

    def __deepcopy__(self, memo: Any) -> "ShardedTable":
        return self

    @property
    def nbytes(self) -> int:
        return sum(shard.nbytes for shard in self.shards)

    def content(self, shard: Shard) -> bytes:
        where = display(self.fs, shard.path)
        try:
            content = self.fs.cat_file(shard.path)
        except FileNotFoundError:
            raise SavedWorkflowError(
                f"{where}, a part of a large fitted table, is gone or this process cannot see it. "
                "Such tables are read from where the workflow was loaded, or from its scratch=."
            ) from None
        if hashlib.sha256(content).hexdigest() != shard.digest:
            raise SavedWorkflowError(
                f"{where} is damaged: it does not match its digest. Restore it, or fit again."
            )
        return content

    def piece(self, number: int) -> pa.Table:
        file = pq.ParquetFile(pa.BufferReader(self.content(self.shards[number])))
        return file.read(use_threads=False).cast(self.schema)

    def pieces(self) -> Iterator[pa.Table]:
        return map(self.piece, range(self.piece_count))

    @property
    def piece_count(self) -> int:
        return len(self.shards)

    def ranked(self, ranks: np.ndarray) -> pa.Table:
        """Return the rows of these ranks. Shards go by key, so it reads them all."""
        wanted = pa.array(ranks)
        found = pa.concat_tables(p.filter(pc.is_in(p[ROW], wanted)) for p in self.pieces())
        return found.take(pc.index_in(wanted, found[ROW].combine_chunks()))

    def gathered(self) -> Table:
        data = pa.concat_tables(self.pieces())
        if ROW in data.column_names:
            order = host_backend().inverse_order(data[ROW].to_numpy())
            data = data.drop_columns(ROW)
            # One Arrow array of plain text holds at most 2 GiB.
            data = (data.cast(_large(data.schema)) if data.nbytes >= 2**31 else data).take(order)
        return Table(data, self.keys)

    def find(self, keys: Sequence[Column], backend: Backend) -> Array:
        """Return the rank of each key, or -1, for a table that has ranks."""
        rows, found = self.look_up(keys, backend, [ROW])
        ranks = backend.gather(found.array(ROW, backend), rows)
        ranks[rows < 0] = -1
        return ranks

    def look_up(
        self, keys: Sequence[Column], backend: Backend, names: Sequence[str] | None = None
    ) -> tuple[Array, Table]:
        """Return each key's row or -1, and a table in memory of just those rows' values."""
        names = names or [name for name in self.schema.names if name not in self.keys]
        xp, hashes, count = backend.xp, backend.hash_rows(keys), len(self.shards)
        order, offsets = backend.group_order(bucket_of(hashes) * count // BUCKETS, count)
        rows, seen = xp.full(len(hashes), -1, "int32"), 0
        parts = [self.schema.empty_table().select(names)]
        for number, (start, stop) in enumerate(pairwise(offsets.tolist())):
            if start < stop and self.shards[number].rows:
                own = order[start:stop]
                near = self._near(number, backend.to_host(backend.gather(hashes, own)), names)
                # Equal hashes only narrow the search; the keys themselves decide.
                found = near.find([backend.take(key, own) for key in keys], backend)
                rows[own] = xp.where(found < 0, -1, found + seen)
                parts.append(near.data.select(names))
                seen += len(near)
        return rows, Table(pa.concat_tables(parts), ())

    def mapped(self, number: int) -> pa.RecordBatch:
        """Return a shard's rows in stable order of their HASH, read only where they are used."""
        file, offset, size = self._decoded.get(number) or self._decode(number)
        mapped = mmap.mmap(file.fileno(), size, offset=offset, access=mmap.ACCESS_READ)
        return pa.ipc.open_stream(pa.py_buffer(mapped)).read_next_batch()

    def _near(self, number: int, hashes: np.ndarray, names: Sequence[str]) -> Table:
        """Return a copy of the shard's rows that have one of these hashes."""
        data = self.mapped(number)
        hashes, known, host = np.sort(hashes), data[HASH].to_numpy(), host_backend()
        hashes = hashes[np.r_[True, hashes[1:] != hashes[:-1]]]
        starts = np.searchsorted(known, hashes)
        offsets = host.offsets(np.searchsorted(known, hashes, "right") - starts)
        rows = data.select([*self.keys, *names]).take(host.expand_ranges(starts, offsets))
        return Table(pa.Table.from_batches([rows]), self.keys)

    def _decode(self, number: int) -> tuple[Any, int, int]:
        if os.getpid() not in self._files:  # a forked child must not write to its parent's file
            self._files.setdefault(os.getpid(), (_unnamed_file(), threading.Lock()))
        file, lock = self._files[os.getpid()]
        with lock:
            if number not in self._decoded:
                batch = Batch.from_arrow(self.piece(number), host_backend())
                hashes = ArrayColumn(batch.backend.hash_rows([batch[key] for key in self.keys]))
                order = batch.backend.sort_order([hashes])
                data = batch.with_columns({**batch, HASH: hashes}).take(order).to_arrow()
                granule = mmap.ALLOCATIONGRANULARITY
                offset = file.seek(ceil_div(file.tell(), granule) * granule)
                with pa.ipc.new_stream(file, data.schema) as writer:
                    writer.write_table(data)
                file.flush()
                self._decoded[number] = file, offset, file.tell() - offset
        return self._decoded[number]


def _unnamed_file() -> Any:
    return tempfile.TemporaryFile(dir=os.environ.get("DASK_TEMPORARY_DIRECTORY"))


def _large(schema: pa.Schema) -> pa.Schema:
    return pa.schema(field.with_type(held_type(field.type)) for field in schema)
