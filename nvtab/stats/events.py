"""Rows in order of key and then of time, and the places in them that a row's windows have."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from nvtab.backend import Array, ArrayColumn, Backend, Batch, Column, KeyIndex
from nvtab.backend.columns import all_valid


@dataclass(frozen=True)
class Events:
    """The events of key number k lie from `offsets[k]` to `offsets[k + 1]`, oldest first.

    Times are int64. Events of one time are in source order.
    """

    offsets: Array
    times: Array
    columns: Mapping[str, Column]
    backend: Backend

    @staticmethod
    def sorted(groups: Array, count: int, times: Array, rows: Batch) -> Events:
        """Return rows as events. `groups` holds each row's key number, which is below `count`."""
        order, offsets = _time_order(groups, count, times, rows.backend)
        return Events(offsets, times, rows.columns, rows.backend).take(order, offsets)

    @staticmethod
    def merged(parts: Sequence[Events]) -> Events:
        """Return the events of parts that number keys alike. In a tie, earlier parts come first."""
        parts = [part for part in parts if len(part)] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        groups = [part.groups for part in parts]
        return _together(parts, groups, len(parts[0].offsets) - 1)

    @staticmethod
    def renumbered(parts: Sequence[Events], numbers: Sequence[Array], count: int) -> Events:
        """Do as `merged`, for parts whose keys get these numbers below `count`."""
        pairs = zip(parts, numbers, strict=True)
        return _together(parts, [p.backend.repeat(own, p.offsets) for p, own in pairs], count)

    def __len__(self) -> int:
        return len(self.times)

    @property
    def rows(self) -> Batch:
        return Batch(self.columns, len(self), self.backend)

    @property
    def groups(self) -> Array:
        """Each event's key number."""
        return self.backend.repeat(self.backend.xp.arange(len(self.offsets) - 1), self.offsets)

    @property
    def spans(self) -> tuple[Array, Array]:
        """Where each key's events start and stop."""
        return self.offsets[:-1], self.offsets[1:]

    def array(self, name: str) -> Array:
        return self.backend.numbers(self.columns[name]).values

    def with_columns(self, columns: Mapping[str, Column]) -> Events:
        return Events(self.offsets, self.times, columns, self.backend)

    def take(self, rows: Array, offsets: Array) -> Events:
        backend = self.backend
        columns = {name: backend.take(column, rows) for name, column in self.columns.items()}
        return Events(offsets, backend.gather(self.times, rows), columns, backend)

    def where(self, kept: Array | None) -> Events:
        """Return the events that a mask keeps. None keeps all."""
        if kept is None:
            return self
        backend = self.backend
        return self.take(backend.xp.flatnonzero(kept), backend.offsets(kept)[self.offsets])

    def between(self, starts: Array, stops: Array) -> Events:
        """Return the events of a key for each of these ranges."""
        backend = self.backend
        offsets = backend.offsets(stops - starts)
        if len(starts) > 1 or not len(starts):
            return self.take(backend.expand_ranges(starts, offsets), offsets)
        start, stop = int(starts[0]), int(stops[0])  # one record's key, which needs no copy
        columns = {name: backend.slice(each, start, stop) for name, each in self.columns.items()}
        return Events(offsets, self.times[start:stop], columns, backend)

    def spans_of(self, groups: Array) -> tuple[Array, Array]:
        """Return where these keys' events start and stop. Key -1 has none."""
        starts, stops = self.spans
        return self.backend.gather(starts, groups), self.backend.gather(stops, groups)

    def of_keys(self, groups: Array) -> Events:
        return self.between(*self.spans_of(groups))

    def last(self, count: int) -> Events:
        """Return each key's latest events."""
        starts, stops = self.spans
        return self.between(self.backend.xp.maximum(starts, stops - count), stops)


@dataclass(frozen=True)
class Questions:
    """The rows that look back: each one's key number, or -1 if it sees nothing, and its time."""

    groups: Array
    times: ArrayColumn
    _found: dict[tuple[int, tuple[int | None, ...]], tuple[Array, Array]] = field(
        default_factory=dict
    )

    def places(self, events: Events, distances: tuple[int | None, ...]) -> Array:
        """Return, for each distance, where each row's key has its first event since that long ago.

        None reaches back to the key's first event.
        """
        # The windows of several columns lie in the same places.
        key = (id(events.times), distances)
        if key not in self._found:
            spans, backend = events.spans_of(self.groups), events.backend
            shifts = [each or 0 for each in distances]
            places = backend.search(events.times, self.times.values, shifts, spans)
            for number, distance in enumerate(distances):
                if distance is None:
                    places[number] = spans[0]
            self._found[key] = events.times, places  # the times are held, so their id stays theirs
        return self._found[key][1]


@dataclass(frozen=True)
class Timeline:
    """Some rows in `order` of key and time. Those with a null key or time come last.

    `offsets` tells where each key of `index` has its rows, and leaves those last ones out.
    """

    index: KeyIndex
    order: Array
    offsets: Array
    questions: Questions
    times: Array
    backend: Backend

    @staticmethod
    def of(
        keys: Sequence[Column],
        times: ArrayColumn,
        backend: Backend,
        key_types: Sequence[pa.DataType] = (),
    ) -> Timeline:
        index = backend.key_index(key_types or [key.dtype for key in keys])
        groups, count = index.add(keys), len(index)
        if (valid := all_valid(times.valid, *map(backend.valid, keys))) is not None:
            groups = backend.fill_array(ArrayColumn(groups, valid), count)
        order, offsets = _time_order(groups, count + 1, times.values, backend)
        groups, placed = backend.gather(groups, order), int(offsets[-2])
        groups[placed:] = -1
        ordered = backend.numbers(backend.take(times, order))
        questions = Questions(groups, ordered)
        return Timeline(index, order, offsets[:-1], questions, ordered.values[:placed], backend)

    def events(self, columns: Mapping[str, Column]) -> Events:
        """Return the rows as events with these columns."""
        rows, backend = self.order[: len(self.times)], self.backend
        ordered = {name: backend.take(column, rows) for name, column in columns.items()}
        return Events(self.offsets, self.times, ordered, backend)

    def restored(self, answers: Mapping[str, Column]) -> Mapping[str, Column]:
        """Return the answers to `questions` in the order that the rows came in."""
        places = self.backend.inverse_order(self.order)
        return {name: self.backend.take(column, places) for name, column in answers.items()}


def _together(parts: Sequence[Events], groups: Sequence[Array], count: int) -> Events:
    joined = parts[0].backend.xp.concatenate
    rows = Batch.concat([part.rows for part in parts])
    return Events.sorted(joined(groups), count, joined([part.times for part in parts]), rows)


def _time_order(groups: Array, count: int, times: Array, backend: Backend) -> tuple[Array, Array]:
    """Return the rows in stable order of group and time, and where each group starts in it."""
    order, offsets = backend.group_order(groups, count)
    if (times[1:] >= times[:-1]).all():  # as most logs are
        return order, offsets
    ordered, rises = backend.gather(times, order), backend.xp.ones(len(times) + 1, bool)
    rises[1:-1] = ordered[1:] >= ordered[:-1]
    rises[offsets] = True
    if not rises.all():
        order = backend.sort_order([ArrayColumn(groups), ArrayColumn(times)])
    return order, offsets
