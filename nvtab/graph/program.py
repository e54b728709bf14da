"""A list of steps that is ready to run on one partition."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NoReturn

from nvtab.backend import ArrayColumn, Batch, Column
from nvtab.errors import ColumnError
from nvtab.graph.op import Op
from nvtab.graph.step import Step

# The rows just before and just after a partition, for each instruction that looks at neighbours.
Halos = Mapping[int, tuple[Batch, Batch]]


@dataclass(frozen=True)
class Instruction:
    number: int
    label: str
    op: Op
    step: Step
    reads: Mapping[str, str]  # the op's name for a column, to its slot
    writes: Mapping[str, str]
    feed: Program | None = None  # makes `reads` alone, for an op that looks at neighbours

    def run(self, batch: Batch, slots: dict[str, Column]) -> Batch:
        """Put the outputs in their slots, and return a batch that has their rows."""
        try:
            made = self.op.apply(self.step, batch)
            rows = made if type(made) is Batch and self.op.changes_rows else batch
            for name, slot in self.writes.items():
                column = slots[slot] = made[name]
                if len(column.values if type(column) is ArrayColumn else column) != rows.num_rows:
                    raise ColumnError(f"it made {len(column)} rows from {rows.num_rows}.")
        except Exception as error:
            _blame(error, self.label, batch.origin)
        return rows

    def run_between(
        self, halo: tuple[Batch, Batch], batch: Batch, slots: dict[str, Column]
    ) -> None:
        before, after = (rows.on(batch.backend) for rows in halo)
        wide = Batch.concat([before, replace(batch, positions=None), after])
        self.run(replace(wide, origin=batch.origin), slots)
        start, stop = before.num_rows, before.num_rows + batch.num_rows
        for slot in self.writes.values():
            slots[slot] = batch.backend.slice(slots[slot], start, stop)


@dataclass(frozen=True)
class Program:
    inputs: Sequence[str]
    instructions: Sequence[Instruction]
    outputs: Mapping[str, str]  # name to slot

    def __sizeof__(self) -> int:
        return sum(sys.getsizeof(s) for each in self.instructions for s in each.step.stats.values())

    @property
    def changes_rows(self) -> bool:
        return any(each.op.changes_rows for each in self.instructions)

    @property
    def uses_positions(self) -> bool:
        return any(each.op.uses_positions(each.step) for each in self.instructions)

    def run(self, batch: Batch, halos: Halos | None = None) -> Batch:
        slots: dict[str, Column] = {name: batch[name] for name in self.inputs}
        for instruction, sources, spent in self._routine:
            reads = {}
            for name, slot in sources:
                reads[name] = slots[slot]
            batch = Batch(reads, batch.num_rows, batch.backend, batch.positions, batch.origin)
            if halos and instruction.number in halos:
                instruction.run_between(halos[instruction.number], batch, slots)
            else:
                batch = instruction.run(batch, slots)
            for slot in spent:
                del slots[slot]
        return batch.with_columns({name: slots[slot] for name, slot in self.outputs.items()})

    @cached_property
    def _routine(self) -> list[tuple[Instruction, list[tuple[str, str]], list[str]]]:
        """With each instruction, what it reads, and the slots that it is the last to read.

        Freeing those keeps memory warm.
        """
        needed, routine = set(self.outputs.values()), []
        for each in reversed(self.instructions):
            spent = list(set(each.reads.values()) - needed)
            routine.append((each, list(each.reads.items()), spent))
            needed.update(spent)
        return routine[::-1]

    def stages(self) -> list[Program]:
        """The program, cut before each op that needs rows from other partitions brought to it."""
        stages, inputs, start = [], self.inputs, 0
        for index, instruction in enumerate(self.instructions):
            if instruction.op.regroups_by:
                carried = {slot: slot for slot in instruction.reads.values()}
                stages.append(Program(inputs, self.instructions[start:index], carried))
                inputs, start = list(carried), index
        return [*stages, Program(inputs, self.instructions[start:], self.outputs)]


def _blame(error: Exception, label: str, origin: str) -> NoReturn:
    where = f"{label} ({origin})" if origin else label
    if isinstance(error, ColumnError):
        raise ColumnError(f"{where}: {error}") from error.__cause__
    error.add_note(f"This came from {where}.")
    raise error


@contextmanager
def blaming(label: str, origin: str = "") -> Iterator[None]:
    """Name the op, its columns and the file in any error."""
    try:
        yield
    except Exception as error:
        _blame(error, label, origin)
