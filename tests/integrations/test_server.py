"""`nvtab serve` on a model trained on MovieLens, against the scores that the rows get offline."""

import gzip
import json
import os

import grpc
import numpy as np
import psutil
import pytest
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub
from tritonclient.http import InferInput
from tritonclient.utils import InferenceServerException

from tests.integrations.load import put_under_load
from tests.integrations.movies import tensors
from tests.integrations.servers import HOST, NAME, as_json, as_message, entry, serving

either_protocol = pytest.mark.parametrize("protocol", ["http", "grpc"])
LIMIT = 4 * 2**20


@pytest.fixture(scope="module")
def start_folder(tmp_path_factory):
    """It holds settings that MLServer would obey, or choke on."""
    folder = tmp_path_factory.mktemp("start")
    (folder / ".env").write_text("MLSERVER_PARALLEL_WORKERS=many\nMLSERVER_MODEL_VERSIONS=[\n")
    (folder / "model-settings.json").write_text('{"name": "stray", "implementation": "os.Stray"}')
    return folder


@pytest.fixture(scope="module")
def server(movies, start_folder):
    environment = {**os.environ, "MLSERVER_SERVER_NAME": "stray", "MLSERVER_METRICS_PORT": "any"}
    with serving(movies.folder, cwd=start_folder, env=environment) as running:
        yield running
        assert running.errors() == ""


@pytest.fixture
def three(movies):
    return tensors(movies.rows[:3])


@pytest.fixture
def stub(server):
    with grpc.insecure_channel(f"{HOST}:{server.grpc_port}") as channel:
        yield GRPCInferenceServiceStub(channel)


def scores_for(server, body):
    status, text = server.send(body)
    assert status == 200, text
    (output,) = json.loads(text)["outputs"]
    return output["data"]


def replaced(arrays, changed):
    """The body of a request, with one input written by hand."""
    others = as_json({n: array for n, array in arrays.items() if n != changed["name"]})
    return {"inputs": [*others["inputs"], changed]}


def refusal(call, *arguments):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments)
    return caught.value.code().name, caught.value.details()


@either_protocol
def test_scores_are_the_offline_ones_with_nulls_and_unseen_ids(server, movies, protocol):
    assert all(column.null_count for column in movies.rows.columns)
    assert 2 in movies.workflow.transform(movies.rows)["movieId"].to_pylist()
    assert movies.scores.std() > 0.1
    outputs = server.infer(protocol, tensors(movies.rows))
    assert list(outputs) == ["score"]
    assert outputs["score"].dtype == np.float32
    np.testing.assert_allclose(outputs["score"], movies.scores, atol=1e-6)


@either_protocol
def test_a_request_of_no_rows_gets_no_scores(server, movies, protocol):
    assert server.infer(protocol, tensors(movies.rows[:0]))["score"].shape == (0,)


@either_protocol
def test_it_is_ready_and_its_metadata_lists_the_tensors(server, movies, protocol):
    options = {"as_json": True} if protocol == "grpc" else {}
    with server.client(protocol) as client:
        assert client.is_server_live() and client.is_server_ready() and client.is_model_ready(NAME)
        assert client.get_server_metadata(**options)["name"] == "nvtab"
        metadata = client.get_model_metadata(NAME, **options)
    sent = {each["name"]: each["datatype"] for each in as_json(tensors(movies.rows))["inputs"]}
    listed = {each["name"]: each["datatype"] for each in metadata["inputs"]}
    assert listed == sent | {"genres__values__null": "BOOL"}
    (score,) = metadata["outputs"]
    assert (score["name"], score["datatype"], *map(int, score["shape"])) == ("score", "FP32", -1)


def test_json_may_hold_null_and_iso_times(server, movies):
    columns = movies.rows.to_pydict()
    lists = {n: array for n, array in tensors(movies.rows).items() if n.startswith("genres")}
    inputs = [
        entry("userId", "INT64", columns["userId"]),
        entry("movieId", "INT64", [each and float(each) for each in columns["movieId"]]),
        entry("title", "BYTES", columns["title"]),
        entry("year", "FP64", [each and int(each) for each in columns["year"]]),
        entry("time", "BYTES", [each and each.isoformat() for each in columns["time"]]),
    ]
    body = {"id": "東京\n", "inputs": inputs + as_json(lists)["inputs"]}
    np.testing.assert_allclose(scores_for(server, body), movies.scores, atol=1e-6)


@either_protocol
@pytest.mark.parametrize("row", [0, 2])
@pytest.mark.parametrize("names", [["userId", "time"], ["movieId", "title", "year", "genres"]])
def test_a_column_of_one_row_is_repeated(server, movies, protocol, names, row):
    many, one = movies.rows[:50].drop_columns(names), movies.rows[row : row + 1].select(names)
    spelled_out = server.infer(protocol, tensors(many) | tensors(one.take([0] * 50)))
    repeated = server.infer(protocol, tensors(many) | tensors(one))
    assert len(set(repeated["score"])) > 25
    np.testing.assert_array_equal(repeated["score"], spelled_out["score"])


def test_grpc_takes_typed_contents_as_well_as_raw_ones(stub, movies, three):
    message = as_message(three)
    message.ClearField("raw_input_contents")
    for tensor in message.inputs:
        values = [v.encode() if isinstance(v, str) else v for v in three[tensor.name].tolist()]
        field = tensor.datatype.lower()
        getattr(tensor.contents, f"{field}_contents").extend(values)
    scores = stub.ModelInfer(message).outputs[0].contents.fp32_contents
    np.testing.assert_allclose(scores, movies.scores[:3], atol=1e-6)


@either_protocol
@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        ("movieId", None, "'movieId' .* is missing"),
        ("genres__offsets", None, "'genres__offsets' .* is missing"),
        ("movieID", np.arange(3), "no input 'movieID'. Did you mean 'movieId'"),
        ("userId", np.zeros(3, "float32"), "'userId': its datatype must be INT64, not FP32"),
        ("userId", np.array(list("abc"), object), "'userId': its datatype must be INT64"),
        ("userId", np.zeros((3, 2), "int64"), r"'userId': its shape must be \[n\], not \[3, 2\]"),
        ("year", np.zeros(2), "equally many rows.* 'year' has 2"),
        ("movieId__null", np.zeros(2, bool), r"'movieId__null': its shape must be \[3\]"),
        ("genres__offsets", np.array([1, 2, 2, 2]), "'genres__offsets': it must rise"),
        ("genres__offsets", np.array([0, 2, 1, 2]), "'genres__offsets': it must rise"),
        ("genres__offsets", np.array([0, 1, 2, 3]), "'genres__offsets': it must rise"),
        ("genres__offsets", np.array([0, 2**32, 2, 2]), "'genres__offsets': it must rise"),
        ("time", np.array(["noon"], object), "'time'.*ISO 8601"),
        ("time", np.array(["2001-02-03T04:05:06+02:00"], object), "'time'.*no zone"),
    ],
)
def test_a_bad_tensor_is_refused_by_name(server, three, protocol, name, array, message):
    arrays = {n: each for n, each in (three | {name: array}).items() if each is not None}
    with pytest.raises(InferenceServerException, match=message) as caught:
        server.infer(protocol, arrays)
    assert caught.value.status() in ("400", "StatusCode.INVALID_ARGUMENT")


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (entry("userId", "INT64", [1, 2], [3]), "its shape is [3], but it holds 2 values"),
        (entry("userId", "INT64", [1], [-1]), "its shape must be [n]"),
        (entry("userId", "INT64", 7, [1]), "its data must be a list"),
        (entry("userId", "INT64", [[1], [2], [3]], [3]), "[1] is not an exact integer"),
        (entry("userId", "INT64", [1, 2.5, 3]), "2.5 is not an exact integer"),
        (entry("userId", "INT64", [2.0**60]), "is not an exact integer"),
        (entry("userId", "INT64", [True]), "True is not an exact integer"),
        (entry("userId", "INT64", ["7"]), "'7' is not an exact integer"),
        (entry("userId", "INT64", [1, None, 2**63]), f"{2**63} is not within the range of int64"),
        (entry("userId", "INTEGER", [1]), "datatype"),
        ({"name": "userId", "datatype": "INT64", "data": [1]}, "shape"),
        (entry("year", "FP64", ["1999"]), "'1999' is not a number"),
        (entry("year", "FP64", [10**400]), "is not within the range of float64"),
        (entry("title", "BYTES", [7]), "7 is not text"),
        (entry("title", "BYTES", ["\ud800"]), "is not valid UTF-8"),
        (entry("title__null", "BOOL", [0, 1, 0]), "0 is not true or false"),
        (entry("title__null", "BOOL", [None]), "it cannot hold null"),
        (entry("genres__offsets", "INT64", [None, 2]), "it cannot hold null"),
    ],
)
def test_json_values_are_never_cut_wrapped_or_guessed(server, three, changed, message):
    status, text = server.send(replaced(three, changed))
    error = json.loads(text)["error"]
    assert (status, repr(changed["name"]) in error, message in error) == (400, True, True), error


@pytest.mark.parametrize(
    ("name", "raw", "message"),
    [
        ("userId", bytes(23), "it holds 23 bytes"),
        ("title", b"\x01\0\0\0\xff" * 3, "is not valid UTF-8"),
        ("title", b"\x09\0\0\0a", "4 bytes of length"),
        ("title", b"\x01\0\0\0a", "it holds 1 values"),
    ],
)
def test_bad_raw_contents_are_refused_by_name(stub, three, name, raw, message):
    request = as_message(three)
    request.raw_input_contents[list(three).index(name)] = raw
    code, details = refusal(stub.ModelInfer, request)
    assert (code, repr(name) in details, message in details) == ("INVALID_ARGUMENT", True, True)


def test_too_few_raw_contents_are_refused(stub, three):
    request = as_message(three)
    request.raw_input_contents.pop()
    code, details = refusal(stub.ModelInfer, request)
    assert (code, details.split()[0]) == ("INVALID_ARGUMENT", "raw_input_contents")


def test_a_repeated_input_and_an_unknown_output_are_refused(server, three):
    body = as_json(three)
    twice = server.send({"inputs": [*body["inputs"], body["inputs"][0]]})
    assert twice == (400, """{"error":"The input 'userId' is given twice."}""")
    status, text = server.send(body | {"outputs": [{"name": "scores"}]})
    assert (status, "no output 'scores'" in text) == (400, True)


@pytest.mark.parametrize(
    ("body", "headers", "expected", "message"),
    [
        (b"", {}, 400, "JSON object"),
        (b"[]", {}, 400, "JSON object"),
        (b"{}", {}, 400, "'inputs'"),
        (b'{"inputs": [7]}', {}, 400, "'inputs.0'"),
        (b'{"inputs": ', {}, 400, "not JSON"),
        (b'{"id": "\xff"}', {}, 400, "utf-8"),
        (b"\xff", {"Content-Type": "text/plain"}, 400, "Content-Type"),
        (gzip.compress(b"{}", mtime=0), {"Content-Encoding": "gzip"}, 415, "Content-Encoding"),
    ],
)
def test_a_malformed_body_gets_the_protocols_error(server, body, headers, expected, message):
    status, text = server.send(body, headers=headers)
    assert (status, message in json.loads(text)["error"]) == (expected, True), text


def test_tritonclients_binary_http_is_refused_with_advice(server):
    tensor = InferInput("userId", [3], "INT64").set_data_from_numpy(np.arange(3))
    refused = pytest.raises(InferenceServerException, match="binary_data=False")
    with server.client("http") as client, refused:
        client.infer(NAME, [tensor])


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_body_may_have_the_stated_size_and_no_more(server, three, is_chunked):
    def send(size):
        body = json.dumps(as_json(three)).encode().ljust(size)
        return server.send(iter([body[:9], body[9:]]) if is_chunked else body)

    assert send(LIMIT)[0] == 200
    status, text = send(LIMIT + 1)
    assert (status, f"{LIMIT:,} bytes" in json.loads(text)["error"]) == (413, True)


def test_an_oversized_body_is_refused_before_it_is_sent(server):
    assert server.send(b"", headers={"Content-Length": str(2**40)})[0] == 413


def test_an_oversized_message_is_refused(stub, three):
    request = as_message(three)
    request.id = " " * LIMIT
    assert refusal(stub.ModelInfer, request)[0] == "RESOURCE_EXHAUSTED"


@pytest.mark.parametrize(("protocol", "status"), [("http", "413"), ("grpc", "INVALID_ARGUMENT")])
def test_rows_are_limited_and_so_is_what_repeating_makes(server, movies, protocol, status):
    one = tensors(movies.rows[:1])
    assert len(server.infer(protocol, one | {"userId": np.arange(10_000)})["score"]) == 10_000
    with pytest.raises(InferenceServerException, match=f"{status}.*'userId' has 10,001 rows"):
        server.infer(protocol, one | {"userId": np.arange(10_001)})
    long = {"userId": np.arange(10_000), "title": np.array(["x" * 10_000], object)}
    with pytest.raises(InferenceServerException, match=f"{status}.*'title' is too large to repeat"):
        server.infer(protocol, one | long)


@either_protocol
def test_a_client_can_neither_unload_nor_load_a_model(server, protocol):
    with server.client(protocol) as client:
        for call, name in [(client.unload_model, NAME), (client.load_model, "stray")]:
            with pytest.raises(InferenceServerException, match="404|UNIMPLEMENTED"):
                call(name)
        assert client.is_model_ready(NAME)


def test_mlservers_older_repository_service_is_absent(server):
    with grpc.insecure_channel(f"{HOST}:{server.grpc_port}") as channel:
        service = "/inference.model_repository.ModelRepositoryService"
        unload = channel.unary_unary(f"{service}/RepositoryModelUnload")
        assert refusal(unload, b"\x12\x05model")[0] == "UNIMPLEMENTED"


def test_streaming_is_refused(stub, three):
    assert refusal(list, stub.ModelStreamInfer(iter([as_message(three)])))[0] == "UNIMPLEMENTED"


@either_protocol
def test_every_good_request_is_answered_rightly_among_bad_ones(server, movies, protocol):
    tally = put_under_load(server, protocol, movies, rows=5, clients=3, requests=400)
    assert (len(tally.latencies), tally.bad, tally.oversized, tally.wrong) == (1080, 120, 6, [])
    metrics = server.send(path="/metrics", method="GET")[1]
    assert f'model_infer_request_success_total{{model="{NAME}"' in metrics
    assert "other-" not in metrics


def test_it_listens_only_on_loopback_and_leaves_its_folder_alone(server, start_folder):
    process = psutil.Process(server.process.pid)
    listening = [each.laddr for each in process.net_connections() if each.status == "LISTEN"]
    found = {(address.ip.removeprefix("::ffff:"), address.port) for address in listening}
    assert found == {(HOST, server.http_port), (HOST, server.grpc_port)}
    assert not process.children()
    assert sorted(os.listdir(start_folder)) == [".env", "model-settings.json"]
