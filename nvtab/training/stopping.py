"""Putting SIGTERM off until the ranks have stopped at one step and saved a checkpoint."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

import torch
import torch.distributed as dist

from nvtab.errors import TrainingError

_SECONDS_BETWEEN_VOTES = 0.25
_MOST_STEPS_BETWEEN_VOTES = 25


class Stopped(TrainingError):
    """SIGTERM ended the run in good order, so no rank is left waiting for another."""


class Sigterm:
    """A signal handler that notes the signal, and passes it on if it is told how."""

    def __init__(self, pass_on: Callable[[], None] | None = None) -> None:
        self.has_come = False
        self._pass_on = pass_on

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.has_come = True
        if self._pass_on is not None:
            self._pass_on()


@contextmanager
def sigterm_put_off(pass_on: Callable[[], None] | None = None) -> Iterator[Sigterm]:
    """Catch SIGTERM within the block. If it came, run the caller's handler afterwards and raise."""
    sigterm, previous = Sigterm(pass_on), signal.getsignal(signal.SIGTERM)
    # Only the main thread may set a handler, and one that was set from C could not be put back.
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or previous in (None, signal.SIG_IGN):
        yield sigterm
        return
    signal.signal(signal.SIGTERM, sigterm)
    try:
        yield sigterm
    finally:
        signal.signal(signal.SIGTERM, previous)
        if sigterm.has_come and callable(previous):
            previous(signal.SIGTERM, None)
    if sigterm.has_come:
        raise Stopped("Stopped by SIGTERM as training ended. The model is saved.")


class StopVote:
    """Tells all ranks, at the same step of a pass over the data, that one of them got SIGTERM.

    A vote makes the ranks wait for each other and for their GPUs, so quick steps share one.
    """

    def __init__(self, sigterm: Sigterm, ranks: int, device: torch.device) -> None:
        self._sigterm, self._ranks, self._device = sigterm, ranks, device
        self._steps_between, self._steps_since = 1, 0
        self._voted_at = time.monotonic()

    def says_stop(self) -> bool:
        """Every rank must ask once after each step."""
        if self._ranks == 1:
            return self._sigterm.has_come
        self._steps_since += 1
        if self._steps_since < self._steps_between:
            return False
        pace = (time.monotonic() - self._voted_at) / self._steps_since
        ballot = torch.tensor([float(self._sigterm.has_come), pace], device=self._device)
        dist.all_reduce(ballot, dist.ReduceOp.MAX)
        # All ranks go by the slowest one's pace, so they agree on the step of the next vote.
        has_come, pace = ballot.tolist()
        pace = max(pace, _SECONDS_BETWEEN_VOTES / _MOST_STEPS_BETWEEN_VOTES)
        self._steps_between, self._steps_since = round(_SECONDS_BETWEEN_VOTES / pace), 0
        self._voted_at = time.monotonic()
        return bool(has_come)
