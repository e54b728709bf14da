"""`nvtab serve` on saved workflows, and how it starts and ends."""

import datetime
import json
import signal
import socket
import subprocess
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.training import Hyperparameters, train
from tests.integrations.movies import tensors
from tests.integrations.servers import HOST, command, entry, serving

either_protocol = pytest.mark.parametrize("protocol", ["http", "grpc"])
DAY = 86_400 * 10**6
KEY = "12345678-1234-5678-1234-567812345678"
LOG = pd.DataFrame({"user": [1, 1, 2, 2] * 5, "t": range(20), "click": [1, 1, 0, 1] * 5})


def saved(node, data, folder, **options):
    workflow = nvt.Workflow(node).fit(data)
    workflow.save(folder / "model", **options)
    return folder / "model"


def plain(outputs):
    """As lists, with text as str and None for NaN."""

    def value(each):
        if isinstance(each, list):
            return list(map(value, each))
        return each.decode() if isinstance(each, bytes) else each if each == each else None

    return {name: value(array.tolist()) for name, array in outputs.items()}


@pytest.fixture(scope="module")
def types(tmp_path_factory):
    """A server that hands back a column of each type."""
    data = pa.table(
        {
            "small": pa.array([1], pa.int8()),
            "large": pa.array([1], pa.uint64()),
            "flag": [True],
            "x": pa.array([1], pa.float32()),
            "text": ["a"],
            "key": pa.array([uuid.UUID(KEY).bytes], pa.uuid()),
            "at": pa.array([1], pa.timestamp("s", "Europe/Oslo")),
            "day": [datetime.date(2025, 3, 1)],
            "wait": pa.array([1], pa.duration("ms")),
            "price": [Decimal("1.25")],
            "tags": [[1]],
            "pair": pa.array([[1, 2]], pa.list_(pa.int32(), 2)),
            "label": [1],
        }
    )
    node = data.column_names[:-1] + (["label"] >> ops.AddTags(nvt.Tags.TARGET))
    with serving(saved(node, data, tmp_path_factory.mktemp("types"))) as server:
        yield server
        assert server.errors() == ""


def every_type():
    """Two rows, the second of which is null wherever it can be."""
    arrays = {
        "small": np.array([-128, 0], "int8"),
        "large": np.array([2**64 - 1, 0], "uint64"),
        "flag": np.array([True, False]),
        "text": np.array(["東京", ""], object),
        "key": np.array([KEY, ""], object),
        "at": np.array([20_000 * DAY + 10**6, 0]),
        "day": np.array([20_000 * DAY, 0]),
        "wait": np.array([-5000, 0]),
        "tags__values": np.array([2**53 + 1, 0]),
    }
    nulls = {f"{name}__null": np.array([False, True]) for name in [*arrays, "tags", "pair"]}
    others = {
        "x": np.array([-np.inf, np.nan], "float32"),
        "price": np.array([0.1, np.nan]),
        "tags__offsets": np.array([0, 2, 2]),
        "pair": np.array([[3, 0], [0, 0]], "int32"),
        "pair__values__null": np.array([[False, True], [True, True]]),
    }
    return arrays | nulls | others


@either_protocol
def test_every_type_and_its_nulls_come_back_as_they_were_sent(types, protocol):
    sent = every_type()
    outputs = types.infer(protocol, sent)
    assert plain(outputs) == plain(sent)
    assert {n: each.dtype for n, each in outputs.items()} == {n: a.dtype for n, a in sent.items()}


def one_row(*changed, **more):
    inputs = [
        entry("small", "INT8", [1]),
        entry("large", "UINT64", [1]),
        entry("flag", "BOOL", [None]),
        entry("x", "FP32", [1]),
        entry("text", "BYTES", [None]),
        entry("key", "BYTES", [None]),
        entry("at", "BYTES", ["1970-01-02T01:00:00+01:00"]),
        entry("day", "BYTES", ["1970-01-03"]),
        entry("wait", "INT64", [None]),
        entry("price", "FP64", [None]),
        entry("tags__values", "INT64", []),
        entry("tags__offsets", "INT64", [0, 0]),
        entry("pair", "INT32", [[1, None]]),
    ]
    return {"inputs": list({each["name"]: each for each in [*inputs, *changed]}.values()), **more}


def test_an_answer_is_strict_json_and_holds_the_outputs_asked_for(types):
    asked = [{"name": name} for name in ("x", "at", "day", "pair__values__null")]
    status, text = types.send(one_row(entry("x", "FP32", [None, "Infinity"]), outputs=asked))
    assert status == 200, text
    outputs = json.loads(text, parse_constant=pytest.fail)["outputs"]
    assert {each["name"]: each["data"] for each in outputs} == {
        "x": [None, "Infinity"],
        "at": [DAY, DAY],
        "day": [2 * DAY, 2 * DAY],
        "pair__values__null": [False, True, False, True],
    }


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (entry("small", "INT8", [128]), "128 is not within the range of int8"),
        (entry("large", "UINT64", [5, -1]), "-1 is not within the range of uint64"),
        (entry("x", "FP32", [None, 1e39]), "1e+39 is not within the range of float32"),
        (entry("key", "BYTES", ["nonsense"]), "not a UUID"),
        (entry("at", "BYTES", ["2025-03-01T14:30:00"]), "offset"),
        (entry("pair", "INT32", [[1, 2, 3]]), "its shape must be [n, 2]"),
        (entry("pair", "INT32", [[1], [2, 3, 4]], [2, 2]), "each row must be a list of 2"),
        (entry("label", "INT64", [1]), "There is no input"),
    ],
)
def test_a_value_that_its_type_cannot_hold_is_refused(types, changed, message):
    status, text = types.send(one_row(changed))
    assert (status, repr(changed["name"]) in text, message in text) == (400, True, True), text


def test_features_are_those_of_the_onnx_file_for_the_same_tensors(movies, tmp_path):
    import onnxruntime

    movies.workflow.to_onnx(tmp_path / "features.onnx")
    session, sent = onnxruntime.InferenceSession(tmp_path / "features.onnx"), tensors(movies.rows)
    names = [output.name for output in session.get_outputs()]
    assert {"userId__out", "genres__values__out", "time_hour", "year__out"} <= set(names)
    with serving(movies.folder / "workflow", "--name", "model") as server:
        answers = [server.infer(protocol, sent, names) for protocol in ("http", "grpc")]
    for name, expected in zip(names, session.run(None, sent), strict=True):
        for outputs in answers:
            assert outputs[name].dtype == expected.dtype
            np.testing.assert_allclose(outputs[name], expected, atol=1e-6)


def test_each_row_tells_its_origin_if_rows_are_dropped_or_repeated(tmp_path):
    data = pd.DataFrame({"age": [20, 30], "items": [[1], [2, 3]]})
    adults = ["age", "items"] >> ops.Filter(lambda frame: frame["age"] >= 18) >> ops.Explode()
    folder = saved(adults, data, tmp_path, allow_pickle=True)
    sent = tensors(pa.table({"age": [9, 40, 12, 50], "items": [[1], [2, 3], [4], [5]]}))
    with serving(folder, "--allow-pickle") as server:
        outputs = plain(server.infer("grpc", sent))
        children = plain(server.infer("http", sent | {"age": np.array([5])}))
        server.process.send_signal(signal.SIGINT)
        assert (server.process.wait(30), server.errors()) == (0, "")
    assert [outputs[n] for n in ("__row", "age", "items")] == [[1, 1, 3], [40, 40, 50], [2, 3, 5]]
    assert children["__row"] == children["age"] == []


def test_rows_look_back_at_a_saved_state_and_sigterm_ends_the_server(tmp_path):
    folder = saved(["click"] >> ops.Rolling("user", "t", ["all"], ["sum"]), LOG, tmp_path)
    nvt.Workflow.load(folder).state(LOG).save(tmp_path / "state")
    with serving(folder, "--state", tmp_path / "state") as server:
        outputs = server.infer("http", {"user": np.array([2, 1, 3]), "t": np.array([30])})
        server.process.terminate()
        assert (server.process.wait(30), server.errors()) == (0, "")
    assert outputs["click_sum_all_by_user"].tolist() == [5, 10, 0]


FACTORY = """
import torch

class Doubled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.unused = torch.nn.Parameter(torch.zeros(()))

    def forward(self, cats, conts):
        return 2 * conts[:, 0] + 0 * self.unused
"""


def test_a_model_from_a_factory_looks_at_a_state_and_gives_null_for_a_dropped_row(tmp_path):
    (tmp_path / "own_models.py").write_text(FACTORY)
    exec(FACTORY, own := {})
    clicks = ["click"] >> ops.Rolling("user", "t", ["all"], ["sum"])
    label = ["click"] >> ops.AddTags(nvt.Tags.TARGET)
    workflow = nvt.Workflow(clicks + label + ["user"] >> ops.Filter("user != 3"))
    train(
        workflow.fit_transform(nvt.Dataset(LOG)),
        None,
        tmp_path / "model",
        Hyperparameters(epochs=1, batch_size=4),
        factory=own["Doubled"],
        conts=["click_sum_all_by_user"],
        workflow=workflow,
    )
    workflow.state(LOG).save(tmp_path / "state")
    flags = ["--factory", "own_models:Doubled", "--activation", "none", "--state", "state"]
    with serving("model", *flags, cwd=tmp_path) as server:
        outputs = server.infer("http", {"user": np.array([2, 3, 1]), "t": np.array([30])})
    assert plain(outputs) == {"score": [10, None, 20]}


def failure(folder, *flags):
    ended = subprocess.run(command(folder, *flags), capture_output=True, text=True, timeout=100)
    assert (ended.returncode, ended.stdout, ended.stderr.count("\n")) == (1, "", 1), ended.stderr
    return ended.stderr


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (["click"] >> ops.Rolling("user", "t", [5], ["sum"]), "pass --state"),
        (["click"] >> ops.DifferenceLag("user"), "needs all the rows of a key"),
        (["blob"] >> ops.Categorify(), "No tensor can hold the input 'blob'"),
    ],
    ids=["no state", "other rows", "bytes"],
)
def test_a_workflow_that_cannot_be_served_is_refused_at_the_start(tmp_path, node, message):
    assert message in failure(saved(node, LOG.assign(blob=b"\xff"), tmp_path))


def test_a_folder_with_nothing_to_serve_is_refused(tmp_path):
    assert "neither a trained model nor a saved workflow" in failure(tmp_path)


@pytest.mark.parametrize("flag", ["--http-port", "--grpc-port"])
def test_a_port_in_use_is_refused_even_if_its_owner_would_share_it(tmp_path, flag):
    folder = saved(["user"], LOG, tmp_path)
    with socket.create_server((HOST, 0), reuse_port=True) as taken:
        port = taken.getsockname()[1]
        error = failure(folder, flag, port)
    assert f"port {port} of {HOST}: Address already in use. Choose another {flag}" in error
