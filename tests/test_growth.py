"""Work and memory grow no faster than the job. Work is counted in calls, so no clock is read."""

import sys
import threading
from collections import Counter

import dask.dataframe as dd
import fastavro
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ArgumentError, DataError
from nvtab.io import partitions
from tests.helpers import assert_close, table, values


def calls_in(action):
    """Count how often each of nvtab's functions and comprehensions is entered or resumed."""
    calls = Counter()

    def count(frame, event, argument):
        if event == "call" and frame.f_globals.get("__name__", "").startswith("nvtab"):
            calls[frame.f_code.co_qualname] += 1

    threading.setprofile(count)
    sys.setprofile(count)
    try:
        action()
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    return calls


def one_call_each(names, make):
    workflow = nvt.Workflow(cont_names=names, label_name=["y"])
    for name in names:
        workflow.add_preprocess(make(columns=[name]))
    return workflow


def chained(names):
    node = nvt.ColumnSelector(["y"])
    for number in range(len(names)):
        node = node >> ops.Clip(min_value=-number)
    return node >> ops.Normalize()


WIDE = {
    "Normalize": lambda names: names >> ops.FillMedian() >> ops.LogOp() >> ops.Normalize(),
    "Categorify": lambda names: names >> ops.Categorify(),
    "joint": lambda names: [names] >> ops.Categorify(),
    "hashes": lambda names: names >> ops.HashBucket(9) >> ops.Rename(postfix="_"),
    "TargetEncoding": lambda names: names >> ops.TargetEncoding("y"),
    "JoinGroupby": lambda names: ["y"] >> ops.JoinGroupby(cont_cols=names, stats=["sum", "max"]),
    "Groupby": lambda names: ["y", *names] >> ops.Groupby("y", aggs=["list", "sum"]),
    "JoinExternal": lambda names: (
        ["y"] >> ops.JoinExternal(pa.table({name: [1] for name in ["y", *names]}), on="y")
    ),
    "Dropna": lambda names: names >> ops.Dropna() >> ops.NormalizeMinMax(),
    "DifferenceLag": lambda names: names >> ops.DifferenceLag("y"),
    "branches": lambda names: sum([n] >> ops.Normalize() >> ops.Rename(postfix="_") for n in names),
    "chain": chained,
    "list API": lambda names: one_call_each(names, ops.Normalize),
    "list API, new columns": lambda names: one_call_each(
        names, lambda columns: ops.LogOp(columns=columns, replace=False)
    ),
}


@pytest.mark.parametrize("make", WIDE.values(), ids=WIDE)
def test_ten_times_the_columns_or_ops_take_about_ten_times_the_calls(make, tmp_path):
    def job(count):
        names, folder = [f"x{i}" for i in range(count)], tmp_path / str(count)
        data = pa.table({name: [0, 1, 1] for name in ["y", *names]})
        pq.write_table(data, source := f"{folder}.parquet")
        built = make(names)
        workflow = built if isinstance(built, nvt.Workflow) else nvt.Workflow(built)
        workflow.fit_transform(nvt.Dataset(source)).to_parquet(folder / "data")
        workflow.save(folder / "workflow")
        nvt.Workflow.load(folder / "workflow").transform(data)

    job(2)
    few, many = calls_in(lambda: job(15)), calls_in(lambda: job(150))
    steep = {name: (few[name], n) for name, n in many.items() if n > 20 * few[name] + 5000}
    assert not steep
    assert many.total() > few.total() > 1000


def test_chain_of_filters_may_be_longer_than_pythons_stack_is_deep():
    node = nvt.ColumnSelector(["x"])
    for _ in range(1100):
        node = node >> ops.Dropna()
    result = nvt.Workflow(node).fit_transform(nvt.Dataset(table(x=[1, None])))
    assert values(result.compute()) == {"x": [1]}


def longest_frame(dataset):
    return max(len(frame) for frame in dataset.to_iter())


@pytest.fixture
def small_limit(monkeypatch):
    """Default partitions hold 100 kB, and are split above 1 MB."""
    for name, size in [("_BEST_BYTES", 10**5), ("_LEAST_BYTES", 10**5), ("_MOST_BYTES", 10**6)]:
        monkeypatch.setattr(partitions, name, size)
    monkeypatch.setattr(partitions, "_LEAST_SPLIT_BYTES", 10**6)


IDS = np.random.default_rng(0).integers(0, 10, 3000)
VECTORS = np.arange(2500, dtype="float32").reshape(10, 250)
# Each makes about 1,000 bytes of a row.
WIDENING = {
    "vectors": lambda: ["id"] >> ops.JoinExternal(table(id=range(10), x=list(VECTORS)), on="id"),
    "text": lambda: (
        ["id"] >> ops.JoinExternal(table(id=range(10), x=[str(i) * 1000 for i in range(10)]), "id")
    ),
    "many matches": lambda: (
        ["id"] >> ops.JoinExternal(table(id=np.arange(600) % 10, x=range(600)), on="id")
    ),
    "padding": lambda: ["ids"] >> ops.ListSlice(125, pad=True),
}


@pytest.mark.parametrize("widen", WIDENING.values(), ids=WIDENING)
@pytest.mark.parametrize("options", [{}, {"part_size": 10**5}, {"filters": [("id", ">=", 0)]}])
def test_partitions_are_sized_for_the_widest_stage(widen, options, small_limit):
    data = table(id=IDS, ids=[[i] for i in IDS])
    workflow = nvt.Workflow(widen()).fit(data)
    frames = list(workflow.transform(nvt.Dataset(data, **options)).to_iter())
    assert 50_000 < max(pa.Table.from_pandas(frame).nbytes for frame in frames) < 200_000
    assert values(pd.concat(frames)) == values(workflow.transform(data))


@pytest.mark.filterwarnings("ignore:DifferenceLag gave null")  # the ids are in no order
def test_fit_and_shuffle_see_only_small_partitions_and_lose_no_row(small_limit, tmp_path):
    seen = []

    def first_item(column):
        seen.append(len(column))
        return column.map(lambda vector: vector[0])

    joined = WIDENING["vectors"]()
    encoded = ["id"] >> ops.TargetEncoding("y") >> ops.DifferenceLag("id")
    workflow = nvt.Workflow((joined["x"] >> ops.LambdaOp(first_item) >> ops.Normalize()) + encoded)
    data = table(id=IDS, y=IDS % 2 + np.arange(3000) % 3)
    written = workflow.fit_transform(nvt.Dataset(data)).to_parquet(tmp_path, shuffle="full")
    assert max(seen[1:]) <= 100  # after the sample that tells the function's type
    assert workflow.stats["means"]["x"] == pytest.approx(IDS.mean() * 250)
    whole = workflow.fit_transform(nvt.Dataset(data, npartitions=1)).compute()
    for name, column in written.compute().items():
        assert_close(column.sort_values(), whole[name].sort_values())


def test_partitions_that_stay_small_or_were_counted_out_are_left_whole(small_limit):
    workflow = nvt.Workflow(WIDENING["vectors"]())
    assert workflow.fit_transform(nvt.Dataset(table(id=IDS[:900]))).npartitions == 1
    assert workflow.transform(nvt.Dataset(table(id=IDS), npartitions=2)).npartitions == 2


def test_rows_that_a_user_put_together_stay_together(small_limit):
    workflow, frame = nvt.Workflow(WIDENING["vectors"]()), pd.DataFrame({"id": IDS})
    by_key = dd.from_pandas(frame, npartitions=2).shuffle("id", shuffle_method="tasks")
    for data in (nvt.Dataset(frame).shuffle_by_keys("id"), nvt.Dataset(by_key)):
        frames = workflow.fit_transform(data).to_iter()
        assert sum(each["id"].nunique() for each in frames) == 10


@pytest.fixture
def halved():
    """A filter that keeps other rows each time, and the rows that it has kept."""
    rng, kept = np.random.default_rng(0), []

    def half(frame):
        mask = rng.random(len(frame)) < 0.5
        kept.extend(frame["row"][mask])
        return mask

    workflow = nvt.Workflow(["id", "row"] >> ops.Filter(half))
    return workflow.fit_transform(nvt.Dataset(table(id=IDS, row=range(3000)))), kept


def test_random_filter_before_a_wide_join_runs_once_and_loses_no_row(small_limit, halved):
    data, kept = halved
    joined = nvt.Workflow(WIDENING["vectors"]() + "row").fit_transform(data)
    kept.clear()
    frames = list(joined.to_iter())
    assert pd.concat(frames)["row"].tolist() == sorted(kept)
    assert max(map(len, frames)) <= 100


def test_repartitioning_rows_that_change_between_passes_is_an_error(halved):
    with pytest.raises(DataError, match="when it was counted"):
        halved[0].repartition(3).compute()


LONG = [letter * 5000 for letter in "bcdefgh"]


@pytest.mark.parametrize(
    "cells",
    [
        pa.array(LONG * 600),
        pa.array(["a", *LONG, "z"] * 500),  # whose statistics show only short texts
        pa.array([[each] for each in LONG] * 600),
        pa.array([{"inner": each} for each in LONG] * 600),
        pa.array([each.encode() for each in LONG] * 600, pa.binary(5000)),
    ],
    ids=["text", "short bounds", "lists", "structs", "fixed length"],
)
def test_long_repeated_values_count_at_their_full_size(cells, tmp_path):
    pq.write_table(table(x=cells), path := tmp_path / "x.parquet")
    data = nvt.Dataset(path, part_size="2MB")
    assert 300 < longest_frame(data) < 600
    assert data.num_rows == len(cells)


@pytest.mark.parametrize(
    "make",
    [
        lambda data: ops.TargetEncoding("y", kfold=10**9),
        lambda data: ops.Bucketize(num_buckets={"x": 10**9}),
        lambda data: ops.DifferenceLag("x", shift=10**20),
        lambda data: ops.ListSlice(10**20),
        lambda data: ops.HashBucket(10**20),
        lambda data: ops.HashedCross(10**20),
        lambda data: ops.ListSlice(10**9, pad=True),
        lambda data: nvt.Dataset(table(x=[1]), npartitions=10**9),
        lambda data: data.repartition(10**9),
        lambda data: data.shuffle_by_keys("x", npartitions=10**9),
        lambda data: data.to_parquet("out", output_files=10**9),
        lambda data: data.to_parquet("out", out_files_per_proc=10**9),
        lambda data: nvt.Dataset(table(x=np.zeros(2 * 10**6, "int8")), part_size=1).npartitions,
    ],
)
def test_count_past_a_limit_is_refused(make):
    with pytest.raises(ArgumentError, match="limit"):
        make(nvt.Dataset(table(x=[1])))


def test_avro_schema_that_doubles_at_each_level_is_refused(tmp_path):
    inner = {"type": "record", "name": "r0", "fields": [{"name": "x", "type": "long"}]}
    for level in range(1, 31):
        fields = [{"name": "a", "type": inner}, {"name": "b", "type": f"r{level - 1}"}]
        inner = {"type": "record", "name": f"r{level}", "fields": fields}
    with open(path := tmp_path / "x.avro", "wb") as file:
        fastavro.writer(file, inner, [])
    with pytest.raises(DataError, match="100,000 nested fields"):
        nvt.Dataset(path).schema  # noqa: B018
