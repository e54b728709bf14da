"""Records that give each row something of its key's earlier rows."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from nvtab.backend import Array, ArrayColumn, Backend, Batch, Column, coded, ticks
from nvtab.backend.as_uint64 import ordered_words
from nvtab.errors import ColumnError
from nvtab.graph.bound.base import Bound
from nvtab.stats.events import Events, Questions, Timeline

_SESSIONS_KEPT = 16
_FORGOTTEN = -(2**63)  # the start of a session that may go on from one that is no longer kept


@dataclass(frozen=True)
class Window(Bound):
    """A row at time t sees its key's events in [t - `reach`, t - `delay`).

    Both are in ticks, and no reach means no lower edge. The same three methods serve a whole
    table, a slice of a key that is too large for one partition, and the serving state.
    """

    keys: tuple[str, ...]
    time: str
    time_type: pa.DataType
    delay: int
    reach: int | None

    @property
    def inputs(self) -> Sequence[str]:
        """The columns that `events` reads."""
        return ()

    @property
    def edges(self) -> Sequence[int]:
        """The distances into the past across which events cannot be condensed together."""
        return (self.delay,)

    @property
    def events_seen(self) -> int:
        """How many of a key's condensed events matter, if no more can come between them."""
        return 1

    def events(self, rows: Events) -> Events:
        """Return what is kept of rows, which hold the inputs, for later rows to see."""
        return rows.with_columns({})

    def condensed(self, events: Events) -> Events:
        """Return fewer events that give the same answers, unless one of `edges` falls among them.

        That must still hold once other events are put between them.
        """
        return events.last(self.events_seen)

    @abstractmethod
    def answers(self, events: Events, questions: Questions) -> Mapping[str, Column]:
        """Return the outputs of the rows that ask."""

    @cached_property
    def tick_type(self) -> pa.DataType:
        return ticks.tick_type(self.time_type)

    def apply(self, batch: Batch) -> Mapping[str, Column]:
        times = ticks.to_ticks(batch[self.time], self.tick_type, batch.backend)
        timeline = Timeline.of([batch[name] for name in self.keys], times, batch.backend)
        events = self.events(timeline.events(batch.select(self.inputs)))
        return timeline.restored(self.answers(events, timeline.questions))

    def _latest(self, events: Events, questions: Questions) -> Array:
        """Return the latest event that each row sees, or -1."""
        places = questions.places(events, (self.delay, self.reach))
        return events.backend.xp.where(places[1] < places[0], places[0] - 1, -1)


@dataclass(frozen=True)
class _OneOutput(Window):
    output: str

    @property
    def outputs(self) -> Sequence[str]:
        return (self.output,)


@dataclass(frozen=True)
class LastValues(_OneOutput):
    """A list of the latest `length` values, oldest first."""

    input: str
    dtype: pa.DataType
    length: int

    @property
    def inputs(self) -> Sequence[str]:
        return (self.input,)

    @property
    def events_seen(self) -> int:
        return self.length

    def events(self, rows: Events) -> Events:
        return rows.with_columns({"value": values_of(rows, self.input, self.dtype)})

    def answers(self, events: Events, questions: Questions) -> Mapping[str, Column]:
        backend, places = events.backend, questions.places(events, (self.delay, self.reach))
        lengths = backend.xp.minimum(places[0] - places[1], self.length)
        lists = backend.lists_from(events.columns["value"], places[0] - lengths, lengths)
        return {self.output: lists}


@dataclass(frozen=True)
class LastKnown(_OneOutput):
    """The latest value that is not null."""

    input: str
    dtype: pa.DataType

    @property
    def inputs(self) -> Sequence[str]:
        return (self.input,)

    def events(self, rows: Events) -> Events:
        values = values_of(rows, self.input, self.dtype)
        return rows.with_columns({"value": values}).where(rows.backend.valid(values))

    def answers(self, events: Events, questions: Questions) -> Mapping[str, Column]:
        rows = self._latest(events, questions)
        return {self.output: events.backend.take(events.columns["value"], rows, missing=True)}


@dataclass(frozen=True)
class Elapsed(_OneOutput):
    """The seconds, or an integer time's own units, since the latest event."""

    def answers(self, events: Events, questions: Questions) -> Mapping[str, Column]:
        backend, rows = events.backend, self._latest(events, questions)
        pauses = _pauses(backend.gather(events.times, rows), questions.times.values)
        seconds = pauses.astype("float64") / ticks.ticks_per_second(self.tick_type)
        return {self.output: ArrayColumn(seconds, rows >= 0)}


@dataclass(frozen=True)
class SessionStart(_OneOutput):
    """The time since which no pause has been longer than `gap`.

    An event stands for the rows from its `start` to its time, among which there is no such pause.
    """

    gap: int

    def events(self, rows: Events) -> Events:
        return rows.with_columns({"start": ArrayColumn(rows.times)})

    def condensed(self, events: Events) -> Events:
        """Keep an event for each of the last sessions, as a late row may join any two of them."""
        starts, opens = self._sessions(events)
        xp = events.backend.xp
        sessions = events.with_columns({"start": ArrayColumn(starts)}).where(xp.roll(opens, -1))
        kept = sessions.last(_SESSIONS_KEPT)
        starts = kept.array("start").copy()
        starts[kept.offsets[:-1][xp.diff(sessions.offsets) > _SESSIONS_KEPT]] = _FORGOTTEN
        return kept.with_columns({"start": ArrayColumn(starts)})

    def answers(self, events: Events, questions: Questions) -> Mapping[str, Column]:
        backend, rows, now = events.backend, self._latest(events, questions), questions.times
        goes_on = (rows >= 0) & (
            _pauses(backend.gather(events.times, rows), now.values) <= self.gap
        )
        earlier = backend.gather(self._sessions(events)[0], rows)
        if (goes_on & (earlier == _FORGOTTEN)).any() and events.times.min() > _FORGOTTEN:
            raise ColumnError(
                f"late events have joined the key's last {_SESSIONS_KEPT} sessions, and the state "
                "has none before those. Make a new state from all the events."
            )
        starts = ArrayColumn(backend.xp.where(goes_on, earlier, now.values), now.valid)
        return {self.output: ticks.from_ticks(starts, self.time_type, backend)}

    def _sessions(self, events: Events) -> tuple[Array, Array]:
        """Return when each event's session started, and whether the event is its first."""
        backend, xp, times = events.backend, events.backend.xp, events.times
        starts = _earliest_from_here(events.array("start"), events, backend)
        opens = xp.ones(len(times) + 1, bool)
        opens[1:-1] = (starts[1:] > times[:-1]) & (_pauses(times[:-1], starts[1:]) > self.gap)
        opens[events.offsets] = True
        opens = opens[:-1]
        return backend.gather(starts[opens], xp.cumsum(opens) - 1), opens


def _earliest_from_here(starts: Array, events: Events, backend: Backend) -> Array:
    """Return the least start of each event and its key's later ones, which may reach over it."""
    if len(starts) < 2 or starts is events.times:
        return starts
    _, stops = events.spans_of(events.groups)
    here = backend.xp.arange(len(starts))[None]
    return backend.gather(starts, extreme_rows(ArrayColumn(starts), "min", here, stops, backend))


def _pauses(earlier: Array, later: Array) -> Array:
    """Unsigned, as two times may lie further apart than an int64 holds."""
    return (later - earlier).view("uint64")


def values_of(rows: Events, name: str, dtype: pa.DataType) -> Column:
    """Return an input in its fitted type, so that the events of any data can be put together."""
    return coded.plain(rows.backend, rows.backend.cast(rows.columns[name], dtype))


def extreme_rows(
    column: ArrayColumn, how: str, starts: Array, stops: Array, backend: Backend
) -> Array:
    """Return the row of each range's "min" or "max", or -1 if it holds only nulls."""
    words, valid = ordered_words(backend.xp, column.values), backend.valid(column)
    words = ~words if how == "min" else words
    # Totals are floats, which hold half a word exactly. Zeros stand for null.
    parts = [(words >> 32) + 1, words & 0xFFFFFFFF, backend.xp.arange(1, len(words) + 1)]
    parts = [(part if valid is None else part * valid).astype("float64") for part in parts]
    return backend.total_ranges("greatest", parts, starts, stops)[2].astype("int64") - 1
