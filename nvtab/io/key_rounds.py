"""Going through rows a few keys at a time, as only so many files can be open at once."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

from nvtab.arithmetic import ceil_div
from nvtab.backend import Batch
from nvtab.io.spill_file import SpillFile, to_batch, to_table

# Rows that wait for a later round go to a spill file beyond this.
_MOST_HELD_BYTES = 64_000_000


def key_rounds(
    batches: Iterable[Batch], keys: Sequence[str], keys_a_round: int, fs: Any, folder: str
) -> Iterator[Iterable[Batch]]:
    """Yield rounds of batches. All the rows of a key come in one round, and keep their order.

    The first round passes rows on as they come, so it must be used up before the next is asked for.
    """
    waiting = _Waiting(fs, folder)
    yield _first_round(batches, keys, keys_a_round, waiting)
    yield from map(waiting.rows_of, range(1, waiting.rounds))


def _first_round(
    batches: Iterable[Batch], keys: Sequence[str], keys_a_round: int, waiting: "_Waiting"
) -> Iterator[Batch]:
    index = None
    for batch in batches:
        backend, columns = batch.backend, [batch[name] for name in keys]
        if index is None:
            index = backend.key_index([column.dtype for column in columns])
        numbers = index.add(columns)
        if len(index) <= keys_a_round:
            yield batch
            continue
        rounds = ceil_div(len(index), keys_a_round)
        order, offsets = backend.group_order(numbers // keys_a_round, rounds)
        borders = offsets.tolist()
        yield batch.take(order[: borders[1]])
        waiting.add(batch.take(order[borders[1] :]), [0, *(b - borders[1] for b in borders[1:])])


class _Waiting:
    """The rows for later rounds."""

    def __init__(self, fs: Any, folder: str) -> None:
        self.rounds = 0
        self._fs, self._folder = fs, folder
        self._held: dict[int, list[Batch]] = {}
        self._held_bytes = 0
        self._spilled: list[SpillFile] = []

    def add(self, rows: Batch, borders: Sequence[int]) -> None:
        """Keep rows that are sorted by round. Round i's lie from `borders[i]` to the next."""
        if self._held_bytes > _MOST_HELD_BYTES:
            self._spill()
        self.rounds, self._backend = len(borders) - 1, rows.backend
        self._held_bytes += rows.plain_nbytes
        for number, (start, stop) in enumerate(pairwise(borders)):
            if start < stop:
                self._held.setdefault(number, []).append(rows.slice(start, stop))

    def _spill(self) -> None:
        pieces, borders = [], [0]
        for number in range(self.rounds):
            own = self._held.pop(number, [])
            pieces += own
            borders.append(borders[-1] + sum(piece.num_rows for piece in own))
        path = f"{self._folder}/{uuid.uuid4().hex}.spill"
        self._spilled.append(
            SpillFile.write(to_table(Batch.concat(pieces)), borders, self._fs, path)
        )
        self._held_bytes = 0

    def rows_of(self, number: int) -> Iterator[Batch]:
        for file in (file for file in self._spilled if number < file.pieces):
            yield to_batch(file.read(number, number + 1), self._backend)
        if held := self._held.pop(number, []):
            yield Batch.concat(held)
