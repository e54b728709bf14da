import json
import shutil
from datetime import timedelta
from functools import partial
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from sklearn import metrics as sk
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder
from torch.nn import functional

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ArgumentError, ColumnError, DataError, TrainingError
from nvtab.loader.torch import TorchAsyncItr
from nvtab.training import Hyperparameters, Placement, group, model_fn, train
from tests.helpers import FIXTURES
from tests.loader.data import ratings
from tests.training.models import Digits, Plain, padded_sessions, raw_clicks


def weights(folder):
    return torch.load(folder / "model.pth", weights_only=True)


def predictions(model, data):
    cats, conts, labels = next(iter(TorchAsyncItr(data, batch_size=10**6)))
    return labels.numpy(), model(cats, conts).detach().numpy().ravel()


def test_two_ranks_agree_and_match_one_process_on_the_same_global_batches(clicks, tmp_path):
    settings = Hyperparameters(batch_size=50, optimizer="sgd", learning_rate=0.1, seed=3)
    found = train(*clicks, tmp_path / "m", settings, factory=partial(Plain, tmp_path), nproc=2)

    torch.manual_seed(3)
    model, options = Plain(), {"batch_size": 50, "shuffle": True, "seed": 3, "global_size": 2}
    optimizer = torch.optim.SGD(model.parameters(), 0.1, 0.9)
    loaders = [TorchAsyncItr(clicks[0], global_rank=rank, **options) for rank in (0, 1)]
    for _ in range(2):
        for batches in zip(*loaders, strict=True):
            cats, conts, labels = map(torch.cat, zip(*batches, strict=True))
            optimizer.zero_grad()
            torch.nn.BCEWithLogitsLoss()(model(cats, conts)[:, 0], labels).backward()
            optimizer.step()
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(weights(tmp_path / "m"), model.state_dict())

    labels, logits = predictions(model_fn(tmp_path / "m", Plain), clicks[1])
    expected = {
        "rows": 333,
        "loss": sk.log_loss(labels, 1 / (1 + np.exp(-logits))),
        "auc": sk.roc_auc_score(labels, logits),
        "accuracy": sk.accuracy_score(labels, logits > 0),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-5)
    assert found == json.loads((tmp_path / "m/metrics.json").read_text())
    assert [each["epoch"] for each in found["history"]] == [1]
    with pytest.raises(ArgumentError, match="Pass factory="):
        model_fn(tmp_path / "m")


def test_default_settings_match_logistic_regression_on_movielens(tmp_path):
    workflow, training, valid = ratings()
    found = train(training, valid, tmp_path, workflow=workflow)
    first, second = (data.compute() for data in (training, valid))
    encoder = OneHotEncoder(handle_unknown="ignore").fit(first[["userId", "movieId"]])
    x, held_out = (encoder.transform(frame[["userId", "movieId"]]) for frame in (first, second))
    linear = LogisticRegression(max_iter=500).fit(x, first["liked"])
    baseline = sk.roc_auc_score(second["liked"], linear.decision_function(held_out))
    assert found["auc"] > baseline - 0.015
    assert found["auc"] == pytest.approx(sk.roc_auc_score(*predictions(model_fn(tmp_path), valid)))
    assert nvt.Workflow.load(tmp_path / "workflow").output_schema == workflow.output_schema
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_a_convolutional_net_learns_digits_on_two_processes(tmp_path):
    pixels, digits = load_digits(return_X_y=True)
    vectors = pa.FixedSizeListArray.from_arrays(pixels.ravel(), 64)
    shares = nvt.Dataset(pa.table({"pixels": vectors, "digit": digits})).random_split([0.8, 0.2])
    settings = Hyperparameters(batch_size=16, epochs=8, learning_rate=0.005)
    found = train(
        *shares, tmp_path, settings, factory=Digits, conts="pixels", labels="digit", nproc=2
    )
    assert found["accuracy"] > 0.95 and found["rows"] == shares[1].num_rows and "auc" not in found


def test_a_checkpoint_takes_more_epochs_but_no_other_run(clicks, tmp_path):
    train(*clicks, tmp_path / "whole", Hyperparameters(epochs=3))
    train(*clicks, tmp_path / "m", Hyperparameters(epochs=1))
    train(*clicks, tmp_path / "m", Hyperparameters(epochs=3))
    torch.testing.assert_close(weights(tmp_path / "m"), weights(tmp_path / "whole"), rtol=0, atol=0)
    with pytest.raises(ArgumentError, match="other seed and training data and epochs"):
        train(clicks[1], None, tmp_path / "m", Hyperparameters(seed=1))
    assert "loss" not in train(clicks[1], None, tmp_path / "m", resume=False)
    (tmp_path / "m/checkpoint.pt").write_bytes(b"PK")
    with pytest.raises(DataError, match="checkpoint.pt is damaged"):
        train(*clicks, tmp_path / "m")


def fixture_run(folder, epochs):
    data = nvt.Dataset(raw_clicks(40, 0))
    roles = {"cats": [], "conts": ["price"], "labels": ["clicked"]}
    return train(data, data, folder, Hyperparameters(epochs=epochs, optimizer="sgd"), **roles)


def test_a_model_and_checkpoint_of_format_1_open(tmp_path):
    folder = shutil.copytree(FIXTURES / "model_v1", tmp_path / "m")
    saved, frame = json.loads((folder / "metrics.json").read_text()), raw_clicks(40, 0)
    logits = model_fn(folder)(None, torch.tensor(frame[["price"]].to_numpy("float32")))
    assert sk.log_loss(frame["clicked"], logits.detach().sigmoid()) == pytest.approx(saved["loss"])
    assert fixture_run(folder, 2)["history"][0]["loss"] == saved["loss"]


@pytest.mark.parametrize(("label", "scores"), [("amount", set()), ("kind", {"accuracy"})])
def test_the_default_model_follows_the_label(tmp_path, label, scores):
    frame = raw_clicks(600, 0).assign(amount=lambda f: f["price"] * 3, kind=lambda f: f["item"] % 3)
    node = (["item", "kind"] >> ops.Categorify()) + (["price"] >> ops.Normalize()) + ["amount"]
    data = nvt.Workflow(node).fit_transform(nvt.Dataset(frame))
    settings = Hyperparameters(epochs=6, batch_size=32, learning_rate=0.01)
    found = train(data, data, tmp_path, settings, cats="item", conts="price", labels=label)
    assert found.keys() & {"auc", "accuracy"} == scores and found["loss"] < 0.5


@pytest.mark.parametrize(
    ("loss", "threshold"),
    [
        (partial(functional.binary_cross_entropy_with_logits, pos_weight=torch.tensor(1.5)), 0),
        (lambda output, labels: functional.binary_cross_entropy_with_logits(output, labels), 0),
        (lambda output, labels: functional.binary_cross_entropy(output.sigmoid(), labels), 0),
        (partial(functional.huber_loss, delta=2.0), 0.5),
        (lambda output, labels: (output - labels).square().mean(), 0.5),
    ],
)
def test_accuracy_is_on_the_scale_of_the_loss(clicks, tmp_path, loss, threshold):
    settings = Hyperparameters(batch_size=64, learning_rate=0.02)
    found = train(*clicks, tmp_path / "m", settings, factory=Plain, loss=loss)
    labels, outputs = predictions(model_fn(tmp_path / "m", Plain), clicks[1])
    assert found["accuracy"] == pytest.approx(sk.accuracy_score(labels, outputs > threshold))


def test_a_loss_that_takes_only_probabilities_has_its_accuracy_at_a_half(clicks, tmp_path):
    class Chances(Plain):
        def forward(self, cats, conts):
            return super().forward(cats, conts).sigmoid()

    def loss(output, labels):
        return functional.binary_cross_entropy(output, labels)

    found = train(*clicks, tmp_path / "m", factory=Chances, loss=loss)
    labels, outputs = predictions(model_fn(tmp_path / "m", Chances), clicks[1])
    assert found["accuracy"] == pytest.approx(sk.accuracy_score(labels, outputs > 0.5))


def test_bad_data_is_named(clicks, tmp_path):
    roles = {"conts": "price", "labels": "clicked"}
    with pytest.raises(TrainingError, match="loss is nan.*FillMissing"):
        train(raw_clicks(9, 0).assign(price=np.nan), None, tmp_path / "a", **roles)
    with pytest.raises(ColumnError, match="'item' has no cardinality"):
        train(raw_clicks(9, 0), None, tmp_path / "b", cats="item", **roles)
    refitted = nvt.Workflow.load(tmp_path / "workflow").apply(raw_clicks(9, 0))
    with pytest.raises(ColumnError, match="'item' has other ids in the validation data"):
        train(clicks[0], refitted, tmp_path / "c")
    with pytest.raises(ArgumentError, match="nccl needs GPUs"):
        train(*clicks, tmp_path / "d", Hyperparameters(backend="nccl"), placement=Placement(gpus=0))


@pytest.mark.parametrize(
    "given",
    [
        {"epochs": 0},
        {"batch_size": "many"},
        {"seed": -1},
        {"optimizer": "adagrad"},
        {"learning_rate": "NaN"},
        {"momentum": 1},
        {"backend": "mpi"},
        {"lr": 0.1},
        {"epochs": "True"},
    ],
    ids=str,
)
def test_a_bad_hyperparameter_is_named(given):
    with pytest.raises(ArgumentError, match=next(iter(given))):
        Hyperparameters.from_json(given)


def test_hyperparameters_go_to_json_and_back():
    settings = Hyperparameters(optimizer="sgd", learning_rate=1e-5, epochs=np.int64(3))
    assert Hyperparameters.from_json(settings.to_json()) == settings
    as_text = {"optimizer": '"sgd"', "learning-rate": "1e-05", "epochs": "3", "backend": "None"}
    assert Hyperparameters.from_json(as_text) == settings


def test_placement_follows_sagemaker_and_then_torchrun(monkeypatch):
    sagemaker = {
        "SM_HOSTS": '["algo-1", "algo-2"]',
        "SM_CURRENT_HOST": "algo-2",
        "SM_NUM_GPUS": "4",
    }
    for name, value in {**sagemaker, "SM_NETWORK_INTERFACE_NAME": "eth1"}.items():
        monkeypatch.setenv(name, value)
    assert Placement.detect() == Placement(["algo-1", "algo-2"], "algo-2", 4, None, 4, "eth1")
    monkeypatch.setenv("SM_CURRENT_HOST", "algo-3")
    with pytest.raises(ArgumentError, match="'algo-3' is not among the hosts"):
        Placement.detect()
    torchrun = {
        "RANK": 5,
        "WORLD_SIZE": 6,
        "LOCAL_WORLD_SIZE": 2,
        "MASTER_ADDR": "a",
        "MASTER_PORT": 7,
    }
    for name, value in torchrun.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    place = Placement.detect()
    assert (place.rank, place.world_size, place.local_index, place.master) == (5, 6, 1, "a")


@pytest.mark.parametrize(
    ("gpus", "local_world_size", "local_ranks", "devices"),
    [
        (4, None, [0, 1, 0, 1], [0, 1, 0, 1]),
        (2, 2, [0, 0, 1, 1], [0, 0, 1, 1]),
        (1, None, [0, 1, 2, 3], [0, 0, 0, 0]),
    ],
    ids=["no LOCAL_WORLD_SIZE", "ranks dealt round the hosts", "each sees only its own GPU"],
)
def test_a_rank_takes_the_gpu_of_its_local_rank(gpus, local_world_size, local_ranks, devices):
    shared = {"WORLD_SIZE": "4", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "7"}
    if local_world_size:
        shared["LOCAL_WORLD_SIZE"] = str(local_world_size)
    with (
        mock.patch.object(torch.cuda, "device_count", return_value=gpus),
        mock.patch.object(torch.cuda, "set_device") as set_device,
        mock.patch.object(group, "dist", **{"is_initialized.return_value": False}) as dist,
    ):
        for rank, local_rank in enumerate(local_ranks):
            own = {"RANK": str(rank), "LOCAL_RANK": str(local_rank)}
            with mock.patch.dict("os.environ", shared | own, clear=True) as environment:
                with group.joined(Placement.detect(), None):
                    assert "NCCL_SOCKET_IFNAME" not in environment, "the others may be elsewhere"
                assert dist.init_process_group.call_args.kwargs["rank"] == rank
                assert dist.init_process_group.call_args.kwargs["world_size"] == 4
    assert [call.args[0] for call in set_device.call_args_list] == devices


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, "MASTER_PORT is not set"),
        ({"MASTER_PORT": ""}, "MASTER_PORT must be a whole number"),
        ({"MASTER_PORT": "7", "LOCAL_RANK": "first"}, "LOCAL_RANK must be a whole number"),
        ({"MASTER_PORT": "7", "LOCAL_WORLD_SIZE": "0"}, "LOCAL_WORLD_SIZE must be a whole number"),
        ({"MASTER_PORT": "7", "RANK": "2"}, "RANK is 2, but WORLD_SIZE is only 2"),
    ],
)
def test_a_launchers_missing_or_bad_variable_is_named(change, message):
    variables = {"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"} | change
    with (
        mock.patch.dict("os.environ", variables, clear=True),
        pytest.raises(ArgumentError, match=message),
    ):
        Placement.detect()


def test_a_local_rank_without_a_gpu_is_refused(monkeypatch):
    variables = {"RANK": 2, "LOCAL_RANK": 2, "WORLD_SIZE": 3, "MASTER_ADDR": "a", "MASTER_PORT": 7}
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(ArgumentError, match="LOCAL_RANK is 2, but there are only 2 GPUs"):
        Placement.detect()


def test_with_gpus_a_rank_takes_its_device_nccl_and_the_interface():
    place = Placement(["a", "b"], "b", local_index=1, gpus=2, network_interface="eth1")
    with (
        mock.patch.dict("os.environ", clear=True) as environment,
        mock.patch.object(torch.cuda, "set_device") as set_device,
        mock.patch.object(group, "dist", **{"is_initialized.return_value": False}) as dist,
        group.joined(place, None),
    ):
        assert environment["NCCL_SOCKET_IFNAME"] == "eth1"
    set_device.assert_called_once_with(1)
    dist.init_process_group.assert_called_once_with(
        "nccl", "tcp://a:29500", store=None, rank=3, world_size=4, timeout=timedelta(minutes=30)
    )


def test_a_model_keeps_the_pooling_that_it_was_trained_with(tmp_path):
    data = padded_sessions()

    def loss_of(folder):
        items = torch.tensor(np.stack(data.compute()["items"]))
        lists = {"items": (items.ravel(), torch.arange(len(items) + 1) * 6)}
        scores = model_fn(folder)((None, lists), None).detach().sigmoid()
        return sk.log_loss(data.compute()["y"], scores)

    for name, padding in (("padded_v1/torch", None), ("model_v2", 0)):
        folder = shutil.copytree(FIXTURES / name, tmp_path / name)
        saved = json.loads((folder / "metrics.json").read_text())["loss"]
        assert loss_of(folder) == pytest.approx(saved)
        later = train(data, data, folder, Hyperparameters(epochs=2, optimizer="sgd"))
        assert later["history"][0]["loss"] == saved and loss_of(folder) == pytest.approx(
            later["loss"]
        )
        assert model_fn(folder).multi_hot.embedding_layers[0].padding_idx == padding


def test_date_parts_are_ids_with_a_size(tmp_path):
    frame = raw_clicks(50, 0).assign(at=pd.date_range("2024-12-30", periods=50, freq="61min"))
    node = (["at"] >> ops.DateParts(["year", "dayofyear", "hour"])) + ["clicked"]
    workflow = nvt.Workflow(node).fit(frame)
    sizes = {name: rows for name, (rows, _) in nvt.get_embedding_sizes(workflow).items()}
    assert sizes == {"at_year": 10_000, "at_dayofyear": 367, "at_hour": 24}
    data = workflow.transform(nvt.Dataset(frame))
    assert train(data, data, tmp_path, Hyperparameters(epochs=1), labels="clicked")["loss"] > 0
