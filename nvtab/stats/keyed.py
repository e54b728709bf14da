"""Statistics with a row for each distinct key."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from nvtab.backend import Array, ArrayColumn, Backend, Batch, Column, KeyIndex, ListColumn
from nvtab.backend.columns import flat_values
from nvtab.backend.gpu.spilling import MayBeOnDevice
from nvtab.stats.base import Accumulator, Statistic
from nvtab.stats.table import footprint, key_name
from nvtab.stats.totals import Arrays, Totals


@dataclass(frozen=True)
class KeyedState(MayBeOnDevice):
    """Distinct keys in no set order, and `width` groups of totals for each."""

    keys: Batch
    totals: Arrays

    @property
    def backend(self) -> Backend:
        return self.keys.backend

    def __sizeof__(self) -> int:
        return self.keys.__sizeof__() + sum(array.nbytes for array in self.totals.values())

    @property
    def footprint(self) -> int:
        return footprint(self.keys.num_rows, self.__sizeof__(), len(self.keys))


class _Numbering:
    """An index that statistics on the same keys share, so that each partition is hashed once."""

    def __init__(self, index: KeyIndex) -> None:
        self.index = index
        self._last: tuple[Sequence[Column], Array] = ((), None)

    def add(self, keys: Sequence[Column]) -> Array:
        if list(map(id, keys)) != list(map(id, self._last[0])):
            self._last = (keys, self.index.add(keys))
        return self._last[1]


class Tally:
    """An index of keys, and totals that grow with it."""

    def __init__(self, backend: Backend, numbering: _Numbering, width: int) -> None:
        self._backend = backend
        self._numbering = numbering
        self._index = numbering.index
        self._width = width
        self._key_bytes = 0.0  # for one key, judged from the latest rows
        self.totals = Totals(backend)

    def footprint(self, key_columns: int) -> int:
        nbytes = len(self._index) * self._key_bytes + self.totals.nbytes
        return footprint(len(self._index), int(nbytes), key_columns)

    def number(self, keys: Sequence[Column]) -> Array:
        """Return each row's key number, read-only. Key k has the groups from `k * width` on."""
        numbers = self._numbering.add(keys)
        self.totals.size = len(self._index) * self._width
        if len(numbers):
            self._key_bytes = sum(map(self._backend.nbytes, keys)) / len(numbers)
        return numbers

    def absorb(self, states: Sequence[KeyedState]) -> None:
        # All keys first, so that the totals are allocated once.
        numbered = [self.number(list(state.keys.values())) for state in states]
        for state, groups in zip(states, numbered, strict=True):
            if self._width > 1:
                firsts = self._backend.shift(groups, 0, pa.int64()) * self._width
                groups = self._backend.expand_ranges(
                    firsts, self._backend.xp.arange(len(firsts) + 1) * self._width
                )
            self.totals.add_totals(state.totals, groups)

    def state(self) -> KeyedState:
        keys = {str(i): column for i, column in enumerate(self._index.keys())}
        return KeyedState(Batch(keys, len(self._index), self._backend), self.totals.arrays())


@dataclass(frozen=True)
class KeyedStatistic(Statistic):
    key_types: tuple[pa.DataType, ...]

    @property
    def width(self) -> int:
        return 1

    @abstractmethod
    def update(self, tally: Tally, batch: Batch) -> None:
        """Add one partition to the tally."""

    @property
    def key_columns(self) -> tuple[str, ...]:
        return self.columns[: len(self.key_types)]

    def _accumulator(self, slots: Mapping[str, str], shared: dict[Any, Any]) -> Accumulator:
        return KeyedAccumulator(self, tuple(slots[name] for name in self.key_columns), shared)

    def partial(self, batch: Batch) -> KeyedState:
        accumulator = KeyedAccumulator(self, (), {})
        accumulator.add(batch)
        return accumulator.state()

    def merge(self, states: Sequence[KeyedState]) -> KeyedState:
        tally = self._tally(states[0], max(state.keys.num_rows for state in states))
        tally.absorb(states)
        return tally.state()

    def absorbed(self, states: Iterable[KeyedState], capacity: int) -> KeyedState:
        """`merge` for states that come one at a time. There is at least one."""
        tally = None
        for state in states:
            tally = tally or self._tally(state, capacity)
            tally.absorb([state])
        assert tally is not None
        return tally.state()

    def _tally(self, like: KeyedState, capacity: int) -> Tally:
        backend = like.keys.backend
        return Tally(backend, _Numbering(backend.key_index(self.key_types, capacity)), self.width)

    def as_rows(self, state: KeyedState) -> Batch:
        """Return the state as a row for each key."""
        columns, xp = dict(state.keys), state.keys.backend.xp
        for (name, part), totals in state.totals.items():
            column: Column = ArrayColumn(totals)
            if self.width > 1:
                column = ListColumn(xp.arange(state.keys.num_rows + 1) * self.width, column)
            columns[f"{part} of {name}"] = column
        return state.keys.with_columns(columns)

    def from_rows(self, rows: Batch) -> KeyedState:
        keys, totals = rows.select(map(str, range(len(self.key_types)))), {}
        for title in (title for title in rows if title not in keys):
            part, name = title.split(" of ", 1)
            totals[name, part] = rows.backend.numbers(flat_values(rows[title])).values
        return KeyedState(keys, totals)

    def _can_resume(self) -> bool:
        return True

    @abstractmethod
    def totals_of(self, rows: Batch) -> Arrays:
        """Return the totals that gave these rows of a fitted table."""

    def resumed(self, rows: Batch) -> KeyedState:
        keys = {
            str(i): rows.backend.cast(rows[key_name(i)], t) for i, t in enumerate(self.key_types)
        }
        return KeyedState(rows.with_columns(keys), self.totals_of(rows))

    def join_shards(self, results: Sequence[Any], join: Callable[[Sequence[Any]], Any]) -> Any:
        """Combine the results of disjoint sets of keys. `join` makes one table of theirs."""
        if isinstance(results[0], dict):
            return {name: join([result[name] for result in results]) for name in results[0]}
        return join(results)


class KeyedAccumulator:
    """One table for a whole run of partitions: it stays in the cache, and needs no merging."""

    def __init__(
        self, statistic: KeyedStatistic, slots: tuple[str, ...], shared: dict[Any, Any]
    ) -> None:
        self.statistic = statistic
        self.index_key = (slots, statistic.key_types)
        self._shared = shared
        self._tally: Tally | None = None

    @property
    def footprint(self) -> int:
        return self._tally.footprint(len(self.statistic.key_types)) if self._tally else 0

    def add(self, batch: Batch) -> None:
        statistic, backend = self.statistic, batch.backend
        if self._tally is None:
            fresh = _Numbering(backend.key_index(statistic.key_types))
            numbering = self._shared.setdefault(self.index_key, fresh)
            self._tally = Tally(backend, numbering, statistic.width)
        statistic.update(self._tally, batch)

    def state(self) -> KeyedState:
        assert self._tally is not None
        return self._tally.state()

    def drained(self) -> KeyedState:
        """Return the state so far, and start afresh."""
        state, self._tally = self.state(), None
        self._shared.pop(self.index_key, None)
        return state
