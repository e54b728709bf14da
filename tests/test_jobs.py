"""Whole jobs as users write them, each against pandas and each saved and loaded."""

import numpy as np
import pandas as pd
import pytest

import nvtab as nvt
from nvtab import ops
from tests.helpers import assert_close, documented_fold, movielens, pandas_ids, values


@pytest.fixture
def both_ways(tmp_path, any_client):
    """Write a workflow's output, and check that the saved workflow gives the same."""

    def run(workflow, frame, functions=None, key=None):
        frame.to_parquet(tmp_path / "raw.parquet", row_group_size=len(frame) // 5)
        workflow.client = any_client
        written = workflow.apply(
            nvt.Dataset(tmp_path / "raw.parquet", npartitions=5), output_path=tmp_path / "out"
        )
        workflow.save(tmp_path / "workflow")
        loaded = nvt.Workflow.load(tmp_path / "workflow", functions=functions)
        frames = [
            written.compute(),
            loaded.transform(nvt.Dataset(tmp_path / "raw.parquet")).compute(),
        ]
        first, again = (
            each.sort_values(key, ignore_index=True) if key else each for each in frames
        )
        pd.testing.assert_frame_equal(first, again)
        assert written.schema == workflow.output_schema == loaded.output_schema
        return first

    return run


def liked(rating):
    return (rating > 3).astype("int8")


def test_movielens_with_multi_hot_genres(both_ways):
    everything = movielens()
    movies = everything[["movieId", "genres"]].drop_duplicates()
    ratings = everything[["userId", "movieId", "rating"]]
    joined = ["userId", "movieId"] >> ops.JoinExternal(movies, on="movieId")
    ids = joined[["userId", "movieId"]] + (joined["genres"] >> ops.Split("|")) >> ops.Categorify()
    label = ["rating"] >> ops.LambdaOp(liked) >> ops.AddTags(nvt.Tags.TARGET)
    workflow = nvt.Workflow(ids + label)
    out = both_ways(workflow, ratings, {"liked": liked})

    lists = everything["genres"].str.split("|")
    flat = lists.explode()
    assert [id for row in values(out)["genres"] for id in row] == pandas_ids(flat, flat)
    assert out["genres"].list.len().tolist() == lists.str.len().tolist()
    assert out["movieId"].tolist() == pandas_ids(ratings["movieId"], ratings["movieId"])
    assert out["rating"].tolist() == (ratings["rating"] > 3).tolist()
    single, multi = nvt.get_embedding_sizes(workflow)
    assert (list(single), multi) == (["movieId", "userId"], {"genres": (flat.nunique() + 3, 16)})
    assert list(workflow.transform(ratings[["userId", "movieId"]][:3])) == [
        "userId",
        "movieId",
        "genres",
    ]


def long_enough(frame):
    return frame["item_count"] >= 3


def test_sessions(both_ways):
    rng = np.random.default_rng(0)
    clicks = pd.DataFrame(
        {
            "user": (900 ** rng.random(6000)).astype("int64"),
            "item": rng.zipf(1.4, 6000) % 300,
            "time": rng.integers(0, 500, 6000),
        }
    )
    encoded = (["item"] >> ops.Categorify()) + ["user", "time"]
    sessions = encoded >> ops.Groupby("user", "time", {"item": ["list", "count"], "time": "first"})
    recent = sessions["item_list"] >> ops.ListSlice(-20, pad=True)
    kept = recent + sessions["user", "item_count", "time_first"] >> ops.Filter(long_enough)
    workflow = nvt.Workflow(kept - "time_first" + (kept["time_first"] >> ops.Normalize()))
    out = both_ways(workflow, clicks, {"long_enough": long_enough}, key="user")

    clicks["id"] = pandas_ids(clicks["item"], clicks["item"])
    grouped = clicks.sort_values("time", kind="stable").groupby("user")
    expected = grouped.agg(ids=("id", list), start=("time", "first")).loc[grouped.size() >= 3]
    assert out["user"].tolist() == expected.index.tolist()
    assert values(out)["item_list"] == [(ids[-20:] + [0] * 20)[:20] for ids in expected["ids"]]
    start = expected["start"]
    assert_close(out["time_first"], (start - start.mean()) / start.std())
    assert workflow.output_schema["item_list"].list_length == 20
    assert nvt.get_embedding_sizes(workflow)[1]["item_list"][0] == clicks["item"].nunique() + 3


def test_sales_label_is_logged_but_not_normalized(both_ways):
    rng = np.random.default_rng(0)
    distance = pd.Series(rng.lognormal(5, 1, 1000)).mask(rng.random(1000) < 0.2)
    sales = pd.DataFrame(
        {
            "store": rng.integers(0, 30, 1000),
            "distance": distance,
            "sales": rng.integers(0, 9000, 1000),
        }
    )
    workflow = nvt.Workflow(cat_names=["store"], cont_names=["distance"], label_name=["sales"])
    workflow.add_cont_feature(ops.FillMedian())
    workflow.add_cont_preprocess(ops.LogOp(columns=["sales"]))
    workflow.add_cont_preprocess(ops.Normalize())
    workflow.add_cat_preprocess(ops.Categorify())
    out = both_ways(workflow, sales)

    filled = distance.fillna(distance.median())
    assert_close(out["sales"], np.log1p(sales["sales"]))
    assert_close(out["distance"], (filled - filled.mean()) / filled.std())
    assert workflow.output_schema.select_by_tag(nvt.Tags.TARGET).column_names == ["sales"]
    assert workflow.stats["medians"] == {"distance": distance.median()}


def test_engagement(both_ways):
    rng, rows = np.random.default_rng(0), 3000
    log = pd.DataFrame(
        {
            "reader": np.sort(rng.integers(0, 200, rows)),
            "author": rng.zipf(1.5, rows) % 50,
            "language": rng.choice(["en", "ja", "pt"], rows),
            "at": pd.to_datetime(1.6e9 + rng.integers(0, 10**6, rows), unit="s"),
            "followers": rng.integers(0, 10**6, rows),
            "like": rng.random(rows) < 0.4,
            "reply": (rng.random(rows) < 0.1).astype("int8"),
        }
    )
    keys = ["author", ["reader", "language"]]
    workflow = nvt.Workflow(
        (keys >> ops.TargetEncoding(["like", "reply"], kfold=5))
        + (keys >> ops.JoinGroupby())
        + (["followers"] >> ops.DifferenceLag("reader", [1, -1]))
        + (["at"] >> ops.DateParts(["hour", "weekday"]))
        + (["like", "reply"] >> ops.AddTags("target"))
    )
    out = both_ways(workflow, log)

    folds = np.array([documented_fold(row, 42, 5) for row in range(rows)])
    for key in (["author"], ["reader", "language"]):
        name = "_".join(key)
        assert out[f"{name}_count"].tolist() == log.groupby(key)["like"].transform("size").tolist()
        for target in ("like", "reply"):
            for fold in range(5):
                others = log[folds != fold]
                totals = others.groupby(key)[target].agg(["sum", "count"])
                own = log[folds == fold].join(totals, on=key).fillna({"sum": 0, "count": 0})
                expected = (own["sum"] + 20 * others[target].mean()) / (own["count"] + 20)
                assert_close(out[f"TE_{name}_{target}"][folds == fold], expected)
    for shift in (1, -1):
        assert_close(
            out[f"followers_difference_lag_{shift}"], log.groupby("reader")["followers"].diff(shift)
        )
    assert out["at_hour"].tolist() == log["at"].dt.hour.tolist()
    assert out["at_weekday"].tolist() == log["at"].dt.day_of_week.tolist()
