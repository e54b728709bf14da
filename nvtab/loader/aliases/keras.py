"""The old methods and arguments of the Keras loader."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from nvtab.dataset import Dataset
from nvtab.errors import ArgumentError
from nvtab.loader.aliases.methods import WithOldNames
from nvtab.loader.forms import roles
from nvtab.schema import Names, Schema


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
