"""The graph of a scan pass: scans of runs of partitions, and a tree that merges their states."""

from collections.abc import Sequence
from typing import Any

from nvtab.arithmetic import ceil_div, even_ranges
from nvtab.engine import large_tables, scan_tasks
from nvtab.engine.flow import Flow
from nvtab.engine.job import Job
from nvtab.engine.memory_budget import MemoryBudget, resident_bytes
from nvtab.engine.partitions import Partitions
from nvtab.engine.stages import Edges, open_pipeline
from nvtab.engine.tasks import TaskRef, tree
from nvtab.graph.passes import Measurement, ScanPass
from nvtab.graph.plan import Plan
from nvtab.stats import Statistic
from nvtab.stats.keyed import KeyedStatistic
from nvtab.stats.table import tables_in

# A longer run keeps its hash table in the cache and saves merges, but a lost worker loses more.
_LONGEST_RUN = 64


def run_scans(
    job: Job, flow: Flow, plan: Plan, each: ScanPass, edges: Edges
) -> dict[Measurement, Any]:
    """Return the result of each measurement. Equal ones are computed once."""
    by_scan = [list({m.identity: m for m in scan.measurements}.values()) for scan in each.scans]
    distinct = [measurement for measurements in by_scan for measurement in measurements]
    used = sum(resident_bytes(dict(planned.step.stats)) for planned in plan.steps)
    tables = sum(isinstance(measurement.request, KeyedStatistic) for measurement in distinct)
    budget = MemoryBudget(job.workers, job.scratch, used, tables)
    shared_budget = job.share("fit-budget", budget)
    tasks = job.workers.threads * job.executor.tasks_per_thread(len(by_scan))
    finals = []
    for scan, measurements in zip(each.scans, by_scan, strict=True):
        partitions = open_pipeline(job, flow, scan.pipeline, edges)
        runs = _runs(partitions, ceil_div(tasks, len(by_scan)))
        finals += _add_scan(job, partitions, runs, measurements, shared_budget)
    results = job.executor.run_for_tables(job, "Fitting", finals)
    results = large_tables.finish_spilled(job, distinct, results, budget)
    by_identity = {m.identity: result for m, result in zip(distinct, results, strict=True)}
    return {measurement: by_identity[measurement.identity] for measurement in each.measurements}


def _runs(partitions: Partitions, wanted: int) -> list[range]:
    """Return the partitions of each scan task: a multiple of `wanted` runs, if there are enough."""
    count = partitions.count
    if partitions.held:
        return even_ranges(count, count)
    needed = 1 if any(partitions.follows) else ceil_div(count, _LONGEST_RUN)
    return even_ranges(count, min(count, wanted * ceil_div(needed, wanted)))


def _add_scan(
    job: Job,
    partitions: Partitions,
    runs: Sequence[range],
    measurements: Sequence[Measurement],
    budget: TaskRef,
) -> list[TaskRef]:
    """Add the tasks of one scan, and return the one that finishes each of its statistics."""
    members = [
        scan_tasks.Member(each.request, each.slots, each.label)
        for each in measurements
        if isinstance(each.request, Statistic)
    ]
    shared = job.share("fit-statistics", members)
    streams = map(partitions.stream, runs)
    scanned = [job.add("fit-scan", scan_tasks.scan, each, shared, budget) for each in streams]

    def add_final(index: int) -> TaskRef:
        states = [job.add("fit-pick", scan_tasks.pick, ref, index) for ref in scanned]
        states += _add_earlier(job, measurements[index], shared, index)
        few = tree(
            states, lambda s: job.add("fit-merge", scan_tasks.merge, shared, index, s, budget)
        )
        return job.add("fit-finalize", scan_tasks.finalize, shared, index, few, budget)

    return list(map(add_final, range(len(members))))


def _add_earlier(job: Job, each: Measurement, members: TaskRef, index: int) -> list[TaskRef]:
    """Add the states behind an earlier result: one, or one for each piece of its tables."""
    if each.earlier is None:
        return []
    if not isinstance(each.request, KeyedStatistic):
        result = job.share("fit-earlier", each.earlier)
        return [job.add("fit-resume", scan_tasks.resume, members, index, result)]
    states, named = [], each.earlier if isinstance(each.earlier, dict) else {"": each.earlier}
    for name, table in ((name, table) for name, table in named.items() if tables_in(table)):
        shared, is_ranked = job.share("fit-earlier", table), name == "kept"
        arguments = (members, index, shared, is_ranked, job.workers.backend)
        states += [
            job.add("fit-resume", scan_tasks.resume_piece, *arguments, piece)
            for piece in range(table.piece_count)
        ]
    return states
