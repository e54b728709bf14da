"""Keyed states that outgrow memory, as files whose rows lie in order of their hash's bucket."""

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab.backend import Backend, Batch
from nvtab.engine.workers import Workers
from nvtab.io.scratch import Scratch
from nvtab.stats.keyed import KeyedState, KeyedStatistic
from nvtab.stats.sharded import BUCKETS, bucket_of
from nvtab.stats.table import footprint

# A table is copied as it grows and as it spills, beside a partition and the interpreter itself.
_TASK_SHARE = 6
_RESIDENT_SHARE = 5
_MOST_TASK_BYTES = 2**31 - 1  # what one Arrow array of text can hold
_SKETCH = 1024
_LEAST_BLOCK_BYTES = 32_000


@dataclass(frozen=True)
class Spill:
    """Rows in numbered pieces, any run of which takes two reads.

    The file holds blocks of equally many rows, then each block's offset and each piece's first row.
    """

    fs: Any
    path: str
    schema: pa.Schema
    data_bytes: int
    block_rows: int
    blocks: int

    @staticmethod
    def write(batch: Batch, edges: Sequence[int], scratch: Scratch) -> "Spill":
        table, (fs, path), offsets = batch.to_arrow(), scratch.new_file(), [0]
        count = max(min(table.nbytes // _LEAST_BLOCK_BYTES, len(edges) * 4), 1)
        block_rows = max(-(-len(table) // count), 1)
        with fs.open(path, "wb") as file:
            for block in table.to_batches(block_rows):
                offsets.append(offsets[-1] + file.write(memoryview(block.serialize())))
            file.write(np.array([*offsets, *edges], "<i8").tobytes())
        return Spill(fs, path, table.schema, offsets[-1], block_rows, len(offsets) - 1)

    def read(self, first: int, last: int, backend: Backend) -> Batch:
        """The pieces from `first` to just before `last`."""
        index = np.frombuffer(self.fs.cat_file(self.path, self.data_bytes), "<i8").tolist()
        start, stop = index[self.blocks + 1 + first], index[self.blocks + 1 + last]
        places = index[start // self.block_rows], index[-(-stop // self.block_rows)]
        data = self.fs.cat_file(self.path, *places) if stop > start else b""
        messages = pa.ipc.MessageReader.open_stream(data)
        blocks = [pa.ipc.read_record_batch(message, self.schema) for message in messages]
        table = pa.Table.from_batches(blocks, self.schema)
        return Batch.from_arrow(table.slice(start % self.block_rows, stop - start), backend)


@dataclass(frozen=True)
class Spilled:
    """A state in files, in which a key may stand many times."""

    spills: tuple[Spill, ...]
    rows: int
    least_hashes: np.ndarray  # how densely these lie shows how many keys are distinct

    @staticmethod
    def of(statistic: KeyedStatistic, state: KeyedState, scratch: Scratch) -> "Spilled":
        backend = state.keys.backend
        hashes = backend.hash_rows(list(state.keys.values()))
        order, edges = backend.group_order(bucket_of(hashes), BUCKETS)
        least = backend.xp.partition(hashes, _SKETCH)[:_SKETCH] if len(hashes) > _SKETCH else hashes
        least = np.unique(backend.to_host(least))
        del hashes
        spill = Spill.write(statistic.as_rows(state).take(order), edges.tolist(), scratch)
        return Spilled((spill,), state.keys.num_rows, least)

    @staticmethod
    def joined(parts: Sequence["Spilled"]) -> "Spilled":
        least = np.unique(np.concatenate([part.least_hashes for part in parts]))[:_SKETCH]
        spills = tuple(spill for part in parts for spill in part.spills)
        return Spilled(spills, sum(part.rows for part in parts), least)

    @property
    def distinct(self) -> int:
        """An estimate, with a standard error of 3%."""
        if len(self.least_hashes) < _SKETCH:
            return len(self.least_hashes)
        return math.ceil(_SKETCH * 2**64 / int(self.least_hashes[-1]))

    def footprint(self, statistic: KeyedStatistic) -> int:
        nbytes = sum(spill.data_bytes for spill in self.spills) * self.distinct // max(self.rows, 1)
        return footprint(self.distinct, nbytes, len(statistic.key_types))


class Room:
    """How much memory tables may take, and where those go that would take more.

    `task_bytes` is for the tables of one task. `resident_bytes` is for all the finished tables of
    a workflow, which every process then holds.
    """

    def __init__(self, workers: Workers, scratch: Scratch, used: int, tables: int) -> None:
        self.scratch = scratch
        self.task_bytes = min(workers.memory_per_thread // _TASK_SHARE, _MOST_TASK_BYTES)
        self.resident_bytes = max(workers.memory_per_process // _RESIDENT_SHARE - used, 0)
        # Workers cannot ask one another, so half is shared out by table and half by process.
        self._for_any_table = self.resident_bytes // (2 * max(tables, 1))
        self._left_here = self.resident_bytes // (2 * workers.processes)

    _lock = threading.Lock()

    def admits(self, nbytes: int) -> bool:
        """Whether a finished table may stay in memory. If so, its room is taken."""
        with self._lock:
            beyond = max(nbytes - self._for_any_table, 0)
            if beyond <= self._left_here:
                self._left_here -= beyond
                return True
        return not self.scratch.is_visible()

    def merged(self, statistic: KeyedStatistic, states: Sequence[Any]) -> KeyedState | Spilled:
        spilled = [state for state in states if isinstance(state, Spilled)]
        held = [state for state in states if not isinstance(state, Spilled)]
        if not spilled and sum(state.footprint for state in held) <= self.task_bytes:
            return held[0] if len(held) == 1 else statistic.merge(held)
        # The same keys often fill every state, so they are merged for as long as that fits.
        while len(held) > 1:
            if held[0].footprint + held[1].footprint > self.task_bytes:
                spilled.append(Spilled.of(statistic, held.pop(0), self.scratch))
            else:
                held[:2] = [statistic.merge(held[:2])]
        if not spilled:
            return held[0]
        return Spilled.joined([*spilled, *(Spilled.of(statistic, s, self.scratch) for s in held)])
