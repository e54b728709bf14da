"""The ops that drop, join, group or compare rows."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.preprocessing import normalize

import nvtab as nvt
from nvtab import ops
from nvtab.engine.shuffle import in_process
from nvtab.errors import ColumnError, GraphError, NvtabWarning
from tests.helpers import assert_close, run, table, values


@pytest.fixture
def log():
    rng = np.random.default_rng(0)

    def gaps(cells, dtype):
        return pd.Series(cells, dtype=dtype).mask(rng.random(500) < 0.15)

    return pd.DataFrame(
        {
            "user": gaps(rng.integers(0, 30, 500), "Int64"),
            "city": gaps(rng.choice(["Oslo", "Rome", "Bern"], 500), "str"),
            "time": gaps(rng.integers(0, 20, 500), "Int64"),
            "price": gaps(rng.normal(size=500).round(1), "float64"),
            "row": np.arange(500),
        }
    )


@pytest.mark.parametrize("keys", [["user"], ["city", "user"]])
@pytest.mark.parametrize(("npartitions", "ascending"), [(1, True), (6, True), (6, False)])
def test_groupby_equals_pandas(log, keys, npartitions, ascending):
    numeric = [
        "first",
        "last",
        "count",
        "nunique",
        "sum",
        "mean",
        "std",
        "var",
        "median",
        "min",
        "max",
    ]
    op = ops.Groupby(keys, "time", {"price": numeric, "row": list}, ascending=ascending)
    ours = run(list(log) >> op, log, npartitions).sort_values(keys, ignore_index=True)
    grouped = log.sort_values("time", ascending=ascending, kind="stable").groupby(
        keys, dropna=False
    )
    assert values(ours[keys]) == values(grouped.size().reset_index()[keys])
    assert values(ours)["row_list"] == grouped["row"].agg(list).tolist()
    for how in numeric:
        assert_close(ours[f"price_{how}"], grouped["price"].agg(how), rtol=1e-9, atol=1e-7)


def test_groupby_aggregates_text_and_gives_only_selected_keys(log):
    hows = ["first", "last", "min", "max", "nunique"]
    node = ["city", "row"] >> ops.Groupby("user", aggs={"city": hows, "row": "min"})
    ours = run(node, log, 4).sort_values("row_min")
    expected = log.groupby("user", dropna=False, sort=False)["city"].agg(hows).add_prefix("city_")
    assert values(ours.drop(columns="row_min")) == values(expected)


def test_filter_then_groupby_gives_one_row_a_key_with_its_kept_items(any_client):
    data = nvt.Dataset(table(user=[1, 2, 1, 1, 2, 1], item=[10, 11, 12, 13, 14, 15]), npartitions=3)
    node = ["user", "item"] >> ops.Filter(lambda frame: frame["item"] != 12) >> ops.Groupby("user")
    out = nvt.Workflow(node, any_client).transform(data).compute().sort_values("user")
    assert values(out) == {"user": [1, 2], "item_list": [[10, 13, 15], [11, 14]]}


@pytest.mark.parametrize("npartitions", [127, 128, 129, 257])
def test_regrouping_many_partitions_loses_no_row(npartitions):
    keys = np.random.default_rng(0).permutation(np.repeat(np.arange(30_000), 2)).astype("U")
    out = run(
        ["k", "n"] >> ops.Groupby("k", aggs="sum"),
        table(k=keys, n=np.ones(60_000, int)),
        npartitions,
    )
    assert (out["k"].nunique(), len(out), set(out["n_sum"])) == (30_000, 30_000, {2})


def test_regrouping_on_disk_keeps_source_order_and_cleans_up(log, monkeypatch, tmp_path):
    monkeypatch.setattr(in_process, "_IN_MEMORY_SHARE", 2**62)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    ours = run(["user", "row"] >> ops.Groupby("user"), log, 5).sort_values("user")
    assert values(ours)["row_list"] == log.groupby("user", dropna=False)["row"].agg(list).tolist()
    assert not list(tmp_path.iterdir())


def test_groupby_can_follow_groupby_and_a_function(log):
    visits = ["user", "city", "row"] >> ops.Groupby(["user", "city"], aggs="count")
    doubled = visits["city"] + (visits["row_count"] >> (lambda count: count * 2))
    ours = run(doubled >> ops.Groupby("city", aggs="max"), log, 5).sort_values("city")
    counts = log.groupby(["user", "city"], dropna=False).size()
    assert (
        ours["row_count_max"].tolist() == (2 * counts.groupby("city", dropna=False).max()).tolist()
    )


@pytest.mark.parametrize(
    "op",
    [ops.Filter(bool), ops.Dropna(), ops.Groupby("a"), ops.JoinExternal(table(a=[1, 1]), "a")],
    ids=lambda op: type(op).__name__,
)
def test_branches_of_different_rows_are_refused_when_the_workflow_is_built(op):
    with pytest.raises(GraphError, match=f"different rows.*{type(op).__name__}"):
        nvt.Workflow((["a"] >> op) + ["b"])


def test_target_from_before_a_filter_is_refused():
    label = ["y"] >> ops.Cast("int8")
    with pytest.raises(GraphError, match="different rows"):
        nvt.Workflow(["a"] >> ops.Dropna() >> ops.TargetEncoding(label))


@pytest.mark.parametrize("cells", [[None, None, 3.0, 4.0], [np.nan] * 4])
def test_emptied_partitions_are_written(cells, tmp_path):
    lazy = nvt.Workflow(["a"] >> ops.Dropna()).transform(nvt.Dataset(table(a=cells), npartitions=2))
    expected = {"a": pd.Series(cells).dropna().tolist()}
    assert (
        values(lazy.to_parquet(tmp_path / "out"))
        == values(pd.read_parquet(tmp_path / "out"))
        == expected
    )


def test_filter_takes_a_mask_or_rows(log):
    expected = log[log["time"] > 9]["row"].tolist()
    for function in (
        lambda frame: frame["time"] > 9,
        lambda frame: frame[frame["time"] > 9],
        lambda frame: frame.query("time > 9").sort_values("price"),
        lambda frame: (frame["time"] > 9).to_numpy(bool, na_value=False),
    ):
        assert run(list(log) >> ops.Filter(function), log, 3)["row"].tolist() == expected
    assert run(list(log) >> ops.Dropna(), log, 3)["row"].tolist() == log.dropna()["row"].tolist()


@pytest.mark.parametrize(
    "function",
    [
        lambda f: f[f["row"] > 9].reset_index(drop=True),
        lambda f: f.assign(row=0),
        lambda f: f["row"],
    ],
)
def test_filter_refuses_what_it_would_misread(log, function):
    with pytest.raises(ColumnError, match="Filter on"):
        run(list(log) >> ops.Filter(function), log)


@pytest.mark.parametrize("npartitions", [1, 7, 600])
def test_lag_equals_pandas_across_partition_borders(log, npartitions):
    log = log.sort_values(["city", "user"], ignore_index=True)
    ours = run(
        ["price", "time"] >> ops.DifferenceLag(["city", "user"], [1, 3, -2]), log, npartitions
    )
    for name in ("price", "time"):
        for shift in (1, 3, -2):
            assert_close(
                ours[f"{name}_difference_lag_{shift}"],
                log.groupby(["city", "user"])[name].diff(shift),
            )


def test_lag_follows_a_filter_and_feeds_a_lag_and_a_fit(any_client):
    squares = np.arange(60) ** 2
    kept = ["x"] >> ops.Filter(lambda frame: (frame["x"] < 99) | (frame["x"] > 1500))
    node = kept >> ops.DifferenceLag([]) >> ops.DifferenceLag([]) >> ops.Normalize()
    ours = nvt.Workflow(node, any_client).fit_transform(
        nvt.Dataset(table(x=squares), npartitions=9)
    )
    twice = pd.Series(squares[(squares < 99) | (squares > 1500)]).diff().diff()
    assert_close(ours.compute().iloc[:, 0], (twice - twice.mean()) / twice.std())


def test_lag_of_large_integers_is_exact_or_an_error():
    node = ["t"] >> ops.DifferenceLag([])
    assert values(run(node, table(t=[2**60, 2**60 + 1]), 2))["t_difference_lag_1"] == [None, 1]
    with pytest.raises(ColumnError, match="does not fit"):
        run(node, table(t=[-(2**62) - 1, 2**62]))


@pytest.mark.parametrize("how", ["left", "inner"])
@pytest.mark.parametrize("is_unique", [True, False])
def test_join_equals_pandas(log, how, is_unique):
    side = log[["user", "city"]][:60].assign(code=pd.array(2**53 + np.arange(60), "Int64"))
    side = side.drop_duplicates(["user", "city"]) if is_unique else side
    ours = run(list(log) >> ops.JoinExternal(side, ["user", "city"], how), log, 4)
    expected = log.merge(side, how, ["user", "city"]).sort_values(["row", "code"])
    assert values(ours) == values(expected)


def test_join_takes_its_table_in_any_form_and_keeps_it(tmp_path):
    side = pd.DataFrame(
        {"id": [1.0, 2.0, 2.0], "tags": [["a"], ["b", "c"], ["b", "c"]], "other": 0}
    )
    side.to_parquet(tmp_path / "side.parquet")
    for given in (
        side,
        tmp_path / "side.parquet",
        nvt.Dataset(side, npartitions=2),
        nvt.Dataset(side).to_ddf(),
    ):
        op = ops.JoinExternal(
            given, "k", on_ext="id", columns_ext=["tags"], drop_duplicates_ext=True
        )
        nvt.Workflow((["k"] >> op) + ["k", "x"]).save(tmp_path / "saved")
        out = nvt.Workflow.load(tmp_path / "saved").transform(table(k=[2, 3], x=[0, 1]))
        assert values(out) == {"k": [2, 3], "tags": [["b", "c"], None], "x": [0, 1]}


def test_join_refuses_unlike_keys_and_clashing_names():
    with pytest.raises(ColumnError, match="'k' is numbers.*text"):
        run(["k"] >> ops.JoinExternal(table(k=["1"]), "k"), table(k=[1]))
    with pytest.raises(ColumnError, match="both sides have a column 'x'"):
        run(["k", "x"] >> ops.JoinExternal(table(k=[1], x=[1]), "k"), table(k=[1], x=[2]))


@pytest.mark.parametrize("metric", ["inner", "cosine", "tfidf"])
def test_similarity_equals_scipy(metric, monkeypatch):
    monkeypatch.setattr("nvtab.graph.bound.similarity._ENTRIES", 50)
    left, right = (sparse.random(n, 12, 0.3, "csr", random_state=n) for n in (20, 30))

    def weighted(matrix):
        dense = matrix.toarray()
        if metric == "tfidf":
            dense = dense * np.log(len(dense) / np.maximum((dense != 0).sum(0), 1))
        return dense if metric == "inner" else normalize(dense)

    a, b = np.random.default_rng(0).integers(0, [[20], [30]], (2, 200))
    data = table(a=[*a, 20, None, 0], b=[*b, 0, 0, -1])
    ours = run(["a", "b"] >> ops.ColumnSimilarity(left, right, metric), data, 3)["a_b_sim"]
    assert_close(ours, [*(weighted(left)[a] * weighted(right)[b]).sum(1), np.nan, np.nan, np.nan])


def test_lag_warns_when_the_rows_of_a_key_are_not_adjacent(any_client):
    data = table(user=list("abcde") * 12, day=[1] * 60, x=range(60))
    workflow = nvt.Workflow(["x"] >> ops.DifferenceLag(["user", "day"], -1), any_client)
    with pytest.warns(NvtabWarning, match="'user', 'day' are not adjacent.*sort_values.*Rolling"):
        made = workflow.fit_transform(nvt.Dataset(data, npartitions=2)).compute()
    assert made.iloc[:, 0].isna().all()


@pytest.mark.parametrize(
    ("user", "shift"),
    [
        (range(60), 1),
        ([None, 1.0] + [None] * 58, 1),
        ([None if row % 2 else row for row in range(60)], 1),
        ([None if row % 2 else str(row) for row in range(60)], 1),
        ([*range(200), *[-1] * 12], 1),  # what repeats is adjacent
        ([row // 3 for row in range(60)], 3),  # no key has enough rows
        ([1, 2] * 4, 1),  # too few to tell
    ],
)
def test_lag_is_quiet_when_sorting_would_not_help(user, shift):
    data = table(user=user, x=pa.nulls(len(user), pa.float64()))
    with warnings.catch_warnings():
        warnings.simplefilter("error", NvtabWarning)
        nvt.Workflow(["x"] >> ops.DifferenceLag("user", shift)).fit_transform(data)
