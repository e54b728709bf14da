"""Rolling, History, TimeSince and Sessionize, against a loop, Polars and DuckDB."""

import datetime

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.engine import look_back
from nvtab.errors import ArgumentError, ColumnError
from tests.helpers import run, table, values
from tests.past.logs import Features, assert_rows_equal, log, rows_of


def transformed(node, data, npartitions, client=None):
    dataset = nvt.Dataset(data, npartitions=npartitions, client=client)
    return rows_of(nvt.Workflow(node).fit_transform(dataset))


@pytest.mark.parametrize("seed", range(24))
def test_any_partitions_give_what_a_loop_gives(seed):
    data, features = log(seed, in_order=seed % 3 == 0), Features.drawn(seed)
    expected = features.by_loop(data)
    for npartitions in (1, 2 + seed % 11):
        assert_rows_equal(transformed(features.node, data, npartitions), expected)


@pytest.mark.parametrize("way", ["files", "two rounds", "cluster", "dask frame"])
def test_every_kind_of_shuffle_gives_what_a_loop_gives(way, monkeypatch, request):
    data, features = log(1, span=100, hot=0.6), Features(delay=2)
    if way == "files":
        monkeypatch.setattr("nvtab.engine.shuffle.in_process._IN_MEMORY_SHARE", 2**62)
    if way == "two rounds":
        monkeypatch.setattr("nvtab.engine.shuffle.routing._MOST_PIECES", 1)
    client = request.getfixturevalue("client") if way == "cluster" else None
    result = nvt.Workflow(features.node).fit_transform(
        nvt.Dataset(data, npartitions=6, client=client)
    )
    result = nvt.Dataset(result.to_ddf()) if way == "dask frame" else result
    assert_rows_equal(rows_of(result), features.by_loop(data))


def timed_log(seed):
    data = log(seed, 600, span=400).drop_null()
    minutes = pa.array(data["t"].to_numpy() * 60 + 1_700_000_000, pa.timestamp("s", "Asia/Tokyo"))
    return data.append_column("ts", minutes).append_column("row", pa.array(range(len(data))))


@pytest.mark.parametrize("seed", range(4))
def test_rolling_agrees_with_polars(seed):
    data, aggs = timed_log(seed), ["count", "sum", "mean", "std", "min", "max", "last"]
    node = ["price"] >> ops.Rolling("user", "ts", ["1h"], aggs, delay="5m")
    ordered = pl.from_arrow(data).sort("user", "ts", maintain_order=True)
    windows = ordered.rolling("ts", period="1h", offset="-65m", closed="left", group_by="user")
    named = {f"price_{how}_1h_by_user": getattr(pl.col("price"), how)() for how in aggs}
    theirs = windows.agg(**named).sort("user", "ts", maintain_order=True)
    theirs = theirs.with_columns(ordered["row"]).sort("row").select(list(named))
    assert_rows_equal(transformed(node, data, 5), theirs.to_dicts())


@pytest.mark.parametrize("seed", range(4))
def test_windows_agree_with_duckdb(seed):
    data = timed_log(seed)
    node = (["cents"] >> ops.Rolling(["user", "shop"], "ts", ["30m", "all"], ["sum", "max"])) + (
        ["ts"] >> ops.TimeSince("user")
    )
    frame = "preceding and current row exclude group"
    query = f"""
        select coalesce(sum(cents) over recent, 0), max(cents) over recent,
               coalesce(sum(cents) over ever, 0), max(cents) over ever,
               60.0::double * (t - max(t) over own)
        from events
        window recent as (partition by user, shop order by t range between 30 {frame}),
               ever as (partition by user, shop order by t range between unbounded {frame}),
               own as (partition by user order by t range between unbounded {frame})
        order by row"""
    with duckdb.connect() as connection:
        theirs = connection.register("events", data.drop_columns("ts")).sql(query).fetchall()
    assert [tuple(row.values()) for row in transformed(node, data, 7)] == theirs


@pytest.mark.parametrize("seed", range(5))
def test_a_rows_own_values_and_later_rows_never_change_its_features(seed):
    data, other, features = log(seed, span=60), log(seed + 100, span=60), Features.drawn(seed)
    times, now = data["t"].fill_null(10**6).to_numpy(), 3 * seed - 6
    columns = {
        name: pc.if_else(times > now if name in ("user", "shop") else times >= now, new, old)
        for name, new, old in zip(data.column_names, other.columns, data.columns, strict=True)
    }
    columns["t"] = pc.if_else(times > now, pa.compute.add(other["t"], 60), data["t"])
    before, after = (transformed(features.node, each, 4) for each in (data, pa.table(columns)))
    kept = np.flatnonzero(times <= now)
    assert_rows_equal([after[row] for row in kept], [before[row] for row in kept])
    assert after != before


@pytest.mark.parametrize("npartitions", [1, 4])
def test_sums_stay_right_after_a_huge_value(npartitions):
    data = table(user=[1] * 6, t=range(6), x=[1e17, 2, 3, -1e17, np.inf, 4.0])
    made = run(["x"] >> ops.Rolling("user", "t", [1, 2, "all"], ["sum"]), data, npartitions)
    assert list(values(made).values()) == [
        [0, 1e17, 2, 3, -1e17, np.inf],
        [0, 1e17, 1e17, 5, -1e17, np.inf],
        [0, 1e17, 1e17, 1e17, 5, np.inf],
    ]


def test_sum_beyond_int64_is_an_error():
    data = table(user=[1] * 3, t=range(3), x=[2**62] * 3)
    with pytest.raises(ColumnError, match="Rolling on 'x'.*does not fit in int64"):
        run(["x"] >> ops.Rolling("user", "t", ["all"], ["sum"]), data)


@pytest.mark.parametrize("times", ["spread", "all equal", "one burst"])
def test_no_task_holds_a_key_that_has_most_of_the_rows(times, monkeypatch):
    rng, rows, sizes, answer = np.random.default_rng(0), 20_000, [], look_back._answered
    t = rng.integers(0, 10**6, rows)
    t = {"spread": t, "all equal": t * 0, "one burst": np.where(t % 4, t % 1000, t)}[times]
    data = table(user=np.where(rng.random(rows) < 0.8, 0, np.arange(rows)), t=t, x=t % 7)
    node = ["x"] >> ops.Rolling("user", "t", [500_000, "all"], ["sum"])
    monkeypatch.setattr(
        look_back, "_answered", lambda b, *rest: sizes.append(b.num_rows) or answer(b, *rest)
    )
    assert run(node, data, 20).equals(run(node, data, 1))
    assert len(sizes) == 20 and max(sizes) < 4 * rows / 20


def test_ops_with_the_same_keys_and_time_share_a_shuffle():
    node = Features().node + (["click"] >> ops.Rolling("item", "t", [5], ["sum"]))
    _, transform = nvt.Workflow(node).fit(log(0)).explain().split("Transform")
    assert transform.count("Shuffle by user, and sort by t") == 1
    assert transform.count("Shuffle by") == 2


def test_one_op_can_look_back_along_anothers_output():
    data = table(user=[1, 1, 2, 1, 1], t=[0, 3, 4, 20, 22], x=[1, 2, 4, 8, 16])
    sessions = ["t"] >> ops.Sessionize("user", gap=5)
    so_far = (sessions + "x")["x"] >> ops.Rolling(
        ["user", "t_session_by_user"], "t", ["all"], ["sum"]
    )
    made = run(so_far >> ops.Normalize(), data, 3)
    sums = pd.Series([0, 1, 0, 0, 8])
    np.testing.assert_allclose(made.iloc[:, 0], (sums - sums.mean()) / sums.std(), rtol=1e-6)


def test_groupby_can_come_before_and_after():
    data = log(2, 400, span=400).select(["user", "t", "click"]).drop_null()
    sessions = ["t"] >> ops.Sessionize("user", gap=4) >> ops.Rename(name="start")
    grouped = sessions + data.column_names >> ops.Groupby(["user", "start"], aggs={"click": "sum"})
    node = grouped + (grouped["click_sum"] >> ops.History("user", "start", 1))
    frame = data.to_pandas().sort_values(["user", "t"])
    opens = ~(frame.groupby("user")["t"].diff() <= 4)
    sums = frame.groupby(["user", opens.cumsum()])["click"].sum()
    earlier = [[] if pd.isna(each) else [each] for each in sums.groupby("user").shift()]
    made = values(run(node, data, 5).sort_values(["user", "start"]))
    assert made["click_sum"] == sums.tolist() and made["click_sum_history_by_user"] == earlier


@pytest.mark.parametrize("through_files", [False, True])
def test_partitions_whose_integers_need_other_widths_meet(through_files, monkeypatch):
    if through_files:
        monkeypatch.setattr("nvtab.engine.shuffle.in_process._IN_MEMORY_SHARE", 2**62)
    wide = np.repeat([-1, 2**32 - 1, 255, -(2**31), 2**31, 2**40], 10)
    numbers = np.where(np.arange(60) % 2, wide, 7)
    data = table(user=numbers, t=range(60), cents=wide, click=[1] * 60, price=wide, item=wide)
    assert_rows_equal(transformed(Features().node, data, 6), Features().by_loop(data))


def test_history_keeps_the_ids_cardinality_and_is_no_target():
    ids = ["item"] >> ops.Categorify() >> ops.AddTags(nvt.Tags.TARGET)
    schema = nvt.Workflow(ids + (ids >> ops.History("user", "t", 5))).fit(log(0)).output_schema
    history = schema["item_history_by_user"]
    assert history.properties["cardinality"] == schema["item"].properties["cardinality"] == 6
    assert history.is_list and nvt.Tags.TARGET not in history.tags


def test_list_api_adds_the_features_beside_their_columns():
    workflow = nvt.Workflow(cat_names=["user"], cont_names=["x"], label_name=["y"])
    workflow.add_cont_feature(ops.Rolling("user", "t", [5], ["sum"], columns=["x", "y"]))
    workflow.add_feature(ops.TimeSince("user", columns=["t"]))
    workflow.add_cont_preprocess(ops.FillMissing(-1))
    data = table(user=[1, 1], t=[0, 2], x=[3.0, 4.0], y=[1, 0])
    made = values(workflow.fit_transform(data))
    assert made["x"] == [3, 4] and made["x_sum_5_by_user"] == [0, 3]
    assert made["y_sum_5_by_user"] == [0, 1] and made["t_since_by_user"] == [-1, 2]


def test_a_day_is_24_hours_even_when_clocks_change():
    noons = pd.to_datetime(["2025-10-25 12:00", "2025-10-26 12:00"]).tz_localize("Europe/Oslo")
    node = (["x"] >> ops.Rolling("user", "t", ["1d", "25h"], ["count"])) + (
        ["t"] >> ops.TimeSince("user")
    )
    made = run(node, pd.DataFrame({"user": 1, "t": noons, "x": 1}))
    assert made.iloc[1].tolist() == [0, 1, 25 * 3600]


@pytest.mark.parametrize("dtype", [pa.date32(), pa.timestamp("s"), pa.timestamp("ns")])
def test_any_unit_of_time_gives_the_same(dtype):
    days = pa.array([datetime.date(1969, 12, day) for day in (1, 2, 9)]).cast(dtype)
    window = datetime.timedelta(days=7)
    node = (["t"] >> ops.Rolling("user", "t", [window], ["count"])) + (
        ["t"] >> ops.Sessionize("user", "1d")
    )
    made = nvt.Workflow(node).fit_transform(table(user=[1] * 3, t=days))
    assert made["t_count_7d_by_user"].to_pylist() == [0, 1, 1]
    assert made["t_session_by_user"].combine_chunks() == days.take([0, 0, 2])


def test_times_finer_than_the_fitted_ones_are_never_rounded():
    days = pa.array([datetime.date(2025, 3, 1)])
    workflow = nvt.Workflow(["t"] >> ops.Sessionize("user", "30m")).fit(table(user=[1], t=days))
    for text, unit in (("2025-03-01 01:00", "s"), ("2025-03-01 00:00:00.000000001", "ns")):
        with pytest.raises(ColumnError, match=r"'t'.*a time is too fine"):
            workflow.transform(table(user=[1], t=pa.array([text]).cast(pa.timestamp(unit))))


def test_times_at_the_ends_of_int64_do_not_wrap():
    times = [-(2**63), -(2**63) + 1, 2**63 - 1]
    data = table(t=times, **dict.fromkeys(["user", "click", "cents", "price", "item"], (1, 1, 1)))
    for npartitions in (1, 3):
        assert_rows_equal(transformed(Features().node, data, npartitions), Features().by_loop(data))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ops.Rolling("user", "t", [0], ["sum"]), "a window must be more than 0"),
        (lambda: ops.Rolling("user", "t", ["0h"], ["sum"]), "a window must be more than 0"),
        (lambda: ops.Rolling("user", "t", ["1mo"], ["sum"]), "such as '30m'"),
        (lambda: ops.Rolling("user", "t", [1.5], ["sum"]), "such as '30m'"),
        (lambda: ops.Rolling("user", "t", [], ["sum"]), "at least one window"),
        (lambda: ops.Rolling("user", "t", [1], ["median"]), "an aggregate must be one of"),
        (lambda: ops.Rolling("user", "t", [1], ["sum"], delay=-1), "delay must be 0 or more"),
        (lambda: ops.Rolling([], "t", [1], ["sum"]), "by must name distinct columns"),
        (lambda: ops.History("user", ["t"], 5), "time must be one column's name"),
        (lambda: ops.History("user", "t", 0), "length must be a whole number of at least 1"),
        (lambda: ops.Sessionize("user", "soon"), "gap must be a duration"),
    ],
)
def test_bad_arguments_are_refused_when_the_op_is_made(make, message):
    with pytest.raises(ArgumentError, match=message):
        make()


@pytest.mark.parametrize(
    ("columns", "op", "message"),
    [
        (
            "x",
            ops.Rolling("user", "text", ["1h"], ["sum"]),
            "needs times or integers.*'text' is text",
        ),
        ("x", ops.Rolling("user", "t", ["1h"], ["sum"]), "'t' holds numbers. Give a whole number"),
        ("x", ops.Rolling("user", "ts", [60], ["sum"]), "'ts' holds times. Give text with a unit"),
        ("x", ops.History("user", "ts", 5, delay="1ns"), "finer than 'ts'"),
        ("x", ops.History("user", "t", 5, window=2**62), "the limit is 2"),
        ("text", ops.Rolling("user", "t", [1], ["mean"]), "needs numbers, but 'text' is text"),
        ("text", ops.TimeSince("user"), "needs times or integers"),
        ("lists", ops.History("user", "t", 5), "one value a row"),
        ("t", ops.Sessionize("usr", 5), "usr"),
    ],
)
def test_unsuitable_columns_are_refused_before_any_pass(columns, op, message, monkeypatch):
    ts = pa.array([0], pa.timestamp("s"))
    data = nvt.Dataset(table(user=[1], t=[0], ts=ts, text=["noon"], x=[1.0], lists=[[1]]))
    monkeypatch.setattr("nvtab.engine.run_passes", None)
    with pytest.raises(ColumnError, match=message):
        nvt.Workflow([columns] >> op).fit(data)
