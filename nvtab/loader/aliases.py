"""NVTabular's names for loaders. Each does what it did there, or names its replacement."""

import copy
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any, Self, cast

from nvtab.backend import Array, Backend, Batch
from nvtab.dataset import Dataset
from nvtab.errors import ArgumentError, ColumnError
from nvtab.io.sizes import as_count
from nvtab.loader.blocks import Block, Ragged
from nvtab.loader.core import BaseLoader
from nvtab.loader.forms import Dicts, Form, roles
from nvtab.loader.iterator import Batches
from nvtab.schema import Names, Schema, as_names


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
            lengths = _padded_lengths(list(as_names(sparse_names)), sparse_max, sparse_as_dense)
            form = _Padded(form, dataset.schema, lengths)
        super().__init__(dataset, form, batch_size, **options)
        self._maps: list[Callable[..., Any]] = []

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_latest_batches": None, "_held_batches": None}

    def __iter__(self) -> Iterator[Any]:
        batches = cast(Batches, super().__iter__())
        self._latest_batches, self._held_batches = weakref.ref(batches), None
        return batches

    def __next__(self) -> Any:
        """The next batch of the pass that is under way, or else the first of a new one."""
        batches = self._under_way()
        if batches is None:
            # On a copy: the pass's threads would keep this loader, and so the pass, alive.
            twin = copy.copy(self)
            batches = self._held_batches = Batches(twin._next_pass, twin._run)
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


def _padded_lengths(names: list[str], most: Any, as_dense: bool) -> dict[str, int]:
    if not as_dense:
        raise ArgumentError(
            "A loader makes no sparse tensors. Pass sparse_as_dense=True for padded matrices, or "
            "leave sparse_names= and sparse_max= out for values and offsets."
        )
    if not isinstance(most, Mapping) or set(most) != set(names):
        raise ArgumentError(f"sparse_max needs a length for each of {names}, but is {most!r}.")
    return {name: as_count(f"sparse_max[{name!r}]", most[name]) for name in names}


class _Padded:
    """A form whose lists are matrices. They are padded a batch at a time, to spare memory."""

    def __init__(self, form: Form, schema: Schema, lengths: Mapping[str, int]) -> None:
        if not isinstance(form, Dicts):
            raise ArgumentError(
                "This loader gives lists as values and offsets, so it takes no sparse_names=. "
                "For a dict with padded matrices, use nvtab.loader.torch.Loader."
            )
        for name in lengths:
            if name not in form.names or not schema[name].is_list:
                raise ColumnError(f"sparse_names holds {name!r}, which is no list that is loaded.")
        self._form, self._lengths, self.names = form, lengths, form.names

    def block(self, batch: Batch, order: Array | None) -> Block:
        return self._form.block(batch, order)

    def batch(self, block: Block, backend: Backend) -> Any:
        padded = {name: self._matrix(name, block[name], backend.xp) for name in self._lengths}
        return self._form.batch(block | padded, backend)

    def _matrix(self, name: str, lists: Any, xp: Any) -> Array:
        if isinstance(lists, Ragged):
            values, lengths = lists.values, xp.diff(lists.offsets)
        else:
            values, lengths = lists.reshape(-1), xp.full(len(lists), lists.shape[1])
        most, longest = self._lengths[name], int(lengths.max())
        if longest > most:
            raise ColumnError(
                f"{name!r} holds a list of {longest} values, but its sparse_max is {most}. Raise "
                "that, or cut the lists with ListSlice."
            )
        matrix = xp.zeros((len(lengths), most), values.dtype)
        matrix[xp.arange(most) < lengths[:, None]] = values
        return matrix


class WithOldKerasNames:
    """The old methods, for a PyDataset that streams from a loader."""

    _loader: WithOldNames
    _end_stream: Callable[[], None]

    def __next__(self) -> Any:
        """The next batch of the pass that is under way, or else the first of a new one."""
        return next(self._loader)

    def peek(self) -> Any:
        """The batch that `next` would give, without using it up."""
        return self._loader.peek()

    def stop(self) -> None:
        """End the pass that is under way, and its threads."""
        self._end_stream()
        self._loader.stop()

    def map(self, function: Callable[..., Any]) -> Self:
        """Give `function(*batch)` in place of each batch from now on, and return this loader."""
        self._loader.map(function)
        return self

    @property
    def num_rows_processed(self) -> int:
        """How many rows the latest pass has handed out in this process."""
        return self._loader.num_rows_processed


def keras_source(data: Any, options: dict[str, Any]) -> Dataset:
    """The Dataset that `engine`, `reader_kwargs` and `device` ask for. They leave `options`."""
    engine, reading, device = (options.pop(n, None) for n in ("engine", "reader_kwargs", "device"))
    if device not in (None, 0, "cpu"):
        raise ArgumentError(
            f"device must be 'cpu' or 0, but is {device!r}. Choose a GPU with CUDA_VISIBLE_DEVICES."
        )
    if not isinstance(data, Dataset):
        data = Dataset(data, engine, **(reading or {}))
    elif reading:
        raise ArgumentError("reader_kwargs are for paths. Give them to the Dataset instead.")
    if device == "cpu":
        data = copy.copy(data)
        data._cpu = True
    return data


def keras_roles(
    cats: Names | None, conts: Names | None, labels: Names | None, options: dict[str, Any]
) -> Sequence[Names | None]:
    """The three groups of columns, after `feature_columns` and `schema`. Those leave `options`."""
    feature_columns, schema = options.pop("feature_columns", None), options.pop("schema", None)
    if feature_columns is not None:
        if cats is not None or conts is not None:
            raise ArgumentError("Give either feature_columns, or cat_names and cont_names.")
        inputs = dict(pair for column in feature_columns for pair in _inputs_of(column))
        cats = [name for name, is_number in inputs.items() if not is_number]
        conts = [name for name, is_number in inputs.items() if is_number]
    if schema is None:
        return cats, conts, labels
    if not isinstance(schema, Schema):
        raise ArgumentError(f"schema must be a Schema, but is {schema!r}.")
    return [group.column_names for group in roles(schema, cats, conts, labels)]


def _inputs_of(feature_column: Any) -> Iterator[tuple[str, bool]]:
    """Each column that a `tf.feature_column` reads, and whether it does so as a number."""
    if not hasattr(feature_column, "parents"):
        raise ArgumentError(
            f"feature_columns must hold tf.feature_columns, not {feature_column!r}."
        )
    for parent in feature_column.parents:
        if isinstance(parent, str):
            yield parent, type(feature_column).__name__ == "NumericColumn"
        else:
            yield from _inputs_of(parent)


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
    """With no `batch_size`, NVTabular passed a list of one batch, and nvtab 0.1 the batch itself.

    The first batch shows which a function is written for: the list, if it takes only `[0]`.
    """

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function
        self._takes_list: bool | None = None

    def __call__(self, batch: Any) -> Any:
        if self._takes_list is None:
            with suppress(Exception):  # a function for the batch itself may fail in any way
                result = self._function(trial := _ListOfOne(batch))
                if trial.was_unwrapped:
                    self._takes_list = True
                    return result
            self._takes_list = False
        return self._function([batch] if self._takes_list else batch)


class _ListOfOne:
    def __init__(self, batch: Any) -> None:
        self._batch, self.was_unwrapped = batch, False

    def __len__(self) -> int:
        return 1

    def __getitem__(self, index: Any) -> Any:
        if index != 0:
            raise TypeError("Only [0] unwraps the batch.")  # also ends iteration, as an error
        self.was_unwrapped = True
        return self._batch
