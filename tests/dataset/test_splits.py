"""Splits and the k-core, against pandas and plain loops."""

import datetime
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ArgumentError, ColumnError, DataError
from tests.helpers import fitted_tables, table, values
from tests.past.logs import log


def numbered(seed, rows=120, **options):
    return log(seed, rows, **options).append_column("row", pa.array(range(rows)))


def rows_in(datasets):
    return [values(each)["row"] for each in datasets]


@pytest.fixture
def client_at_times(seed, request):
    """The cluster for one seed with several partitions, as it is slow; and else threads."""
    return request.getfixturevalue("client") if seed == 3 else None


def days(zone=None):
    times = pd.to_datetime(["2025-03-02", None, "2025-02-28", "2025-03-01"]).tz_localize(zone)
    return nvt.Dataset(pd.DataFrame({"ts": times, "row": range(4)}), npartitions=2)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
@pytest.mark.parametrize(
    "cut", ["2025-03-01", datetime.date(2025, 3, 1), np.datetime64("2025-02-28T00:00:00.000000001")]
)
def test_a_row_at_a_cut_goes_to_the_later_side(zone, cut):
    assert rows_in(days(zone).split_by_time("ts", at=cut)) == [[1, 2], [0, 3]]


def test_cuts_may_be_in_another_zone_or_beyond_all_times():
    parts = days("Asia/Tokyo").split_by_time(
        "ts", at=["1700-01-01", "2025-02-28T15:00:01Z", "2200"]
    )
    assert rows_in(parts) == [[1], [2, 3], [0], []]


@pytest.mark.parametrize("dtype", ["int8", "uint64", "float32"])
def test_numbers_are_cut_by_value(dtype):
    data = nvt.Dataset(table(t=np.array([3, 0, 2, 1], dtype), row=range(4)))
    assert rows_in(data.split_by_time("t", at=[-5, 0.5, 2, 1e30])) == [[], [1], [3], [0, 2], []]


@pytest.mark.parametrize("dtype", [pa.decimal128(38, 0), pa.float32()])
def test_a_whole_cut_is_not_rounded(dtype):
    data = nvt.Dataset(table(t=pa.array([2**60], pa.decimal128(38, 0)).cast(dtype), row=[0]))
    assert rows_in(data.split_by_time("t", at=[2**60, 2**60 + 512])) == [[], [0], []]


@pytest.mark.parametrize("seed", range(6))
def test_fractions_are_as_near_as_equal_times_allow(seed):
    data = numbered(seed, 9000, span=[5, 300, 10**6][seed % 3], in_order=seed > 2)
    parts = nvt.Dataset(data, npartitions=1 + seed).split_by_time("t", fractions=[0.7, 0, 0.2, 0.1])
    times, parts = data["t"].fill_null(-(10**9)).to_numpy(), rows_in(parts)
    possible = np.cumsum([0, *np.unique(times, return_counts=True)[1]])
    ends = [possible[np.abs(possible - 9000 * share).argmin()] for share in (0.7, 0.7, 0.9)]
    assert parts == [sorted(rows) for rows in np.split(np.argsort(times, kind="stable"), ends)]


@pytest.mark.parametrize("dtype", [pa.int64(), pa.float32(), pa.timestamp("s")], ids=str)
def test_null_times_go_first_however_small_the_first_share(dtype):
    times = pa.array([None] * 6 + [1, 2, 3, 4]).cast(dtype)
    data = nvt.Dataset(table(t=times, row=range(10)), npartitions=2)
    parts = data.split_by_time("t", fractions=[0.2, 0.05, 0.55, 0.2])
    assert rows_in(parts) == [[0, 1, 2, 3, 4, 5], [], [6, 7], [8, 9]]


def test_empty_data_splits_into_empty_parts():
    empty = nvt.Dataset(numbered(0)[:0])
    parts = [*empty.split_by_time("t", fractions=[0.5, 0.5]), *empty.split_last("user", "t")]
    assert rows_in([*parts, empty.k_core("user", 2), empty.sort_values("t")]) == [[]] * 6


@pytest.mark.parametrize("seed", range(6))
def test_split_last_takes_each_keys_latest_rows(seed, client_at_times):
    data, n, by = numbered(seed, 60), 1 + 3 * (seed % 3), ["user", "shop"][: 1 + seed % 2]
    known = data.to_pandas().dropna(subset=[*by, "t"]).sort_values("t", kind="stable")
    large = known[known.groupby(by)["row"].transform("size") > n]
    last = sorted(large.groupby(by).tail(n)["row"])
    parts = nvt.Dataset(data, npartitions=1 + seed, client=client_at_times).split_last(by, "t", n)
    assert rows_in(parts) == [[row for row in range(60) if row not in last], last]


def test_random_split_by_key_keeps_keys_whole_in_any_partitions_and_order():
    data = table(user=[f"u{i % 2000}" for i in range(6000)], row=range(6000))

    def users(data, npartitions, seed):
        parts = nvt.Dataset(data, npartitions=npartitions).random_split([0.8, 0.2], seed, by="user")
        return [Counter(values(each)["user"]) for each in parts]

    train, valid = users(data, 1, 0)
    assert {*train.values(), *valid.values()} == {3} and len(train) + len(valid) == 2000
    assert 340 < len(valid) < 460
    assert users(data.take(np.arange(6000)[::-1]), 7, 0) == [train, valid] != users(data, 1, 1)


def test_a_share_of_keys_can_be_split_again_with_the_same_seed():
    most, _ = nvt.Dataset(table(user=range(2000))).random_split([0.8, 0.2], by="user")
    assert 260 < most.repartition(2).random_split([0.8, 0.2], by="user")[1].num_rows < 380


@pytest.mark.parametrize("shuffle", ["merge", "Groupby"])
def test_shares_of_shuffled_rows_never_overlap(shuffle, monkeypatch):
    data = nvt.Dataset(table(user=range(20_000), row=range(20_000)), part_mem_fraction=0.2)
    grouped = nvt.Workflow(["row"] >> ops.Groupby("user", aggs="first") >> ops.Rename(name="row"))
    shuffled = data.merge(data, how="outer") if shuffle == "merge" else grouped.fit_transform(data)
    train, valid = shuffled.random_split([0.5, 0.5])
    vectors = table(row=[0], vector=[[0.0] * 50_000])
    widening = nvt.Workflow(["row"] >> ops.JoinExternal(vectors, "row")).transform(valid)
    widened = pd.concat(widening.to_iter(["row"]))["row"].tolist()
    assert widening.npartitions > 1 and sorted(rows_in([train])[0] + widened) == list(range(20_000))
    monkeypatch.setattr("nvtab.engine.resources.machine_memory", lambda: 300_000)
    with pytest.raises(DataError, match="The workers have changed"):
        valid.compute()


def test_a_workflow_does_not_change_which_keys_a_split_of_csv_has(tmp_path):
    (tmp_path / "a.csv").write_text("user,x\n" + "".join(f"{i},{i}\n" for i in range(50)))
    _, valid = nvt.Dataset(tmp_path / "a.csv").random_split([0.5, 0.5], by="user")
    workflow = nvt.Workflow(["user", "x"]).fit(table(user=[1.5], x=["text"]))
    assert values(workflow.transform(valid))["x"] == list(map(str, values(valid)["x"]))


def core_by_loop(rows, least):
    while True:
        counts = {name: Counter(row[name] for row in rows) for name in least}
        kept = [
            r for r in rows if all(counts[n][r[n]] >= least[n] and r[n] is not None for n in least)
        ]
        if kept == rows:
            return [row["row"] for row in rows]
        rows = kept


@pytest.mark.parametrize("seed", range(5))
def test_k_core_drops_rare_keys_until_none_is_left(seed, client_at_times):
    rng, least = np.random.default_rng(seed), {"user": 3, "item": 2 + seed % 2}
    users = pa.array(rng.integers(0, 60, 200), mask=rng.random(200) < 0.05)
    data = table(user=users, item=rng.integers(0, 60, 200).astype(str), row=range(200))
    dataset = nvt.Dataset(data, npartitions=1 + seed, client=client_at_times)
    core = dataset.k_core(["user", "item"], 3 if seed % 2 else least)
    assert rows_in([core]) == [core_by_loop(data.to_pylist(), least)]


def test_k_core_of_more_keys_than_memory_holds(little_memory):
    rng, least = np.random.default_rng(0), {"user": 2, "item": 2}
    data = table(user=rng.integers(0, 4000, 20_000), item=rng.integers(0, 3000, 20_000))
    data = data.append_column("row", pa.array(range(20_000)))
    dataset = nvt.Dataset(data, npartitions=3)
    assert hasattr(
        fitted_tables(nvt.Workflow(["user"] >> ops.Categorify()).fit(dataset))[0], "shards"
    )
    assert rows_in([dataset.k_core(list(least), 2)]) == [core_by_loop(data.to_pylist(), least)]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda d: d.split_by_time("item", at=[1]), ColumnError, "needs times or numbers"),
        (lambda d: d.split_by_time("t"), ArgumentError, "either at= or fractions="),
        (lambda d: d.split_by_time("t", at=[2, 1]), ArgumentError, "rising order"),
        (lambda d: d.split_by_time("t", at=["2025-01-01"]), ArgumentError, "holds numbers"),
        (lambda d: d.split_by_time("t", [0.2, 0.8]), ArgumentError, "Is that fractions="),
        (lambda d: d.split_by_time("t", fractions=[0.8]), ArgumentError, "add up to 1"),
        (lambda d: days().split_by_time("ts", at=[0.8]), ArgumentError, "it is no time"),
        (lambda d: days().split_by_time("ts", at="03/01/2025"), ArgumentError, "such as '2025"),
        (lambda d: days().split_by_time("ts", at="2025-03-01T00:00Z"), ArgumentError, "a zone"),
        (lambda d: d.split_last("user", "t", n=0), ArgumentError, "n must be a whole number"),
        (lambda d: d.split_last("usr", "t"), ColumnError, "Did you mean 'user'"),
        (lambda d: d.random_split([1], by=[]), ArgumentError, "needs distinct key columns"),
        (lambda d: d.k_core(["user", "item"], {"user": 2}), ArgumentError, "a count for each"),
        (lambda d: d.k_core("user", 0), ArgumentError, "min_count must be a whole number"),
    ],
)
def test_bad_arguments_are_refused_at_once(call, error, message):
    with pytest.raises(error, match=message):
        call(nvt.Dataset(numbered(0)))
