"""The loader for Keras 3, on any of its backends."""

import os
import threading
from collections.abc import Generator, Iterator, Mapping
from typing import Any

import numpy as np

from nvtab.backend import gpu_backend
from nvtab.extras import needing
from nvtab.loader.aliases.keras import WithOldKerasNames, keras_roles, keras_source
from nvtab.loader.aliases.methods import WithOldNames
from nvtab.loader.core import loaded_dataset
from nvtab.loader.fields import Field
from nvtab.loader.forms import Dicts, roles
from nvtab.loader.position import Position
from nvtab.loader.trees import map_arrays
from nvtab.schema import Names, Schema, Tags
from nvtab.workflow import Workflow

# TensorFlow reads this when it first uses a GPU, and would otherwise leave CuPy no memory.
if gpu_backend().is_installed_for(cpu=False):
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")

with needing("tensorflow", "nvtab.loader.tensorflow"):
    import keras

__all__ = ["KerasSequenceLoader", "KerasSequenceValidater"]

# Keras looks at so many batches to learn their shapes, and then starts again.
_PEEK = 2


def _keras_shard() -> tuple[int, int] | None:
    """Return this process's shard and the number of shards, if Keras divides the indices."""
    distribution = keras.distribution.distribution()
    # A Keras without `num_data_shards` leaves a PyDataset whole.
    if not hasattr(distribution, "num_data_shards") or not distribution.auto_shard_dataset:
        return None
    if distribution.num_processes == 1:
        return None
    return distribution.data_shard_id, distribution.num_data_shards


class _KerasBatches(WithOldNames):
    def _default_ranks(self) -> tuple[int, int]:
        return _keras_shard() or super()._default_ranks()

    def _converted(self, batch: Any) -> Any:
        features, targets = map_arrays(_for_keras, batch)
        return (features,) if targets is None else (features, targets)


def _for_keras(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return array
    if keras.backend.backend() == "tensorflow":
        import tensorflow

        # TensorFlow wants an aligned buffer, which a slice is not, and it waits for no stream.
        aligned = array.copy()
        aligned.device.synchronize()
        return tensorflow.experimental.dlpack.from_dlpack(aligned.__dlpack__())
    import torch

    return torch.from_dlpack(array)


class KerasSequenceLoader(WithOldKerasNames, keras.utils.PyDataset):
    """`(features, targets)` for `fit`, `evaluate` and `predict`. It takes `Loader`'s options too.

    With no labels a batch is `(features,)`. Rows are read in a stream, so only `shuffle=` here
    mixes them, and that of `fit` does nothing. Leave it off for `predict`, to keep the rows' order.
    Under a `keras.distribution` with several processes, each process reads its own share.

    Args:
        paths_or_dataset: A Dataset, or what one can be made from.
        batch_size: The rows in a batch.
        label_names: The targets; by default the columns tagged so, as for the next two.
        cat_names: The columns to give as int64.
        cont_names: The columns to give as float32.
    """

    def __init__(
        self,
        paths_or_dataset: Any,
        batch_size: int,
        label_names: Names | None = None,
        cat_names: Names | None = None,
        cont_names: Names | None = None,
        *,
        workflow: Workflow | None = None,
        embeddings: Any = (),
        **options: Any,
    ) -> None:
        super().__init__()
        data = loaded_dataset(keras_source(paths_or_dataset, options), workflow)
        named = keras_roles(cat_names, cont_names, label_names, options)
        cats, conts, labels = roles(data.schema, *named)
        features = [*map(Field.categorical, cats), *map(Field.continuous, conts)]
        targets = [Field.by_tags(column, only_numbers=True) for column in labels]
        form = Dicts(data.schema, features, targets, embeddings)
        self._loader = _KerasBatches(data, form, batch_size, **options)
        tagged = [(cats, Tags.CATEGORICAL), (conts, Tags.CONTINUOUS), (labels, Tags.TARGET)]
        self.schema = Schema(column.with_tags(tag) for group, tag in tagged for column in group)
        self._lock = threading.RLock()  # TensorFlow asks from threads of its own
        self._stream: Generator[Any] | None = None
        self._asked: set[int] = set()  # by Keras, from the stream
        self._start = Position(0)  # where the stream began
        self._next_index: int | None = None  # if the stream serves plain indexing instead
        self._in_epoch = self._has_just_begun = False
        self._was_measured = False  # through `num_batches`, since the last batch
        self._driver = threading.current_thread()

    def __len__(self) -> int:
        return len(self._loader)

    @property
    def num_batches(self) -> int:
        """The batches of all processes together, as Keras asks each for only its part of them."""
        self._was_measured = True
        return self._index_count()

    def _index_count(self) -> int:
        _, shards = _keras_shard() or (0, 1)
        return len(self) * shards

    def __iter__(self) -> Iterator[Any]:
        yield from self._loader  # Keras takes a generator, but no other iterator

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next pass."""
        self._end_stream()
        self._loader.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """As `Loader.state_dict`. Batches that Keras has fetched ahead count as handed out."""
        return self._loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """As `Loader.load_state_dict`."""
        self._end_stream()
        self._loader.load_state_dict(state)

    def on_epoch_begin(self) -> None:
        self._in_epoch = self._has_just_begun = True
        self._driver = threading.current_thread()

    def on_epoch_end(self) -> None:
        self._in_epoch = False

    def __getitem__(self, index: int) -> Any:
        """Within Keras' epoch, the stream's next batch; otherwise that batch of the next pass."""
        index = range(self._index_count())[index]
        with self._lock:
            goes_on = self._continues_round(index)
            is_fetched_ahead = goes_on and threading.current_thread() is not self._driver
            if not self._in_epoch and not is_fetched_ahead:
                # On JAX, Keras peeks at any of the indices of all processes.
                return self._at(index % len(self))
            is_between_rounds = len(self._asked) in (0, len(self))
            if (self._has_just_begun and not goes_on) or is_between_rounds or index in self._asked:
                self._start_stream()
            self._has_just_begun = self._was_measured = False
            self._asked.add(index)
            return self._next()

    def _continues_round(self, index: int) -> bool:
        """With steps_per_epoch, one round of indices spans several of Keras' epochs."""
        if _keras_shard() is not None:
            # Processes get different indices, but must start a round together. Keras measures the
            # dataset before each round, on every process.
            return not self._was_measured
        return len(self._asked) > _PEEK and index != 0 and index not in self._asked

    def _start_stream(self) -> None:
        self._end_stream()
        current = self._loader._next_pass()
        self._start, self._stream = current.start, self._loader._run(current)

    def _end_stream(self) -> None:
        with self._lock:
            if self._stream is not None:
                self._stream.close()
            if 0 < len(self._asked) <= min(_PEEK, len(self) - 1):
                self._loader._progress.move_to(self._start)  # a peek uses up nothing
            self._stream, self._asked, self._next_index = None, set(), None

    def _next(self) -> Any:
        assert self._stream is not None
        batch = next(self._stream, None)
        if batch is None:  # a resumed epoch is shorter than the length that Keras goes by
            self._stream = self._loader._run(self._loader._next_pass())
            batch = next(self._stream)
        if len(self._asked) == len(self):
            self._stream.close()
        return batch

    def _at(self, index: int) -> Any:
        loader = self._loader
        if index != self._next_index:
            self._end_stream()
            epoch = loader._progress.upcoming().epoch
            self._stream = loader._batches(loader._plan(), epoch, index, len(self))
        assert self._stream is not None
        self._next_index = index + 1
        return next(self._stream)


class KerasSequenceValidater(keras.callbacks.Callback):
    """NVTabular's callback, which does what `fit(validation_data=dataloader)` does.

    It adds the `val_` metrics to each epoch's logs, so put it before the callbacks that read them.
    """

    def __init__(self, dataloader: Any) -> None:
        super().__init__()
        self.dataloader = dataloader

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        found = self.model.evaluate(self.dataloader, verbose=0, return_dict=True)
        if logs is not None:
            logs.update({f"val_{name}": value for name, value in found.items()})
