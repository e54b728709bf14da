"""NVTabular's arguments and names on Dataset, and its contexts."""

import os
import threading

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nvtab as nvt
from nvtab import ColumnSchema, ColumnSelector, Schema, Tags, ops
from nvtab.errors import ArgumentError, ColumnError, NvtabWarning
from tests.helpers import table, values

DATA = pd.DataFrame({"a": range(12), "b": list("xyz") * 4})


def files(folder, lengths, row_group_size=2):
    folder.mkdir()
    edges = np.cumsum([0, *lengths])
    for number in range(len(lengths)):
        rows = table(a=np.arange(edges[number], edges[number + 1]))
        pq.write_table(rows, folder / f"day_{number}.parquet", row_group_size=row_group_size)
    return folder


def parts(frames):
    return [frame["a"].tolist() for frame in frames]


def test_a_dataset_of_a_dataset_keeps_its_schema_and_takes_options():
    node = (["b"] >> ops.Categorify()) + "a"
    made = nvt.Workflow(node).fit_transform(nvt.Dataset(DATA, npartitions=3))
    again = nvt.Dataset(made)
    assert (again.schema, again.npartitions, values(again)) == (made.schema, 3, values(made))
    narrowed = nvt.Dataset(made, columns="a", dtypes={"a": "int8"}, filters=[("b", "=", 4)])
    assert narrowed.compute().equals(pd.DataFrame({"a": np.int8([1, 4, 7, 10])}))
    assert nvt.Dataset(made, npartitions=5).npartitions == 5
    with pytest.raises(ArgumentError, match="sep"):
        nvt.Dataset(made, sep=",")


def test_an_assigned_schema_chooses_tags_types_and_columns(tmp_path):
    tagged = Schema([ColumnSchema("b", tags=Tags.ITEM), ColumnSchema("a", "float32")])
    data = nvt.Dataset(DATA, schema=tagged, npartitions=2)
    items = nvt.Workflow(ColumnSelector(tags=Tags.ITEM) >> ops.Categorify()).fit_transform(data)
    assert values(items) == {"b": [3, 4, 5] * 4}
    assert data.to_parquet(tmp_path).schema == data.schema
    assert data.compute().dtypes.tolist() == ["str", "float32"]
    data.schema = tagged.without("a")
    assert list(data.compute()) == ["b"]
    data.schema = Schema(["a", "b"])
    assert data.compute().equals(DATA)


def test_a_schema_that_the_data_belies_is_refused():
    data = nvt.Dataset(DATA)
    with pytest.raises(ColumnError, match="no column 'c'"):
        data.schema = Schema(["c"])
    with pytest.raises(ColumnError, match="'a' holds lists, but it does not"):
        data.schema = Schema([ColumnSchema("a", is_list=True)])
    with pytest.raises(ArgumentError, match=r"nvtab\.Schema, not list"):
        data.schema = ["a"]
    with pytest.raises(ColumnError, match="Column 'a'"):
        nvt.Dataset(table(a=[300]), schema=Schema([ColumnSchema("a", "int8")])).compute()


def test_data_under_a_schema_is_still_known_as_the_fitted_data():
    data = nvt.Dataset(DATA, schema=Schema(["a", "b"]))
    workflow = nvt.Workflow(["b"] >> ops.TargetEncoding("a"))
    assert values(workflow.fit_transform(DATA)) == values(workflow.transform(data))
    with pytest.warns(NvtabWarning, match="already counted"):
        workflow.partial_fit(data)


def test_partitions_of_row_groups_stay_within_files(tmp_path):
    data = nvt.Dataset(files(tmp_path / "in", [5, 3]), row_groups_per_part=2)
    assert parts(data.to_iter()) == [[0, 1, 2, 3], [4], [5, 6, 7]]
    with pytest.raises(ArgumentError, match="for parquet files"):
        nvt.Dataset(DATA, row_groups_per_part=2)


def test_shuffling_reorders_whole_partitions(tmp_path, any_client):
    source = nvt.Dataset(files(tmp_path / "in", [40], 40), npartitions=8, client=any_client)
    data = nvt.Workflow(["a"] >> ops.Clip(0)).transform(source)
    mixed = parts(data.to_iter(shuffle=True, seed=1))
    assert mixed != sorted(mixed) == parts(data.to_iter())
    assert mixed != parts(data.to_iter(shuffle=True, seed=2))
    frame = data.to_ddf(shuffle=True, seed=1).compute(scheduler=any_client or "threads")
    assert frame["a"].tolist() == sum(mixed, [])  # noqa: RUF017


@settings(max_examples=12)
@given(st.lists(st.integers(0, 7), min_size=1, max_size=4), st.integers(1, 5))
def test_preserve_files_gives_each_file_its_own_rows(tmp_path_factory, lengths, npartitions):
    folder = tmp_path_factory.mktemp("preserved")
    data = nvt.Dataset(files(folder / "in", lengths), npartitions=npartitions)
    made = nvt.Workflow(["a"] >> ops.Clip(0)).transform(data)
    made.to_parquet(folder / "out", nvt.io.Shuffle.PER_PARTITION, preserve_files=True)
    read, written = (sorted((folder / each).glob("*.parquet")) for each in ("in", "out"))
    assert list(map(sorted, parts(map(pd.read_parquet, written)))) == parts(
        map(pd.read_parquet, read)
    )


def test_preserve_files_is_refused_where_it_cannot_hold(tmp_path):
    data = nvt.Dataset(files(tmp_path / "in", [3, 3]))
    filtered = nvt.Workflow(["a"] >> ops.Filter("a > 1")).transform(data)
    for other in (filtered, data.sort_values("a", False), nvt.Dataset(DATA)):
        with pytest.raises(ArgumentError, match="Pass output_files="):
            other.to_parquet(tmp_path / "out", preserve_files=True)
    with pytest.raises(ArgumentError, match="no shuffle but PER_PARTITION"):
        data.to_parquet(tmp_path / "out", "full", preserve_files=True)


def test_persisted_rows_outlive_their_files(tmp_path, any_client):
    source = nvt.Dataset(files(tmp_path / "in", [3, 3]), npartitions=3, client=any_client)
    made = nvt.Workflow(["a"] >> ops.Categorify()).fit_transform(source)
    held = made.persist()
    assert held.num_rows == 6  # which waits for a cluster's workers
    for path in (tmp_path / "in").iterdir():
        path.unlink()
    assert parts(held.to_iter()) == [[3, 4], [5, 6], [7, 8]]
    assert held.schema == made.schema


def test_to_gpu_needs_one_and_to_cpu_does_not():
    data = nvt.Dataset(DATA)
    with pytest.raises(ArgumentError, match="needs a GPU"):
        data.to_gpu()
    assert data.to_cpu().compute().equals(DATA)


def test_a_matrix_has_a_column_for_each_value_of_a_list(tmp_path):
    data = table(id=[7, 8, None], vector=[[0.5, 1], [2, 3], [4, None]])
    nvt.Dataset(data, npartitions=2).to_npy(tmp_path / "rows")
    expected = [[7, 0.5, 1], [8, 2, 3], [np.nan, 4, np.nan]]
    np.testing.assert_array_equal(np.load(tmp_path / "rows.npy"), expected)
    nvt.Dataset(table(id=[2**60 + 1])).to_npy(tmp_path / "rows.npy")
    assert np.load(tmp_path / "rows.npy").tolist() == [[2**60 + 1]]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"a": ["x", "y"]}, "needs numbers, but 'a'"),
        ({"a": [1, None]}, "'a' as int64: it holds nulls"),
        ({"a": [[1], [1, 2]]}, "differ in length"),
        ({"a": [1, 2**60 + 1], "b": [0.5, 1]}, "'a' as float64"),
    ],
)
def test_a_matrix_that_would_lose_values_is_not_written(columns, cause, tmp_path):
    (tmp_path / "rows.npy").write_text("old")
    with pytest.raises(ColumnError, match=cause):
        nvt.Dataset(table(**columns), npartitions=2).to_npy(tmp_path / "rows.npy")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def running_in(identify, **options):
    node = ["a"] >> ops.LambdaOp(lambda a: a * 0 + identify(), dtype="int64")
    made = nvt.Workflow(node).transform(nvt.Dataset(DATA, npartitions=6))
    return set(made.compute(**options)["a"])


def test_compute_runs_on_the_given_scheduler(client):
    assert len(running_in(threading.get_ident, scheduler="synchronous")) == 1
    assert os.getpid() not in running_in(os.getpid, scheduler=client)
    with pytest.raises(ArgumentError, match="Distributed"):
        running_in(os.getpid, scheduler="processes")


def test_contexts_choose_between_threads_and_a_cluster(client):
    here = {os.getpid()}
    with nvt.Distributed(client):
        assert here.isdisjoint(running_in(os.getpid))
        with nvt.Serial():
            assert running_in(os.getpid) == here
        assert running_in(os.getpid, scheduler="threads") == here
        with nvt.Distributed() as inner:
            assert inner.client is client
    assert client.status == "running"
    assert running_in(os.getpid) == here


def test_distributed_starts_a_cluster_on_loopback_and_stops_it():
    with nvt.Distributed(n_workers=1, threads_per_worker=1) as started:
        assert started.cluster.scheduler_address.startswith("tcp://127.0.0.1:")
        assert running_in(os.getpid) == set(started.client.run(os.getpid).values())
    assert started.client.status == "closed"
    assert running_in(os.getpid) == {os.getpid()}


def test_a_text_file_is_read_in_the_types_of_a_schema_or_of_the_fit(tmp_path):
    (tmp_path / "x.csv").write_text("v\n1.10\n1.1\n1e5\n")
    text, assigned = Schema([ColumnSchema("v", str)]), nvt.Dataset(tmp_path / "x.csv")
    assigned.schema = text
    reopened = nvt.Dataset(nvt.Dataset(tmp_path / "x.csv"), dtypes={"v": str})
    for data in (nvt.Dataset(tmp_path / "x.csv", schema=text), assigned, reopened):
        assert values(data) == {"v": ["1.10", "1.1", "1e5"]}
    workflow = nvt.Workflow(["v"] >> ops.Categorify()).fit(table(v=["1.1", "1.10", "x"]))
    for options in ({"schema": Schema(["v"])}, {"columns": "v"}):
        untyped = nvt.Dataset(nvt.Dataset(tmp_path / "x.csv"), **options)
        assert values(workflow.transform(untyped)) == {"v": [4, 3, 2]}


def test_threads_fetch_what_a_cluster_holds(client):
    held = nvt.Dataset(DATA, npartitions=2, client=client).persist()
    assert held.compute(scheduler="synchronous").equals(DATA)
