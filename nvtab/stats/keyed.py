"""Statistics with a row for each distinct key."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from nvtab.backend import Array, Backend, Batch, Column
from nvtab.stats.base import Scan, Statistic
from nvtab.stats.totals import Arrays, Totals


@dataclass(frozen=True)
class KeyedState:
    """Distinct keys in no set order, and `width` groups of totals for each."""

    keys: Batch
    totals: Arrays

    def __sizeof__(self) -> int:
        return self.keys.__sizeof__() + sum(array.nbytes for array in self.totals.values())


class Tally:
    """An index of keys, and totals that grow with it."""

    def __init__(self, backend: Backend, types: Sequence[pa.DataType], width: int) -> None:
        self._backend = backend
        self._index = backend.key_index(types)
        self._width = width
        self.totals = Totals(backend)

    def number(self, keys: Sequence[Column]) -> Array:
        """Each row's key number. Key k has the groups from `k * width` on."""
        numbers = self._index.add(keys)
        self.totals.size = len(self._index) * self._width
        return numbers

    def absorb(self, state: KeyedState) -> None:
        groups = self.number(list(state.keys.values()))
        if self._width > 1:
            firsts = groups.astype("int64")[:, None] * self._width
            groups = (firsts + self._backend.xp.arange(self._width)).ravel()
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

    def scan(self) -> Scan:
        return _KeyedScan(self)

    def partial(self, batch: Batch) -> KeyedState:
        scan = self.scan()
        scan.add(batch)
        return scan.state()

    def merge(self, states: Sequence[KeyedState]) -> KeyedState:
        tally = Tally(states[0].keys.backend, self.key_types, self.width)
        for state in states:
            tally.absorb(state)
        return tally.state()


class _KeyedScan:
    """One table for a whole run of partitions: it stays in the cache, and needs no merging."""

    def __init__(self, statistic: KeyedStatistic) -> None:
        self._statistic = statistic
        self._tally: Tally | None = None

    def add(self, batch: Batch) -> None:
        if self._tally is None:
            self._tally = Tally(batch.backend, self._statistic.key_types, self._statistic.width)
        self._statistic.update(self._tally, batch)

    def state(self) -> KeyedState:
        assert self._tally is not None
        return self._tally.state()
