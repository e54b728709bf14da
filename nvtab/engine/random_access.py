"""Partitions that a loader reads in this process, one at a time and in any order."""

from __future__ import annotations

import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from multiprocessing.context import get_spawning_popen
from typing import Any

from nvtab.backend import Backend, Batch, host_backend
from nvtab.engine.executors import Threads
from nvtab.engine.flow import Flow
from nvtab.engine.sources import SourceFlow
from nvtab.engine.tasks import Standalone
from nvtab.engine.workers import Workers
from nvtab.io.partitions import Capacity
from nvtab.io.scratch import Scratch
from nvtab.io.spill_file import SpilledPartition

# Ranks on unlike machines must cut the data alike, so the cut ignores the machine at hand.
_CAPACITY = Capacity(4, 4_000_000_000)
# Within a run, a partition is reached by decoding those before it.
_LONGEST_RUN = 16
# The folders that each spawned process reads, which stay for as long as its handle does.
_lent: weakref.WeakKeyDictionary[Any, list[Scratch]] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class RandomAccess(ABC):
    """A flow's partitions by number, for any thread. It can be pickled for use on this machine."""

    rows: Sequence[int]  # of each partition

    @staticmethod
    def of(
        flow: Flow,
        names: Sequence[str],
        workers: Workers,
        backend: Backend,
        ignores_widening: bool = False,
    ) -> RandomAccess:
        """`workers` do any counting or regrouping beforehand. `backend` is this process's."""
        workers = replace(workers, capacity=_CAPACITY._replace(ignores_widening=ignores_widening))
        with flow.job(workers) as job:
            partitions = flow.open(job, names)
            if partitions.held or max(map(len, partitions.runs(1))) > _LONGEST_RUN:
                return _in_files(job.executor.stream(job, partitions, workers.threads), backend)
        rows = flow.row_counts(workers)
        if isinstance(flow, SourceFlow):  # no op would use the codes, and a tensor holds values
            flow = flow.without_codes()
        with flow.job(replace(workers, executor=Threads(), backend=backend)) as job:
            partitions = flow.open(job, names)
            streams = [partitions.stream([index]) for index in range(partitions.count)]
            return _MadeSingly(rows, job.standalone(streams))

    @abstractmethod
    def read(self, index: int) -> Batch: ...


@dataclass(frozen=True)
class _MadeSingly(RandomAccess):
    tasks: Standalone

    def read(self, index: int) -> Batch:
        (batch,) = self.tasks.run(index)
        return batch


@dataclass(frozen=True)
class _InFiles(RandomAccess):
    """Partitions that cannot be made singly. Their files last for as long as `scratch` does."""

    files: Sequence[SpilledPartition]
    scratch: Scratch
    backend: Backend

    def read(self, index: int) -> Batch:
        return self.files[index].read(self.backend)

    def __deepcopy__(self, memo: Any) -> _InFiles:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Lend the files to a process that is being spawned. Any other pickle may outlive them."""
        if (child := get_spawning_popen()) is not None:
            _lent.setdefault(child, []).append(self.scratch)
            return _InFiles, (self.rows, self.files, self.scratch, self.backend)
        return _in_files, ([file.read(host_backend()) for file in self.files], self.backend)


def _in_files(batches: Iterable[Batch], backend: Backend) -> _InFiles:
    scratch = Scratch()
    try:
        files = [SpilledPartition.of(batch, *scratch.new_file()) for batch in batches]
    except BaseException:
        scratch.remove()
        raise
    return _InFiles([file.rows for file in files], files, scratch, backend)
