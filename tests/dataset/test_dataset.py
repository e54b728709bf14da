import re
import sys
import types

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ArgumentError, ColumnError
from tests.helpers import values
from tests.io.files import ids, numbered, put

ROWS = list(range(200))
TABLE = pa.table({"id": ROWS, "key": [f"k{i % 13}" if i % 10 else None for i in ROWS]})


@pytest.fixture(params=["table", "parquet", "dask"])
def dataset(request, tmp_path, any_client):
    if request.param == "dask":
        return nvt.Dataset(dd.from_pandas(TABLE.to_pandas(), npartitions=4), client=any_client)
    source = TABLE if request.param == "table" else put(tmp_path / "x.pq", TABLE, row_group_size=70)
    return nvt.Dataset(source, npartitions=4, client=any_client)


def test_every_way_to_look_gives_the_same_rows(dataset, any_client):
    assert (dataset.num_rows, dataset.npartitions) == (200, 4)
    assert values(pd.concat(dataset.to_iter())) == values(dataset) == TABLE.to_pydict()
    for count in (0, 3, 120, 999):
        assert values(dataset.head(count)) == TABLE.slice(0, count).to_pydict()
    lazy = dataset.to_ddf(["key", "id"])
    frame = lazy.compute(scheduler=any_client or "sync")
    assert values(frame) == TABLE.to_pydict()
    assert list(frame.dtypes.items()) == list(lazy.dtypes.items())


def test_repartition_keeps_the_order_and_evens_the_lengths(dataset, tmp_path):
    share = dataset.random_split([0.5, 0.5])[0]
    expected = ids(share)
    for count in (1, 7):
        lengths = [len(frame) for frame in share.repartition(count).to_iter()]
        assert len(lengths) == count
        assert max(lengths) - min(lengths) <= 1
        assert ids(share.repartition(count).repartition(3)) == expected
    small = share.repartition(part_size=200)
    assert small.npartitions > 5
    assert sorted(ids(small.to_parquet(tmp_path / "out", shuffle="per_worker"))) == expected


def test_shuffle_by_keys_gathers_each_keys_rows_in_order(dataset):
    parts = list(map(values, dataset.shuffle_by_keys("key", npartitions=5).to_iter()))
    assert len(parts) == 5
    assert sum(len(set(part["key"])) for part in parts) == 14
    assert all(part["id"] == sorted(part["id"]) for part in parts)
    assert sorted(i for part in parts for i in part["id"]) == ROWS


def test_random_split_is_disjoint_whole_and_free_of_the_partitions(any_client):
    def split(partitions, seed):
        source = numbered(10_000, npartitions=partitions, client=any_client)
        return list(map(ids, source.random_split([0.7, 0, 0.2, 0.1], seed)))

    shares = split(1, 0)
    assert sorted(i for share in shares for i in share) == list(range(10_000))
    np.testing.assert_allclose(list(map(len, shares)), [7000, 0, 2000, 1000], rtol=0.1)
    assert shares == split(7, 0) != split(7, 1)


@pytest.mark.parametrize(
    "reshape",
    [
        lambda data: data.random_split([1])[0],
        lambda data: data.shuffle_by_keys("ZIP"),
        lambda data: data.random_split([1])[0].repartition(2),
    ],
)
def test_reshaped_csv_is_still_typed_by_the_fitted_workflow(reshape, tmp_path):
    workflow = nvt.Workflow(["zip"] >> ops.Categorify()).fit(pd.DataFrame({"zip": ["01", "22"]}))
    (tmp_path / "valid.csv").write_text("ZIP,n\n22,1\n33,2\n")
    assert values(workflow.transform(reshape(nvt.Dataset(tmp_path / "valid.csv")))) == {
        "zip": [4, 2]
    }


def test_dask_frame_is_typed_past_empty_partitions_and_takes_options():
    frame = pd.DataFrame({"id": range(6), "tags": [None] * 4 + [["a"], []]})
    with dd.dask.config.set({"dataframe.convert-string": False}):
        lazy = dd.from_pandas(frame, npartitions=3)
    lazy = lazy[lazy["id"] > 1]
    dataset = nvt.Dataset(lazy, filters=[("id", "!=", 3)], dtypes={"id": "int8"}, npartitions=2)
    assert values(dataset) == {"id": [2, 4, 5], "tags": [None, ["a"], []]}
    assert dataset.schema["id"].dtype == pa.int8()


def test_dask_partition_that_belies_its_meta_is_an_error():
    lazy = dd.from_pandas(pd.DataFrame({"id": [1, 2]}), npartitions=2)
    with pytest.raises(ColumnError, match="'id'"):
        nvt.Dataset(lazy.map_partitions(lambda part: part / 2, meta={"id": "int64"})).compute()


def test_later_edits_of_a_frame_do_not_reach_the_dataset():
    frame = pd.DataFrame({"id": [1, 2]})
    dataset = nvt.Dataset(frame)
    frame.loc[0, "id"] = 9
    given = dataset.compute()
    given.loc[1, "id"] = 9
    assert ids(dataset) == [1, 2]


@pytest.mark.parametrize(
    "call",
    [
        lambda: numbered(3, part_size="lots"),
        lambda: numbered(3, part_size=9, npartitions=1),
        lambda: numbered(3, part_mem_fraction=2),
        lambda: numbered(3, sep=","),
        lambda: numbered(3).head(-1),
        lambda: numbered(3).repartition(0),
        lambda: numbered(3).shuffle_by_keys([]),
        lambda: numbered(3).random_split(0.8),
        lambda: numbered(3).random_split([80, 20]),
        lambda: numbered(3).random_split(["0.5", "0.5"]),
        lambda: numbered(3).random_split(np.float64(1)),
        lambda: numbered(3).random_split([1], seed=2**64),
    ],
)
def test_bad_arguments_are_refused(call):
    with pytest.raises(ArgumentError):
        call()


@pytest.mark.parametrize("name", ["dask.dataframe", "distributed", "cudf", "IPython"])
def test_a_package_that_another_thread_is_still_importing_is_not_used(name, monkeypatch):
    monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
    data = nvt.Dataset(pd.DataFrame({"a": [5, 7, 7]}), npartitions=2)
    workflow = nvt.Workflow(["a"] >> nvt.ops.Categorify())
    assert workflow.fit_transform(data).compute()["a"].tolist() == [4, 3, 3]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (pl.LazyFrame({"a": [1]}), r"polars\.LazyFrame\. Pass its (.*)\."),
        (pl.Series("a", [1]), r"polars\.Series\. Pass its (.*)\."),
        (pd.Series([1], name="a"), r"pandas\.Series\. Pass its (.*)\."),
        ([pd.DataFrame()], r"a list of pandas\.DataFrame"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_other_kinds_of_table_are_told_how_to_become_one(data, cause):
    for call in (nvt.Dataset, nvt.Workflow(nvt.ColumnSelector("a")).fit):
        with pytest.raises(ArgumentError, match=cause) as raised:
            call(data)
    for conversion in re.search(cause, str(raised.value)).groups():
        assert values(nvt.Dataset(eval(f"data.{conversion}"))) == {"a": [1]}


def test_records_can_be_fitted_on_but_are_no_dataset():
    with pytest.raises(ArgumentError, match=r"a list of records\. Pass pandas\.DataFrame"):
        nvt.Dataset([{"a": 1}])
    workflow = nvt.Workflow(["a"] >> nvt.ops.Normalize()).fit([{"a": 1}, {"a": 4}])
    assert workflow.stats["means"]["a"] == 2.5
