"""The events of one timeline, as runs that never change, so that readers need no lock.

New events form a small run. Runs of like size are merged, so there are always few.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from nvtab.backend import ArrayColumn, Batch, Column, KeyIndex, host_backend, ticks
from nvtab.errors import ColumnError
from nvtab.graph.bound import Window
from nvtab.graph.windows import Member, Windows
from nvtab.stats.events import Events, Questions

_NEVER = -(2**63)
_SIZE_RATIO = 4  # between one run and the next
_LEAST_CONDENSED = 1000  # a smaller run is not worth the time


@dataclass(frozen=True)
class Run:
    """For each key: its `latest` time, and the `earliest` that it can still be asked about.

    `events` has what each member of the timeline keeps.
    """

    index: KeyIndex
    latest: np.ndarray
    earliest: np.ndarray
    events: Sequence[Events]

    @staticmethod
    def of(windows: Windows, batch: Batch, key_types: Sequence[pa.DataType]) -> Run:
        timeline = windows.timeline(batch, key_types)
        rows = windows.rows(timeline, batch)
        latest = _time_before(rows, *rows.spans)
        events = [each for _, each in windows.events(rows)]
        return Run(timeline.index, latest, np.full(len(latest), _NEVER), events)

    @staticmethod
    def merged(runs: Sequence[Run], key_types: Sequence[pa.DataType]) -> Run:
        if len(runs) == 1:
            return runs[0]
        index = host_backend().key_index(key_types, max(len(run.index) for run in runs))
        numbers = [index.add(run.index.keys()) for run in runs]
        latest, earliest = np.full((2, len(index)), _NEVER)
        for run, own in zip(runs, numbers, strict=True):
            latest[own] = np.maximum(latest[own], run.latest)
            earliest[own] = np.maximum(earliest[own], run.earliest)
        by_member = zip(*(run.events for run in runs), strict=True)
        events = [Events.renumbered(parts, numbers, len(index)) for parts in by_member]
        return Run(index, latest, earliest, events)

    @property
    def size(self) -> int:
        return len(self.index) + max(map(len, self.events))

    def condensed(self, members: Sequence[Member], lateness: int) -> Run:
        """Return only what questions need, from `lateness` before each key's latest time on."""
        since = np.maximum(self.latest, _NEVER + lateness) - lateness
        pairs = zip(members, self.events, strict=True)
        kept = [_condensed(member.window, events, since) for member, events in pairs]
        earliest = np.max([self.earliest, *(limits for _, limits in kept)], axis=0)
        return replace(self, earliest=earliest, events=[events for events, _ in kept])


def _condensed(window: Window, events: Events, since: np.ndarray) -> tuple[Events, np.ndarray]:
    """Return fewer events, and each key's earliest time for which they give the same answers.

    For questions from `since` on, a key's first events are out of reach, and are dropped. The next
    ones are beyond every edge, and are condensed. The recent ones stay as they are.
    """
    (starts, stops), edge, reach = events.spans, max(window.edges), window.reach or 0
    recent, in_reach = events.backend.search(events.times, since, (edge, reach), events.spans)
    in_reach = in_reach if reach else starts
    old = window.condensed(events.between(in_reach, recent))

    def clear_of(has_lost: np.ndarray, stops: np.ndarray, distance: int) -> np.ndarray:
        """Return the first time that is more than `distance` after the events before `stops`."""
        return np.where(has_lost, _time_before(events, starts, stops) + distance + 1, _NEVER)

    after_dropped = clear_of(in_reach > starts, in_reach, reach)
    after_condensed = clear_of(np.diff(old.offsets) < recent - in_reach, recent, edge)
    kept = Events.merged([old, events.between(recent, stops)])
    return kept, np.maximum(after_dropped, after_condensed)


def _time_before(events: Events, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Return the time of the last event of each range."""
    return np.where(stops > starts, events.backend.gather(events.times, stops - 1), _NEVER)


@dataclass(frozen=True)
class Past:
    """The runs of the members of `windows`, oldest first. There is always one.

    A question may come `lateness` ticks before its key's latest event.
    """

    windows: Windows
    key_types: Sequence[pa.DataType]
    runs: Sequence[Run]
    lateness: int = 0

    def added(self, batch: Batch) -> Past:
        return replace(self, runs=[*self.runs, Run.of(self.windows, batch, self.key_types)])

    def tidied(self) -> Past:
        """Return the same past with the last run merged into those that are not far larger."""
        first, size = len(self.runs) - 1, self.runs[-1].size
        while first and self.runs[first - 1].size <= _SIZE_RATIO * size:
            first -= 1
            size += self.runs[first].size
        run = Run.merged(self.runs[first:], self.key_types)
        run = (
            run.condensed(self.windows.members, self.lateness) if size >= _LEAST_CONDENSED else run
        )
        return replace(self, runs=[*self.runs[:first], run])

    def as_one_run(self) -> Past:
        run = Run.merged(self.runs, self.key_types).condensed(self.windows.members, self.lateness)
        return replace(self, runs=[run])

    def require_in_order(self, batch: Batch) -> None:
        """Raise if a row is older than its key's latest event."""
        keys, times = self.windows.keys_of(batch), self.windows.times_of(batch)
        for run in self.runs:
            if passed := self._first_before(run.latest, run.index.find(keys), times):
                raise ColumnError(
                    f"An event at {passed[0]} comes after its key's event at {passed[1]}. It would "
                    f"change what {self.windows.label} gave for that one, which a later op has "
                    "kept. Add each key's events in time order, or make a new state."
                )

    def answers(
        self, members: Mapping[int, Member], keys: Sequence[Column], questions: Questions
    ) -> dict[str, Column]:
        """Return the outputs of some members, by their numbers. The questions number `keys`."""
        found = [(run, run.index.find(keys)) for run in self.runs]
        found = [(run, rows) for run, rows in found if rows.max(initial=-1) >= 0] or found[:1]
        for run, rows in found:
            asked = np.append(rows, -1)[questions.groups]
            if passed := self._first_before(run.earliest, asked, questions.times):
                raise ColumnError(
                    f"A row at {passed[0]} is older than the state can answer: for its key, it has "
                    f"only what is needed from {passed[1]} on. Make the state with a lateness=; "
                    "or for old rows, call transform on the log, without state=."
                )
        made: dict[str, Column] = {}
        for number, member in members.items():
            events = Events.merged([run.events[number].of_keys(rows) for run, rows in found])
            made |= member.answers(events, questions)
        return made

    def _first_before(
        self, limits: np.ndarray, keys: np.ndarray, times: ArrayColumn
    ) -> list[str] | None:
        """Return the first time that is before its key's limit, and that limit, as text."""
        backend = host_backend()
        own = backend.gather(limits, keys)
        is_before = (times.values < own) & (keys >= 0)
        rows = np.flatnonzero(is_before if times.valid is None else is_before & times.valid)
        if not len(rows):
            return None
        pair = ArrayColumn(np.array([times.values[rows[0]], own[rows[0]]]))
        shown = ticks.from_ticks(pair, self.windows.tick_type, backend)
        return list(map(str, backend.to_arrow(shown).to_pylist()))
