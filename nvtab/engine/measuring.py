"""One pass over the data for any number of statistics."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dask
from dask.task_spec import List, TaskRef

from nvtab.backend import Batch
from nvtab.engine import collecting
from nvtab.engine.flow import Flow, Parts, even_ranges
from nvtab.engine.job import Job
from nvtab.engine.programs import open_program
from nvtab.graph.plan import Measurement, Plan
from nvtab.graph.program import blaming
from nvtab.stats import FrameStatistic, SampleStatistic, Statistic

_MERGE_WIDTH = 8
# A longer run saves merges, but is more work to lose with a worker.
_LONGEST_RUN = 64


@dataclass(frozen=True)
class _Member:
    """A statistic within a scan."""

    statistic: Statistic
    slots: Mapping[str, str]
    label: str


def measure(job: Job, flow: Flow, plan: Plan, measurements: Sequence[Measurement]) -> list[Any]:
    """The result of each measurement. Equal ones are computed once."""
    distinct = {each.identity: each for each in measurements}
    results = {}
    for each in distinct.values():
        if not isinstance(each.request, Statistic):
            results[each.identity] = _measure_alone(job, flow, plan, each)
    mergeable = [each for each in distinct.values() if each.identity not in results]
    regroups = any(step.op.regroups_by for step in plan.steps)
    scans = plan.scans(mergeable, flow.columnar)
    threads = job.workers.threads
    run_count = threads if len(scans) == 1 or regroups else -(-2 * threads // max(len(scans), 1))
    finals = [ref for scan in scans for ref in _add_scan(job, flow, plan, scan, run_count)]
    identities = (each.identity for scan in scans for each in scan)
    results.update(zip(identities, job.run("Fitting", finals) if finals else [], strict=True))
    return [results[each.identity] for each in measurements]


def _add_scan(
    job: Job, flow: Flow, plan: Plan, scan: Sequence[Measurement], run_count: int
) -> list[TaskRef]:
    program = plan.program({r.slot: r for each in scan for r in each.refs.values()}, scan[0].rows)
    parts = open_program(job, flow, program, any(each.request.uses_positions for each in scan))
    members = [
        _Member(each.request, {name: ref.slot for name, ref in each.refs.items()}, each.label)
        for each in scan
        if isinstance(each.request, Statistic)
    ]
    shared = job.share("fit-statistics", members)
    runs = _runs(parts, run_count)
    scanned = [job.add("fit-scan", _scan, parts.stream(run), shared) for run in runs]
    finals = []
    for index in range(len(members)):
        states = [job.add("fit-pick", _pick, ref, index) for ref in scanned]
        while len(states) > _MERGE_WIDTH:
            groups = even_ranges(len(states), -(-len(states) // _MERGE_WIDTH))
            merged = (List(*states[group.start : group.stop]) for group in groups)
            states = [job.add("fit-merge", _merge, shared, index, each) for each in merged]
        finals.append(job.add("fit-finalize", _finalize, shared, index, List(*states)))
    return finals


def _runs(parts: Parts, wanted: int) -> list[range]:
    if parts.held:
        return even_ranges(parts.count, parts.count)
    needed = 1 if any(parts.follows) else -(-parts.count // _LONGEST_RUN)
    return even_ranges(parts.count, min(parts.count, wanted * -(-needed // wanted)))


def _scan(batches: Iterable[Batch], members: Sequence[_Member]) -> list[Any]:
    shared: dict[Any, Any] = {}
    scans = [member.statistic._scan(member.slots, shared) for member in members]
    for batch in batches:
        for member, scan in zip(members, scans, strict=True):
            with blaming(member.label, batch.origin):
                scan.add(batch.with_columns({n: batch[slot] for n, slot in member.slots.items()}))
        del batch  # free it before the next is made
    return [scan.state() for scan in scans]


def _pick(states: Sequence[Any], index: int) -> Any:
    return states[index]


def _merge(members: Sequence[_Member], index: int, states: Sequence[Any]) -> Any:
    member = members[index]
    with blaming(member.label):
        return states[0] if len(states) == 1 else member.statistic.merge(states)


def _finalize(members: Sequence[_Member], index: int, states: Sequence[Any]) -> Any:
    member, state = members[index], _merge(members, index, states)
    with blaming(member.label):
        return member.statistic.finalize(state)


def _measure_alone(outer: Job, flow: Flow, plan: Plan, each: Measurement) -> Any:
    with outer.another() as job:
        job.notices = outer.notices
        parts = open_program(job, flow, plan.program(each.refs, each.rows))
        request = each.request
        if isinstance(request, FrameStatistic):
            frame = collecting.to_dask_frame(job, parts, each.schema, flow.backend)
            with blaming(each.label), collecting.computing_on(job.workers):
                request = request.compute(frame, lambda lazy: dask.compute(lazy)[0])
        assert isinstance(request, SampleStatistic)
        for sample in collecting.samples(job, parts, collecting.SAMPLE_ROWS):
            with blaming(each.label, sample.origin):
                result, is_settled = request.measure(sample)
            if is_settled:
                break
        return result
