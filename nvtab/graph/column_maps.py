"""Ordered maps from column names that are derived from others without copying them.

Each node of a graph has such maps. Copies would make a graph of one op for each column quadratic.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import Generic, TypeVar

T = TypeVar("T")


class Merged(Mapping[str, T]):
    """The same as `{**first, **second, ...}`."""

    def __init__(self, *layers: Mapping[str, T]) -> None:
        self._layers = layers

    def __getitem__(self, name: str) -> T:
        for layer in self._plain_layers(last_first=True):
            if name in layer:
                return layer[name]
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(chain.from_iterable(self._plain_layers(last_first=False))))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _plain_layers(self, last_first: bool) -> Iterator[Mapping[str, T]]:
        stack: list[Mapping[str, T]] = [self]
        seen = set()
        while stack:
            layer = stack.pop()
            if id(layer) not in seen:
                seen.add(id(layer))
                if isinstance(layer, Merged):
                    stack += layer._layers if last_first else layer._layers[::-1]
                else:
                    yield layer


@dataclass(frozen=True)
class _Change(Generic[T]):
    version: int
    place: tuple[int, int]  # the version that added the name, and its rank among those added then
    value: T | None  # None once it is removed


class Versioned(Mapping[str, T]):
    """One version of a table's columns. It shares a log of changes with those made from it."""

    def __init__(self, log: dict[str, list[_Change[T]]], version: int) -> None:
        self._log, self._version = log, version
        self._is_newest = True

    @staticmethod
    def updated(old: Mapping[str, T], new: Mapping[str, T], removed: Iterable[str]) -> Versioned[T]:
        """Return `old` without the removed names, and with `new`. Names keep their places."""
        if not (isinstance(old, Versioned) and old._is_newest):
            old = Versioned.updated(Versioned({}, 0), old, ())
        old._is_newest, version = False, old._version + 1
        for name in removed:
            if name not in new and (last := old._last_change(name)):
                old._log[name].append(_Change(version, last.place, None))
        for rank, (name, value) in enumerate(new.items()):
            last = old._last_change(name)
            place = last.place if last else (version, rank)
            old._log.setdefault(name, []).append(_Change(version, place, value))
        return Versioned(old._log, version)

    def _last_change(self, name: str) -> _Change[T] | None:
        """Return what gave the name its value in this version, or None if it has none."""
        changes = self._log.get(name, [])
        count = bisect_right(changes, self._version, key=attrgetter("version"))
        return changes[count - 1] if count and changes[count - 1].value is not None else None

    def __getitem__(self, name: str) -> T:
        last = self._last_change(name)
        if last is None or last.value is None:
            raise KeyError(name)
        return last.value

    @cached_property
    def _names(self) -> list[str]:
        places = {name: last.place for name in self._log if (last := self._last_change(name))}
        return sorted(places, key=places.__getitem__)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
