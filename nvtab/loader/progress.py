"""Where a loader stands: where its next pass will start, and how far the latest has come."""

import json
from typing import Any

import numpy as np

from nvtab.errors import ArgumentError
from nvtab.loader.position import Pass, Position
from nvtab.loader.state import position_in, state_at

SLOTS = 128
_EPOCH, _IS_RESUMED, _IS_UNFINISHED = range(3)
_SLOT_BYTES = SLOTS * 3 * 8
_NOTE_BYTES = 1 << 16


class Progress:
    """Each worker process of a DataLoader moves its own slots on, so that none needs a lock.

    Worker i of n owns every n-th slot from i, so all slots advance whatever n is. After the slots,
    `memory` has a note of where to resume in mid-epoch, which workers that persist must see too.
    """

    def __init__(self) -> None:
        self.memory: Any = np.zeros(_SLOT_BYTES + _NOTE_BYTES, "uint8")
        self.latest: Pass | None = None  # the latest pass that this process follows

    @property
    def _slots(self) -> np.ndarray:
        return np.asarray(self.memory)[:_SLOT_BYTES].view("int64").reshape(SLOTS, 3)

    @property
    def _note(self) -> np.ndarray:
        return np.asarray(self.memory)[_SLOT_BYTES:]

    def upcoming(self, worker: int = 0) -> Position:
        """Where the next pass will start."""
        epoch, is_resumed, _ = self._slots[worker % SLOTS].tolist()
        if is_resumed:
            return position_in(json.loads(self._note.tobytes().rstrip(b"\0")))
        return Position(epoch)

    def move_to(self, position: Position) -> None:
        note = json.dumps(state_at(position), separators=(",", ":")).encode()
        if len(note) > _NOTE_BYTES:
            raise ArgumentError(
                f"This epoch has been resumed too often ({len(position.earlier):,} times) to do "
                "so again. Use set_epoch instead."
            )
        self._note[:] = np.frombuffer(note.ljust(_NOTE_BYTES, b"\0"), "uint8")
        self._slots[:] = position.epoch, position.step > 0, False
        self.latest = None

    def begin(self, current: Pass, worker: int) -> None:
        """Note that a worker starts on its share. Its next pass is the following epoch."""
        if len(current.shares) > SLOTS:
            raise ArgumentError(f"A loader can serve at most {SLOTS} workers.")
        self._slots[worker :: len(current.shares)] = current.start.epoch + 1, False, True
        self.latest = current

    def finish(self, current: Pass, worker: int) -> None:
        if current is self.latest:
            self._slots[worker :: len(current.shares), _IS_UNFINISHED] = False

    def give_up(self) -> None:
        """Forget the rest of a pass that was broken off."""
        self._slots[:, _IS_UNFINISHED] = False
        self.latest = None

    def position(self) -> Position:
        """Where to go on with the batches that have not been handed out."""
        latest, slots = self.latest, self._slots
        # Workers that this process does not follow may have gone on to later epochs since.
        if latest and not latest.is_over and slots[0, _EPOCH] <= latest.start.epoch + 1:
            return latest.position()
        if slots[:, _IS_UNFINISHED].any():
            raise RuntimeError(
                "A DataLoader's workers are in mid-epoch, and only it knows how many of their "
                "batches were used. Save between epochs, or use DLDataLoader, the state of a "
                "StatefulDataLoader, or num_workers=0."
            )
        return self.upcoming()
