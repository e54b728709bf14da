"""What `iter(loader)` returns."""

from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any

from nvtab.loader.position import Pass


class Batches(Iterator[Any]):
    """The batches of a pass, which begins only when the first is asked for.

    Trainers call `iter` just to see that it works, which must not use up an epoch.
    """

    def __init__(
        self, next_pass: Callable[[], Pass], run: Callable[[Pass], Generator[Any]]
    ) -> None:
        self._next_pass, self._run = next_pass, run
        self._batches: Generator[Any] | None = None
        self.current: Pass | None = None
        self.is_closed = False

    def __next__(self) -> Any:
        if self._batches is None:
            if self.is_closed:
                raise StopIteration
            self.current = self._next_pass()
            self._batches = self._run(self.current)
        try:
            return next(self._batches)
        except BaseException:
            self.is_closed = True
            raise

    def close(self) -> None:
        """End the pass and its threads."""
        self.is_closed = True
        if self._batches is not None:
            self._batches.close()

    # After its last batch the loader's own state is at the next epoch. A StatefulDataLoader saves
    # this too, so that the loop which it resumes ends first.

    def state_dict(self) -> dict[str, bool]:
        return {"is_over": self.current.is_over if self.current else self.is_closed}

    def load_state_dict(self, state: Mapping[str, bool]) -> None:
        if state["is_over"]:
            self.close()
