"""Bound steps in order, ready to run on one partition. This is the only evaluator."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from nvtab.backend import ArrayColumn, Batch, Column
from nvtab.errors import ColumnError, GraphError
from nvtab.graph.blame import Label, blame
from nvtab.graph.bound import Bound
from nvtab.graph.resolve import StepKey
from nvtab.graph.rows import RowNeeds
from nvtab.graph.windows import Windows
from nvtab.pickling import SafeToSend

# The rows just before a partition, and those just after it.
Halo = tuple[Batch, Batch]
# Gives the outputs of rows that look back into a serving state, and not at one another.
Recall = Callable[[Windows, Batch], Mapping[str, Column]]


@dataclass(frozen=True)
class Instruction:
    """A bound record, and the slots that its columns lie in, by its own names for them."""

    bound: Bound
    reads: Mapping[str, str]
    writes: Mapping[str, str]
    label: Label
    row_needs: RowNeeds = RowNeeds()  # noqa: RUF009 (it is frozen)
    key: StepKey | None = None

    def run(self, batch: Batch, slots: dict[str, Column]) -> Batch:
        """Put the outputs in their slots, and return a batch that has their rows."""
        try:
            made = self.bound.apply(batch)
            rows = made if type(made) is Batch and self.row_needs.changes_rows else batch
            for name, slot in self.writes.items():
                column = slots[slot] = made[name]
                if len(column.values if type(column) is ArrayColumn else column) != rows.num_rows:
                    raise ColumnError(f"it made {len(column)} rows from {rows.num_rows}.")
        except Exception as error:
            blame(error, self.label, batch.origin)
        return rows

    def run_within(self, halo: Halo, batch: Batch, slots: dict[str, Column]) -> Batch:
        """Do as `run`, but let the op see the rows around the batch as well."""
        before, after = (rows.select(batch).on(batch.backend) for rows in halo)
        if not before.num_rows and not after.num_rows:
            return self.run(batch, slots)
        if self.row_needs.changes_rows:
            raise GraphError(
                f"{self.label} cannot both change rows and see neighbours in other partitions. "
                "Declare regroups_by instead of neighbours."
            )
        parts = [before, batch, after]
        if not self.row_needs.uses_positions:
            parts = [replace(part, positions=None) for part in parts]
        self.run(replace(Batch.concat(parts), origin=batch.origin), slots)
        start, stop = before.num_rows, before.num_rows + batch.num_rows
        for slot in self.writes.values():
            slots[slot] = batch.backend.slice(slots[slot], start, stop)
        return batch


@dataclass(frozen=True)
class Program(SafeToSend):
    """`inputs` are the slots that a batch fills, and `outputs` maps each name to its slot."""

    inputs: Sequence[str]
    instructions: Sequence[Instruction]
    outputs: Mapping[str, str]
    fitted_bytes: int = 0

    def __sizeof__(self) -> int:  # Dask decides from this what to spill
        return self.fitted_bytes

    def run(
        self,
        batch: Batch,
        halos: Mapping[StepKey, Halo] | None = None,
        recall: Recall | None = None,
    ) -> Batch:
        slots: dict[str, Column] = {name: batch[name] for name in self.inputs}
        for instruction, sources, spent in self._with_slots:
            reads = {}
            for name, slot in sources:
                reads[name] = slots[slot]
            batch = Batch(reads, batch.num_rows, batch.backend, batch.positions, batch.origin)
            bound = instruction.bound
            if type(bound) is Windows:  # it knows its slots, and names its own steps in errors
                slots.update(bound.apply(batch) if recall is None else recall(bound, batch))
            elif halos and instruction.key and instruction.key in halos:
                batch = instruction.run_within(halos[instruction.key], batch, slots)
            else:
                batch = instruction.run(batch, slots)
            for slot in spent:
                del slots[slot]
        return batch.with_columns({name: slots[slot] for name, slot in self.outputs.items()})

    @cached_property
    def _with_slots(self) -> list[tuple[Instruction, list[tuple[str, str]], list[str]]]:
        """Each instruction with what it reads, and with the slots that it is the last to read.

        Freeing those at once lets the next column reuse memory that is still in the cache.
        """
        needed, found = set(self.outputs.values()), []
        for each in reversed(self.instructions):
            spent = list(set(each.reads.values()) - needed)
            found.append((each, list(each.reads.items()), spent))
            needed.update(spent)
        return found[::-1]
