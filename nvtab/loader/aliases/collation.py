"""Whether DLDataLoader's `collate_fn` gets a batch, or a list of one."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from nvtab.errors import ArgumentError


class _NotGiven:
    """A default that means None, but can be told from a None that was passed."""

    def __repr__(self) -> str:
        return "None"


NOT_GIVEN: Any = _NotGiven()


def collating(function: Callable[[Any], Any] | None, batch_size: Any) -> Callable[[Any], Any]:
    """What DLDataLoader calls on a batch.

    As in torch, `function` gets the batch with `batch_size=None`, and a list of it with 1.
    """
    if function is not None and batch_size is NOT_GIVEN:
        return _EitherWay(function)
    if function is not None and batch_size == 1:
        return partial(_on_list_of_one, function)
    if batch_size is not None and batch_size is not NOT_GIVEN:
        raise ArgumentError("The loader makes the batches, so give batch_size to it instead.")
    return function or _unchanged


def _unchanged(batch: Any) -> Any:
    return batch


def _on_list_of_one(function: Callable[[Any], Any], batch: Any) -> Any:
    return function([batch])


class _EitherWay:
    """Calls a function with the batch, or with a list of it, as NVTabular does.

    With no `batch_size` it may be written for either. It gets the list if, on the first batch,
    it takes only `[0]`.
    """

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function
        self._takes_list: bool | None = None

    def __call__(self, batch: Any) -> Any:
        if self._takes_list is None:
            with suppress(Exception):  # a function for the batch itself may fail in any way
                result = self._function(trial := _ListOfOne([batch]))
                if trial.was_unwrapped:
                    self._takes_list = True
                    return result
            self._takes_list = False
        return self._function([batch] if self._takes_list else batch)


class _ListOfOne(list[Any]):
    """It notes a `[0]`, and refuses to give the batch in any other way."""

    was_unwrapped = False

    def __getitem__(self, index: Any) -> Any:
        if index != 0:
            raise TypeError("Only [0] unwraps the batch.")
        self.was_unwrapped = True
        return super().__getitem__(0)

    def __iter__(self) -> Iterator[Any]:
        raise TypeError("Only [0] unwraps the batch.")
