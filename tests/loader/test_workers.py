"""Saving and resuming in mid-epoch, where a DataLoader's workers make the batches."""

import copy
import io
from itertools import islice

import pyarrow as pa
import pytest
import torch
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import nvtab as nvt
from nvtab.errors import ArgumentError
from nvtab.loader.torch import DLDataLoader, Loader

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:'set_vital'")

ROWS, STEPS = 53, 7


def loader_of(batch_size=8, **options):
    data = nvt.Dataset(pa.table({"row": range(ROWS)}), npartitions=3)
    return Loader(data, batch_size, shuffle=True, **options)


def stateful(workers, persistent=False, loader=None, **options):
    options |= {"num_workers": workers, "persistent_workers": persistent}
    return StatefulDataLoader(loader or loader_of(), batch_size=None, **options)


def rows_of(batches, steps=None):
    return [row for features, _ in islice(batches, steps) for row in features["row"].tolist()]


def stored(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_a_stateful_dataloader_goes_on_as_if_unbroken(workers, persistent):
    unbroken, epochs, saved = stateful(workers, persistent), [], {}
    for epoch in range(3):
        epochs.append([])
        batches = iter(unbroken)
        saved[epoch, 0] = stored(unbroken.state_dict())
        for step, batch in enumerate(batches, 1):
            epochs[epoch].append(rows_of([batch]))
            saved[epoch, step] = stored(unbroken.state_dict())
        saved[epoch, "ended"] = stored(unbroken.state_dict())
    flat = [[row for batch in batches for row in batch] for batches in epochs]
    assert all(sorted(rows) == list(range(ROWS)) for rows in flat) and flat[0] != flat[1]

    for epoch, step in [(0, 1), (0, STEPS), (0, "ended"), (1, 0), (1, STEPS - 1)]:
        resumed = stateful(workers, persistent)
        resumed.load_state_dict(saved[epoch, step])
        if step != "ended":
            assert rows_of(resumed) == [row for batch in epochs[epoch][step:] for row in batch]
        assert rows_of(resumed) == flat[epoch + 1], (epoch, step)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stateful_dataloader_resumes_twice_in_an_epoch_with_set_epoch(workers):
    def in_epoch_4(state):
        outer = stateful(workers)
        outer.load_state_dict(state)
        outer.dataset.set_epoch(4)
        return outer

    state, seen = {}, []
    for steps in (1, 2, None):
        seen += rows_of(outer := in_epoch_4(state), steps)
        state = stored(outer.state_dict())
    assert seen == rows_of(in_epoch_4({}))


def dl_dataloader(loader, workers):
    return DLDataLoader(loader, num_workers=workers), loader.state_dict


def torchdata(loader, workers):
    outer = stateful(workers, loader=loader)
    return outer, outer.state_dict


@pytest.mark.parametrize("wrapped", [dl_dataloader, torchdata])
def test_each_row_comes_once_as_the_numbers_of_workers_and_ranks_change(wrapped):
    state, seen = loader_of().state_dict(), []
    for ranks, workers, steps in [(2, 2, 3), (1, 3, 4), (1, 0, 1), (2, 1, None)]:
        for rank in range(ranks):
            loader = loader_of(3, global_rank=rank, global_size=ranks)
            loader.load_state_dict(state)
            outer, state_dict = wrapped(loader, workers)
            seen += rows_of(outer, steps)
        state = stored(state_dict())
    assert sorted(seen) == list(range(ROWS))
    loader.load_state_dict(state)
    assert [loader.state_dict()[name] for name in ("epoch", "step")] == [1, 0]


def test_workers_that_persist_see_a_state_that_is_loaded_later():
    outer = DataLoader(loader_of(), batch_size=None, num_workers=2, persistent_workers=True)
    rows_of(outer)
    ranks = [loader_of(global_rank=rank, global_size=2) for rank in range(2)]
    seen = [row for loader in ranks for row in rows_of(loader, 2)]
    outer.dataset.load_state_dict(ranks[0].state_dict())
    assert sorted(seen + rows_of(outer)) == sorted(rows_of(outer)) == list(range(ROWS))


def test_a_state_that_would_lose_or_repeat_rows_is_refused():
    outer = stateful(2, snapshot_every_n_steps=2)
    batches = iter(outer)
    rows_of(batches, 2)
    state = copy.deepcopy(outer.state_dict())
    next(batches)
    with pytest.raises(ArgumentError, match="1 batches past its workers' snapshots"):
        loader_of().load_state_dict(outer.state_dict())

    other_ranks = stateful(2, loader=loader_of(global_rank=0, global_size=2))
    other_ranks.load_state_dict(state)
    with pytest.raises(ArgumentError, match="on the same number of ranks"):
        iter(other_ranks)


class Wrapped(torch.utils.data.IterableDataset):
    def __init__(self):
        self.loader = loader_of()

    def __iter__(self):
        return iter(self.loader)


def test_a_stateful_dataloader_resumes_a_dataset_that_wraps_the_loader():
    broken, resumed = stateful(0, loader=Wrapped()), stateful(0, loader=Wrapped())
    before = rows_of(broken, 2)
    resumed.load_state_dict(stored(broken.state_dict()))
    assert before + rows_of(resumed) == rows_of(loader_of())


def test_the_workers_of_a_deep_copy_move_on_to_the_next_epoch():
    outer, plain = DLDataLoader(copy.deepcopy(loader_of()), num_workers=1), loader_of()
    assert [rows_of(outer), rows_of(outer)] == [rows_of(plain), rows_of(plain)]
