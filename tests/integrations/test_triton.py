"""What `nvtab export --triton` writes, in a real Triton whose environment has no nvtab."""

import os

import numpy as np
import pyarrow as pa
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.cli import main
from tests.integrations.movies import tensors

if "TRITON_ENV" not in os.environ:
    pytest.skip("Triton runs with make test-integrations", allow_module_level=True)

from tritonclient.utils import InferenceServerException

from tests.integrations.triton_server import serving

ODD = 'a "b" \\ é\n} output { name: "x'
KINDS = pa.table(
    {
        ODD: ["Oslo", "Rome", "Oslo"],
        "note": ["東京", None, ""],
        "count": pa.array([1, None, 3], pa.int8()),
        "flag": [True, False, None],
        "tags": [["a", "b"], ["b", None], None],
        "pair": pa.array([[1, 2], [3, None], [5, 6]], pa.list_(pa.int32(), 2)),
    }
)


def export(folder, repository, name):
    assert main(["export", str(folder), "--triton", str(repository), "--name", name]) == 0


@pytest.fixture(scope="module")
def repository(movies, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("triton")
    node = ([ODD, "tags"] >> ops.Categorify()) + ["note", "count", "flag", "pair"]
    nvt.Workflow(node).fit(KINDS).save(scratch / "kinds")
    export(scratch / "kinds", scratch / "models", "kinds")
    export(movies.folder, scratch / "models", "movies")
    return scratch / "models"


@pytest.fixture(scope="module")
def clients(repository):
    with serving(os.environ["TRITON_ENV"], repository, repository.parent) as found:
        yield found


@pytest.fixture(params=["http", "grpc"])
def client(request, clients):
    return clients[request.param]


def scores(client, given):
    return client.infer("movies", given, ["score"])[0]


def test_scores_equal_the_offline_ones_with_nulls_and_unseen_ids(client, movies):
    ids = movies.workflow.transform(movies.rows)["movieId"].to_pylist()
    assert ids.count(1) > 10 and ids.count(2) > 10 and movies.scores.std() > 0.05
    np.testing.assert_allclose(scores(client, tensors(movies.rows)), movies.scores, atol=1e-5)


def test_single_rows_leave_out_the_masks_that_they_do_not_need(client, movies):
    for row in range(30):  # the second has an empty list, and the third a null one
        found = scores(client, tensors(movies.rows[row : row + 1]))
        np.testing.assert_allclose(found, movies.scores[row : row + 1], atol=1e-5)


def test_no_rows_get_no_scores(client, movies):
    assert scores(client, tensors(movies.rows[:0])).shape == (0,)


def kinds_given():
    return {
        ODD: np.array(["Rome", "Bern", "Oslo"], object),
        "note": np.array(["é\0x", "", ""], object),
        "note__null": np.array([False, True, False]),
        "count": np.int8([7, 0, -1]),
        "flag": np.array([True, False, True]),
        "tags__values": np.array(["a", "", "b"], object),
        "tags__values__null": np.array([False, True, False]),
        "tags__offsets": np.int64([0, 2, 2, 3]),
        "pair": np.int32([[1, 2], [3, 4], [5, 6]]),
    }


def test_a_workflow_takes_and_gives_odd_names_text_and_lists(client):
    expected = {
        f"{ODD}__out": [4, 2, 3],
        "note__out": ["é\0x".encode(), b"", b""],
        "note__null__out": [False, True, False],
        "count__out": [7, 0, -1],
        "flag__out": [True, False, True],
        "tags__values__out": [4, 1, 3],
        "tags__offsets__out": [0, 2, 2, 3],
        "pair__out": [[1, 2], [3, 4], [5, 6]],
    }
    found = client.infer("kinds", kinds_given(), expected)
    assert [each.tolist() for each in found] == list(expected.values())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"count": None}, "count"),
        ({"count": np.int64([1, 2, 3])}, "'count'.*INT64"),
        ({"other": np.int64([1, 2, 3])}, "other|expected"),
        ({"count": np.int8([1])}, "'count' has [13] rows|but 'count' has 1"),
        ({"note__null": np.array([True])}, "'note__null' has 1"),
        ({"note": np.array([b"\xff"] * 3, object)}, "'note' must hold text in UTF-8"),
        ({"tags__offsets": np.int64([0, 2, 1, 3])}, "tags__offsets must rise"),
        ({"tags__offsets": np.int64([0, 1, 2, 2**40])}, "tags__offsets must rise"),
        ({"tags__offsets": np.int64([])}, "'tags__offsets' is empty"),
        ({"tags__values__null": np.array([True])}, "its values' shape"),
        ({"pair__values__null": np.ones((3, 1), bool)}, "its values' shape"),
        ({"pair": np.int32([[1], [2], [3]])}, "'pair'"),
    ],
)
def test_a_bad_request_gets_an_error_and_the_next_its_answer(client, changes, message):
    given = {name: each for name, each in (kinds_given() | changes).items() if each is not None}
    with pytest.raises(InferenceServerException, match=message) as raised:
        client.infer("kinds", given, [])
    assert raised.value.status() in ("400", "StatusCode.INVALID_ARGUMENT")
    assert client.infer("kinds", kinds_given(), ["count__out"])[0].tolist() == [7, 0, -1]


def test_the_next_nights_export_takes_over_when_it_is_loaded(clients, repository, tmp_path):
    workflow, client = nvt.Workflow(["id"] >> ops.Categorify()), clients["http"]
    # The second night's ids are wider, which changes the config too.
    for ids, expected in [(np.int8([5]), [3]), (np.int64([5, 2**40]), [3, 4])]:
        workflow.partial_fit(pa.table({"id": ids})).save(tmp_path)
        export(tmp_path, repository, "nightly")
        client.connection.load_model("nightly")
        assert client.infer("nightly", {"id": ids}, ["id__out"])[0].tolist() == expected
    assert client.connection.get_model_metadata("nightly")["versions"] == ["2"]
