"""What `iter(loader)` returns."""

from collections.abc import Generator, Iterator, Mapping
from typing import Any, Protocol

from nvtab.loader.position import Pass


class _Loader(Protocol):
    def _next_pass(self) -> Pass: ...

    def _run(self, current: Pass) -> Generator[Any]: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...


class Batches(Iterator[Any]):
    """The batches of a pass, which begins only when the first is asked for.

    Trainers call `iter` just to see that it works, which must not use up an epoch.
    """

    def __init__(self, loader: _Loader) -> None:
        self._loader = loader
        self._batches: Generator[Any] | None = None
        self.current: Pass | None = None
        self.is_closed = False

    def __next__(self) -> Any:
        if self._batches is None:
            if self.is_closed:
                raise StopIteration
            self.current = self._loader._next_pass()
            self._batches = self._loader._run(self.current)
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

    # A StatefulDataLoader saves these. After its last batch the loader is at the next epoch, but
    # the loop that is resumed must end first. And a dataset that wraps the loader hides its state.

    def state_dict(self) -> dict[str, Any]:
        is_over = self.current.is_over if self.current else self.is_closed
        return {"is_over": is_over, "loader": self._loader.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._loader.load_state_dict(state["loader"])
        if state["is_over"]:
            self.close()
