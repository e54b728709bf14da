"""Running a program over every partition of a flow."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from nvtab.backend import Batch
from nvtab.engine.exchange import exchange, route_by_keys
from nvtab.engine.flow import DerivedFlow, Flow, Parts, for_each_part
from nvtab.engine.job import Job
from nvtab.engine.notices import Notices
from nvtab.graph.program import Instruction, Program
from nvtab.schema import Schema
from nvtab.stats.sharded import ShardedTable
from nvtab.stats.table import tables_in

Halo = tuple[Batch, Batch]


class CastFlow(DerivedFlow):
    def __init__(self, parent: Flow, types: Mapping[str, pa.DataType]) -> None:
        super().__init__(parent)
        self._types = types

    @property
    def schema(self) -> Schema:
        return retyped(self.parent.schema, self._types)

    def fingerprint(self) -> str | None:
        return self.parent.fingerprint()

    def open(self, job: Job, names: Sequence[str]) -> Parts:
        return self.parent.open(job, names).map(Batch.conform, self.schema.select_by_name(names))


def retyped(schema: Schema, types: Mapping[str, pa.DataType]) -> Schema:
    return Schema(c._with_type(types[c.name]) if c.name in types else c for c in schema)


class ProgramFlow(DerivedFlow):
    """A flow after a workflow. `program_for` gives the program for some of its columns."""

    def __init__(
        self,
        parent: Flow,
        program_for: Callable[[Sequence[str]], Program],
        schema: Schema,
        notices: Notices,
        scratch_url: Any,
    ) -> None:
        super().__init__(parent)
        self._program_for = program_for
        self._schema = schema
        self._notices = notices
        self._scratch_url = scratch_url
        self.columnar = parent.columnar and not program_for([]).changes_rows

    @property
    def schema(self) -> Schema:
        return self._schema

    def open(self, job: Job, names: Sequence[str]) -> Parts:
        job.notices.add(self._notices)
        job.scratch_url = job.scratch_url or self._scratch_url
        parts = open_program(job, self.parent, self._program_for(names))
        return parts.map(_finish, self._schema.select_by_name(names))


def _finish(batch: Batch, schema: Schema) -> Batch:
    return Batch(batch.conform(schema).columns, batch.num_rows, batch.backend, None, batch.origin)


def open_program(job: Job, flow: Flow, program: Program, numbered: bool = False) -> Parts:
    for table in (t for each in program.instructions for t in tables_in(dict(each.step.stats))):
        if isinstance(table, ShardedTable):
            job.require_visible(table.fs, table.shards[0].path, "a large fitted table")
    numbered = numbered or program.uses_positions
    parts = (flow.open_numbered if numbered else flow.open)(job, program.inputs)
    for index, stage in enumerate(program.stages()):
        if index:
            first = stage.instructions[0]
            keys = [first.reads[name] for name in first.op.regroups_by]
            parts = exchange(job, parts, partial(route_by_keys, keys))
        looking = [each for each in stage.instructions if each.feed and parts.count > 1]
        halos = {each.number: _halos(job, flow, each) for each in looking}
        by_part = [
            {number: found[i] for number, found in halos.items()} for i in range(parts.count)
        ]
        shared = job.share("workflow", stage)
        parts = parts.map(_run, shared, each=by_part, same_rows=not stage.changes_rows)
    return parts


def _run(batch: Batch, program: Program, halos: Mapping[int, Halo]) -> Batch:
    return program.run(batch, halos)


def _halos(job: Job, flow: Flow, instruction: Instruction) -> list[Halo]:
    """The rows around each partition. They take a small pass of their own, on few columns."""
    assert instruction.feed is not None
    before, after = instruction.op.neighbours
    with job.another() as edge_job:
        parts = open_program(edge_job, flow, instruction.feed)
        edges = for_each_part(edge_job, "Edges", parts, _edges, before, after)
    nothing = edges[0][0].slice(0, 0)
    behind, ahead = [nothing], [nothing]
    # A partition may be shorter than the reach, so rows are handed along.
    for _, tail in edges[:-1]:
        behind.append(_tail(Batch.concat([behind[-1], tail]), before))
    for head, _ in reversed(edges[1:]):
        ahead.append(Batch.concat([head, ahead[-1]]).slice(0, after))
    return list(zip(behind, reversed(ahead), strict=True))


def _tail(batch: Batch, count: int) -> Batch:
    return batch.slice(max(batch.num_rows - count, 0), batch.num_rows)


def _edges(batch: Batch, before: int, after: int) -> Halo:
    bare, rows = (
        Batch(batch.columns, batch.num_rows, batch.backend),
        batch.backend.xp.arange(batch.num_rows),
    )
    # Taken, not sliced: a slice would keep the whole partition alive.
    return bare.take(rows[:after]), bare.take(rows[max(len(rows) - before, 0) :])
