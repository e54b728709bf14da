"""Loaders for PyTorch."""

from collections.abc import Generator, Iterator, Mapping
from itertools import cycle
from typing import Any

import numpy as np

from nvtab.errors import ArgumentError
from nvtab.extras import needing
from nvtab.loader import loader
from nvtab.loader.aliases.collation import NOT_GIVEN, collating
from nvtab.loader.aliases.methods import WithOldNames
from nvtab.loader.core import loaded_dataset
from nvtab.loader.forms import Triple, roles
from nvtab.loader.position import Pass
from nvtab.loader.state import WORKER, from_torchdata, position_in, share_in, worker_part
from nvtab.loader.trees import map_arrays
from nvtab.schema import Names
from nvtab.workflow import Workflow

with needing("torch", "nvtab.loader.torch"):
    import torch
    from torch.utils.data import DataLoader, IterableDataset, get_worker_info

__all__ = ["DLDataLoader", "Loader", "TorchAsyncItr"]


class _Tensors(WithOldNames, IterableDataset[Any]):
    # Only a DataLoader's worker sets these: its latest pass, and one that it was told to resume.
    _worker_pass: Pass | None = None
    _resumed_pass: Pass | None = None

    def __init__(self, *arguments: Any, device: Any = None, **options: Any) -> None:
        self.device = _checked(device)
        super().__init__(*arguments, **options)
        # A DataLoader's workers get copies of the loader, which must all move on to a new epoch.
        self._progress.memory = torch.from_numpy(self._progress.memory).share_memory_()

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        self.__dict__.update(state)
        self._progress.memory.share_memory_()  # which a deep copy's is not yet

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        if worker is None:
            return super().__iter__()
        if self._backend.name != "cpu" or (self.device is not None and self.device.type != "cpu"):
            raise ArgumentError(
                "Workers hand over host tensors. Use num_workers=0; or Dataset(cpu=True), and no "
                "device=."
            )
        self._worker_pass = self._resumed_pass or self._next_pass(worker.id, worker.num_workers)
        self._resumed_pass = None
        return self._run(self._worker_pass, worker.id)

    def state_dict(self) -> dict[str, Any]:
        """As `nvtab.loader.Loader.state_dict`. Within a worker, the state of that worker alone."""
        worker = get_worker_info()
        if worker is None:
            return super().state_dict()
        current = self._resumed_pass or self._worker_pass
        current = current or self._next_pass(worker.id, worker.num_workers)
        return self._state_at(current.start) | worker_part(current, worker.id)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """As `nvtab.loader.Loader.load_state_dict`. It takes a StatefulDataLoader's state too."""
        worker = get_worker_info()
        if worker is None:
            super().load_state_dict(from_torchdata(state))
            return
        start, (_, ranks) = position_in(state), self._own_ranks()
        if state.get(WORKER) != [worker.id, worker.num_workers] or start.ranks != ranks:
            raise ArgumentError(
                "A worker can only resume its own state, on the same number of ranks. Pass the "
                "whole state to the load_state_dict of nvtab's loader, before the workers start."
            )
        self._require_settings_of(state)
        self._resumed_pass = Pass.of(start, self._plan(start).steps, worker.num_workers)
        self._resumed_pass.shares[worker.id] = share_in(state)

    def _converted(self, batch: Any) -> Any:
        return map_arrays(self._tensor, batch)

    def _tensor(self, array: Any) -> torch.Tensor:
        if not isinstance(array, np.ndarray):
            return torch.from_dlpack(array)
        tensor = torch.from_numpy(array)
        is_for_gpu = self.device is not None and self.device.type == "cuda"
        return tensor.pin_memory() if is_for_gpu else tensor

    def _delivered(self, batch: Any) -> Any:
        # Copied here, so that the copy is ordered on the caller's stream.
        def moved(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.to(self.device, non_blocking=tensor.is_pinned())

        return batch if self.device is None else map_arrays(moved, batch)


def _checked(device: Any) -> torch.device | None:
    try:
        found = None if device is None else torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise ArgumentError(f"device={device!r} is not usable: {error}") from None
    if found is not None and found.type == "cuda" and not torch.cuda.is_available():
        raise ArgumentError(f"device={device!r} asks for CUDA, which torch cannot find here.")
    return found


class Loader(loader.Loader, _Tensors):
    """`nvtab.loader.Loader` with tensors, as an IterableDataset. It takes the same options.

    Args:
        device: Where to put the tensors. Those bound for a GPU go through pinned memory.
    """

    _only_numbers = True

    def __init__(
        self, dataset: Any, batch_size: int, *, device: Any = None, **options: Any
    ) -> None:
        super().__init__(dataset, batch_size, device=device, **options)


class TorchAsyncItr(_Tensors):
    """Yields `(cats [B, n], conts [B, m], labels)`. It takes `Loader`'s options too.

    Cats and conts are sorted by name, as `cat_names` and `cont_names` show, and vectors are spread
    into conts. A group with lists is `(matrix or None, {col: (values, offsets)})`, and an empty
    group is None. One label is `[B]`; several are `[B, k]`, in the order given. Labels are
    float32, or int64 if all are categorical.

    Args:
        cats: The categorical columns; by default those tagged so. The same holds for the next two.
        conts: The continuous columns.
        labels: The targets.
    """

    def __init__(
        self,
        dataset: Any,
        cats: Names | None = None,
        conts: Names | None = None,
        labels: Names | None = None,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        workflow: Workflow | None = None,
        embeddings: Any = (),
        **options: Any,
    ) -> None:
        data = loaded_dataset(dataset, workflow)
        categorical, continuous, targets = roles(data.schema, cats, conts, labels)
        form = Triple(data.schema, categorical, continuous, targets, embeddings)
        super().__init__(data, form, batch_size, shuffle=shuffle, **options)
        self.cat_names, self.cont_names = form.cat_names, form.cont_names
        self.label_names = targets.column_names


class DLDataLoader(DataLoader[Any]):
    """A DataLoader over one of these loaders, for code that wants one. It has a length.

    It tells the loader which of its workers' batches were used, so `state_dict` works in mid-epoch.
    """

    def __init__(self, dataset: Any, batch_size: int | None = NOT_GIVEN, **options: Any) -> None:
        options["collate_fn"] = collating(options.get("collate_fn"), batch_size)
        super().__init__(dataset, batch_size=None, **options)

    def __iter__(self) -> Iterator[Any]:
        loader = self.dataset
        if not (self.num_workers and self.in_order and isinstance(loader, _Tensors)):
            return super().__iter__()
        current = loader._progress.latest = loader._next_pass(0, self.num_workers)
        return _counted(super().__iter__(), current)


def _counted(batches: Iterator[Any], current: Pass) -> Generator[Any]:
    """A DataLoader takes a batch from each worker in turn, and skips those that have run out."""
    turns = (share for share in cycle(current.shares) if share.reached < share.last)
    for batch in batches:
        if not current.is_over:
            next(turns).reached += 1
        yield batch
