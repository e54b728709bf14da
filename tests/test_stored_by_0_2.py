"""What nvtab 0.2 stored, in tests/fixtures/stored_by_0_2. Never write that folder again.

`write` shows how it was made. Where the point is that nothing changes, it recorded the results.
"""

import json
import shutil

import keras
import numpy as np
import pandas as pd
import pytest
import torch

import nvtab as nvt
from nvtab import ops
from nvtab.cli import main
from nvtab.export import runtime
from nvtab.framework_utils.tensorflow.layers import DenseFeatures
from nvtab.serving import Predictor
from nvtab.training import Hyperparameters, train
from tests.helpers import FIXTURES, table, values
from tests.loader.test_workers import ROWS, rows_of, stateful

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:'set_vital'")

FOLDER = FIXTURES / "stored_by_0_2"
LOG = table(
    user=[1, 1, 2, 2, 3],
    item=["a", "b", "a", "a", "c"],
    t=[10, 20, 30, 40, 50],
    x=[0.0, 1.0, 2.0, 3.0, 8.0],
    tags=[["p"], ["p", "q"], [], ["q"], ["p"]],
    y=[1, 0, 1, 1, 0],
)
PRICES = pd.DataFrame({"item": ["a", "a"], "t": [0, 35], "price": [2.0, 3.0]})
ITEMS = ["item"] >> ops.Categorify()
FEATURES = ITEMS + (ITEMS >> ops.History("user", "t", 2)) + (["y"] >> ops.AddTags(nvt.Tags.TARGET))
TRAINING = {"loss": torch.nn.functional.binary_cross_entropy_with_logits, "nproc": 1}
OWN_SETTING = "instance_group { count: 2 }\n"


def write(folder):
    columns = (
        (["item"] >> ops.JoinAsOf(PRICES, on="item", time="t"))["price"]
        + (["x"] >> ops.Formula("2 * x + 1", "odd") >> ops.AddProperties({"unit": "m"}))
        + ops.Subgraph("hot", ["item"] >> ops.OneHot())
        + (["x"] >> ops.RobustScale() >> ops.Rename(name="robust"))
        + (["x"] >> ops.QuantileTransform(n_quantiles=5) >> ops.Rename(name="rank"))
        + (["user"] >> ops.DataStats() >> ops.Cast(np.int32))
        + ([["user", "item"]] >> ops.TargetEncoding("y", p_smooth=0, name_sep="-"))
        + (["x"] >> ops.ReduceDtypeSize(float_dtype=np.float64))
        + ["tags"]
    )
    nvt.Workflow(columns).fit(LOG).save(folder / "columns")
    sampled = ["user", "item", "y"] >> ops.NegativeSample("item", "y", 2, by="user", seed=3)
    sampler = nvt.Workflow(sampled).fit(LOG)
    sampler.save(folder / "negatives")
    nvt.Workflow(["t", "tags"] >> ops.Explode()).fit(LOG).save(folder / "exploded")

    workflow = nvt.Workflow(FEATURES).fit(LOG)
    data = workflow.transform(nvt.Dataset(LOG))
    train(data, data, folder / "model", Hyperparameters(epochs=1), workflow=workflow, **TRAINING)
    (folder / "model/curves.png").unlink()
    model = keras.Sequential([DenseFeatures(data.schema)])
    model(keras_batch())
    model.save(folder / "model.keras")

    main(["export", str(folder / "model/workflow"), "--triton", str(folder / "triton")])
    config = folder / "triton/workflow/config.pbtxt"
    config.write_text(config.read_text() + OWN_SETTING)
    shutil.rmtree(folder / "triton/workflow/1")

    seen = rows_of(loader := stateful(2), 3)
    torch.save(loader.state_dict(), folder / "workers.pt")
    recorded = {
        "drawn": values(sampler.transform(LOG))["item"],
        "scores": Predictor.load(folder / "model").predict(LOG).tolist(),
        "seen": seen,
        "rest": rows_of(stateful(2))[len(seen) :],
    }
    (folder / "recorded.json").write_text(json.dumps(recorded))


def keras_batch():
    history = "item_history_by_user"
    lists = {f"{history}__values": np.array([0, 4]), f"{history}__offsets": np.array([0, 2])}
    return {"item": np.array([3]), **lists}


def recorded(name):
    return json.loads((FOLDER / "recorded.json").read_text())[name]


def test_the_ops_on_columns_give_their_values():
    workflow = nvt.Workflow.load(FOLDER / "columns")
    assert workflow.transform_row({"user": 1, "item": "a", "t": 36, "x": 3.0, "tags": []}) == {
        "price": 3,
        "odd": 7,
        "item": [0, 0, 0, 1, 0, 0],
        "robust": 0.5,
        "rank": 0.75,
        "user": 1,
        "TE_user-item_y": 1,
        "x": 3,
        "tags": [],
    }
    assert workflow.output_schema["odd"].properties["unit"] == "m"
    assert list(workflow.get_subworkflow("hot").transform_row({"item": "b"})) == ["item"]
    types = workflow.transform(LOG.to_pandas()).dtypes
    assert (types["user"], types["x"]) == (np.int32, np.float64)


def test_the_ops_on_rows_give_their_rows():
    assert values(nvt.Workflow.load(FOLDER / "negatives").transform(LOG))["item"] == recorded(
        "drawn"
    )
    exploded = values(nvt.Workflow.load(FOLDER / "exploded").transform(LOG[:2]))
    assert exploded == {"t": [10, 20, 20], "tags": ["p", "p", "q"]}


def test_exported_tensors_keep_their_names_and_types(tmp_path):
    nvt.Workflow.load(FOLDER / "columns").to_onnx(tmp_path / "columns.onnx")
    session = runtime.open_session(str(tmp_path / "columns.onnx"))
    inputs = [*session.get_inputs(), *session.get_overridable_initializers()]
    found = [{t.name: t.type[7:-1] for t in each} for each in (inputs, session.get_outputs())]
    assert found[0] == {
        "user": "int64",
        "item": "string",
        "t": "int64",
        "x": "double",
        "tags__values": "string",
        "tags__offsets": "int64",
        **{f"{name}__null": "bool" for name in ("user", "item", "t", "tags", "tags__values")},
    }
    assert found[1] == {
        **dict.fromkeys(["price", "odd", "x__out"], "double"),
        **dict.fromkeys(["item__out", "robust", "rank", "TE_user-item_y"], "float"),
        "user__out": "int32",
        "tags__values__out": "string",
        "tags__offsets__out": "int64",
        **{f"{name}__null__out": "bool" for name in ("user", "tags", "tags__values")},
    }


def test_the_model_scores_and_goes_on_training(tmp_path):
    folder = shutil.copytree(FOLDER / "model", tmp_path / "model")
    predictor, first = Predictor.load(folder), json.loads((folder / "metrics.json").read_text())
    assert predictor.predict(LOG) == pytest.approx(recorded("scores"), abs=1e-6)
    workflow = predictor.workflow
    data = workflow.transform(nvt.Dataset(LOG))
    later = train(data, data, folder, Hyperparameters(epochs=2), workflow=workflow, **TRAINING)
    assert later["history"][0]["loss"] == first["loss"] != later["loss"]


def test_a_keras_layer_shares_its_table_and_leaves_padding_out():
    model = keras.saving.load_model(FOLDER / "model.keras")
    (items,) = model.get_weights()
    np.testing.assert_allclose(model(keras_batch()), [np.r_[items[3], items[4]]])


def test_a_triton_repository_keeps_the_users_settings(tmp_path):
    repository = shutil.copytree(FOLDER / "triton", tmp_path / "triton")
    assert main(["export", str(FOLDER / "model/workflow"), "--triton", str(repository)]) == 0
    assert (repository / "workflow/config.pbtxt").read_text().endswith(OWN_SETTING)


def test_a_dataloaders_workers_go_on_with_the_rows_that_were_left():
    resumed = stateful(2)
    resumed.load_state_dict(torch.load(FOLDER / "workers.pt", weights_only=True))
    assert rows_of(resumed) == recorded("rest")
    assert sorted(recorded("seen") + recorded("rest")) == list(range(ROWS))
