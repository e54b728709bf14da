"""Real TorchRec models, trained from its loader."""

import numpy as np
import pandas as pd
import pytest
import torch
import torchrec
from torchrec.datasets.utils import Batch
from torchrec.distributed import DistributedModelParallel, TrainPipelineBase
from torchrec.distributed.train_pipeline import TrainPipelineSparseDist
from torchrec.models.dlrm import DLRM, DLRMTrain

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ColumnError
from nvtab.framework_utils.torch.layers import MultiHotEmbeddings
from nvtab.loader.torch import DLDataLoader
from nvtab.loader.torchrec import Loader
from tests.helpers import table
from tests.loader.data import numbered, uneven_files
from tests.training.launching import recipe


def ids_in(batch):
    """Each key's list of ids for each row, as TorchRec reads them."""
    by_key = batch.sparse_features.to_dict()
    return {key: [row.tolist() for row in ids.to_dense()] for key, ids in by_key.items()}


@pytest.mark.parametrize("workers", [0, 2])
def test_batches_keep_each_rows_ids_numbers_and_label_together(tmp_path, workers):
    roles = {"cats": ["tags", "row"], "conts": ["pair"], "labels": ["half"]}
    loader, seen = Loader(uneven_files(tmp_path), 50, shuffle=True, **roles), []
    for batch in DLDataLoader(loader, num_workers=workers):
        assert type(batch) is Batch and batch.sparse_features.keys() == ["row", "tags"]
        rows = (batch.labels * 2).long().tolist()
        assert ids_in(batch) == {"row": [[r] for r in rows], "tags": [[r] * (r % 3) for r in rows]}
        assert batch.dense_features.tolist() == [[r, -r] for r in rows]
        seen += rows
    assert sorted(seen) == list(range(421)) != seen


def test_padding_is_left_out_but_a_zero_that_is_a_value_stays():
    data = table(encoded=[["a", "a", "b"], [], ["b", "a"]], raw=[[0, 1], [0], []])
    padded = ["encoded"] >> ops.Categorify() >> ops.ListSlice(4, pad=True)
    hashed = ["raw"] >> ops.HashBucket(1) >> ops.Rename(name="hashed")
    other = hashed >> ops.ListSlice(3, pad=True, pad_value=1) >> ops.Rename(name="other")
    workflow = nvt.Workflow(padded + hashed + other + ["raw"]).fit(data)
    (batch,) = Loader(data, 3, workflow=workflow, cats=["encoded", "hashed", "other", "raw"])
    assert ids_in(batch) == {
        "encoded": [[3, 3, 4], [], [4, 3]],
        "hashed": [[0, 0], [0], []],
        "other": [[0, 0], [0], []],
        "raw": [[0, 1], [0], []],
    }


@pytest.mark.parametrize(
    ("padding", "kept"), [({}, [[1], []]), ({"padding_id": None}, [[1, 0], [0]])]
)
def test_ids_with_a_declared_size_are_padded_as_in_the_layers(padding, kept):
    data = table(ids=[[1, 0], [0]])
    sized = ops.AddMetadata(properties={"embedding_sizes": {"cardinality": 2}, **padding})
    workflow = nvt.Workflow(["ids"] >> sized).fit(data)
    (batch,) = Loader(data, 2, workflow=workflow, cats=["ids"])
    assert ids_in(batch) == {"ids": kept}
    layer = MultiHotEmbeddings(ops.get_embedding_sizes(workflow)[1])
    pooled = layer({"ids": (torch.tensor([1, 0, 0]), torch.tensor([0, 2, 3]))})
    weight = layer.embedding_layers[0].weight
    torch.testing.assert_close(pooled, torch.stack([weight[ids].sum(0) for ids in kept]))


def test_a_batch_without_numbers_or_labels_can_be_moved():
    (batch,) = Loader(numbered(0, 3), 3, cats=["row"])
    (direct,) = Loader(numbered(0, 3), 3, cats=["row"], device="meta")
    for moved in (batch.to(torch.device("meta")), direct):
        assert moved.dense_features.shape == moved.labels.shape == (3, 0)
        assert moved.labels.is_meta and moved.sparse_features.values().is_meta


def test_a_column_and_its_history_share_a_table():
    log = pd.DataFrame({"user.id": [1, 1, 2, 1], "t": [0, 5, 6, 12], "item": list("abac")})
    items = ["item"] >> ops.Categorify()
    past = items >> ops.History("user.id", "t", length=2) >> ops.Rename(name="past")
    workflow = nvt.Workflow(items + past + (["user.id"] >> ops.Categorify())).fit(log)
    loader = Loader(log, 4, workflow=workflow)
    tables = loader.embedding_bag_configs()
    found = [(table.feature_names, table.num_embeddings) for table in tables]
    assert found == [(["item", "past"], 6), (["user.id"], 5)]
    (batch,) = loader
    pooled = torchrec.EmbeddingBagCollection(tables)(batch.sparse_features)
    torch.testing.assert_close(pooled["past"][3], pooled["item"][:2].mean(0))


def test_columns_of_one_vocabulary_share_the_table_that_they_name():
    trips = table(start=["a", "b"], end=["b", "c"])
    named = ops.AddMetadata(properties={"embedding_table": "places"})
    workflow = nvt.Workflow([["start", "end"]] >> ops.Categorify() >> named).fit(trips)
    (places,) = Loader(trips, 2, workflow=workflow).embedding_bag_configs()
    assert (places.feature_names, places.num_embeddings) == (["end", "start"], 6)


def test_what_torchrec_cannot_take_is_named():
    with pytest.raises(ColumnError, match="needs a column of ids"):
        Loader(numbered(0, 3), 3, conts=["half"])
    with pytest.raises(ColumnError, match="'tags' holds lists of several lengths"):
        Loader(numbered(0, 3), 3, cats=["row"], conts=["tags"])
    with pytest.raises(ColumnError, match="'row' has no cardinality"):
        Loader(numbered(0, 3), 3, cats=["row"]).embedding_bag_configs()


@pytest.fixture
def clicks():
    """Only the list tells the label."""
    random = np.random.default_rng(0)
    genres = [random.choice(8, random.integers(1, 4), replace=False) for _ in range(4096)]
    raw = pd.DataFrame({"user": random.integers(0, 9, 4096), "genres": genres})
    raw = raw.assign(age=random.normal(size=4096), y=[int(min(each) < 2) for each in genres])
    workflow = nvt.Workflow(cat_names=["user", "genres"], cont_names=["age"], label_name=["y"])
    workflow.add_cat_preprocess(ops.Categorify())
    return workflow.fit_transform(nvt.Dataset(raw))


@pytest.fixture
def process_group(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize("pipeline", [TrainPipelineBase, TrainPipelineSparseDist])
def test_a_sharded_dlrm_learns_in_a_train_pipeline(clicks, process_group, pipeline):
    torch.manual_seed(0)
    loader, cpu = Loader(clicks, 64, shuffle=True), torch.device("cpu")
    tables = torchrec.EmbeddingBagCollection(
        loader.embedding_bag_configs(8), device=torch.device("meta")
    )
    model = DistributedModelParallel(DLRMTrain(DLRM(tables, 1, [8], [16, 1])), device=cpu)
    steps = pipeline(model, torch.optim.Adam(model.parameters(), 0.02), cpu)
    batches = iter(loader)
    losses = [steps.progress(batches)[0].item() for _ in range(60)]
    assert np.mean(losses[:3]) > 0.6 and np.mean(losses[-5:]) < 0.3


def test_the_manuals_example_learns(clicks):
    torch.manual_seed(0)
    exec(recipe("py", "nvtab.loader.torchrec", "loaders"), names := {"train": clicks})
    assert names["loss"].item() < 0.3
