"""The old methods of every loader."""

import copy
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from typing import Any, Self, cast

from nvtab.dataset import Dataset
from nvtab.errors import ArgumentError
from nvtab.loader.aliases.padding import Padded, padded_lengths
from nvtab.loader.core import BaseLoader
from nvtab.loader.forms import Form
from nvtab.loader.iterator import Batches
from nvtab.schema import Names, as_names


class WithOldNames(BaseLoader):
    """Adds the old methods, and the arguments that pad lists."""

    # Weak, so that leaving a loop still ends its threads. Only what `next` has begun is held.
    _latest_batches: weakref.ref[Batches] | None = None
    _held_batches: Batches | None = None

    def __init__(
        self,
        dataset: Dataset,
        form: Form,
        batch_size: int,
        *,
        sparse_names: Names | None = None,
        sparse_max: Mapping[str, int] | None = None,
        sparse_as_dense: bool = False,
        **options: Any,
    ) -> None:
        if sparse_names or sparse_max:
            lengths = padded_lengths(list(as_names(sparse_names)), sparse_max, sparse_as_dense)
            form = Padded(form, dataset.schema, lengths)
        super().__init__(dataset, form, batch_size, **options)
        self._maps: list[Callable[..., Any]] = []

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_latest_batches": None, "_held_batches": None}

    def _moved(self) -> None:
        self._held_batches = None  # which ends its threads

    def __iter__(self) -> Iterator[Any]:
        batches = cast(Batches, super().__iter__())
        self._latest_batches, self._held_batches = weakref.ref(batches), None
        return batches

    def __next__(self) -> Any:
        """The next batch of the pass that is under way, or else the first of a new one."""
        batches = self._under_way()
        if batches is None:
            # The pass's threads would keep this loader, and so the pass, alive. So it runs on a
            # copy, which shares the progress and keeps the present ranks.
            twin = copy.copy(self)
            batches = self._held_batches = Batches(twin)
            self._latest_batches = weakref.ref(batches)
        return next(batches)

    def peek(self) -> Any:
        """The batch that `next` would give, without using it up."""
        batches = self._under_way()
        current = batches.current if batches else None
        if current is None or current.is_over:
            current = self._next_pass()
        (share,), start = current.shares, current.start
        last = min(share.reached + 1, share.last)
        with closing(self._batches(self._plan(start), start.epoch, share.reached, last)) as one:
            return next(one)

    def stop(self) -> None:
        """End the pass that is under way, and its threads."""
        if batches := self._latest():
            batches.close()

    def map(self, function: Callable[..., Any]) -> Self:
        """Give `function(*batch)` in place of each batch from now on, and return this loader."""
        if not callable(function):
            raise ArgumentError(f"map takes a function, not {function!r}.")
        self._maps.append(function)
        return self

    @property
    def num_rows_processed(self) -> int:
        """How many rows the latest pass has handed out on this rank."""
        if (latest := self._progress.latest) is None:
            return 0
        plan = self._plan(latest.start)
        places = (plan.deal.places(plan.rank, s.first, s.reached) for s in latest.shares)
        return sum(stop - start for start, stop in places)

    def _latest(self) -> Batches | None:
        return None if self._latest_batches is None else self._latest_batches()

    def _under_way(self) -> Batches | None:
        batches = self._latest()
        if batches is None or batches.is_closed:
            return None
        # set_epoch and load_state_dict leave a pass behind.
        is_left = batches.current is not None and batches.current is not self._progress.latest
        return None if is_left else batches

    def _batches(self, *arguments: Any, **options: Any) -> Generator[Any]:
        with closing(super()._batches(*arguments, **options)) as batches:
            for batch in batches:
                for function in self._maps:
                    is_spread = isinstance(batch, tuple | list)
                    batch = function(*batch) if is_spread else function(batch)
                yield batch
