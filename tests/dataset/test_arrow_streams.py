"""Polars, DuckDB and pyarrow on both sides of a workflow."""

import datetime as dt
import decimal
import subprocess
import sys

import duckdb
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import nvtab as nvt
from nvtab import ops
from nvtab.errors import NvtabWarning
from tests.helpers import table, values

RAW = {"city": ["Oslo", "Rome", "Oslo", None], "age": [20, 30, 40, None]}
MADE = {"city": [3, 4, 3, 1], "age": [-1.0, 0.0, 1.0, None]}


def workflow():
    return nvt.Workflow((["city"] >> ops.Categorify()) + (["age"] >> ops.Normalize()))


class Stream:
    def __arrow_c_stream__(self, requested_schema=None):
        return table(**RAW).__arrow_c_stream__(requested_schema)


@pytest.mark.parametrize(
    "make",
    [Stream, lambda: table(**RAW).to_reader(2), lambda: duckdb.from_arrow(table(**RAW))],
    ids=["stream", "reader", "duckdb"],
)
def test_any_stream_is_read_and_gives_a_table(make):
    assert values(nvt.Dataset(make(), npartitions=2)) == RAW
    assert workflow().fit_transform(make()).to_pydict() == MADE
    assert workflow().fit(make()).transform(make()).to_pydict() == MADE


def test_a_polars_frame_comes_back_as_one():
    frame, fitted = pl.DataFrame(RAW), workflow()
    made = fitted.fit_transform(frame)
    assert_frame_equal(made, pl.DataFrame(MADE, schema_overrides={"age": pl.Float32}))
    assert_frame_equal(fitted.inverse_transform(made), frame, check_dtypes=False)
    assert fitted.transform(frame[:0]).schema == made.schema
    assert fitted.coverage(frame)["nulls"].tolist() == [0.25, 0.25]


def test_polars_types_pass_through_unchanged():
    frame = pl.DataFrame(
        {
            "size": pl.Series(["S", "L", None], dtype=pl.Enum(["S", "M", "L"])),
            "words": [["a" * 40], [], None],
            "vector": pl.Series([[1, 2], [3, 4], None], dtype=pl.Array(pl.Int8, 2)),
            "at": pl.Series([dt.datetime(2020, 1, 1)] * 3).dt.replace_time_zone("Europe/Oslo"),
            "day": [dt.date(2020, 1, 2)] * 3,
            "price": [decimal.Decimal("1.50")] * 3,
            "blob": [b"\xff", b"", None],
            "pair": [{"x": 1, "y": "a"}, None, {"x": None, "y": None}],
            "kind": pl.Series(["b", "a", "b"], dtype=pl.Categorical),
            "nothing": [None] * 3,
        }
    )
    made = nvt.Workflow(nvt.ColumnSelector(frame.columns)).transform(frame)
    assert made.to_dict(as_series=False) == frame.to_dict(as_series=False)
    assert_frame_equal(pl.DataFrame(nvt.Dataset(frame, npartitions=2)), made)


def test_a_polars_frame_can_be_joined():
    side = pl.DataFrame({"city": ["Rome"], "river": ["Tiber"]})
    made = nvt.Workflow(["city"] >> ops.JoinExternal(side, "city")).transform(pl.DataFrame(RAW))
    assert made["river"].to_list() == [None, "Tiber", None, None]


def test_a_reader_that_is_spent_is_warned_of():
    reader = table(**RAW).to_reader()
    fitted = workflow().fit(reader)
    with pytest.warns(NvtabWarning, match="make a Dataset of it"):
        fitted.transform(reader)


def test_other_libraries_read_a_lazy_result(any_client):
    made = workflow().fit_transform(nvt.Dataset(table(**RAW), npartitions=3, client=any_client))
    assert pa.table(made).to_pydict() == pl.DataFrame(made).to_dict(as_series=False) == MADE
    assert pa.schema(made) == pa.table(made).schema
    totals = duckdb.sql("select city, sum(age) from made group by city order by city").fetchall()
    assert totals == [(1, None), (3, 0), (4, 0)]
    assert duckdb.sql("select count(*) from made a join made b using (city)").fetchall() == [(6,)]


def test_partitions_are_made_only_as_they_are_asked_for():
    seen = []
    node = ["a"] >> ops.LambdaOp(lambda a: seen.append(len(a)) or a, dtype="int64")
    made = nvt.Workflow(node).transform(nvt.Dataset(table(a=range(50)), npartitions=10))
    reader = pa.RecordBatchReader.from_stream(made)
    assert seen == []
    assert reader.read_next_batch().to_pydict() == {"a": [0, 1, 2, 3, 4]}
    assert seen == [5]


def test_a_fault_in_a_later_partition_reaches_the_reader():
    data = nvt.Dataset(table(a=[1, 300]), npartitions=2)
    made = nvt.Workflow(["a"] >> ops.Cast("int8")).transform(data)
    for read in (pa.table, pl.DataFrame, lambda each: duckdb.from_arrow(each).fetchall()):
        with pytest.raises(Exception, match="Cast on 'a'"):
            read(made)


def test_a_query_that_stops_early_lets_the_process_end():
    code = (
        "import duckdb, nvtab, pyarrow as pa\n"
        "data = nvtab.Dataset(pa.table({'a': range(10**6)}), npartitions=50).sort_values('a')\n"
        "duckdb.sql('set enable_progress_bar = false')\n"
        "print(duckdb.sql('select * from data limit 1').fetchall())"
    )
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=90)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "[(0,)]\n", "")


def test_lists_of_nothing_but_nulls_are_streamed_and_written(tmp_path):
    cells = [[None, None, None], [None]]
    data = nvt.Dataset(pa.concat_tables([table(x=cells)] * 2))
    assert pa.table(data).to_pydict() == {"x": cells * 2}
    assert pa.table(data.to_parquet(tmp_path)).to_pydict() == {"x": cells * 2}
