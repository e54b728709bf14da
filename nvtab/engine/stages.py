"""Adding the stages of a pipeline to a job, and gathering the edges that some of them need."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from nvtab.backend import Batch
from nvtab.engine.flow import Flow
from nvtab.engine.job import Job
from nvtab.engine.look_back import look_back
from nvtab.engine.partitions import Partitions
from nvtab.engine.shuffle import places
from nvtab.engine.shuffle.routing import route_by_keys, shuffle
from nvtab.engine.task_warnings import TaskWarnings
from nvtab.engine.tasks import List, TaskRef
from nvtab.graph.passes import EdgePass
from nvtab.graph.pipeline import LookBack, Map, Pipeline, Regroup, RestoreOrder
from nvtab.graph.program import Halo, Program
from nvtab.graph.resolve import StepKey
from nvtab.stats.sharded import ShardedTable
from nvtab.stats.table import tables_in

# For each step that sees neighbours, the result of the edge pass that has its halos.
Edges = Mapping[StepKey, TaskRef]


def open_pipeline(job: Job, flow: Flow, pipeline: Pipeline, edges: Edges) -> Partitions:
    """Return the partitions that come out of a pipeline when the flow's go in."""
    partitions = (flow.open_numbered if pipeline.is_numbered else flow.open)(job, pipeline.inputs)
    original_lengths = None
    for stage in pipeline.stages:
        match stage:
            case Map():
                partitions = _mapped(job, partitions, stage, edges)
            case Regroup(keys, is_undone_later):
                original_lengths = partitions.rows
                if is_undone_later:
                    partitions = partitions.map(places.with_places, each=range(partitions.count))
                partitions = shuffle(job, partitions, partial(route_by_keys, keys))
            case RestoreOrder():
                returned = places.sent_back(job, partitions).map(places.in_original_order)
                partitions = replace(returned, rows=original_lengths)
            case LookBack():
                partitions = look_back(job, partitions, stage)
    return partitions


def _mapped(job: Job, partitions: Partitions, stage: Map, edges: Edges) -> Partitions:
    steps = [each.planned for each in stage.steps]
    for planned in steps:
        if isinstance(planned.step.warn, TaskWarnings):
            job.warnings.add(planned.step.warn)
        for table in tables_in({"op": vars(planned.op), "fitted": dict(planned.step.stats)}):
            if isinstance(table, ShardedTable) and table.shards:
                job.require_visible("a large fitted table", table.fs, table.shards[0].path)
    keys = [planned.key for planned in steps if planned.row_needs.sees_neighbours]
    program, halos = job.share("workflow", stage.program()), List(*(edges[key] for key in keys))
    return partitions.map(
        _run, program, keys, halos, each=range(partitions.count), same_rows=not stage.changes_rows
    )


def _run(
    batch: Batch,
    program: Program,
    keys: Sequence[StepKey],
    halos: Sequence[Mapping[StepKey, Sequence[Halo]]],
    index: int,
) -> Batch:
    own = {key: by_step[key][index] for key, by_step in zip(keys, halos, strict=True)}
    return program.run(batch, own)


@dataclass(frozen=True)
class _Reach:
    """The columns that a step reads, by its names for them, and how many rows around a row."""

    key: StepKey
    slots: Mapping[str, str]
    before: int
    after: int


def add_edges(job: Job, flow: Flow, each: EdgePass, edges: Edges) -> TaskRef:
    """Add the tasks of an edge pass. The last gives every partition's halo, by step."""
    reaches = [
        _Reach(
            step.planned.key,
            {name: ref.slot for name, ref in step.reads.items()},
            *step.planned.row_needs.neighbours,
        )
        for step in each.steps
    ]
    ends = open_pipeline(job, flow, each.pipeline, edges).map(_ends, reaches)
    return job.add("halos", _halos_by_step, ends.gathered(job, "edges"), reaches)


def _ends(batch: Batch, reaches: Sequence[_Reach]) -> list[tuple[Batch, Batch]]:
    """Return the first and the last rows that each step must see from other partitions."""
    rows, ends = batch.backend.xp.arange(batch.num_rows), []
    for reach in reaches:
        columns = {name: batch[slot] for name, slot in reach.slots.items()}
        own = replace(batch, columns=columns, origin="")
        # Taken, not sliced: a slice would keep the whole partition alive.
        last = rows[max(batch.num_rows - reach.before, 0) :]
        ends.append((own.take(rows[: reach.after]), own.take(last)))
    return ends


def _halos_by_step(
    ends: Sequence[Sequence[tuple[Batch, Batch]]], reaches: Sequence[_Reach]
) -> dict[StepKey, list[Halo]]:
    by_step = zip(reaches, zip(*ends, strict=True), strict=True)
    return {reach.key: _halos(own, reach) for reach, own in by_step}


def _halos(ends: Sequence[tuple[Batch, Batch]], reach: _Reach) -> list[Halo]:
    """Return each partition's halo. Rows are handed on past partitions shorter than the reach."""
    nothing = ends[0][0].slice(0, 0)
    behind, ahead = [nothing], [nothing]
    for _, last in ends[:-1]:
        rows = Batch.concat([behind[-1], last])
        behind.append(rows.slice(max(rows.num_rows - reach.before, 0), rows.num_rows))
    for first, _ in reversed(ends[1:]):
        ahead.append(Batch.concat([first, ahead[-1]]).slice(0, reach.after))
    return list(zip(behind, reversed(ahead), strict=True))
