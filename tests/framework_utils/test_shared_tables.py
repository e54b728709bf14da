"""A column and its history use one table, in the torch layers and in `train`."""

import copy
import json
import pickle

import pandas as pd
import pytest
import torch

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ArgumentError, NvtabWarning
from nvtab.framework_utils.torch.layers import ConcatenatedEmbeddings, MultiHotEmbeddings
from nvtab.framework_utils.torch.models import Model
from nvtab.training import Hyperparameters, model_fn, train
from tests.framework_utils.histories import HISTORY, IDS, LABEL, PAST, encoded

SHOPS = ["shop"] >> ops.Categorify()  # as many ids as the items have
HASHED = ["item"] >> ops.HashBucket(50)


def model_of(sizes):
    return Model(sizes, 0, 0.0, [], [])


def sharing(model):
    """The names of each table's columns."""
    found = {}
    for layer in (model.single_hot, model.multi_hot):
        for name, table in zip(layer.names, layer.embedding_layers, strict=True):
            found.setdefault(id(table.weight), set()).add(name)
    return sorted(found.values(), key=sorted)


def named(node, name):
    return node >> ops.Rename(name=name)


CASES = {
    "a history": (IDS + PAST + SHOPS, [{"item", HISTORY}, {"shop"}]),
    "no column": (PAST + SHOPS, [{HISTORY}, {"shop"}]),
    "two histories": (
        PAST + named(IDS >> ops.History("shop", "t", 2), "other"),
        [{HISTORY, "other"}],
    ),
    "the last value": (
        IDS + named(IDS >> ops.Rolling("user", "t", "all", "last"), "last"),
        [{"item", "last"}],
    ),
    "the last value, filled": (
        IDS + named(IDS >> ops.Rolling("user", "t", "all", "last") >> ops.FillMissing(), "last"),
        [{"item", "last"}],
    ),
    "a padded history": (IDS + (PAST >> ops.ListSlice(-3, pad=True)), [{"item", HISTORY}]),
    "a renamed history": (IDS + named(PAST, "seen"), [{"item", "seen"}]),
    "a column renamed twice": (named(named(IDS, "a"), "b") + PAST, [{"b", HISTORY}]),
    "renamed first": (
        IDS + (named(IDS, "a") >> ops.History("user", "t", 2)),
        [{"a_history_by_user", "item"}],
    ),
    "a copy and no history": (IDS + named(IDS, "a"), [{"a"}, {"item"}]),
    "other ids that take the name": (named(SHOPS, "item") + PAST, [{"item"}, {HISTORY}]),
    "a second encoding": (IDS + PAST + named(HASHED, "a"), [{"a"}, {"item", HISTORY}]),
    "a history encoded anew": (IDS + (PAST >> ops.HashBucket(8)), [{"item"}, {HISTORY}]),
    "by hand": (
        ([["item", "shop"]] >> ops.Categorify())
        >> ops.AddMetadata(properties={"embedding_table": "things"}),
        [{"item", "shop"}],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_columns_share_a_table_only_if_they_hold_the_same_ids(case, tmp_path):
    node, expected = CASES[case]
    encoded(node).to_parquet(tmp_path / "out")
    assert (
        sharing(model_of(nvt.get_embedding_sizes(nvt.Dataset(tmp_path / "out").schema))) == expected
    )


def test_hashes_of_a_column_never_share_the_table_of_its_vocabulary():
    log = pd.DataFrame({"user": 1, "t": range(3), "item": list("abc")})
    ids, hashes = ["item"] >> ops.Categorify(), ["item"] >> ops.HashBucket(6)
    node = ids + (hashes >> ops.Rename(name="hash")) + (ids >> ops.History("user", "t", 2))
    single, multi = nvt.get_embedding_sizes(nvt.Workflow(node).fit(log))
    assert single["hash"] == single["item"] == multi["item_history_by_user"]
    items = ConcatenatedEmbeddings(single)
    (history,) = MultiHotEmbeddings(multi, share_with=items).embedding_layers
    assert [each.weight is history.weight for each in items.embedding_layers] == [False, True]


def test_columns_of_other_cardinalities_keep_their_own_tables_with_a_warning():
    with pytest.warns(NvtabWarning, match=f"'{HISTORY}' cannot share.*'item': 50"):
        sizes = nvt.get_embedding_sizes(encoded(HASHED + PAST).schema)
    assert sharing(model_of(sizes)) == [{"item"}, {HISTORY}]


def test_one_table_gets_the_gradients_of_a_column_and_its_history():
    single, multi = nvt.get_embedding_sizes(encoded(IDS + PAST).schema)
    assert (single, multi) == ({"item": (8, 16)}, {HISTORY: (8, 16)})
    items = ConcatenatedEmbeddings(single)
    (table,) = items.parameters()
    before = table.detach().clone()
    histories = MultiHotEmbeddings(multi, share_with=items)
    pooled = histories({HISTORY: (torch.tensor([3, 4, 0]), torch.tensor([0, 0, 3]))})
    torch.testing.assert_close(pooled, torch.stack([torch.zeros(16), before[3] + before[4]]))
    (items(torch.tensor([[3], [7]])).sum() + pooled.sum()).backward()
    assert table.grad[:, 0].tolist() == [0, 0, 0, 2, 1, 0, 0, 1]
    with pytest.raises(ArgumentError, match="share_with must be"):
        MultiHotEmbeddings(multi, share_with=single)


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_of_the_sizes_and_of_a_model_still_share(copied):
    sizes = nvt.get_embedding_sizes(encoded(IDS + PAST).schema)
    assert sharing(copied(model_of(copied(sizes))).double()) == [{"item", HISTORY}]


def test_tables_that_are_not_shared_keep_their_names_and_seeded_weights():
    torch.manual_seed(0)
    found = ConcatenatedEmbeddings({"a": (4, 2), "b": (4, 2)}).state_dict()
    torch.manual_seed(0)
    tables = [torch.nn.Embedding(4, 2).weight.detach() for _ in "ab"]
    expected = {f"embedding_layers.{i}.weight": t.normal_(std=0.01) for i, t in enumerate(tables)}
    torch.testing.assert_close(dict(found), expected, rtol=0, atol=0)


def test_a_shared_table_is_trained_saved_and_resumed(tmp_path):
    data = encoded(IDS + PAST + SHOPS + LABEL)
    for folder, epochs in (("whole", 2), ("resumed", 1), ("resumed", 2)):
        train(data, None, tmp_path / folder, Hyperparameters(epochs=epochs, batch_size=4))
    whole, resumed = (torch.load(tmp_path / name / "model.pth") for name in ("whole", "resumed"))
    torch.testing.assert_close(whole, resumed, rtol=0, atol=0)
    assert torch.equal(
        *(whole[f"{kind}_hot.embedding_layers.0.weight"] for kind in ("single", "multi"))
    )
    assert sharing(model_fn(tmp_path / "resumed")) == [{"item", HISTORY}, {"shop"}]
    described = json.loads((tmp_path / "resumed/model.json").read_text())
    assert described["model"]["shared_tables"] == {"item": "item", HISTORY: "item"}

    apart = IDS + (PAST >> ops.AddMetadata(properties={"embedding_table": "own"})) + SHOPS + LABEL
    with pytest.raises(ArgumentError, match="shared tables"):
        train(encoded(apart), None, tmp_path / "resumed", Hyperparameters(batch_size=4))
