"""The records that look back along the same keys and time, as one record with one sort."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from nvtab.backend import ArrayColumn, Batch, Column, ticks
from nvtab.errors import GraphError
from nvtab.graph.binding import records_to_run
from nvtab.graph.blame import Label, blaming
from nvtab.graph.bound import Bound, Window
from nvtab.graph.plan import NeededStep
from nvtab.graph.resolve import StepKey
from nvtab.stats.events import Events, Questions, Timeline


@dataclass(frozen=True)
class Member:
    """A step's record, and the slots of its columns. `identity` is the same in every plan."""

    window: Window
    reads: Mapping[str, str]
    writes: Mapping[str, str]
    label: Label
    identity: tuple[StepKey, str]

    def answers(self, events: Events, questions: Questions) -> dict[str, Column]:
        with blaming(self.label):
            made = self.window.answers(events, questions)
        return {slot: made[name] for name, slot in self.writes.items()}


@dataclass(frozen=True)
class Windows(Bound):
    """Runs the records that share keys and a time, with one sort. It names columns by slot."""

    keys: tuple[str, ...]
    time: str
    members: Sequence[Member]

    @staticmethod
    def of(steps: Iterable[NeededStep]) -> list[Windows]:
        """Bind steps of which none reads what another makes."""
        alike: dict[tuple[str, ...], list[Member]] = {}
        for each in steps:
            alike.setdefault(timeline_slots(each), []).extend(_members(each))
        return [Windows(slots[:-1], slots[-1], members) for slots, members in alike.items()]

    @cached_property
    def inputs(self) -> Sequence[str]:
        reads = (slot for each in self.members for slot in each.reads.values())
        return list(dict.fromkeys([*self.keys, self.time, *reads]))

    @property
    def outputs(self) -> Sequence[str]:
        return [slot for each in self.members for slot in each.writes.values()]

    @property
    def edges(self) -> list[int]:
        return sorted({edge for each in self.members for edge in each.window.edges})

    @property
    def label(self) -> Label:
        """That of the first step, which stands for all."""
        return self.members[0].label

    def _label_of(self, names: Sequence[str]) -> Label:
        return replace(self.label, text=f"{', '.join(map(repr, names))}, for {self.label}")

    @cached_property
    def _time_label(self) -> Label:
        return self._label_of([self.members[0].window.time])

    @property
    def tick_type(self) -> pa.DataType:
        return self.members[0].window.tick_type

    def keys_of(self, batch: Batch) -> list[Column]:
        return [batch[slot] for slot in self.keys]

    def times_of(self, batch: Batch) -> ArrayColumn:
        with blaming(self._time_label, batch.origin):
            return ticks.to_ticks(batch[self.time], self.tick_type, batch.backend)

    def timeline(self, batch: Batch, key_types: Sequence[pa.DataType] = ()) -> Timeline:
        times = self.times_of(batch)
        with blaming(self._label_of(self.members[0].window.keys), batch.origin):
            return Timeline.of(self.keys_of(batch), times, batch.backend, key_types)

    def rows(self, timeline: Timeline, batch: Batch) -> Events:
        """Return the batch's rows in the timeline's order, with all that the members read."""
        slots = (each.reads[name] for each in self.members for name in each.window.inputs)
        return timeline.events(batch.select(slots))

    def events(self, rows: Events) -> Iterator[tuple[Member, Events]]:
        """Yield each member with what it keeps of the rows."""
        for each in self.members:
            own = {name: rows.columns[each.reads[name]] for name in each.window.inputs}
            with blaming(each.label):
                events = each.window.events(rows.with_columns(own))
            yield each, events

    def answers(self, timeline: Timeline, batch: Batch) -> dict[str, Column]:
        """Return the outputs in the timeline's order, if the batch has all its keys' rows."""
        made: dict[str, Column] = {}
        for member, events in self.events(self.rows(timeline, batch)):
            made |= member.answers(events, timeline.questions)
        return made

    def apply(self, batch: Batch) -> Mapping[str, Column]:
        timeline = self.timeline(batch)
        return timeline.restored(self.answers(timeline, batch))


def timeline_slots(needed: NeededStep) -> tuple[str, ...]:
    """Return the slots of the keys by which a step looks back, and last that of the time."""
    return tuple(needed.reads[name].slot for name in needed.planned.row_needs.timeline)


def _members(needed: NeededStep) -> Iterator[Member]:
    planned, reads = needed.planned, {name: ref.slot for name, ref in needed.reads.items()}
    for record in records_to_run(planned.op, planned.step_for(needed.writes)):
        if not isinstance(record, Window):
            raise GraphError(
                f"{planned.label} looks into a key's past, so a subclass cannot replace its apply. "
                "Put a LambdaOp after it, or write an op with regroups_by."
            )
        names = record.outputs
        if writes := {name: needed.writes[name].slot for name in names if name in needed.writes}:
            yield Member(record, reads, writes, planned.label, (planned.key, names[0]))
