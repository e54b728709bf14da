"""How much memory the tables of a fit may take, and how those that would take more spill."""

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nvtab import dtypes
from nvtab.engine.workers import Workers
from nvtab.io.scratch import Scratch
from nvtab.io.spill_file import SpillFile
from nvtab.stats.keyed import KeyedState, KeyedStatistic
from nvtab.stats.sharded import BUCKETS, bucket_of
from nvtab.stats.table import Table, footprint, tables_in

# A task's tables get a sixth of its memory, as they are copied when they grow and when they spill.
_TASK_SHARE = 6
_RESIDENT_SHARE = 5  # the finished tables get a fifth of a process's memory
_MOST_TEXT_BYTES = 2**31 - 1  # what one Arrow array of text can hold
_MOST_DEVICE_BYTES = 2**34  # which keeps the offsets of a table's lists within int32
_SKETCH = 1024


@dataclass(frozen=True)
class SpilledState:
    """A keyed state in spill files, with a piece for each bucket of hashes. A key may recur."""

    files: tuple[SpillFile, ...]
    rows: int
    least_hashes: np.ndarray  # how densely these lie shows how many keys are distinct

    @staticmethod
    def of(statistic: KeyedStatistic, state: KeyedState, scratch: Scratch) -> "SpilledState":
        backend = state.keys.backend
        hashes = backend.hash_rows(list(state.keys.values()))
        order, borders = backend.group_order(bucket_of(hashes), BUCKETS)
        least = backend.xp.partition(hashes, _SKETCH)[:_SKETCH] if len(hashes) > _SKETCH else hashes
        least = np.unique(backend.to_host(least))
        del hashes
        table = statistic.as_rows(state).take(order).to_arrow()
        spill = SpillFile.write(table, borders.tolist(), *scratch.new_file())
        return SpilledState((spill,), state.keys.num_rows, least)

    @staticmethod
    def joined(parts: Sequence["SpilledState"]) -> "SpilledState":
        least = np.unique(np.concatenate([part.least_hashes for part in parts]))[:_SKETCH]
        files = tuple(spill for part in parts for spill in part.files)
        return SpilledState(files, sum(part.rows for part in parts), least)

    @property
    def distinct(self) -> int:
        """The number of distinct keys, estimated with a standard error of 3%."""
        if len(self.least_hashes) < _SKETCH:
            return len(self.least_hashes)
        return math.ceil(_SKETCH * 2**64 / int(self.least_hashes[-1]))

    def footprint(self, statistic: KeyedStatistic) -> int:
        nbytes = sum(spill.nbytes for spill in self.files) * self.distinct // max(self.rows, 1)
        return footprint(self.distinct, nbytes, len(statistic.key_types))


def table_footprint(table: Any) -> int:
    return footprint(len(table), table.nbytes, len(table.keys))


def resident_bytes(result: Any) -> int:
    """Return the memory that a result's tables take with their indexes. Shards take none."""
    return sum(table_footprint(table) for table in tables_in(result) if isinstance(table, Table))


class MemoryBudget:
    """How much memory tables may take, and where those go that would take more.

    `task_bytes` is for the tables of one task. `resident_bytes` is for all the finished tables of
    a workflow, which every process then holds.
    """

    def __init__(self, workers: Workers, scratch: Scratch, used: int, tables: int) -> None:
        self.scratch = scratch
        self.task_bytes = min(workers.memory_per_thread // _TASK_SHARE, _MOST_TEXT_BYTES)
        if workers.capacity.is_gpu:  # a table leaves the device through the host's memory
            room = min(workers.memory_per_thread, workers.memory_per_process)
            self.task_bytes = min(room // _TASK_SHARE, _MOST_DEVICE_BYTES)
        self.resident_bytes = max(workers.memory_per_process // _RESIDENT_SHARE - used, 0)
        # Workers cannot ask one another, so half is shared out by table and half by process.
        self._for_any_table = self.resident_bytes // (2 * max(tables, 1))
        self._left_here = self.resident_bytes // (2 * workers.processes)

    _lock = threading.Lock()

    def table_bytes(self, statistic: KeyedStatistic) -> int:
        """Return how much of `task_bytes` one table may take."""
        has_text = any(dtypes.family(dtype) == "text" for dtype in statistic.key_types)
        return min(self.task_bytes, _MOST_TEXT_BYTES) if has_text else self.task_bytes

    def admits(self, nbytes: int) -> bool:
        """Return whether a finished table may stay in memory. If so, its bytes count as used."""
        with self._lock:
            beyond = max(nbytes - self._for_any_table, 0)
            if beyond <= self._left_here:
                self._left_here -= beyond
                return True
        return not self.scratch.is_visible()

    def merged(self, statistic: KeyedStatistic, states: Sequence[Any]) -> KeyedState | SpilledState:
        spilled = [state for state in states if isinstance(state, SpilledState)]
        held = [state for state in states if not isinstance(state, SpilledState)]
        room = self.table_bytes(statistic)
        if not spilled and sum(state.footprint for state in held) <= room:
            return held[0] if len(held) == 1 else statistic.merge(held)
        # The same keys often fill every state, so they are merged for as long as that fits.
        while len(held) > 1:
            if held[0].footprint + held[1].footprint > room:
                spilled.append(SpilledState.of(statistic, held.pop(0), self.scratch))
            else:
                held[:2] = [statistic.merge(held[:2])]
        if not spilled:
            return held[0]
        return SpilledState.joined(
            [*spilled, *(SpilledState.of(statistic, s, self.scratch) for s in held)]
        )
