"""Decides which steps to run, which columns to read, and which statistics share a pass."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from nvtab.graph.nodes import Node
from nvtab.graph.program import Instruction, Program
from nvtab.graph.resolve import Fitted, PlannedStep, Ref, Resolver
from nvtab.schema import Schema
from nvtab.stats import Request


@dataclass(frozen=True)
class Measurement:
    """A request, and the columns that its names stand for."""

    request: Request
    refs: Mapping[str, Ref]
    rows: PlannedStep | None
    label: str
    earlier: Any = field(default=None, compare=False)  # a result to add the data to

    @staticmethod
    def of(planned: PlannedStep, request: Request) -> Measurement:
        refs = {name: planned.reads[name] for name in request.columns}
        return Measurement(request, refs, planned.rows, planned.label)

    @staticmethod
    def refs_of(planned: PlannedStep) -> list[Ref]:
        """The columns that a step's requests read."""
        return [planned.reads[name] for each in planned.requests.values() for name in each.columns]

    @property
    def identity(self) -> tuple[Request, tuple[str, ...]]:
        return self.request, tuple(ref.slot for ref in self.refs.values())

    @property
    def schema(self) -> Schema:
        return Schema(ref.schema for ref in self.refs.values())


class Plan:
    """A graph resolved for one input schema and one state of its fit.

    `absent` names input columns that the schema lists but the data at hand lacks. `removed`
    ones are absent too, and the outputs that need them are left out.
    """

    def __init__(
        self,
        output: Node,
        schema: Schema,
        fitted: Fitted,
        warn: Callable[[str], None],
        *,
        out_of_fold: bool = False,
        absent: Collection[str] = (),
        removed: Collection[str] = (),
    ) -> None:
        absent = [*absent, *removed]
        resolver = Resolver(schema, fitted, warn, out_of_fold)
        branch = resolver.resolve(output)
        self.source = resolver.source.columns
        self.outputs = branch.columns
        self.rows = branch.rows
        self.steps = resolver.steps
        self._lacking: dict[str, str] = {name: name for name in absent}
        for planned in self.steps if absent else ():
            for name, ref in planned.outputs.items():
                needs = (planned.reads[read] for read in planned.op.required(planned.step, [name]))
                if column := next(filter(None, map(self.lacks, needs)), None):
                    self._lacking[ref.slot] = column
        if removed:
            inputs = {name: self._required(ref) for name, ref in self.outputs.items()}
            self.outputs = {n: r for n, r in self.outputs.items() if not inputs[n] & set(removed)}

    def _required(self, ref: Ref) -> set[str]:
        return set(self.inputs_of([ref], None)) if self.lacks(ref) else set()

    def lacks(self, ref: Ref) -> str | None:
        """An absent input without which this column cannot be made."""
        return self._lacking.get(ref.slot)

    def program(self, outputs: Mapping[str, Ref], rows: PlannedStep | None) -> Program:
        """Just the steps and the input columns that these outputs need."""
        wanted, inputs = self._trace(outputs.values(), rows)
        instructions = [self._instruction(planned, names) for planned, names in wanted.items()]
        return Program(inputs, instructions, {name: ref.slot for name, ref in outputs.items()})

    def inputs_of(self, refs: Iterable[Ref], rows: PlannedStep | None) -> list[str]:
        """The input columns that making these takes."""
        return self._trace(refs, rows)[1]

    def steps_for(self, refs: Iterable[Ref], rows: PlannedStep | None) -> list[PlannedStep]:
        return list(self._trace(refs, rows)[0])

    def used(self) -> tuple[list[PlannedStep], list[str]]:
        """The steps and input columns that the outputs need, in the fit or after it."""
        wanted, inputs = self._trace(self.outputs.values(), self.rows, fitting=True)
        return list(wanted), inputs

    def passes(self, steps: Iterable[PlannedStep]) -> list[list[PlannedStep]]:
        """Steps to fit, by how many of the others they must wait for."""
        depths: dict[PlannedStep, int] = {}
        for planned in steps:
            above = self._trace(Measurement.refs_of(planned), planned.rows)[0]
            depths[planned] = max((depths[s] + 1 for s in above if s in depths), default=0)
        levels = range(max(depths.values(), default=-1) + 1)
        return [[planned for planned in depths if depths[planned] == level] for level in levels]

    def scans(self, measurements: Sequence[Measurement], columnar: bool) -> list[list[Measurement]]:
        """Split a pass into scans. In a columnar source, those share no input column."""
        scans: list[tuple[PlannedStep | None, set[str], list[Measurement]]] = []
        for each in measurements:
            columns, members = set(self.inputs_of(each.refs.values(), each.rows)), [each]
            for scan in [
                s for s in scans if s[0] is each.rows and (s[1] & columns or not columnar)
            ]:
                scans = [other for other in scans if other is not scan]
                columns, members = columns | scan[1], scan[2] + members
            scans.append((each.rows, columns, members))
        return [members for _, _, members in scans]

    def _trace(
        self, refs: Iterable[Ref], rows: PlannedStep | None, fitting: bool = False
    ) -> tuple[dict[PlannedStep, set[str]], list[str]]:
        wanted: dict[PlannedStep, set[str]] = {} if rows is None else {rows: set()}
        inputs: set[str] = set()

        def want(more: Iterable[Ref]) -> None:
            for ref in more:
                if ref.maker is None:
                    inputs.add(ref.slot)
                else:
                    wanted.setdefault(ref.maker, set()).add(ref.made_as)

        want(refs)
        for planned in reversed(self.steps):
            if planned in wanted:
                if planned.rows is not None:
                    wanted.setdefault(planned.rows, set())
                want(self._reads(planned, wanted[planned]).values())
                want(Measurement.refs_of(planned) if fitting else ())
        in_order = {planned: wanted[planned] for planned in self.steps if planned in wanted}
        return in_order, [name for name in self.source if name in inputs]

    def _reads(self, planned: PlannedStep, wanted: Collection[str]) -> dict[str, Ref]:
        required = set(planned.op.required(planned.step, wanted))
        return {
            name: ref
            for name, ref in planned.reads.items()
            if name in required or (planned.op._reads_all and not self.lacks(ref))
        }

    def _instruction(self, planned: PlannedStep, wanted: Collection[str]) -> Instruction:
        reads = self._reads(planned, wanted)
        writes = {name: ref for name, ref in planned.outputs.items() if name in wanted}
        return Instruction(
            planned.number,
            planned.label,
            planned.op,
            replace(planned.step, outputs=Schema(ref.schema for ref in writes.values())),
            {name: ref.slot for name, ref in reads.items()},
            {name: ref.slot for name, ref in writes.items()},
            self.program(reads, planned.rows) if any(planned.op.neighbours) else None,
        )
