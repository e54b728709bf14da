import json
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import nvtab as nvt
from nvtab import ops
from nvtab.cli import main
from nvtab.errors import ArgumentError, ColumnError, NvtabWarning, PathNotFoundError, TrainingError
from nvtab.framework_utils.torch.layers import PADDING_IDS
from nvtab.loader.torch import TorchAsyncItr
from nvtab.serving import Predictor
from nvtab.training import Hyperparameters, artifacts, model_fn, train
from tests.helpers import FIXTURES, fitted_tables
from tests.training.models import Evicted, raw_clicks

QUICK = Hyperparameters(epochs=1, batch_size=64, learning_rate=0.01)
# Steps too small to move a weight, so that the result shows the start.
STILL = Hyperparameters(epochs=1, optimizer="sgd", learning_rate=1e-30)
LABEL = ["y"] >> ops.AddTags(nvt.Tags.TARGET)
FEATURES = (["item"] >> ops.Categorify()) + (["price"] >> ops.Normalize()) + LABEL


def day(seed, items):
    random = np.random.default_rng(seed)
    columns = {"item": random.integers(0, items, 256), "price": random.normal(size=256)}
    return pd.DataFrame({**columns, "y": columns["item"] % 2, "t": np.arange(256)})


MONDAY, TUESDAY = day(0, 20), day(1, 300)


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr(artifacts, "_plot", lambda epochs: b"")  # most of a small run's time


def first_night(node, folder, rows=MONDAY, **options):
    workflow = nvt.Workflow(node).fit(rows)
    night(workflow, rows, folder, QUICK, **options)
    return workflow


def night(fitted, rows, folder, settings=STILL, **options):
    options.setdefault("workflow", fitted)
    return train(fitted.transform(nvt.Dataset(rows)), None, folder, settings, **options)


def weights(folder):
    return torch.load(folder / "model.pth")


def assert_starts_from(earlier, later):
    """Return the names of the tensors that have grown."""
    old, new = weights(earlier), weights(later)
    learnt = [name for name in old if "running" not in name and "num_batches" not in name]
    for name in learnt:
        torch.testing.assert_close(new[name][: len(old[name])], old[name], rtol=0, atol=1e-20)
    return {name for name in learnt if new[name].shape != old[name].shape}


@pytest.fixture(scope="module")
def saved_monday(tmp_path_factory):
    folder = tmp_path_factory.mktemp("monday")
    first_night(FEATURES, folder)
    return folder


@pytest.fixture
def monday(saved_monday, tmp_path):
    return shutil.copytree(saved_monday, tmp_path / "monday")


@pytest.fixture
def extended(monday):
    return nvt.Workflow.load(monday / "workflow").partial_fit(TUESDAY)


@pytest.mark.parametrize("is_packed", [False, True])
def test_old_values_keep_their_vectors_in_tables_of_the_old_width(
    monday, extended, tmp_path, is_packed
):
    source = monday
    if is_packed:
        forget_ids(monday)
        source = shutil.make_archive(tmp_path / "m", "gztar", monday)
    night(extended, TUESDAY, tmp_path / "new", init_from=source)
    assert assert_starts_from(monday, tmp_path / "new") == {"single_hot.embedding_layers.0.weight"}
    rows = 3 + len({*MONDAY["item"], *TUESDAY["item"]})
    assert ops.get_embedding_sizes(extended)["item"][1] > 16
    assert model_fn(tmp_path / "new").single_hot.embedding_layers[0].weight.shape == (rows, 16)
    with pytest.raises(ColumnError, match="ids of 'item' mean other values"):
        refitted = nvt.Workflow(FEATURES).fit(pd.concat([MONDAY, TUESDAY]))
        night(refitted, TUESDAY, tmp_path / "refitted", init_from=source)
    assert not (tmp_path / "refitted").exists()


def test_a_shared_table_and_the_classes_grow(tmp_path):
    items = ["item"] >> ops.Categorify()
    kind = ["kind"] >> ops.Categorify() >> ops.AddTags(nvt.Tags.TARGET)
    node = items + (items >> ops.History("y", "t", 3)) + kind
    workflow = first_night(node, tmp_path / "a", MONDAY.assign(kind=MONDAY["item"] % 3))
    later = TUESDAY.assign(kind=TUESDAY["item"] % 5)
    night(workflow.partial_fit(later), later, tmp_path / "b", init_from=tmp_path / "a")
    assert len(assert_starts_from(tmp_path / "a", tmp_path / "b")) == 4
    model = model_fn(tmp_path / "b")
    assert model.single_hot.embedding_layers[0].weight is model.multi_hot.embedding_layers[0].weight
    assert model.layers[-1].out_features == 3 + 5

    # As in format 1: no shared tables and no padding ids.
    description = json.loads((tmp_path / "a/model.json").read_text())
    del description["model"]["shared_tables"]
    (tmp_path / "a/model.json").write_text(json.dumps(description | {"format_version": 1}))
    old = {name: w for name, w in weights(tmp_path / "a").items() if PADDING_IDS not in name}
    old["multi_hot.embedding_layers.0.weight"] = old["multi_hot.embedding_layers.0.weight"] + 1
    torch.save(old, tmp_path / "a/model.pth")
    night(workflow, later, tmp_path / "c", init_from=tmp_path / "a")
    assert len(assert_starts_from(tmp_path / "a", tmp_path / "c")) == 4
    assert model_fn(tmp_path / "c").multi_hot.embedding_layers[0].padding_idx is None


def test_a_folder_of_format_1_is_trained_on_in_place(tmp_path, capsys):
    folder = shutil.copytree(FIXTURES / "model_v1", tmp_path / "m")
    roles = {"cats": [], "conts": ["price"], "labels": ["clicked"]}
    train(raw_clicks(40, 1), None, folder, STILL, init_from=folder, **roles)
    assert assert_starts_from(FIXTURES / "model_v1", folder) == set()
    assert "epoch 1, step 1" in capsys.readouterr().out


def forget_ids(folder):
    """Leave only the workflow to tell what the ids mean, as in older folders."""
    description = json.loads((folder / "model.json").read_text())
    del description["ids"]
    (folder / "model.json").write_text(json.dumps(description))


def test_a_new_fit_is_refused_even_if_it_was_saved_over_the_models_workflow(monday):
    refitted = nvt.Workflow(FEATURES).fit(pd.concat([MONDAY, TUESDAY]))
    refitted.save(monday / "workflow")
    with pytest.raises(ColumnError, match="mean other values"):
        night(refitted, TUESDAY, monday, init_from=monday)


def test_the_log_says_if_ids_cannot_be_checked(monday, extended, tmp_path, capsys):
    night(extended, TUESDAY, tmp_path / "a", init_from=monday)
    assert "not checked" not in capsys.readouterr().out
    night(extended, TUESDAY, tmp_path / "b", init_from=monday, workflow=None)
    night(extended, TUESDAY, tmp_path / "c", init_from=tmp_path / "b")
    assert capsys.readouterr().out.count("the ids of ['item'] are not checked") == 2


def test_ids_are_known_again_once_their_vocabulary_is_sharded(monday, tmp_path, request):
    request.getfixturevalue("little_memory")
    workflow = nvt.Workflow.load(monday / "workflow")
    workflow.partial_fit(pd.DataFrame({"item": range(5000)}), freeze=[ops.Normalize])
    assert any(hasattr(each, "shards") for each in fitted_tables(workflow))
    night(workflow, MONDAY, tmp_path / "new", init_from=monday)
    assert assert_starts_from(monday, tmp_path / "new")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (["item"] >> ops.HashBucket(30), ["item"] >> ops.HashBucket(40)),
        (["item"] >> ops.HashBucket(10), ["item"] >> ops.Categorify()),
        (["price"] >> ops.Bucketize([0, 1]), ["price"] >> ops.Bucketize([-1, 0, 1])),
        (["item"] >> ops.Categorify(), ["item"] >> ops.Categorify(num_buckets=3)),
    ],
)
def test_a_table_that_grew_in_another_way_is_refused(before, after, tmp_path):
    first_night(before + LABEL, tmp_path)
    with pytest.raises(ColumnError, match="mean other values"):
        night(nvt.Workflow(after + LABEL).fit(MONDAY), MONDAY, tmp_path, init_from=tmp_path)


def test_widened_keys_and_own_functions_pass_the_check_of_ids(tmp_path):
    node = FEATURES + (["t"] >> ops.LambdaOp(lambda t: t * 2, label="twice"))
    workflow = first_night(node, tmp_path / "a", MONDAY.astype({"item": "int8"}))
    forget_ids(tmp_path / "a")
    night(workflow.partial_fit(TUESDAY), TUESDAY, tmp_path / "b", init_from=tmp_path / "a")
    assert assert_starts_from(tmp_path / "a", tmp_path / "b")


@pytest.mark.filterwarnings("ignore:.* holds an earlier model's workflow")
def test_what_does_not_suit_is_named_and_costs_nothing(monday, extended, saved_monday):
    fewer, yesterdays = nvt.Workflow(FEATURES).fit(MONDAY[:5]), nvt.Workflow(FEATURES).fit(MONDAY)
    cases = [
        (fewer, {"workflow": None}, ColumnError, "'item' had 23 ids, and now has"),
        (
            extended,
            {"conts": []},
            ColumnError,
            r"has the conts \['price'\], but this data has \[\]",
        ),
        (yesterdays, {"workflow": extended}, ColumnError, "23 ids in the training data"),
        (extended, {"workflow": None}, ArgumentError, "Pass the extended one"),
        (extended, {"init_from": monday / "no"}, PathNotFoundError, "no trained model"),
        (extended, {"init_from": monday / "model.json"}, ValueError, "nor a whole archive"),
    ]
    for workflow, options, error, message in cases:
        with pytest.raises(error, match=message):
            night(workflow, TUESDAY, monday, **{"init_from": monday, **options})
    assert (monday / "model.pth").read_bytes() == (saved_monday / "model.pth").read_bytes()


def test_a_nights_labels_do_not_change_the_kind_of_model(monday, extended, tmp_path):
    with pytest.raises(ColumnError, match=r"labels of 0 and 1, but there are others in \['y'\]"):
        night(extended, TUESDAY.assign(y=TUESDAY["item"] % 3), monday, init_from=monday)
    counts = first_night(FEATURES, tmp_path / "counts", MONDAY.assign(y=MONDAY["item"] % 3))
    night(counts, MONDAY, tmp_path / "next", init_from=tmp_path / "counts")
    cats, conts, _ = next(
        iter(TorchAsyncItr(counts.transform(nvt.Dataset(MONDAY)), batch_size=256))
    )
    own_output = model_fn(tmp_path / "next")(cats, conts).detach()
    np.testing.assert_allclose(
        Predictor.load(tmp_path / "next").predict(MONDAY), own_output, atol=1e-6
    )


def test_a_workflow_that_may_not_suit_the_new_model_gets_a_warning(monday, extended, tmp_path):
    with pytest.warns(NvtabWarning, match="holds an earlier model's workflow"):
        night(extended, TUESDAY, monday, workflow=None, resume=False)
    with pytest.warns(NvtabWarning, match="'item' has 23 ids in the training data"):
        night(nvt.Workflow(FEATURES).fit(MONDAY), MONDAY, tmp_path / "new", workflow=extended)


class Own(nn.Module):
    def __init__(self, rows, width=4):
        super().__init__()
        self.table, self.bias = nn.Embedding(rows, width), nn.Parameter(torch.rand(rows))

    def forward(self, cats, conts):
        return self.table(cats[:, 0]).sum(1) + self.bias[cats[:, 0]]


def test_a_factorys_tables_gain_rows_and_nothing_else(tmp_path):
    workflow = first_night(FEATURES, tmp_path / "a", factory=partial(Own, 23))
    rows, _ = ops.get_embedding_sizes(workflow.partial_fit(TUESDAY))["item"]
    again = partial(night, workflow, TUESDAY, tmp_path / "b", init_from=tmp_path / "a")
    for factory, message in [
        (None, "Pass factory="),
        (partial(Own, rows, 5), "'table.weight' was .23, 4.*keep the earlier widths"),
        (partial(Own, 20), "lost rows"),
        (partial(Own, rows + 50), "a row for each id of one column"),
        (Evicted, "only one of the two has 'bias'"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            again(factory=factory)
    again(factory=partial(Own, rows))
    assert assert_starts_from(tmp_path / "a", tmp_path / "b") == {"table.weight", "bias"}


def test_in_place_each_night_trains_once(monday, extended, tmp_path):
    night(extended, TUESDAY, tmp_path / "apart", QUICK, init_from=monday)
    for _ in range(2):  # the second is a scheduler's retry
        night(extended, TUESDAY, monday, QUICK, init_from=monday)
        torch.testing.assert_close(weights(monday), weights(tmp_path / "apart"), rtol=0, atol=0)
    wednesday = TUESDAY.assign(y=1 - TUESDAY["y"])  # as many rows, and no new ids
    night(extended, wednesday, monday, QUICK, init_from=monday)
    assert weights(monday)["continuous.num_batches_tracked"] == 3 * 4


def test_a_night_that_was_stopped_resumes_in_place(tmp_path):
    folder = tmp_path / "m"
    workflow = first_night(FEATURES, folder, factory=Evicted)
    again = partial(night, workflow, day(2, 20), settings=QUICK, init_from=folder, factory=Evicted)
    again(tmp_path / "unbroken")
    with pytest.raises(TrainingError, match="after step 2"):
        again(folder, factory=partial(Evicted, 2))
    with pytest.raises(ArgumentError, match="other starting weights"):
        again(folder, init_from=tmp_path / "unbroken")
    again(folder, factory=partial(Evicted, 3))  # only two steps are left
    torch.testing.assert_close(weights(folder), weights(tmp_path / "unbroken"), rtol=0, atol=0)


@pytest.mark.parametrize("is_channel", [False, True])
def test_sagemaker_names_the_earlier_model(monday, extended, tmp_path, monkeypatch, is_channel):
    archive = shutil.make_archive(tmp_path / "channel/model", "gztar", monday)
    extended.transform(nvt.Dataset(TUESDAY)).to_parquet(tmp_path / "tuesday")
    settings = json.loads(STILL.to_json())
    if is_channel:
        monkeypatch.setenv("SM_CHANNEL_INIT_FROM", str(tmp_path / "channel"))
    else:
        settings["init_from"] = json.dumps(archive)
    monkeypatch.setenv("SM_HPS", json.dumps(settings))
    monkeypatch.setenv("SM_CHANNEL_TRAIN", str(tmp_path / "tuesday"))
    assert main(["train", "--model-dir", str(tmp_path / "new")]) == 0
    assert assert_starts_from(monday, tmp_path / "new")
