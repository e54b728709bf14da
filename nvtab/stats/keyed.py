"""Statistics with a row for each distinct key."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from nvtab.backend import Array, Backend, Batch, Column, KeyIndex
from nvtab.stats.base import Scan, Statistic
from nvtab.stats.totals import Arrays, Totals


@dataclass(frozen=True)
class KeyedState:
    """Distinct keys in no set order, and `width` groups of totals for each."""

    keys: Batch
    totals: Arrays

    def __sizeof__(self) -> int:
        return self.keys.__sizeof__() + sum(array.nbytes for array in self.totals.values())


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
        self.totals = Totals(backend)

    def number(self, keys: Sequence[Column]) -> Array:
        """Each row's key number, not to be changed. Key k has the groups from `k * width` on."""
        numbers = self._numbering.add(keys)
        self.totals.size = len(self._index) * self._width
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

    def _scan(self, slots: Mapping[str, str], shared: dict[Any, Any]) -> Scan:
        return _KeyedScan(self, tuple(slots[name] for name in self.key_columns), shared)

    def partial(self, batch: Batch) -> KeyedState:
        scan = _KeyedScan(self, (), {})
        scan.add(batch)
        return scan.state()

    def merge(self, states: Sequence[KeyedState]) -> KeyedState:
        backend, most = states[0].keys.backend, max(state.keys.num_rows for state in states)
        tally = Tally(backend, _Numbering(backend.key_index(self.key_types, most)), self.width)
        tally.absorb(states)
        return tally.state()


class _KeyedScan:
    """One table for a whole run of partitions: it stays in the cache, and needs no merging."""

    def __init__(
        self, statistic: KeyedStatistic, slots: tuple[str, ...], shared: dict[Any, Any]
    ) -> None:
        self._statistic = statistic
        self._keys = (slots, statistic.key_types)
        self._shared = shared
        self._tally: Tally | None = None

    def add(self, batch: Batch) -> None:
        statistic, backend = self._statistic, batch.backend
        if self._tally is None:
            fresh = _Numbering(backend.key_index(statistic.key_types))
            self._tally = Tally(
                backend, self._shared.setdefault(self._keys, fresh), statistic.width
            )
        statistic.update(self._tally, batch)

    def state(self) -> KeyedState:
        assert self._tally is not None
        return self._tally.state()
