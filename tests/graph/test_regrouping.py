"""An op with `regroups_by` sees whole keys, and its rows come back beside the other branches."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nvtab as nvt
from nvtab import ops
from nvtab.custom import ArrayColumn, Op
from nvtab.errors import ColumnError, GraphError
from nvtab.testing import check_op
from tests.graph.regrouping import RunningTotal
from tests.helpers import assert_close, run, values


def log(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "user": pd.Series(rng.integers(0, 9, rows), dtype="Int64").mask(rng.random(rows) < 0.1),
            "city": rng.choice(["Oslo", "Rome", "Bern"], rows),
            "click": rng.integers(0, 5, rows) * 1.0,
            "t": np.arange(rows),
            "tags": [[n] * (n % 3) for n in range(rows)],
        }
    )


def total(frame, by, column="click"):
    return frame.groupby(by, dropna=False)[column].cumsum()


BY_USER = ["click"] >> RunningTotal("user")


@settings(max_examples=8)
@given(rows=st.integers(1, 60), npartitions=st.integers(1, 9), seed=st.integers(0, 99))
def test_rows_keep_their_order_beside_other_branches(any_client, rows, npartitions, seed):
    frame = log(rows, seed)
    data = nvt.Dataset(frame, npartitions=npartitions, client=any_client)
    found = nvt.Workflow(BY_USER + "t" + "tags" + "city").fit_transform(data)
    expected = frame.assign(click_by_user=total(frame, "user"))
    assert values(found) == values(expected[["click_by_user", "t", "tags", "city"]])


@pytest.mark.parametrize("way", ["in memory", "through files", "in two rounds"])
def test_every_way_out_keeps_the_partitions_as_they_were(way, monkeypatch, tmp_path):
    if way == "through files":
        monkeypatch.setattr("nvtab.engine.shuffle.in_process._IN_MEMORY_SHARE", 2**62)
    if way == "in two rounds":
        monkeypatch.setattr("nvtab.engine.shuffle.routing._MOST_PIECES", 1)
    frame = log()
    data = nvt.Dataset(frame, npartitions=7)
    made = nvt.Workflow(BY_USER + "t").fit_transform(data)
    expected = {"click_by_user": total(frame, "user").tolist(), "t": list(range(200))}
    assert list(map(len, made.to_iter())) == list(map(len, data.to_iter()))
    assert values(made.to_parquet(tmp_path / "out", output_files=1)) == expected
    assert values(made.to_ddf().compute()) == expected
    assert values(made.head(40)) == {name: cells[:40] for name, cells in expected.items()}
    loaded = [batch["click_by_user"] for batch, _ in nvt.loader.Loader(made, 32)]
    assert np.concatenate(loaded).tolist() == expected["click_by_user"]


def test_it_mixes_with_other_keys_lags_statistics_and_folds(any_client):
    frame = log()
    by_both = BY_USER >> RunningTotal("city")
    node = (
        (by_both >> ops.DifferenceLag("city"))
        + (BY_USER >> ops.Normalize())
        + (["city"] >> ops.TargetEncoding(BY_USER))
        + "t"
    )
    found = (
        nvt.Workflow(node, any_client).fit_transform(nvt.Dataset(frame, npartitions=5)).compute()
    )
    frame["click_by_user"] = first = total(frame, "user")
    gaps = (
        total(frame, "city", "click_by_user").diff().where(frame["city"] == frame["city"].shift())
    )
    encoded = nvt.Workflow(["city"] >> ops.TargetEncoding("click_by_user")).fit_transform(frame)
    assert_close(found["click_by_user_by_city_difference_lag_1"], gaps)
    assert_close(found["click_by_user"], (first - first.mean()) / first.std())
    assert_close(found["TE_city_click_by_user"], encoded["TE_city_click_by_user"])
    assert found["t"].tolist() == list(range(200))


@pytest.mark.parametrize("key", ["user", "city"])
def test_rows_may_change_before_it_and_after_it(key):
    frame = log()
    kept = ["user", "city", "click", "t"] >> ops.Filter(lambda rows: rows["t"] % 3 > 0)
    totals = (kept["click"] >> RunningTotal("user")) + kept["user", "city", "t"]
    frame = frame[frame["t"] % 3 > 0].assign(total=lambda rows: total(rows, "user"))
    late = run(totals >> ops.Filter(lambda rows: rows["t"] > 50), log(), 6)
    assert late["click_by_user"].tolist() == frame["total"][frame["t"] > 50].tolist()
    grouped = run(totals[key, "click_by_user"] >> ops.Groupby(key), log(), 6).sort_values(key)
    expected = frame.groupby(key, dropna=False)["total"].agg(list).tolist()
    assert values(grouped)["click_by_user_list"] == expected


def test_ops_with_the_same_keys_share_one_shuffle():
    node = (["click", "t"] >> RunningTotal("user")) + (
        BY_USER >> ops.LogOp() >> RunningTotal("user")
    )
    lines = nvt.Workflow(node - "click_by_user").explain(log()).splitlines()
    assert [line for line in lines if "Shuffle" in line] == [
        "  Shuffle by user",
        "  Shuffle back to the source's order",
    ]


def test_a_frame_keeps_its_index_and_a_record_is_refused():
    frame = log().set_index(pd.RangeIndex(200, 0, -1))
    workflow = nvt.Workflow(BY_USER + "t").fit(frame)
    assert workflow.transform(frame)["click_by_user"].equals(total(frame, "user"))
    with pytest.raises(GraphError, match="RunningTotal on 'click' needs other rows"):
        workflow.transform_row({"user": 1, "click": 1, "t": 1})


def test_it_works_in_the_list_api():
    workflow = nvt.Workflow(cont_names=["click"])
    workflow.add_feature(RunningTotal("user", replace=False))
    found = workflow.apply(nvt.Dataset(log(), npartitions=4)).compute()
    assert found["click_by_user"].tolist() == total(log(), "user").tolist()
    assert found["t"].tolist() == list(range(200))


def test_a_key_that_the_data_lacks_is_named():
    with pytest.raises(ColumnError, match="no column 'usr' in the data that RunningTotal regroups"):
        nvt.Workflow(["click"] >> RunningTotal("usr")).fit(log())


def test_check_op_passes_it():
    check_op(RunningTotal("user"), log(40), ["click"])


@pytest.mark.parametrize("fault", ["sorts", "other keys"])
def test_check_op_catches_one_that_misplaces_or_mixes_rows(fault):
    with pytest.raises(AssertionError, match="one partition gives the same as many"):
        check_op(RunningTotal("user", fault), log(40), ["click"])


def test_check_op_catches_it_even_if_all_keys_hash_to_one_partition(monkeypatch):
    monkeypatch.setattr(
        "nvtab.engine.stages.route_by_keys", lambda keys, batch, *_: np.zeros(batch.num_rows, "i8")
    )
    with pytest.raises(AssertionError, match="a key's rows alone"):
        check_op(RunningTotal("user", "sorts"), log(40), ["click"])


@dataclass(frozen=True)
class PositionBefore(Op):
    neighbours = (1, 0)

    def uses_positions(self, step):
        return True

    def output_schema(self, step):
        return [nvt.ColumnSchema("before", "int64")]

    def apply(self, step, batch):
        return {"before": ArrayColumn(np.r_[-1, batch.positions][:-1])}


def test_an_op_sees_its_neighbours_positions():
    assert run(["t"] >> PositionBefore(), log(20), 6)["before"].tolist() == list(range(-1, 19))


@dataclass(frozen=True)
class Loosely(RunningTotal):
    """Its raw type is whatever NumPy makes of a list: floats if that is empty, else integers."""

    def output_schema(self, step):
        return [nvt.ColumnSchema("big", "int64")]

    def apply(self, step, batch):
        return {"big": ArrayColumn(np.array([2**60 + int(t) for t in batch["t"].values]))}


def test_an_op_whose_raw_type_varies_with_the_partition_gets_its_declared_one(any_client):
    data = nvt.Dataset(log(30), npartitions=9, client=any_client)  # three cities leave some empty
    made = nvt.Workflow(["t"] >> Loosely("city")).fit_transform(data)
    for frame in (made.compute(), made.to_ddf().compute(scheduler=any_client)):
        assert frame["big"].tolist() == [2**60 + t for t in range(30)]
