"""A list of steps that is ready to run on one partition."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NoReturn

from nvtab.backend import Batch, Column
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

    def run(self, batch: Batch, halo: tuple[Batch, Batch] | None) -> Batch:
        if halo is not None:
            halo = halo[0].on(batch.backend), halo[1].on(batch.backend)
            start, bare = halo[0].num_rows, replace(batch, positions=None)
            wide = self.run(
                replace(Batch.concat([halo[0], bare, halo[1]]), origin=batch.origin), None
            )
            return batch.with_columns(wide.slice(start, start + batch.num_rows).columns)
        try:
            made = self.op.apply(self.step, batch)
            rows = made if self.op.changes_rows and isinstance(made, Batch) else batch
            columns = {slot: made[name] for name, slot in self.writes.items()}
            for column in columns.values():
                if len(column) != rows.num_rows:
                    raise ColumnError(f"it made {len(column)} rows from {rows.num_rows}.")
        except Exception as error:
            _blame(error, self.label, batch.origin)
        return rows.with_columns(columns)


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
        for instruction, spent in zip(self.instructions, self._spent, strict=True):
            reads = {name: slots[slot] for name, slot in instruction.reads.items()}
            halo = halos.get(instruction.number) if halos else None
            batch = instruction.run(batch.with_columns(reads), halo)
            slots.update(batch.columns)
            for slot in spent:
                del slots[slot]
        return batch.with_columns({name: slots[slot] for name, slot in self.outputs.items()})

    @cached_property
    def _spent(self) -> list[set[str]]:
        """The slots that each instruction is the last to read. Freeing them keeps memory warm."""
        needed, spent = set(self.outputs.values()), []
        for instruction in reversed(self.instructions):
            spent.append(set(instruction.reads.values()) - needed)
            needed |= spent[-1]
        return spent[::-1]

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
