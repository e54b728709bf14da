"""These run on the backend that KERAS_BACKEND names; the last test runs them again on torch."""

import json
import os
import socket
import subprocess
import sys

import keras
import numpy as np
import pytest
from packaging.version import Version

import nvtab as nvt
from nvtab.errors import ArgumentError
from nvtab.loader.tensorflow import KerasSequenceLoader, KerasSequenceValidater
from tests.helpers import ROOT
from tests.loader.data import numbered, uneven_files


class Echo(keras.Model):
    """Predicts each row's number."""

    def build(self, shapes):
        self.unused = self.add_weight(shape=(), initializer="zeros")

    def call(self, features):
        return keras.ops.cast(features["row"], "float32") + 0 * self.unused


class Seen(keras.metrics.Metric):
    """How many rows were seen exactly once."""

    def __init__(self):
        super().__init__(name="once")
        self.counts = self.add_variable((421,), "zeros")

    def update_state(self, y_true, y_pred, sample_weight=None):
        rows = keras.ops.cast(keras.ops.reshape(y_pred, (-1,)), "int32")
        self.counts.assign_add(keras.ops.sum(keras.ops.one_hot(rows, 421), axis=0))

    def result(self):
        return keras.ops.sum(keras.ops.cast(keras.ops.equal(self.counts, 1), "float32"))


def loader_of(data, batch_size=16, labels=("half",), **options):
    return KerasSequenceLoader(data, batch_size, labels, ["row", "tags"], ["pair"], **options)


@pytest.fixture
def model():
    model = Echo()
    model.compile("sgd", "mse", metrics=[Seen()])
    return model


@pytest.mark.parametrize("batch_size", [16, 300, 500])
def test_fit_evaluate_and_predict_see_every_row_once(tmp_path, model, batch_size):
    data = uneven_files(tmp_path)
    train, valid = loader_of(data, batch_size, shuffle=True), loader_of(data, batch_size)
    history = model.fit(train, validation_data=valid, epochs=3, verbose=0).history
    assert history["once"] == history["val_once"] == [421] * 3
    assert model.evaluate(train, verbose=0, return_dict=True)["once"] == 421
    for loader in (valid, loader_of(tmp_path, batch_size, labels=[])):
        assert model.predict(loader, verbose=0).tolist() == list(range(421))


def test_each_pass_has_a_new_order_and_a_peek_uses_up_none(tmp_path, model):
    loader, twin = (loader_of(uneven_files(tmp_path), shuffle=True) for _ in range(2))
    ours = [model.predict(loader, verbose=0).tolist() for _ in range(2)]
    theirs = [[row for features, _ in twin for row in features["row"]] for _ in range(2)]
    assert ours == theirs and ours[0] != ours[1]


def test_short_epochs_go_on_through_the_data_and_leave_predict_in_order(tmp_path, model):
    loader, totals = loader_of(uneven_files(tmp_path)), []
    note = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: totals.append(
            keras.ops.convert_to_numpy(model.metrics[1].variables[0]).copy()
        )
    )
    model.fit(loader, epochs=3, steps_per_epoch=5, verbose=0, callbacks=[note])
    assert np.flatnonzero(sum(totals)).tolist() == list(range(240))
    assert model.predict(loader, verbose=0).tolist() == list(range(421))


def test_a_pass_that_was_broken_off_leaves_predict_whole_and_in_order(tmp_path, model):
    loader = loader_of(uneven_files(tmp_path))
    next(iter(loader))
    assert model.predict(loader, verbose=0).tolist() == list(range(421))


def test_plain_indexing_gives_that_batch():
    loader = loader_of(numbered(0, 50), 8)
    assert [loader[i][0]["row"][0] for i in (3, 0, 1, -1, 3)] == [24, 0, 8, 48, 24]
    with pytest.raises(IndexError):
        loader[7]


def test_a_state_resumes_in_mid_epoch():
    whole, broken, resumed = (loader_of(numbered(0, 50), 8, shuffle=True) for _ in range(3))
    next(iter(broken))
    resumed.load_state_dict(broken.state_dict())
    assert [y.tolist() for _, y in resumed] == [y.tolist() for _, y in whole][1:]


def test_the_validater_gives_the_metrics_of_validation_data(tmp_path, model):
    train, valid = loader_of(uneven_files(tmp_path), 100), loader_of(numbered(0, 50))
    validater = KerasSequenceValidater(valid)
    history = model.fit(train, epochs=2, callbacks=[validater], verbose=0).history
    assert (history["once"], history["val_once"]) == ([421] * 2, [50] * 2)
    assert history["val_loss"] == pytest.approx([np.mean((np.arange(50) / 2) ** 2)] * 2)


def test_a_map_gives_keras_sample_weights_and_next_takes_no_rows_from_it(model):
    loader = loader_of(numbered(0, 50)).map(
        lambda x, y: (x, y[:, None], (y == 10).astype("float32"))
    )
    assert loader.peek()[1][0] == next(loader)[1][0] == 0 and next(loader)[1][0] == 8
    assert loader.num_rows_processed == 32
    loader.stop()
    assert model.evaluate(loader, verbose=0, return_dict=True)["loss"] == pytest.approx(100 / 50)


def test_engine_and_reader_kwargs_say_how_paths_are_read(tmp_path):
    (tmp_path / "rows.data").write_text("1|2\n3|4\n")
    options = {"engine": "csv", "reader_kwargs": {"sep": "|", "names": ["a", "y"]}, "device": "cpu"}
    ((features, y),) = KerasSequenceLoader(tmp_path / "rows.data", 2, ["y"], ["a"], **options)
    assert (features["a"].tolist(), y.tolist()) == ([1, 3], [2, 4])


def test_a_schema_or_feature_columns_choose_the_columns():
    from tensorflow import feature_column as fc

    given = nvt.Dataset(numbered(0, 4)).schema
    tags = {"tags": "categorical", "row": "continuous", "half": "target"}
    schema = nvt.Schema(given[name].with_tags(tag) for name, tag in tags.items())
    ids = fc.embedding_column(fc.categorical_column_with_identity("tags", 4), 2)
    columns = [ids, fc.bucketized_column(fc.numeric_column("row"), [1])]
    padded = {"sparse_names": ["tags"], "sparse_max": {"tags": 2}, "sparse_as_dense": True}
    for options in ({"schema": schema}, {"feature_columns": columns, "label_names": ["half"]}):
        ((features, y),) = KerasSequenceLoader(numbered(0, 4), 4, **options, **padded)
        assert {n: a.dtype.name for n, a in features.items()} == {"tags": "int64", "row": "float32"}
        assert features["tags"].tolist() == [[0, 0], [1, 0], [2, 2], [0, 0]]
        assert y.tolist() == [0, 0.5, 1, 1.5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": 1}, "CUDA_VISIBLE_DEVICES"),
        ({"reader_kwargs": {"sep": "|"}}, "Give them to the Dataset"),
        ({"feature_columns": []}, "either feature_columns, or cat_names"),
        ({"schema": ["row"]}, "must be a Schema"),
    ],
)
def test_an_old_argument_that_cannot_be_followed_is_refused(options, message):
    with pytest.raises(ArgumentError, match=message):
        loader_of(nvt.Dataset(numbered(0, 4)), **options)


@pytest.mark.skipif(keras.backend.backend() == "torch", reason="it starts its own runs on torch")
@pytest.mark.skipif(
    Version(keras.__version__) < Version("3.16"), reason="this Keras distributes only on JAX"
)
def test_two_processes_of_a_distribution_get_each_row_once(tmp_path):
    uneven_files(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    command = [sys.executable, "-m", "tests.loader.keras_rank", tmp_path, address]
    environment = {**os.environ, "KERAS_BACKEND": "torch", "GLOO_SOCKET_IFNAME": "lo"}
    ranks = [
        subprocess.Popen([*command, rank], env=environment, stdout=subprocess.PIPE, cwd=ROOT)
        for rank in "01"
    ]
    try:
        first, second = (json.loads(rank.communicate(timeout=100)[0]) for rank in ranks)
    finally:
        for rank in ranks:
            rank.kill()
    assert len(first) == 11
    for name in first:
        assert len(first[name]) == len(second[name]) == 14, name
        rows = [row for batch in first[name] + second[name] for row in batch]
        assert sorted(rows) == list(range(421)), name
    assert first["epoch 0"] != first["epoch 1"]
    assert [row for batch in first["predict"] + second["predict"] for row in batch] == [*range(421)]


@pytest.mark.skipif(keras.backend.backend() == "torch", reason="this is the run on torch")
def test_all_of_this_holds_on_the_torch_backend():
    files = [__file__, ROOT / "tests/framework_utils/test_keras.py"]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *files]
    environment = {**os.environ, "KERAS_BACKEND": "torch"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stdout[-4000:]


def test_keras_takes_an_iterator_of_the_loader():
    loader = KerasSequenceLoader(numbered(0, 10), 4, cont_names=["row"])
    assert Echo().predict(iter(loader), verbose=0).ravel().tolist() == list(range(10))
