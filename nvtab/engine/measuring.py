"""One pass over the data for any number of statistics."""

from collections.abc import Sequence
from typing import Any

import dask
from dask.task_spec import List, TaskRef

from nvtab.backend import Backend, Batch
from nvtab.engine import collecting, scanning, sharding
from nvtab.engine.flow import Flow, Parts, even_ranges
from nvtab.engine.job import Job
from nvtab.engine.programs import open_program
from nvtab.engine.spilling import Room, Spilled
from nvtab.graph.plan import Measurement, Plan
from nvtab.graph.program import blaming
from nvtab.stats import FrameStatistic, SampleStatistic, Statistic, Table
from nvtab.stats.keyed import KeyedStatistic
from nvtab.stats.table import footprint, map_tables, tables_in

_MERGE_WIDTH = 8
# A longer run saves merges, but is more work to lose with a worker.
_LONGEST_RUN = 64


def measure(job: Job, flow: Flow, plan: Plan, measurements: Sequence[Measurement]) -> list[Any]:
    """The result of each measurement. Equal ones are computed once."""
    distinct = {each.identity: each for each in measurements}
    results = {}
    for each in distinct.values():
        if not isinstance(each.request, Statistic):
            results[each.identity] = _measure_alone(job, flow, plan, each)
    if mergeable := [each for each in distinct.values() if each.identity not in results]:
        results.update(_measure_together(job, flow, plan, mergeable))
    return [results[each.identity] for each in measurements]


def _measure_together(
    job: Job, flow: Flow, plan: Plan, measurements: Sequence[Measurement]
) -> dict[Any, Any]:
    used = sum(_resident_bytes(dict(planned.step.stats)) for planned in plan.steps)
    tables = sum(isinstance(each.request, KeyedStatistic) for each in measurements)
    room = Room(job.workers, job.scratch, used, tables)
    regroups = any(step.op.regroups_by for step in plan.steps)
    scans, threads = plan.scans(measurements, flow.columnar), job.workers.threads
    # A cluster gets spare tasks, for the workers that join it meanwhile.
    tasks = threads * (4 if job.workers.client else 1 if len(scans) == 1 else 2)
    run_count = threads if regroups else -(-tasks // len(scans))
    shared_room = job.share("fit-room", room)
    finals = [
        ref for scan in scans for ref in _add_scan(job, flow, plan, scan, run_count, shared_room)
    ]
    in_order = [each for scan in scans for each in scan]
    results = _finish_shards(job, in_order, job.run("Fitting", finals), room)
    return {each.identity: result for each, result in zip(in_order, results, strict=True)}


def _add_scan(
    job: Job, flow: Flow, plan: Plan, scan: Sequence[Measurement], run_count: int, room: TaskRef
) -> list[TaskRef]:
    program = plan.program({r.slot: r for each in scan for r in each.refs.values()}, scan[0].rows)
    parts = open_program(job, flow, program, any(each.request.uses_positions for each in scan))
    members = [
        scanning.Member(each.request, {n: ref.slot for n, ref in each.refs.items()}, each.label)
        for each in scan
        if isinstance(each.request, Statistic)
    ]
    shared, runs = job.share("fit-statistics", members), _runs(parts, run_count)
    scanned = [job.add("fit-scan", scanning.scan, parts.stream(r), shared, room) for r in runs]
    finals = []
    for index in range(len(members)):
        states = [job.add("fit-pick", scanning.pick, ref, index) for ref in scanned]
        states += _add_earlier(job, scan[index], shared, index)
        while len(states) > _MERGE_WIDTH:
            groups = even_ranges(len(states), -(-len(states) // _MERGE_WIDTH))
            lists = (List(*states[group.start : group.stop]) for group in groups)
            states = [job.add("fit-merge", scanning.merge, shared, index, s, room) for s in lists]
        finals.append(
            job.add("fit-finalize", scanning.finalize, shared, index, List(*states), room)
        )
    return finals


def _add_earlier(job: Job, each: Measurement, members: TaskRef, index: int) -> list[TaskRef]:
    """The states behind an earlier result: one, or one for each piece of its tables."""
    if each.earlier is None:
        return []
    if not isinstance(each.request, KeyedStatistic):
        result = job.share("fit-earlier", each.earlier)
        return [job.add("fit-resume", scanning.resume, members, index, result)]
    states, named = [], each.earlier if isinstance(each.earlier, dict) else {"": each.earlier}
    for name, table in ((n, t) for n, t in named.items() if tables_in(t)):
        where = (
            members,
            index,
            job.share("fit-earlier", table),
            name == "kept",
            job.workers.backend,
        )
        states += [
            job.add("fit-resume", scanning.resume_piece, *where, n)
            for n in range(table.piece_count)
        ]
    return states


def _runs(parts: Parts, wanted: int) -> list[range]:
    if parts.held:
        return even_ranges(parts.count, parts.count)
    needed = 1 if any(parts.follows) else -(-parts.count // _LONGEST_RUN)
    return even_ranges(parts.count, min(parts.count, wanted * -(-needed // wanted)))


def _finish_shards(
    job: Job, measurements: Sequence[Measurement], results: list[Any], room: Room
) -> list[Any]:
    """Finish the states that spilled. The smallest of their tables come to memory if they fit."""
    statistics: list[Any] = [each.request for each in measurements]
    spilled = {
        i: sharding.add_shards(job, statistics[i], measurements[i].label, state, room)
        for i, state in enumerate(results)
        if isinstance(state, Spilled)
    }
    if not spilled:
        return results
    done = iter(job.run("Merging", [ref for refs, _ in spilled.values() for ref in refs]))
    for i, (refs, folder) in spilled.items():
        results[i] = sharding.joined(statistics[i], [next(done) for _ in refs], folder)
    left, gathered = room.resident_bytes - sum(map(_resident_bytes, results)), {}
    for table in sorted((t for i in spilled for t in tables_in(results[i])), key=_footprint):
        if (left := left - _footprint(table)) >= 0:
            gathered[table] = table.gathered()
    return [map_tables(lambda table: gathered.get(table, table), result) for result in results]


def _footprint(table: Any) -> int:
    return footprint(len(table), table.nbytes, len(table.keys))


def _resident_bytes(result: Any) -> int:
    return sum(_footprint(table) for table in tables_in(result) if isinstance(table, Table))


def _measure_alone(outer: Job, flow: Flow, plan: Plan, each: Measurement) -> Any:
    with outer.another() as job:
        job.notices = outer.notices
        parts = open_program(job, flow, plan.program(each.refs, each.rows))
        request = each.request
        if isinstance(request, FrameStatistic):
            frame = collecting.to_dask_frame(job, parts, each.schema)
            with blaming(each.label), collecting.computing_on(job.workers):
                request = request.compute(frame, lambda lazy: dask.compute(lazy)[0])
        assert isinstance(request, SampleStatistic)
        for sample in collecting.samples(job, parts, collecting.SAMPLE_ROWS):
            with blaming(each.label, sample.origin):
                result, is_settled = _measure_sample(job, request, sample)
            if is_settled:
                break
        return result


def _measure_sample(job: Job, request: SampleStatistic, sample: Batch) -> tuple[Any, bool]:
    """A function written for cuDF must not be handed pandas, as by a client with no GPU."""
    if sample.backend is job.workers.backend:
        return request.measure(sample)
    task = job.add("sample", _measure_on, job.share("sample", request), sample, job.workers.backend)
    return job.run("Sampling", [task])[0]


def _measure_on(request: SampleStatistic, sample: Batch, backend: Backend) -> tuple[Any, bool]:
    return request.measure(sample.on(backend))
