"""The way that served rows take: through stacks of alike columns, and then through a program."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from nvtab.backend import ArrayColumn, Batch, Column, host_backend
from nvtab.engine import with_positions
from nvtab.graph.bound import FindRows
from nvtab.graph.bound.stacks import Lane, Stack, lanes_of, only_input
from nvtab.graph.program import Instruction, Program, Recall
from nvtab.schema import Schema
from nvtab.workflow.fields import Field

Pick = Callable[[Mapping[str, Any]], Sequence[Any]]


class Made(NamedTuple):
    """The outputs. Those of stacks are the rows of matrices, and the `rest` have the `schema`."""

    matrices: list[tuple[Sequence[str], np.ndarray]]
    rest: Batch
    schema: Schema


class Rows(Protocol):
    count: int

    def columns(self, fields: Mapping[str, Field]) -> dict[str, Column]: ...

    def stacked(self, pick: Pick, dtype: pa.DataType) -> Column | None:
        """Return the picked fields end to end, if the type holds their values as they are."""


@dataclass(frozen=True, slots=True)
class _Stacked:
    """A stack, what it reads, the outputs in its first rows, and the rows that others read."""

    stack: Stack
    pick: Pick
    reads: pa.DataType
    names: Sequence[str]
    handed_on: Mapping[str, int]


class Route:
    """Runs served rows through stacks of alike columns, and then through the rest of a program.

    Without `stacks`, the program does everything, and takes any value that its fields do.
    """

    def __init__(
        self,
        program: Program,
        schema: Schema,
        fields: Mapping[str, Field],
        is_numbered: bool,
        stacks: bool,
    ) -> None:
        types = {name: f.plain_type for name, f in fields.items() if stacks and f.plain_type}
        lanes, left = take_out_lanes(program, types)
        given = {lane.output: lane.gives for lane in lanes}
        # An output that a lane gives in its final type need not go through the program.
        final = {
            program.outputs[c.name]: c.name
            for c in schema
            if given.get(program.outputs[c.name]) == c.arrow_type and not c._extension
        }
        outputs = {name: slot for name, slot in program.outputs.items() if final.get(slot) != name}
        read = {*outputs.values(), *(slot for each in left for slot in each.reads.values())}
        inputs = [slot for slot in (*program.inputs, *given) if slot in read]
        self._program = replace(program, inputs=inputs, instructions=left, outputs=outputs)
        self._schema = schema.select_by_name(outputs)
        self._fields = {name: field for name, field in fields.items() if name in read}
        self._is_numbered, self._has_work = is_numbered, bool(left or outputs)
        alike: dict[Any, list[Lane]] = {}
        for lane in sorted(lanes, key=lambda lane: lane.output not in final):
            alike.setdefault((lane.stack, lane.reads, lane.gives), []).append(lane)
        self._stacks = [
            _Stacked(
                group[0].stack(group),
                _picker([lane.input for lane in group]),
                group[0].reads,
                [final[lane.output] for lane in group if lane.output in final],
                {lane.output: row for row, lane in enumerate(group) if lane.output in read},
            )
            for group in alike.values()
        ]

    def run(self, rows: Rows, recall: Recall | None) -> Made | None:
        """Return None if a stack cannot take its values, before anything has run or warned."""
        inputs = []
        for each in self._stacks:
            if (column := rows.stacked(each.pick, each.reads)) is None:
                return None
            inputs.append((each, column))
        count, matrices = rows.count, []
        columns = rows.columns(self._fields) if self._fields else {}
        for each, column in inputs:
            matrix = each.stack.apply(column, count)
            matrices.append((each.names, matrix[: len(each.names)]))
            for slot, row in each.handed_on.items():
                columns[slot] = ArrayColumn(matrix[row])
        batch = Batch(columns, count, host_backend())
        if self._has_work:
            batch = with_positions(batch, 0) if self._is_numbered else batch
            batch = self._program.run(batch, recall=recall)
        return Made(matrices, batch, self._schema)


def take_out_lanes(
    program: Program, types: Mapping[str, pa.DataType]
) -> tuple[list[Lane], list[Instruction]]:
    """Return the lanes that read the inputs in `types`, by their slots, and what is left to run.

    This is for a few rows on the host. Lanes run first, and what is left may read their outputs.
    """
    written = {slot for each in program.instructions for slot in each.writes.values()}
    lanes, left = list[Lane](), list[Instruction]()
    for each in program.instructions:
        name, own = only_input(each.bound), []
        if name and (slot := each.reads[name]) in types and slot not in written:
            own = [e for e in lanes_of(each.bound, name, types[slot]) if e.output in each.writes]
            lanes += (replace(lane, input=slot, output=each.writes[lane.output]) for lane in own)
        if not own:
            left.append(each)
    read = {slot for each in left for slot in each.reads.values()}
    is_spare = [type(e.bound) is FindRows and read.isdisjoint(e.writes.values()) for e in left]
    return lanes, [each for each, spare in zip(left, is_spare, strict=True) if not spare]


def _picker(names: Sequence[str]) -> Pick:
    first = names[0]
    return itemgetter(*names) if len(names) > 1 else lambda fields: (fields[first],)
