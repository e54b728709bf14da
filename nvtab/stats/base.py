"""What an op can ask to have fitted."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from nvtab.backend import Batch
from nvtab.pickling import SafeToSend


@dataclass(frozen=True)
class Request(SafeToSend):
    """Something to learn from some columns. Equal requests on the same columns run once.

    The result is saved with the workflow, so it must consist of None, numbers, text, lists,
    dicts, NumPy arrays and Tables.
    """

    columns: tuple[str, ...]

    uses_positions: ClassVar[bool] = False
    _is_kept: ClassVar[bool] = False  # whether `partial_fit` leaves its result as it is


class Accumulator(Protocol):
    """Takes in a run of partitions, at least one, and gives their merged state."""

    def add(self, batch: Batch) -> None: ...

    def state(self) -> Any: ...


@dataclass(frozen=True)
class Statistic(Request, ABC):
    """A result that can be worked out in pieces, in any grouping. States are never changed."""

    @abstractmethod
    def partial(self, batch: Batch) -> Any:
        """Return the state of one partition, which may be empty."""

    @abstractmethod
    def merge(self, states: Sequence[Any]) -> Any:
        """Return the state of several states' rows together."""

    def finalize(self, state: Any) -> Any:
        return state

    def resume(self, result: Any) -> Any:
        """Return the state from which `finalize` gives this result, for `partial_fit`."""
        return result

    def _can_resume(self) -> bool:
        own = type(self)
        return own.finalize is Statistic.finalize or own.resume is not Statistic.resume

    def _accumulator(self, slots: Mapping[str, str], shared: dict[Any, Any]) -> Accumulator:
        """Overridden where updating one state in place beats merging many.

        `slots` tells which data the columns stand for. One task's accumulators share `shared`.
        """
        return _MergingAccumulator(self)


class _MergingAccumulator:
    def __init__(self, statistic: Statistic) -> None:
        self._statistic = statistic
        self._states: list[Any] = []
        # By the method and not by a flag, which a user's subclass of one of ours would inherit.
        self._takes_codes = statistic.partial.__module__.startswith("nvtab.stats.")

    def add(self, batch: Batch) -> None:
        self._states.append(self._statistic.partial(batch if self._takes_codes else batch.plain()))
        if len(self._states) > 1:
            self._states = [self._statistic.merge(self._states)]

    def state(self) -> Any:
        return self._states[0]


@dataclass(frozen=True)
class SampleStatistic(Request, ABC):
    """A result that the first rows settle, so that it needs no pass over the data."""

    _is_kept = True

    @abstractmethod
    def measure(self, sample: Batch) -> tuple[Any, bool]:
        """Return the result, and whether this sample was enough to settle it."""


@dataclass(frozen=True)
class FrameStatistic(Request, ABC):
    """A result that the user's own code works out from a Dask frame, in a pass of its own."""

    @abstractmethod
    def compute(self, frame: Any, evaluate: Callable[[Any], Any]) -> SampleStatistic:
        """Return what is left to settle on a sample. `evaluate` computes lazy Dask values."""
