import datetime as dt
from decimal import Decimal

import dask.dataframe as dd
import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ArgumentError, ColumnError, DataError, OutputExistsError
from nvtab.io.formats.parquet import footers
from tests.helpers import FIXTURES, values
from tests.io.files import ids, names, numbered, put, pyarrow_ids

NOON = dt.datetime(2024, 5, 1, 12)
EVERY_TYPE = pa.table(
    {
        "int8": pa.array([-128, 127, None, 0], pa.int8()),
        "uint16": pa.array([0, 65535, None, 1], pa.uint16()),
        "uint32": pa.array([2**31 - 1, 2**31, None, 2**31], pa.uint32()),
        "int64": [-(2**63), 2**63 - 1, None, 2**53 + 1],
        "uint64": pa.array([2**63 - 1, 2**63, None, 2**64 - 1], pa.uint64()),
        "float32": pa.array([0.1, float("inf"), None, -1], pa.float32()),
        "flag": [True, False, None, True],
        "a.b c": ["", "blåbær", None, "x" * 5000],
        "bytes": [b"\xff", b"", None, b"a"],
        "day": [NOON.date(), dt.date(1, 1, 1), None, NOON.date()],
        "time": pa.array([NOON, NOON, None, NOON], pa.timestamp("s")),
        "price": [Decimal("1.25"), Decimal("-3.00"), None, Decimal("0.01")],
        "list": [[1, None], [], None, [2]],
        "lists": [[["a"], []], [None], None, []],
        "struct": [{"a": 1}, {"a": None}, None, {"a": 2}],
        "nothing": pa.nulls(4),
    }
)
READERS = {
    "nvtab": nvt.Dataset,
    "pyarrow": pq.read_table,
    "polars": lambda path: pl.read_parquet(
        f"{path}/**/*.parquet", hive_partitioning=True
    ).to_arrow(),
    "duckdb": lambda path: duckdb.read_parquet(
        f"{path}/**/*.parquet", hive_partitioning=True
    ).to_arrow_table(),
    "dask": lambda path: dd.read_parquet(path, dtype_backend="pyarrow").compute(scheduler="sync"),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("files", [1, 2, 6])
def test_output_reads_back_equal_in_other_tools(reader, files, tmp_path):
    nvt.Dataset(EVERY_TYPE, npartitions=2).to_parquet(tmp_path, output_files=files)
    assert values(READERS[reader](tmp_path)) == EVERY_TYPE.to_pydict()


@pytest.mark.parametrize("reader", READERS)
def test_hive_output_reads_back_in_other_tools(reader, tmp_path):
    data = {"id": [0, 1, 2], "city": ["New York", "a/b=c", "å%"]}
    nvt.Dataset(pa.table(data)).to_parquet(tmp_path, partition_on="city")
    found = values(READERS[reader](tmp_path))
    assert dict(zip(found["id"], found["city"], strict=True)) == dict(enumerate(data["city"]))


@pytest.mark.parametrize("reader", ["pyarrow", "polars", "duckdb"])
def test_values_far_from_the_first_ones_survive_delta_packing(reader, tmp_path):
    def column(dtype):
        limits = np.iinfo(dtype)
        return np.array([0] * 5000 + [limits.max, limits.min, limits.max // 2 + 1] * 99, dtype)

    table = pa.table({t: column(t) for t in ("int16", "int32", "uint32", "int64", "uint64")})
    nvt.Dataset(table).to_parquet(tmp_path)
    assert values(READERS[reader](tmp_path)) == table.to_pydict()


def test_types_tags_and_cardinalities_come_back(tmp_path):
    extra = {
        "zoned": pa.array([1, 2, 3, None], pa.timestamp("ns", "Europe/Oslo")),
        "span": pa.array([1, 2, 3, None], pa.duration("s")),
        "vector": pa.array([[1.0, 2.0]] * 4, pa.list_(pa.float32(), 2)),
    }
    source = nvt.Dataset(
        pa.table({**dict(zip(EVERY_TYPE.column_names, EVERY_TYPE, strict=True)), **extra})
    )
    written = source.to_parquet(tmp_path / "a", output_files=2)
    assert written.schema["vector"].list_length == 2
    assert [c.dtype for c in written.schema][-3:] == [c.dtype for c in source.schema][-3:]
    assert values(written) == values(source)
    encoded = nvt.Workflow(["flag"] >> ops.Categorify()).fit_transform(source)
    assert encoded.to_parquet(tmp_path / "b", output_files=2).schema == encoded.schema


def test_dataset_of_format_version_1_opens_whole_with_its_schema():
    dataset = nvt.Dataset(FIXTURES / "dataset_v1")
    assert values(dataset) == {
        "day": ["01", "01", "02", "02"],
        "city": [3, 4, 3, 1],
        "vector": [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0], [7.0, 8.0]],
        "label": [0, 1, None, 1],
    }
    schema = dataset.schema
    assert schema.column_names == ["day", "city", "vector", "label"]
    assert (schema["city"].tags, schema["city"].nullable) == ({nvt.Tags.CATEGORICAL}, False)
    assert schema["city"].properties["cardinality"] == 5
    assert (schema["vector"].dtype, schema["vector"].list_length) == (pa.float32(), 2)
    assert (schema["label"].dtype, schema["label"].tags) == (pa.int8(), {nvt.Tags.TARGET})


def test_dataset_of_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(footers, "FORMAT_VERSION", 2)
        numbered(3).to_parquet(tmp_path)
    with pytest.raises(DataError, match="format 2.*Upgrade"):
        ids(tmp_path)


def test_folder_with_data_is_refused_and_overwrite_keeps_unrelated_files(tmp_path):
    numbered(50).to_parquet(tmp_path, output_files=5)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(OutputExistsError, match="overwrite=True"):
        numbered(50, 54).to_parquet(tmp_path, output_files=2)
    assert ids(tmp_path) == list(range(50))
    written = numbered(50, 54).to_parquet(tmp_path, output_files=2, overwrite=True)
    assert ids(written) == pyarrow_ids(tmp_path) == [50, 51, 52, 53]
    assert names(tmp_path) == ["_metadata", "notes.txt", "part_00000.parquet", "part_00001.parquet"]


@pytest.mark.parametrize("name", ["000000_0", "part-0.c000", "day=1/x.parquet"])
def test_old_parquet_of_any_name_is_never_mixed_with_new(name, tmp_path):
    put(tmp_path / name, {"id": [99]})
    with pytest.raises(OutputExistsError):
        numbered(2).to_parquet(tmp_path)
    assert ids(numbered(2).to_parquet(tmp_path, overwrite=True)) == [0, 1]
    assert names(tmp_path) == ["_metadata", "part_00000.parquet"]


def test_overwrite_spares_a_dataset_in_a_subfolder(tmp_path):
    numbered(3).to_parquet(tmp_path / "train")
    with pytest.raises(OutputExistsError, match="another dataset"):
        numbered(2).to_parquet(tmp_path, overwrite=True)
    assert ids(tmp_path / "train") == [0, 1, 2]


@pytest.mark.parametrize("target", ["data", "data/out", ".", "link", "data/../data/"])
def test_overwriting_the_folder_being_read_is_refused(target, tmp_path):
    source = numbered(5).to_parquet(tmp_path / "data")
    (tmp_path / "link").symlink_to(tmp_path / "data")
    derived = nvt.Workflow(["id"] >> ops.Clip(0)).fit_transform(source.repartition(2))
    for dataset in (source, derived):
        with pytest.raises(OutputExistsError, match="overlaps"):
            dataset.to_parquet(f"{tmp_path}/{target}", overwrite=True)
    assert ids(source) == list(range(5))


@pytest.mark.parametrize("partition_on", [None, "key"])
@pytest.mark.parametrize("shuffle", [None, *nvt.io.Shuffle])
def test_no_rows_make_a_readable_dataset(shuffle, partition_on, tmp_path):
    table = pa.table({"id": [1, 2], "key": ["a", "b"]})
    source = nvt.Dataset(table, filters=[("id", ">", 5)], npartitions=2)
    written = source.to_parquet(tmp_path, shuffle=shuffle, partition_on=partition_on)
    assert (values(written), written.schema) == ({"id": [], "key": []}, source.schema)
    assert pq.ParquetFile(next(tmp_path.rglob("*.parquet"))).read().num_rows == 0
    assert written.validate_dataset().metadata == "current"


@pytest.mark.parametrize("files", [1, 3, 7, 12, 120])
def test_files_are_as_many_as_asked_and_sort_in_row_order(files, tmp_path, any_client):
    source = numbered(100, npartitions=7, client=any_client)
    assert source.to_parquet(tmp_path, output_files=files).validate_dataset().metadata == "current"
    assert len(list(tmp_path.glob("*.parquet"))) == files
    assert pyarrow_ids(tmp_path) == list(range(100))


def test_files_per_process_counts_the_workers(tmp_path, any_client):
    numbered(100, client=any_client).to_parquet(tmp_path, out_files_per_proc=3)
    assert len(list(tmp_path.glob("*.parquet"))) == (6 if any_client else 3)


@pytest.mark.parametrize("size", [300, "2.4kB"])
def test_row_groups_have_the_size_asked_for(size, tmp_path):
    numbered(1000, npartitions=7).to_parquet(tmp_path, output_files=1, row_group_size=size)
    footer = pq.read_metadata(tmp_path / "part_00000.parquet")
    assert [footer.row_group(i).num_rows for i in range(4)] == [300, 300, 300, 100]


@pytest.mark.parametrize(
    "keys",
    [
        pa.array(["007", "", None, "..", "a/b"]),
        pa.array([-1, 2**63 - 1, None, 0, 0]),
        pa.array([0.1, 1e300, None, float("inf"), 2.0]),
        pa.array([True, False, None, True, True]),
        pa.array([0, 1, None, 20000, 1], pa.date32()),
        pa.array([0, 1, None, 2, 1], pa.timestamp("ns", "Europe/Oslo")),
        pa.array([Decimal("1.50"), None, None, Decimal("-2.00"), None]),
    ],
    ids=lambda keys: str(keys.type),
)
def test_partition_keys_come_back_in_their_type_and_place(keys, tmp_path):
    source = nvt.Dataset(pa.table({"_key": keys, "id": range(5)}), npartitions=2)
    written = source.to_parquet(tmp_path, partition_on="_key")
    assert written.schema == source.schema
    assert values(written.compute().sort_values("id")) == values(source)
    assert sorted(pq.read_table(tmp_path, partitioning=None)["id"].to_pylist()) == list(range(5))


def test_more_keys_than_open_files_keep_each_keys_rows_in_order(tmp_path):
    table = pa.table({"id": range(420), "key": np.arange(420) % 70})
    source = nvt.Dataset(table, npartitions=3)
    written = source.to_parquet(tmp_path, partition_on="key", output_files=1)
    assert ids(written) == sorted(range(420), key=lambda i: i % 70)


def test_dtypes_are_cast_and_a_loss_publishes_nothing(tmp_path):
    source = nvt.Dataset(pa.table({"id": [1, 300], "x": [0.1, 2.0]}), npartitions=2)
    source.to_parquet(tmp_path / "a", dtypes={"id": "int16", "x": np.float32})
    assert pq.read_table(tmp_path / "a").schema.types == [pa.int16(), pa.float32()]
    for name in ("id", "x"):
        with pytest.raises(ColumnError, match=f"'{name}'"):
            source.to_parquet(tmp_path / "b/c", dtypes={name: "int8"})
    assert names(tmp_path) == ["a"]


@pytest.mark.parametrize(("given", "codec"), [(None, "UNCOMPRESSED"), ("zstd", "ZSTD")])
def test_compression_is_the_one_asked_for(given, codec, tmp_path):
    numbered(9).to_parquet(tmp_path, compression=given)
    assert pq.read_metadata(tmp_path / "_metadata").row_group(0).column(0).compression == codec


@pytest.mark.parametrize(
    "options",
    [
        {"shuffle": "some"},
        {"seed": -1},
        {"seed": 2**64, "shuffle": "full"},
        {"output_files": 0},
        {"output_files": 1, "out_files_per_proc": 1},
        {"row_group_size": "big"},
        {"compression": "zip"},
        {"dtypes": {"nope": "int8"}},
        {"partition_on": "id"},
        {"overwrite": "no"},
        {"overwite": True},
    ],
    ids=str,
)
def test_bad_options_are_refused_before_anything_is_written(options, tmp_path):
    with pytest.raises((ArgumentError, ColumnError)):
        numbered(3, npartitions=2).to_parquet(tmp_path / "out", **options)
    assert names(tmp_path) == []


@pytest.mark.parametrize(("keys", "spills"), [(64, False), (65, False), (200, True)])
def test_each_folder_gets_the_files_asked_for_however_many_keys(
    keys, spills, tmp_path, monkeypatch
):
    if spills:
        monkeypatch.setattr("nvtab.io.key_rounds._MOST_HELD_BYTES", 5000)
    rng = np.random.default_rng(keys)
    # Some keys first appear late.
    cells = np.concatenate([rng.integers(0, keys // 2, 1000), rng.permutation(3000) % keys])
    table = pa.table({"id": range(len(cells)), "key": cells.astype(str)})
    nvt.Dataset(table, npartitions=16).to_parquet(tmp_path, partition_on="key", output_files=1)
    found = {
        file.relative_to(tmp_path).as_posix(): pq.ParquetFile(file).read()["id"].to_pylist()
        for file in tmp_path.rglob("*.*")
    }
    assert found == {
        f"key={key}/part_00000.parquet": np.flatnonzero(cells == key).tolist()
        for key in range(keys)
    }


def test_key_too_long_for_a_folder_is_named(tmp_path):
    data = nvt.Dataset(pa.table({"id": [1, 2], "city": ["Oslo", "東" * 29]}))
    with pytest.raises(DataError, match="'city=東東.*266 characters.*shorter key"):
        data.to_parquet(tmp_path / "out", partition_on="city")
    assert not list(tmp_path.iterdir())
