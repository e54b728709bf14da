"""What all loaders share: planning an epoch, reading chunks ahead, and cutting them up."""

import hashlib
import os
import warnings
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import pyarrow as pa

from nvtab.backend import Batch
from nvtab.backend.choice import local_backend
from nvtab.dataset import Dataset
from nvtab.engine import RandomAccess, local_threads
from nvtab.errors import ArgumentError, DataError, NotFittedError, NvtabWarning
from nvtab.extras import if_imported
from nvtab.io.sizes import as_count
from nvtab.legacy import accept_only_old_arguments
from nvtab.loader import background
from nvtab.loader.blocks import Block, rebatched
from nvtab.loader.forms import Form
from nvtab.loader.iterator import Batches
from nvtab.loader.plan import Chunk, Plan
from nvtab.loader.position import Pass, Position
from nvtab.loader.progress import Progress
from nvtab.loader.state import WORKER, options_of, position_in, state_at
from nvtab.workflow import Workflow

_MOST_THREADS = 4
_BATCHES_AHEAD = 8


def loaded_dataset(data: Any, workflow: Workflow | None) -> Dataset:
    dataset = data if isinstance(data, Dataset) else Dataset(data)
    if workflow is not None and not isinstance(workflow, Workflow):
        raise ArgumentError(f"workflow must be a Workflow, but is {workflow!r}.")
    try:
        return dataset if workflow is None else workflow.transform(dataset)
    except NotFittedError as error:
        raise NotFittedError(f"A loader does not fit its workflow. {error}") from None


class BaseLoader:
    def __init__(
        self,
        dataset: Dataset,
        form: Form,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        parts_per_chunk: int = 1,
        drop_last: bool = False,
        global_rank: int | None = None,
        global_size: int | None = None,
        _also_read: Sequence[str] = (),
        **old_arguments: Any,
    ) -> None:
        accept_only_old_arguments(type(self).__name__, old_arguments)
        self.schema = dataset.schema.select_by_name(form.names)
        self._form, self._backend = form, local_backend(dataset._cpu)
        self._names = list(dict.fromkeys([*form.names, *_also_read]))
        self._ranks = _given_ranks(global_rank, global_size)
        self._unranked = Plan(
            (),
            as_count("batch_size", batch_size),
            bool(shuffle),
            as_count("seed", seed, 0),
            as_count("parts_per_chunk", parts_per_chunk),
            bool(drop_last),
        )
        self._dataset: Dataset | None = dataset
        self._cut(dataset, ignores_widening=False)
        self._progress = Progress()
        self._plan()  # too few rows for the ranks is reported now

    def _cut(self, dataset: Dataset, ignores_widening: bool) -> None:
        self._partitions = RandomAccess.of(
            dataset._flow, self._names, dataset._workers(), self._backend, ignores_widening
        )
        self._unranked = replace(self._unranked, counts=tuple(self._partitions.rows))
        self._digest = hashlib.sha256(repr(list(self._partitions.rows)).encode()).hexdigest()[:16]

    def _cut_as_for(self, state: Mapping[str, Any]) -> None:
        """Leave partitions unsplit for wide rows, if the state was saved with such partitions."""
        if self._dataset is not None and state.get("partitions") != self._digest:
            ours = self._partitions, self._unranked, self._digest
            self._cut(self._dataset, ignores_widening=True)
            if state.get("partitions") != self._digest:
                self._partitions, self._unranked, self._digest = ours

    def _plan(self, start: Position | None = None) -> Plan:
        """The plan of a whole epoch, or of what is left of one at `start`."""
        rank, ranks = self._own_ranks()
        earlier = start.on(ranks).earlier if start else ()
        return replace(self._unranked, rank=rank, ranks=ranks, earlier=earlier)

    def _own_ranks(self) -> tuple[int, int]:
        """This process's rank, and the number of ranks."""
        return self._ranks or self._default_ranks()

    def _default_ranks(self) -> tuple[int, int]:
        group = if_imported("torch", "distributed")
        if group is not None and group.is_available() and group.is_initialized():
            return group.get_rank(), group.get_world_size()
        return 0, 1

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker is no member of the process group, and cannot use the Dataset's client.
        return {**vars(self), "_ranks": self._own_ranks(), "_dataset": None}

    def __len__(self) -> int:
        """The number of batches in an epoch, which is the same on every rank."""
        return self._plan().steps

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next pass. A state just loaded for this epoch is kept."""
        if as_count("epoch", epoch, 0) != self._progress.upcoming().epoch:
            self._progress.move_to(Position(int(epoch)))
        else:
            self._progress.give_up()
        self._moved()

    def state_dict(self) -> dict[str, Any]:
        """Plain values from which a loader with the same data and options goes on, on any rank."""
        return self._state_at(self._progress.position())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass give the rows that had not been handed out, on any number of ranks."""
        position = position_in(state)
        if WORKER in state:
            raise ArgumentError("This is the state of one worker. Pass that of its DataLoader.")
        # Between epochs nothing is left over, so the data and the options may change.
        if position.step:
            self._require_settings_of(state)
            steps = replace(self._unranked, ranks=position.ranks, earlier=position.earlier).steps
            if position.step > steps:
                raise ArgumentError(f"This state is at step {position.step}, of only {steps}.")
        self._progress.move_to(position)
        self._moved()

    def _moved(self) -> None:
        """Called when the pass that was under way is left behind."""

    def _state_at(self, position: Position) -> dict[str, Any]:
        _, ranks = self._own_ranks()
        return state_at(position.on(ranks)) | self._settings()

    def _settings(self) -> dict[str, Any]:
        return {**options_of(self._unranked), "partitions": self._digest}

    def _require_settings_of(self, state: Mapping[str, Any]) -> None:
        self._cut_as_for(state)
        for name, ours in self._settings().items():
            if state.get(name) != ours:
                raise ArgumentError(
                    f"This state was saved in mid-epoch with other {name} ({state.get(name)!r}, "
                    f"not {ours!r}), so rows would be lost or repeated. Use set_epoch instead."
                )

    def __iter__(self) -> Iterator[Any]:
        return Batches(self)

    def _next_pass(self, worker: int = 0, workers: int = 1) -> Pass:
        """The pass that would start now."""
        _, ranks = self._own_ranks()
        start = self._progress.upcoming(worker).on(ranks)
        return Pass.of(start, self._plan(start).steps, workers)

    def _run(self, current: Pass, worker: int = 0) -> Generator[Any]:
        """Begin one worker's share of a pass now, and return its batches."""
        plan, share, epoch = self._plan(current.start), current.shares[worker], current.start.epoch
        if plan.stranded and worker == 0:
            warnings.warn(
                f"{plan.stranded:,} of the {plan.deal.rows:,} rows that remain of epoch {epoch} "
                f"are left out, as they are too few to give each of {plan.ranks} ranks a batch.",
                NvtabWarning,
                stacklevel=3,
            )
        self._progress.begin(current, worker)

        def tracked() -> Generator[Any]:
            batches = self._batches(plan, epoch, share.reached, share.last, len(current.shares))
            with closing(batches):
                for batch in batches:
                    share.reached += 1
                    if share.reached == share.last:
                        self._progress.finish(current, worker)
                    yield batch

        if share.reached == share.last:
            self._progress.finish(current, worker)
        return tracked()

    def _batches(
        self, plan: Plan, epoch: int, first: int, last: int, workers: int = 1
    ) -> Generator[Any]:
        processes = workers * int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        threads = min(max(local_threads() // processes, 1), _MOST_THREADS)

        set_device = self._backend.device_setter()

        def block_of(chunk: Chunk) -> tuple[Block, int]:
            set_device()
            return self._block(chunk)

        def made() -> Generator[Any]:
            set_device()
            chunks = plan.chunks(epoch, first, last)
            with closing(background.mapped(block_of, chunks, threads)) as blocks:
                for block in rebatched(blocks, plan.sizes(first, last), self._backend.xp):
                    yield self._converted(self._form.batch(block, self._backend))

        with closing(background.prefetched(made(), _BATCHES_AHEAD)) as batches:
            yield from map(self._delivered, batches)

    def _converted(self, batch: Any) -> Any:
        """The batch as a framework wants it. This runs in the background."""
        return batch

    def _delivered(self, batch: Any) -> Any:
        """The converted batch as the caller gets it. This runs on the caller's thread."""
        return batch

    def _block(self, chunk: Chunk) -> tuple[Block, int]:
        batch = Batch.concat([self._span(*span) for span in chunk.spans])
        if chunk.seed is None:
            batch, order = batch.slice(chunk.start, chunk.stop), None
        else:
            order = self._backend.permutation(batch.num_rows, chunk.seed)
            if chunk.stop - chunk.start < batch.num_rows:
                batch, order = batch.take(order[chunk.start : chunk.stop]), None
        return self._form.block(batch, order), batch.num_rows

    def _own_values(self, name: str) -> list[pa.Array]:
        """Return a column of this rank's rows, in pieces, as an unshuffled epoch gives them."""
        plan = self._plan()
        spans = (span for chunk in plan.chunks(0, 0, plan.steps) for span in chunk.spans)
        return [self._backend.to_arrow(self._span(*span)[name]) for span in spans]

    def _span(self, index: int, start: int, stop: int) -> Batch:
        batch, counted = self._partitions.read(index), self._partitions.rows[index]
        if batch.num_rows != counted:
            raise DataError(
                f"A partition ({batch.origin or 'in memory'}) had {counted:,} rows, but now has "
                f"{batch.num_rows:,}. A Filter must keep the same rows every time."
            )
        return batch.slice(start, stop)


def _given_ranks(rank: int | None, size: int | None) -> tuple[int, int] | None:
    if rank is None and size is None:
        return None
    rank = as_count("global_rank", 0 if rank is None and size == 1 else rank, 0)
    return rank, as_count("global_size", size, rank + 1)
