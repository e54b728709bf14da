"""OneHot, against scikit-learn's encoders and Categorify's ids."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.preprocessing import MultiLabelBinarizer, OneHotEncoder

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ArgumentError, ColumnError, NvtabWarning
from nvtab.workflow.id_meanings import meanings_of, with_other_ids
from tests.export.exported import assert_equals_transform, exported, fitted
from tests.helpers import documented_hash, pandas_ids, run, table, values

CITIES = table(city=["Oslo", "Rome", "Oslo", None, "Bern", "Oslo", "Rome"])
NEW = table(city=["Bern", "Lima", None, "Oslo"])


def matrix(data, name="city"):
    return np.array(values(data)[name])


def hot(data, name="city"):
    return [np.flatnonzero(row).tolist() for row in matrix(data, name)]


@pytest.mark.parametrize("seed", range(12))
def test_each_value_has_the_column_that_scikit_learn_gives_it(seed):
    rng = np.random.default_rng(seed)
    pool = np.array([[*"abcdefg"], [*range(-3, 4)], [*np.linspace(0, 1, 7)]][seed % 3], object)
    train, new = (
        pd.DataFrame({"x": rng.choice([*some, None], rows)})
        for some, rows in ((pool[: 1 + seed % 5], rng.choice([2, 9, 300])), (pool, 40))
    )
    train.loc[0, "x"] = pool[0]
    workflow = nvt.Workflow(["x"] >> ops.OneHot()).fit(nvt.Dataset(train, npartitions=3))
    known = workflow.vocabulary("x")["value"].tolist()
    oracle = OneHotEncoder(handle_unknown="ignore", sparse_output=False).fit(train.dropna())
    assert sorted(known) == oracle.categories_[0].tolist()
    expected = oracle.transform(new.fillna(pool[-1]))[:, [sorted(known).index(k) for k in known]]
    made = matrix(workflow.transform(new), "x")
    np.testing.assert_array_equal(made[:, 3:], expected)
    np.testing.assert_array_equal(made, np.eye(len(known) + 3)[pandas_ids(train["x"], new["x"])])


def test_max_size_gathers_the_values_that_scikit_learn_finds_infrequent():
    oracle = OneHotEncoder(max_categories=2, handle_unknown="infrequent_if_exist")
    train, new = (each.drop_null().to_pandas() for each in (CITIES, NEW))
    made = matrix(fitted(train, ["city"] >> ops.OneHot(max_size=4)).transform(new))
    np.testing.assert_array_equal(made[:, [3, 2]], oracle.fit(train).transform(new).toarray())


@pytest.mark.parametrize(("max_size", "ids"), [(0, [5, 2, 1, 3]), (5, [2, 2, 1, 3])])
@pytest.mark.parametrize("first", [ops.AddTags("raw"), ops.Categorify(dtype="int8")])
def test_values_and_their_ids_give_the_same_lists(first, max_size, ids, any_client):
    workflow = nvt.Workflow(["city"] >> first >> ops.OneHot(max_size=max_size), any_client)
    workflow.fit(nvt.Dataset(CITIES, npartitions=3))
    expected = np.eye(max_size or 6)[ids]
    np.testing.assert_array_equal(matrix(workflow.transform(nvt.Dataset(NEW))), expected)
    assert workflow.transform_row({"city": "Bern"}) == {"city": expected[0].tolist()}
    assert_equals_transform(workflow, NEW, NEW[:0])
    undone = workflow.inverse_transform(workflow.transform(NEW))
    assert values(undone) == {"city": [None if max_size else "Bern", None, None, "Oslo"]}


def test_other_ops_ids_are_positions_too_and_a_null_id_sets_none():
    data = table(city=["Oslo", None], at=pa.array([pd.Timestamp("2024-01-01"), None]))
    buckets = ["city"] >> ops.HashBucket(5) >> ops.OneHot()
    workflow = fitted(data, buckets, ["at"] >> ops.DateParts("weekday") >> ops.OneHot())
    made = workflow.transform(data)
    assert hot(made) == [[documented_hash("Oslo") % 5], [documented_hash(None) % 5]]
    assert values(made)["at_weekday"] == [[1, 0, 0, 0, 0, 0, 0], [0] * 7]
    assert_equals_transform(workflow, data)


def test_ids_in_written_files_stay_ids_and_one_beyond_them_is_an_error(tmp_path):
    encoded = nvt.Workflow(["city"] >> ops.Categorify()).fit_transform(nvt.Dataset(CITIES))
    encoded.to_parquet(tmp_path)
    workflow = nvt.Workflow(["city"] >> ops.OneHot())
    assert hot(workflow.fit_transform(nvt.Dataset(tmp_path))) == [[3], [4], [3], [1], [5], [3], [4]]
    for alien in (-1, 6):
        with pytest.raises(ColumnError, match=f"{alien} is not among its ids, which end at 5"):
            workflow.transform(table(city=[3, alien]))
        with pytest.raises(Exception, match="its ids end at 5"):
            exported(workflow, table(city=[3, alien]))


@pytest.mark.parametrize("is_padded", [False, True])
def test_a_list_sets_each_of_its_values_once_and_its_padding_none(is_padded):
    rows = [["a", "b", "a"], ["c"], [], None, ["a", "b"]]
    data, node = table(tags=rows), ["tags"]
    if is_padded:
        node = node >> ops.Categorify() >> ops.ListSlice(4, pad=True)
    workflow = fitted(data, node >> ops.OneHot())
    made = workflow.transform(data)
    expected = MultiLabelBinarizer().fit_transform([row or [] for row in rows])
    np.testing.assert_array_equal(matrix(made, "tags"), np.c_[np.zeros((5, 3)), expected])
    assert values(workflow.inverse_transform(made))["tags"] == [[*"ab"], ["c"], [], [], [*"ab"]]
    assert_equals_transform(workflow, data, table(tags=[["z", None]]))


def test_the_inverse_reads_scores_and_refuses_other_lengths():
    workflow = fitted(CITIES, ["city"] >> ops.OneHot())
    scores = table(city=[[0, 0, 0.1, 0.2, 0.4, 0.3], [0.0] * 6, None])
    assert values(workflow.inverse_transform(scores)) == {"city": ["Rome", None, None]}
    with pytest.raises(ColumnError, match="lists of 6 values, but one holds 2"):
        workflow.inverse_transform(table(city=[[0, 1]]))


def test_a_loader_feeds_the_lists_as_values_in_the_list_api(tmp_path):
    workflow = nvt.Workflow(cat_names=["city"])
    workflow.add_preprocess(ops.OneHot())
    workflow.apply(CITIES, output_path=tmp_path)
    features, _ = next(iter(nvt.loader.Loader(nvt.Dataset(tmp_path), 7)))
    assert features["city"].dtype == "float32" and nvt.get_embedding_sizes(workflow) == {}
    np.testing.assert_array_equal(features["city"], np.eye(6)[[3, 4, 3, 1, 5, 3, 4]])


@pytest.mark.parametrize("first", [ops.AddTags("raw"), ops.Categorify()])
def test_partial_fit_appends_positions_and_a_new_fit_is_told_from_it(first):
    node = ["city"] >> first >> ops.OneHot()
    workflow = fitted(CITIES, node)
    meanings = meanings_of(workflow._fit, nvt.Schema(), ["city"])
    assert workflow.coverage(NEW).loc["city", "unseen"] == 0.25
    workflow.partial_fit(table(city=["Lima"] * 9))
    assert hot(workflow.transform(NEW)) == [[5], [6], [1], [3]]
    assert with_other_ids(meanings, workflow._fit) == []
    assert with_other_ids(meanings, fitted(NEW, node)._fit) == ["city"]


@pytest.mark.parametrize("first", [ops.AddTags("raw"), ops.Categorify(), ops.HashBucket(5000)])
def test_a_huge_width_is_refused_unless_it_is_asked_for(first):
    data = table(id=np.arange(4997))
    with pytest.raises(ColumnError, match="'id'.*max_size"):
        fitted(data, ["id"] >> first >> ops.OneHot())
    workflow = fitted(data, ["id"] >> first >> ops.OneHot(max_size={"id": 5000}))
    assert workflow.output_schema["id"].list_length == 5000


def test_a_frame_too_large_for_memory_is_refused_before_it_is_made():
    node = ["id"] >> ops.HashBucket(10**6) >> ops.OneHot(max_size=10**6)
    with pytest.raises(ColumnError, match="would take 4,000.0 GB at once. Lower max_size"):
        nvt.Workflow(node).fit_transform(table(id=np.arange(10**6)))


def test_ids_that_do_not_go_by_count_are_never_cut_silently():
    with pytest.raises(ColumnError, match="9 ids, which have no order to be cut by"):
        run(["city"] >> ops.HashBucket(9) >> ops.OneHot(max_size=5), CITIES)
    shared = ["a", "b"] >> ops.Categorify(single_table=True)
    with pytest.warns(NvtabWarning, match="ids of 'b', which single_table has moved"):
        fitted(table(a=[1, 2], b=[1, 2]), shared >> ops.OneHot(max_size=5))


@pytest.mark.parametrize("size", [2, -1, 1.5, {"city": 1}, 10**7])
def test_an_impossible_max_size_is_refused(size):
    with pytest.raises(ArgumentError, match="max_size"):
        ops.OneHot(max_size=size)


def test_the_inverse_allows_for_reserved_positions_that_were_cut():
    workflow = nvt.Workflow(["city"] >> ops.OneHot() >> ops.ListSlice(3, 9))
    made = workflow.fit(table(city=["Rome", "Oslo"])).transform(
        table(city=["Rome", "Bern", "Oslo"])
    )
    assert values(made)["city"] == [[0, 1], [0, 0], [1, 0]]
    assert values(workflow.inverse_transform(made))["city"] == ["Rome", None, "Oslo"]


def test_an_op_on_all_continuous_columns_leaves_the_zeros_and_ones():
    workflow = nvt.Workflow(cat_names=["city"], cont_names=["age"])
    workflow.add_cat_preprocess(ops.OneHot())
    workflow.add_cont_preprocess(ops.NormalizeMinMax())
    workflow.add_cont_preprocess(ops.LogOp())
    made = values(workflow.fit_transform(table(city=["Oslo", "Oslo"], age=[1, 3])))
    assert made == {"city": [[0, 0, 0, 1]] * 2, "age": [0, pytest.approx(np.log(2))]}
