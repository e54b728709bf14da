"""NVTabular's names. Those of Keras are in test_keras.py."""

import gc
import pickle

import numpy as np
import pytest
import torch

from nvtab import Dataset, Workflow, ops
from nvtab.errors import ArgumentError, ColumnError, NvtabWarning
from nvtab.loader import Loader
from nvtab.loader.torch import DLDataLoader, TorchAsyncItr
from nvtab.loader.torch import Loader as TorchLoader
from nvtab.loader.trees import map_arrays
from tests.helpers import table
from tests.loader.data import numbered
from tests.loader.test_loader import loader_threads, rows_in
from tests.loader.test_torch import lists

PADDED = {"sparse_names": ["tags"], "sparse_max": {"tags": 3}, "sparse_as_dense": True}


def rows(batch):
    return batch[0]["row"].tolist()


@pytest.mark.parametrize("kind", [Loader, TorchLoader])
def test_next_goes_through_an_epoch_and_peek_uses_up_nothing(kind):
    loader, twin = kind(numbered(0, 10), 4, shuffle=True), Loader(numbered(0, 10), 4, shuffle=True)
    for _ in range(2):
        for expected, count in zip(rows_in(twin), [4, 8, 10], strict=True):
            assert rows(loader.peek()) == rows(loader.peek()) == rows(next(loader)) == expected
            assert loader.num_rows_processed == count
        with pytest.raises(StopIteration):
            next(loader)


def test_next_shares_a_loops_pass_and_starts_anew_after_iter_or_set_epoch():
    loader = Loader(numbered(0, 8), 2)
    assert [rows(batch) + rows(next(loader)) for batch in loader] == [[0, 1, 2, 3], [4, 5, 6, 7]]
    for start_anew in (iter, lambda loader: loader.set_epoch(0), Loader.stop):
        next(loader)
        start_anew(loader)
        assert rows(next(loader)) == [0, 1]


def test_stop_or_dropping_the_loader_ends_its_threads():
    loader = Loader(numbered(0, 100), 2)
    batches = iter(loader)
    next(batches)
    loader.stop()
    assert not loader_threads() and list(batches) == []
    next(loader)
    assert loader_threads() and len(list(pickle.loads(pickle.dumps(loader)))) == 50
    del loader, batches
    gc.collect()
    assert not loader_threads()


def test_maps_apply_in_turn_to_every_way_of_getting_a_batch():
    loader = TorchAsyncItr(numbered(0, 6), ["row"], [], ["half"], 2, device="cpu")
    next(loader)
    assert loader.map(lambda cats, conts, y: (cats[:, 0], y)).map(lambda a, b: a + b) is loader
    assert loader.peek().tolist() == next(loader).tolist() == [3, 4.5]
    outer = DLDataLoader(loader, num_workers=1)
    assert torch.cat(list(outer)).tolist() == [row * 1.5 for row in range(6)]
    assert loader.num_rows_processed == 6


def test_sparse_names_pad_lists_with_zeros():
    data = table(tags=[[5, 6], None, [7], [1, 2, 3]], other=[[1], [], [], []])
    data = data.append_column("pair", numbered(1, 5)["pair"])
    options = PADDED | {"sparse_names": ["tags", "pair"], "sparse_max": {"tags": 3, "pair": 3}}
    first, second = (map_arrays(np.ndarray.tolist, f) for f, _ in Loader(data, 3, **options))
    assert first["tags"] + second["tags"] == [[5, 6, 0], [0, 0, 0], [7, 0, 0], [1, 2, 3]]
    assert second["pair"] == [[4, -4, 0]] and first["other__offsets"] == [0, 1, 1, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sparse_as_dense": False}, "Pass sparse_as_dense=True"),
        ({"sparse_max": None}, r"a length for each of \['tags'\]"),
        ({"sparse_max": {"tags": 1}}, "list of 2 values, but its sparse_max is 1.*ListSlice"),
        ({"sparse_names": ["row"], "sparse_max": {"row": 1}}, "'row', which is no list"),
    ],
)
def test_padding_that_cannot_be_done_is_refused(change, message):
    with pytest.raises((ArgumentError, ColumnError), match=message):
        list(TorchLoader(numbered(0, 9), 4, **PADDED | change))


def test_the_triple_points_to_the_loader_that_pads():
    with pytest.raises(ArgumentError, match="use nvtab.loader.torch.Loader"):
        TorchAsyncItr(numbered(0, 9), ["tags"], **PADDED)


def unwrapped_and_changed(batches):
    batch = batches[0]
    return batch[0], batch[1], batch[2].long()


def unpacked(batch):
    cats, *others = batch
    return cats, *others


@pytest.mark.parametrize(
    ("collate_fn", "options"),
    [
        (lambda b: b[0], {}),
        (lambda b: b[0], {"num_workers": 1}),
        (unwrapped_and_changed, {}),
        (lambda b: next(iter(b)), {"batch_size": 1}),
        (lambda b: b, {"batch_size": None}),
        # These were written for nvtab 0.1, which passed the batch itself.
        (lambda b: b, {}),
        (lambda b: (b[0], b[1], b[-1]), {}),
        (lambda b: (b[0].long(), *b[1:]), {}),
        (lambda b: [each.clone() for each in b], {}),
        (unpacked, {}),
    ],
)
def test_a_collate_fn_gets_the_list_or_the_batch_that_it_was_written_for(collate_fn, options):
    loader = TorchAsyncItr(numbered(0, 9), ["row"], ["half"], ["pair"], 3)
    outer = DLDataLoader(loader, collate_fn=collate_fn, **options)
    assert list(map(lists, outer)) == list(map(lists, loader))


def test_with_batch_size_none_item_0_is_the_cats_as_in_torch():
    loader = TorchAsyncItr(numbered(0, 2), ["row"], ["half"], [], 2)
    (cats,) = DLDataLoader(loader, batch_size=None, collate_fn=lambda b: b[0])
    assert cats.tolist() == [[0], [1]]


def test_moving_to_another_epoch_ends_the_threads_of_next():
    loader = Loader(numbered(0, 400), 2)
    next(loader)
    assert loader_threads()
    loader.set_epoch(7)
    assert not loader_threads()


def test_padding_with_what_is_also_an_id_is_warned_of():
    hashed = Workflow(["tags"] >> ops.HashBucket(3)).transform(Dataset(numbered(0, 5)))
    with pytest.warns(NvtabWarning, match="pads 'tags' with 0.*ListSlice"):
        Loader(hashed, 2, **PADDED)
