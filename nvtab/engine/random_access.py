"""Partitions that a loader reads in this process, one at a time and in any order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nvtab.backend import Backend, Batch
from nvtab.engine import resources
from nvtab.engine.executors import Threads
from nvtab.engine.flow import Flow
from nvtab.engine.job import Job
from nvtab.engine.partitions import Partitions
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


@dataclass(frozen=True)
class RandomAccess:
    """Safe from many threads at once, and can be sent to another process on this machine.

    `rows` holds each partition's length. `scratch` owns the files, if there are any.
    """

    rows: Sequence[int]
    tasks: Standalone
    scratch: Scratch | None = None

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
                return _through_files(job, partitions, backend)
        rows = flow.row_counts(workers)
        if isinstance(flow, SourceFlow):  # no op would use the codes, and a tensor holds values
            flow = flow.without_codes()
        with flow.job(replace(workers, executor=Threads(), backend=backend)) as job:
            return RandomAccess(rows, _singly(job, flow.open(job, names)))

    def read(self, index: int) -> Batch:
        (batch,) = self.tasks.run(index)
        return batch


def _singly(job: Job, partitions: Partitions) -> Standalone:
    return job.standalone([partitions.stream([index]) for index in range(partitions.count)])


def _through_files(job: Job, partitions: Partitions, backend: Backend) -> RandomAccess:
    """Make the partitions once and keep them in temporary files, as they cannot be made singly."""
    scratch = Scratch(None, resources.temporary_directory())
    try:
        batches = job.executor.stream(job, partitions, job.workers.threads)
        files = [SpilledPartition.of(batch, *scratch.new_file()) for batch in batches]
    except BaseException:
        scratch.remove()
        raise
    tasks = _singly(job, Partitions.of_files(files, backend))
    return RandomAccess([file.rows for file in files], tasks, scratch)
