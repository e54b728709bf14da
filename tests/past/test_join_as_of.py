"""JoinAsOf, against a loop, Polars and DuckDB."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ArgumentError, ColumnError
from tests.helpers import run, table, values
from tests.past.logs import log, rows_of


def by_loop(data, prices, on, tolerance, exact):
    def joined(row):
        key, now, found = [row[name] for name in on], row["t"], None
        for other in prices if None not in (*key, now) else ():
            if [other[name] for name in on] == key and other["t"] is not None:
                age = now - other["t"]
                is_seen = (0 if exact else 1) <= age <= (age if tolerance is None else tolerance)
                found = other if is_seen and (found is None or other["t"] >= found["t"]) else found
        return {**row, **{name: found and found[name] for name in ("cents", "item")}}

    return list(map(joined, data.to_pylist()))


@pytest.fixture(params=["in memory", "sharded"])
def as_table(request, monkeypatch):
    if request.param == "sharded":
        monkeypatch.setattr("nvtab.engine.sorting._IN_MEMORY_SHARE", 2**62)
        monkeypatch.setattr("nvtab.stats.versions._SHARD_BYTES", 400)

    def joining(prices, *arguments, **options):
        op = ops.JoinAsOf(nvt.Dataset(prices, npartitions=3), *arguments, **options)
        assert hasattr(op.df_ext["versions"]["rows"], "shards") == (request.param == "sharded")
        return op

    return joining


@pytest.mark.parametrize("seed", range(8))
def test_it_gives_what_a_loop_gives(seed, as_table):
    data, prices = log(seed, span=60).select(["user", "shop", "t"]), log(seed + 50, span=40)
    on, tolerance, exact = ["user", "shop"][: 1 + seed % 2], [None, 0, 3][seed % 3], seed < 5
    op = as_table(prices, on, "t", columns_ext=["cents", "item"], tolerance=tolerance, exact=exact)
    made = nvt.Workflow(data.column_names >> op).fit_transform(nvt.Dataset(data, npartitions=3))
    assert rows_of(made) == by_loop(data, prices.to_pylist(), on, tolerance, exact)


def test_it_agrees_with_polars_and_duckdb(as_table):
    events = log(0, 500, span=400).select(["user", "t"]).drop_null()
    events = events.append_column("row", pa.array(range(len(events))))
    tied = log(1, 300, span=400).select(["user", "t", "cents"]).drop_null()
    ours = values(run(["row"] >> as_table(tied, "user", "t", tolerance=4), events, 4))["cents"]
    left, right = (pl.from_arrow(each).sort("t", maintain_order=True) for each in (events, tied))
    theirs = left.join_asof(right, on="t", by="user", tolerance=4, check_sortedness=False)
    assert ours == theirs.sort("row")["cents"].to_list()
    prices = right.unique(["user", "t"]).to_arrow()  # DuckDB breaks ties at random
    query = """select cents from events e asof left join prices p
               on e.user = p.user and e.t > p.t order by row"""
    with duckdb.connect() as connection:
        theirs = (
            connection.register("events", events).register("prices", prices).sql(query).fetchall()
        )
    ours = values(run(["row"] >> as_table(prices, "user", "t", exact=False), events, 4))["cents"]
    assert ours == [cents for (cents,) in theirs]


def test_it_runs_on_a_cluster_and_is_served_after_a_save(as_table, client, tmp_path):
    data, prices = log(0, 30, span=60).select(["user", "t"]), log(1, span=40)
    op = as_table(prices, "user", "t", columns_ext=["cents", "item"])
    workflow = nvt.Workflow(["user", "t"] >> op, client)
    expected = by_loop(data, prices.to_pylist(), ["user"], None, True)
    assert rows_of(workflow.fit_transform(nvt.Dataset(data, npartitions=2))) == expected
    workflow.save(tmp_path)
    del workflow, op
    assert list(map(nvt.Workflow.load(tmp_path).transform_row, data.to_pylist())) == expected


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_times_of_other_units_and_zones_are_compared_exactly(unit, as_table):
    since = pa.array([10], pa.timestamp("s", "Europe/Oslo")).cast(pa.timestamp(unit, "Europe/Oslo"))
    prices = table(sku=["a"], since=since, price=[7])
    nanoseconds = [10**10 - 1, 10**10, 10**10 + 1, 12 * 10**9, 12 * 10**9 + 1]
    data = table(item=["a"] * 5, t=pa.array(nanoseconds, pa.timestamp("ns", "UTC")))
    for exact, expected in ((True, [None, 7, 7, 7, None]), (False, [None, None, 7, 7, None])):
        op = as_table(prices, "item", "t", "since", ["price"], "2s", exact, on_ext="sku")
        assert values(run(["item"] >> op, data))["price"] == expected


def test_an_empty_table_gives_nulls(as_table):
    op = as_table(table(item=[None, 1], t=[1, None], price=[1, 2]), "item", "t")
    assert values(run(["item"] >> op, table(item=[1, None], t=[5, 5])))["price"] == [None, None]


def test_keys_of_one_hash_are_not_confused(as_table):
    op = as_table(table(item=np.array([2**64 - 1], "uint64"), t=[0], price=[1]), "item", "t")
    try:
        assert values(run(["item"] >> op, table(item=[-1], t=[5])))["price"] == [None]
    except ColumnError as error:
        assert "two different keys have one hash" in str(error)


PRICES = pd.DataFrame({"item": [1], "t": [0], "text": ["noon"], "price": [1.0]})


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: ops.JoinAsOf(PRICES, "item", "t", "text"), ColumnError, "needs times or integers"),
        (lambda: ops.JoinAsOf(PRICES, "item", "when"), ColumnError, "'when' in JoinAsOf's table"),
        (lambda: ops.JoinAsOf(PRICES, "item", "t", tolerance="1h"), ColumnError, "holds numbers"),
        (lambda: ops.JoinAsOf(PRICES, "item", "t", tolerance=-1), ArgumentError, "0 or more"),
        (lambda: ops.JoinAsOf(PRICES, [], "t"), ArgumentError, "must pair up"),
        (lambda: ops.JoinAsOf(PRICES, "item", "ts", "t"), ColumnError, "'ts' is times, but"),
        (
            lambda: ops.JoinAsOf(PRICES, "item", "t"),
            ColumnError,
            "both sides have a column 'price'",
        ),
    ],
)
def test_bad_input_is_refused(make, error, message):
    data = table(item=[1], t=[1], ts=pa.array([1], pa.timestamp("s")), price=[2.0])
    with pytest.raises(error, match=message):
        nvt.Workflow(["price"] >> make()).fit(data)


def test_saved_stats_go_with_the_rows_of_the_new_workflows_table(as_table, tmp_path):
    def build(joining, count):
        prices = table(k=[1] * count, t=range(count), price=range(count))
        joined = ["k"] >> joining(prices, "k", "t")
        return nvt.Workflow(joined["price"] >> ops.NormalizeMinMax())

    build(as_table, 101).fit(table(k=[1, 1], t=[0, 100])).save_stats(tmp_path)
    for joining, count, scaled in ((as_table, 101, 1), (as_table, 301, 3), (ops.JoinAsOf, 201, 2)):
        again = build(joining, count)
        again.load_stats(tmp_path)
        assert again.transform_row({"k": 1, "t": 999}) == {"price": scaled}
