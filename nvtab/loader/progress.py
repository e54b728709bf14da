"""Where a loader stands: which epoch it will start, and how far it has come."""

from typing import Any

import numpy as np

from nvtab.errors import ArgumentError

SLOTS = 128
_EPOCH, _STEP, _IS_UNFINISHED = range(3)


class Progress:
    """Each worker process of a DataLoader moves its own slots on, so that none needs a lock.

    Worker i of n owns every n-th slot from i, so all slots advance whatever n is.
    """

    def __init__(self) -> None:
        self.slots: Any = np.zeros((SLOTS, 3), "int64")
        self._reached: tuple[int, int] | None = None
        self.turn = 0  # a pass that began in an earlier turn no longer moves the position

    @property
    def _cells(self) -> np.ndarray:
        return np.asarray(self.slots)

    @property
    def next_epoch(self) -> int:
        return int(self._cells[0, _EPOCH])

    def move_to(self, epoch: int, step: int) -> None:
        self._cells[:] = epoch, step, False
        self._reached, self.turn = None, self.turn + 1

    def begin(self, worker: int, workers: int) -> tuple[int, int]:
        """The epoch and step at which to start now. The next start is the following epoch."""
        if workers > SLOTS:
            raise ArgumentError(f"A loader can serve at most {SLOTS} workers.")
        own = self._cells[worker::workers]
        self._reached = epoch, _ = int(own[0, _EPOCH]), int(own[0, _STEP])
        own[:] = epoch + 1, 0, True
        self.turn += 1
        return self._reached

    def reach(self, epoch: int, step: int) -> None:
        self._reached = epoch, step

    def finish(self, worker: int, workers: int) -> None:
        self._cells[worker::workers, _IS_UNFINISHED] = False
        self._reached = None

    def position(self) -> tuple[int, int]:
        """The epoch and step of the first batch that has not been handed out."""
        cells = self._cells
        if self._reached is not None and self._reached[0] + 1 == self.next_epoch:
            return self._reached
        if cells[:, _IS_UNFINISHED].any():
            raise RuntimeError(
                "A DataLoader's workers are in mid-epoch, and only it knows how many of their "
                "batches were used. Save between epochs, or use num_workers=0."
            )
        return self.next_epoch, int(cells[0, _STEP])
