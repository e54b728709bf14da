import datetime as dt
import itertools
import os
import pickle
import time

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import nvtab as nvt
from nvtab.errors import ArgumentError, ColumnError, DataError, NvtabWarning
from tests.helpers import shared_data, values
from tests.io.files import Counting, ids, numbered, put

SAMPLES = """alltypes_dictionary alltypes_plain datapage_v2.snappy delta_encoding_optional_column
float16_nonzeros_and_nans int32_with_null_pages int64_decimal list_columns nested_lists.snappy
null_list nulls.snappy old_list_structure""".split()  # noqa: SIM905


@pytest.mark.parametrize("name", SAMPLES)
def test_files_of_other_writers_read_and_rewrite_as_pyarrow_reads_them(name, tmp_path):
    path = shared_data(f"parquet/{name}.parquet")
    columns = pq.read_table(path).to_pydict()
    expected = {n: [v if v == v else None for v in column] for n, column in columns.items()}
    assert values(nvt.Dataset(path)) == expected
    pieces = nvt.Dataset(path, npartitions=3)
    assert values(pieces.to_parquet(tmp_path / "out")) == expected
    assert pq.read_table(tmp_path / "out").to_pydict() == expected
    assert pieces.inspect().num_rows == pq.read_metadata(path).num_rows


def test_id_of_any_width_and_nullability_becomes_one_nullable_int64(tmp_path):
    tables = [
        pa.table({"id": [2**53 + 1]}, pa.schema([pa.field("id", pa.int64(), nullable=False)])),
        pa.table({"id": [None, 2]}),
        pa.table({"id": pa.array([3], pa.int32())}),
        pa.table({"id": pa.nulls(1)}),
    ]
    for order in itertools.permutations(tables):
        for number, table in enumerate(order):
            put(tmp_path / f"{number}.parquet", table)
        frame = nvt.Dataset(tmp_path).compute()
        assert frame["id"].dtype == "Int64"
        assert values(frame)["id"] == [v for table in order for v in table["id"].to_pylist()]


def test_integer_beside_text_names_the_column_and_both_files(tmp_path):
    put(tmp_path / "a.parquet", {"id": [1], "x": [1]})
    put(tmp_path / "b.parquet", {"id": ["u2"], "x": [2]})
    with pytest.raises(DataError, match=r"'id' is int64 in .*a.parquet.*string in .*b.parquet"):
        nvt.Dataset(tmp_path).compute()
    assert ids(tmp_path, dtypes={"id": "str"}) == ["1", "u2"]
    assert values(nvt.Dataset(tmp_path, columns=["x"])) == {"x": [1, 2]}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (pa.array([0.5], pa.float32()), pa.array([0.1])),
        (pa.array([2**32 - 1], pa.uint32()), pa.array([-1], pa.int8())),
        (pa.array([2**62 + 1], pa.uint64()), pa.array([-1])),
        (pa.array(["a"]).dictionary_encode(), pa.array(["b"], pa.large_string())),
        (pa.array([[]]), pa.array([[1, None]], pa.large_list(pa.int16()))),
        (pa.array([[1, 2]], pa.list_(pa.int8(), 2)), pa.array([[3]])),
        (pa.array([1], pa.timestamp("ms")), pa.array([1], pa.timestamp("us"))),
        (pa.nulls(1), pa.array([{"a": 1}])),
    ],
)
def test_types_that_drift_lose_nothing(one, other, tmp_path):
    put(tmp_path / "a.parquet", {"v": one, "n": [1]})
    put(tmp_path / "b.parquet", {"n": [2], "v": other})
    assert values(nvt.Dataset(tmp_path)) == {"v": one.to_pylist() + other.to_pylist(), "n": [1, 2]}


@pytest.mark.parametrize(("big", "other"), [(2**53 + 1, 0.5), (np.uint64(2**63), -1)])
def test_value_that_the_common_type_cannot_hold_is_an_error(big, other, tmp_path):
    put(tmp_path / "a.parquet", {"id": [big]})
    put(tmp_path / "b.parquet", {"id": [other]})
    with pytest.raises(ColumnError, match=r"'id'.*a.parquet"):
        ids(tmp_path)


def test_column_that_a_file_lacks_is_null_there_with_a_warning(tmp_path):
    put(tmp_path / "a.parquet", {"id": [1, 2]})
    put(tmp_path / "b.parquet", {"id": [3], "new": [7]})
    with pytest.warns(NvtabWarning, match="'new'.*a.parquet"):
        assert values(nvt.Dataset(tmp_path, columns=["new"])) == {"new": [None, None, 7]}


def test_one_column_of_one_row_group_costs_about_that_chunk(tmp_path):
    rng = np.random.default_rng(0)
    data = {"id": np.arange(100_000), **{name: rng.random(100_000) for name in "abc"}}
    path = put(tmp_path / "x.parquet", data, row_group_size=25_000)
    dataset = nvt.Dataset(f"counting://{path}", part_size="1MB")
    assert dataset.npartitions == 4
    Counting.bytes_read.clear()
    frame = dataset.to_ddf(["b"]).partitions[2].compute(scheduler="sync")
    assert frame["b"].tolist() == data["b"][50_000:75_000].tolist()
    chunk = pq.read_metadata(path).row_group(2).column(2).total_compressed_size
    assert chunk <= Counting.bytes_read["x.parquet"] < 1.1 * chunk


def test_row_group_larger_than_part_size_comes_in_pieces(tmp_path, any_client):
    rows = range(30_000)
    data = {
        "id": list(rows),
        "word": [f"w{i % 7}" if i % 5 else None for i in rows],
        "a.b": [[f"t{i % 3}", f"u{i // 9000}"][: i % 3] for i in rows],
    }
    path = put(tmp_path / "x.parquet", data)
    frames = list(nvt.Dataset(path, part_size="300kB", client=any_client).to_iter())
    assert max(pa.table(frame).nbytes for frame in frames) <= 300_000
    assert {n: [v for frame in frames for v in values(frame)[n]] for n in data} == data


def test_lists_of_text_that_outgrow_their_dictionary_are_read_whole(tmp_path):
    data = {"tags": [[f"t{i // 4}", "x"] for i in range(20_000)]}
    path = put(tmp_path / "x.parquet", data, dictionary_pagesize_limit=2000)
    assert values(nvt.Dataset(path)) == values(nvt.Dataset(path, npartitions=3)) == data


@pytest.fixture
def summarised(tmp_path):
    numbered(30).to_parquet(tmp_path / "d", output_files=3)
    time.sleep(0.02)  # file times advance in ticks
    return tmp_path / "d"


def test_metadata_spares_reading_the_footers(summarised):
    Counting.bytes_read.clear()
    assert nvt.Dataset(f"counting://{summarised}").num_rows == 30
    assert set(Counting.bytes_read) == {"_metadata"}


def test_metadata_is_ignored_once_files_come_go_or_change(summarised):
    put(summarised / "part_00003.parquet", {"id": [30]})
    assert ids(summarised) == list(range(31))
    (summarised / "part_00003.parquet").unlink()
    put(summarised / "part_00002.parquet", {"id": range(20, 50)})
    assert ids(summarised) == list(range(50))
    (summarised / "part_00002.parquet").unlink()
    with pytest.warns(NvtabWarning, match="part_00002.parquet, which is gone"):
        assert ids(summarised) == list(range(20))


def test_metadata_is_ignored_when_an_older_file_is_moved_in(summarised, tmp_path):
    older = put(tmp_path / "older.parquet", {"id": range(100, 120)})
    os.utime(older, (1e9, 1e9))
    older.rename(summarised / "part_00001.parquet")
    assert nvt.Dataset(summarised).num_rows == 40
    assert ids(summarised, filters=[("id", ">=", 100)]) == list(range(100, 120))


def test_stale_metadata_that_looks_current_is_an_error_not_wrong_rows(summarised):
    put(summarised / "part_00001.parquet", {"id": range(100, 110), "extra": range(10)})
    (summarised / "_metadata").touch()
    with pytest.raises(DataError, match="part_00001.*_metadata"):
        ids(summarised)


@pytest.mark.parametrize("keep", [0, 3, 100, -1])
def test_damaged_metadata_is_ignored(summarised, keep):
    path = summarised / "_metadata"
    path.write_bytes(path.read_bytes()[:keep])
    assert ids(summarised) == list(range(30))


@pytest.mark.parametrize("keep", [0, 4, 200, -1])
def test_cut_file_is_named(summarised, keep):
    path = summarised / "part_00001.parquet"
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(DataError, match="part_00001.parquet"):
        ids(summarised)


def test_flipped_bit_in_written_data_is_an_error_not_a_wrong_number(tmp_path):
    nvt.Dataset(pa.table({"x": np.random.default_rng(0).random(1000)})).to_parquet(tmp_path)
    path = tmp_path / "part_00000.parquet"
    data = bytearray(path.read_bytes())
    data[4000] ^= 1
    path.write_bytes(data)
    with pytest.raises(DataError, match="part_00000.parquet"):
        nvt.Dataset(tmp_path).compute()


def test_file_that_changes_under_a_dataset_is_an_error(summarised):
    dataset = nvt.Dataset(summarised)
    numbered(30, 60).to_parquet(summarised, output_files=3, overwrite=True)
    with pytest.raises(DataError, match="has changed"):
        dataset.compute()


def test_hive_folders_become_columns(tmp_path):
    put(tmp_path / "day=10/zip=01234/a.parquet", {"id": [2]})
    put(tmp_path / "day=2/zip=a%2Fb/a.parquet", {"id": [1]})
    put(tmp_path / f"day={2**62}/zip=__HIVE_DEFAULT_PARTITION__/a.parquet", {"id": [3]})
    expected = {"id": [1, 2, 3], "day": [2, 10, 2**62], "zip": ["a/b", "01234", None]}
    for source in (tmp_path, tmp_path / "day=*", list(tmp_path.rglob("*.parquet"))):
        assert values(nvt.Dataset(source)) == expected
    assert values(nvt.Dataset(tmp_path, columns=["day"])) == {"day": expected["day"]}
    assert ids(tmp_path, filters=[("day", "<", 11), ("zip", "!=", "a/b")]) == [2]


@pytest.mark.parametrize(
    "filters",
    [
        [("id", ">=", 35)],
        [("id", "<=", 10), ("word", "!=", "w0")],
        [[("id", "<", 3)], [("word", "==", "w9")]],
        [("id", "in", {9, 10, 99})],
        [("id", "not in", [1, 2])],
        [("id", ">", 97.5)],
        [("id", ">", 1000)],
        [("ratio", "in", [0.1, 0.7])],
        [("ratio", ">", 0.1)],
        [("big", ">", 2**31)],
        [("day", "==", dt.date(2024, 1, 3))],
        (pc.field("id") > 90) | pc.field("word").is_null(),
    ],
    ids=str,
)
def test_filters_keep_the_rows_that_pyarrow_keeps(filters, tmp_path):
    rows = range(100)
    table = pa.table(
        {
            "id": rows,
            "word": [f"w{i // 10}" if i % 7 else None for i in rows],
            "ratio": pa.array([i // 10 / 10 for i in rows], pa.float32()),
            "big": pa.array([i * 40_000_000 for i in rows], pa.uint32()),
            "day": [dt.date(2024, 1, 1 + i // 10) for i in rows],
        }
    )
    path = put(tmp_path / "x.parquet", table, row_group_size=10)
    # pyarrow rounds 0.1 to float32 only for `in`, so it finds a row both in [0.1] and above 0.1.
    is_rounded = isinstance(filters, list) and filters == [("ratio", ">", 0.1)]
    theirs = [("ratio", ">", pa.scalar(0.1, pa.float32()))] if is_rounded else filters
    expected = table.filter(pq.filters_to_expression(theirs))["id"].to_pylist()
    for source in (path, table):
        dataset = nvt.Dataset(source, filters=filters, columns=["id"], npartitions=3)
        assert (values(dataset), dataset.num_rows) == ({"id": expected}, len(expected))


@pytest.mark.parametrize(
    ("test", "groups"),
    [
        (("huge", "==", 5), 1),
        (("huge", "==", -1), 0),
        (("small", ">", 300), 0),
        (("small", "in", [3, 25]), 2),
        (("kind", "<", "b"), 1),
        (("share", ">=", 0.25), 1),
        (("day", ">", dt.date(2024, 1, 10)), 2),
    ],
)
def test_filters_skip_the_row_groups_that_cannot_match(test, groups, tmp_path):
    rows = range(30)
    columns = {
        "huge": pa.array([n if n < 10 else 2**63 + n for n in rows], pa.uint64()),
        "small": pa.array(rows, pa.int8()),
        "kind": pa.array(["abc"[n // 10] for n in rows]).dictionary_encode(),
        "share": pa.array([n / 100 for n in rows], pa.float32()),
        "day": [dt.date(2024, 1, 1 + n) for n in rows],
    }
    pq.write_table(pa.table(columns), tmp_path / "t.parquet", row_group_size=10)
    # With a partition for each row, their number shows how many rows are left to read.
    data = nvt.Dataset(tmp_path / "t.parquet", filters=[test], part_size=1)
    assert data.npartitions == max(10 * groups, 1)


def test_filters_skip_the_files_that_cannot_match(summarised):
    Counting.bytes_read.clear()
    assert ids(f"counting://{summarised}", filters=[("id", "==", 15)]) == [15]
    assert set(Counting.bytes_read) == {"_metadata", "part_00001.parquet"}


@pytest.mark.parametrize("filters", ["id > 3", [("id", "~", 3)], [("id", ">", "x")], [("id", 3)]])
def test_filters_that_make_no_sense_are_refused(filters, summarised):
    with pytest.raises(ArgumentError, match="filter"):
        ids(summarised, filters=filters)


def test_too_many_columns_are_refused(tmp_path):
    schema = pa.schema([(f"c{i}", pa.int8()) for i in range(50_001)])
    pq.write_metadata(schema, tmp_path / "wide.parquet", store_schema=False)
    with pytest.raises(DataError, match="wide.parquet has 50,001 columns; the limit is 50,000"):
        nvt.Dataset(tmp_path).head()


def test_nesting_is_read_up_to_the_limit_and_refused_beyond(tmp_path):
    def nested(depth):
        return pa.table({"deep": [7 if not depth else nested(depth - 1)["deep"].to_pylist()]})

    assert values(nvt.Dataset(put(tmp_path / "a.parquet", nested(32)))) == nested(32).to_pydict()
    with pytest.raises(DataError, match="'deep' in .*b.parquet nests more than 32"):
        nvt.Dataset(put(tmp_path / "b.parquet", nested(33))).head()
    with pytest.raises(DataError, match="'deep'.* nests more than 32"):
        nvt.Dataset(nested(33)).to_parquet(tmp_path / "out")


def test_two_columns_of_one_name_are_refused(tmp_path):
    path = put(tmp_path / "x.parquet", pa.table([[1], [2]], names=["a", "a"]))
    with pytest.raises(DataError, match="two columns named 'a'"):
        nvt.Dataset(path).head()


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_hive_keys_are_read_as_in_the_fit(ending, tmp_path):
    def months(name, *keys, **options):
        for key in keys:
            (tmp_path / f"{name}/month={key}").mkdir(parents=True, exist_ok=True)
            path = tmp_path / f"{name}/month={key}/a.{ending}"
            put(path, {"x": [1]}) if ending == "parquet" else path.write_text("x\n1\n")
        return nvt.Dataset(tmp_path / name, **options)

    as_text = nvt.Workflow(["month"] >> nvt.ops.Categorify()).fit(months("a", "09", "10", "11"))
    assert values(as_text.transform(months("b", "10", "11"))) == {"month": [4, 5]}
    later = months("b", filters=[("month", ">", 10)])
    assert values(as_text.transform(later)) == {"month": [5]}
    as_numbers = nvt.Workflow(["month"] >> nvt.ops.Categorify()).fit(months("b"))
    assert values(as_numbers.transform(months("a"))) == {"month": [2, 3, 4]}


def test_a_dataset_that_has_been_read_can_be_pickled(tmp_path):
    pq.write_table(pa.table({"id": range(9)}), tmp_path / "a.parquet", 4)
    data = nvt.Dataset(tmp_path, filters=[("id", ">", 5)])
    assert data.num_rows == 3
    assert pickle.loads(pickle.dumps(data)).compute()["id"].tolist() == [6, 7, 8]
