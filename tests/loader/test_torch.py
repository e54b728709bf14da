import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ArgumentError, ColumnError
from nvtab.loader import PretrainedEmbeddings
from nvtab.loader.torch import DLDataLoader, Loader, TorchAsyncItr
from nvtab.loader.trees import map_arrays
from tests.helpers import ROOT, table
from tests.loader.data import numbered, uneven_files

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def lists(batch):
    return map_arrays(torch.Tensor.tolist, batch)


def test_the_dict_loader_gives_the_numpy_loaders_batches_as_tensors():
    options = {"batch_size": 7, "shuffle": True}
    theirs = nvt.loader.Loader(numbered(0, 30), **options)
    ours = Loader(numbered(0, 30), device="cpu", **options)
    assert list(map(lists, ours)) == [map_arrays(np.ndarray.tolist, batch) for batch in theirs]


def test_cats_and_conts_are_sorted_and_labels_keep_their_order():
    data = table(b=[1, 2], a=[3, 4], z=[0.5, 1.5], c=[7, 8], y2=[0, 1], y1=[1, 1])
    data = data.append_column("v", numbered(1, 3)["pair"])
    lookup = PretrainedEmbeddings(np.arange(5)[:, None] * 10, "a", name="d")
    loader = TorchAsyncItr(data, ["b", "a"], ["z", "v", "c"], ["y2", "y1"], 2, embeddings=lookup)
    (batch,) = loader
    assert (loader.cat_names, loader.cont_names) == (["a", "b"], ["c", "d", "v", "z"])
    assert [part.dtype for part in batch] == [torch.int64, torch.float32, torch.float32]
    assert lists(batch) == (
        [[3, 1], [4, 2]],
        [[7, 30, 1, -1, 0.5], [8, 40, 2, -2, 1.5]],
        [[0, 1], [1, 1]],
    )


def test_a_group_with_lists_is_a_pair_and_an_empty_group_is_none():
    (batch,) = TorchAsyncItr(numbered(0, 3), ["tags"], [], ["half"], 3)
    assert lists(batch) == ((None, {"tags": ([1, 2, 2], [0, 0, 1, 3])}), None, [0, 0.5, 1])


def test_shuffled_matrices_keep_each_rows_values_together(tmp_path):
    loader = TorchAsyncItr(uneven_files(tmp_path), ["row"], ["pair", "half"], [], 50, True)
    cats, conts = (torch.cat(parts) for parts in list(zip(*loader, strict=True))[:2])
    assert torch.equal(conts, cats * torch.tensor([0.5, 1, -1]))
    assert sorted(cats[:, 0].tolist()) == list(range(421)) != cats[:, 0].tolist()


def test_roles_come_from_tags_and_class_labels_stay_integers():
    node = (["a", "y"] >> ops.Categorify()) + (["x"] >> ops.LogOp())
    workflow = nvt.Workflow(node + (node["y"] >> ops.AddTags("target")))
    data = table(a=["p"], x=[0], y=["q"])
    (batch,) = TorchAsyncItr(data, workflow=workflow.fit(data))
    assert lists(batch) == ([[3]], [[0]], [3]) and batch[2].dtype == torch.int64


def test_what_a_tensor_cannot_hold_is_an_error():
    with pytest.raises(ColumnError, match="'city' is string. Encode it"):
        Loader(table(city=["a"]), 1)
    with pytest.raises(ColumnError, match="'y'.*16777217 does not fit"):
        list(TorchAsyncItr(table(a=[1], y=[2**24 + 1]), ["a"], [], ["y"]))
    with pytest.raises(ColumnError, match="'a'.*1.5 does not fit"):
        list(TorchAsyncItr(table(a=[1.5]), ["a"]))


@pytest.mark.parametrize(
    "options",
    [
        {"num_workers": 0},
        {"num_workers": 2},
        {"num_workers": 4},
        {"num_workers": 2, "persistent_workers": True},
        {"num_workers": 4, "persistent_workers": True},
        {"num_workers": 2, "persistent_workers": True, "multiprocessing_context": "spawn"},
    ],
    ids=str,
)
def test_inside_a_dataloader_each_row_comes_once_in_a_new_order(tmp_path, options):
    workflow = nvt.Workflow(["row"] >> ops.LambdaOp(lambda row: row + 1, dtype="int64"))
    loader = Loader(uneven_files(tmp_path), 16, shuffle=True, workflow=workflow)
    outer = DataLoader(loader, batch_size=None, **options)

    def epoch():
        return [row for features, _ in outer for row in features["row"].tolist()]

    first, second = epoch(), epoch()
    assert sorted(first) == sorted(second) == list(range(1, 422)) and first != second
    assert loader.state_dict()["epoch"] == 2
    next(iter(outer))
    assert sorted(epoch()) == sorted(first)
    loader.set_epoch(1)
    assert epoch() == second


def test_a_mid_epoch_state_is_refused_where_workers_hide_it():
    loader = Loader(numbered(0, 100), 2)
    batches = iter(DataLoader(loader, batch_size=None, num_workers=1))
    next(batches)
    with pytest.raises(RuntimeError, match="num_workers=0"):
        loader.state_dict()


def test_dldataloader_has_a_length_and_leaves_batches_alone():
    loader = TorchAsyncItr(numbered(0, 10), ["row", "tags"], ["half"], batch_size=4)
    outer = DLDataLoader(loader)
    assert len(outer) == 3 and list(map(lists, outer)) == list(map(lists, loader))
    with pytest.raises(ArgumentError, match="batch_size"):
        DLDataLoader(loader, batch_size=2)


def test_batches_land_on_the_device_asked_for():
    ((features, _),) = Loader(numbered(0, 3), 3, device="meta")
    assert {tensor.device.type for tensor in features.values()} == {"meta"}


LEAVES_MID_EPOCH = """
import threading
import pandas as pd
import torch
from nvtab.loader.torch import Loader

busy = threading.Event()

class Slow(Loader):
    def _tensor(self, array):
        if array[0]:
            busy.set()
            for _ in range(100):
                torch.ones(100_000).sort()  # gives up the GIL, as pin_memory does
        return super()._tensor(array)

batches = iter(Slow(pd.DataFrame({"row": range(100)}), 1))
next(batches)
busy.wait()
"""


def test_a_script_may_end_while_a_batch_is_being_made():
    command = [sys.executable, "-c", LEAVES_MID_EPOCH]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")


def test_two_gloo_processes_train_on_uneven_files(tmp_path):
    uneven_files(tmp_path, [90, 100, 110, 117])  # a plain split would leave a last batch of none
    command = [sys.executable, ROOT / "tests/loader/ddp_rank.py", tmp_path]
    options = {"stdout": subprocess.PIPE, "env": {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}}
    ranks = [subprocess.Popen([*command, rank], **options) for rank in "01"]
    try:
        left, right = (json.loads(rank.communicate(timeout=120)[0]) for rank in ranks)
    finally:
        for rank in ranks:
            rank.kill()
    assert left["weights"] == right["weights"]
    for ours, theirs in zip(left["epochs"], right["epochs"], strict=True):
        assert len(ours) == len(theirs) == 14
        assert sorted(row for batch in ours + theirs for row in batch) == list(range(417))
