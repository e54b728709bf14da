import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ArgumentError
from tests.helpers import movielens
from tests.io.files import ids, names, numbered, put, pyarrow_ids


def test_inspect_agrees_with_pandas_on_real_ratings(any_client):
    frame = movielens().head(20_000)
    report = nvt.Dataset(frame, npartitions=3, client=any_client).inspect()
    assert report.num_rows == len(frame)
    for name, column in frame.items():
        found = report[name]
        assert (found.nulls, found.min, found.max) == (
            column.isna().sum(),
            column.dropna().min(),
            column.dropna().max(),
        )
        error = 0 if found.cardinality_is_exact else 0.05
        assert found.cardinality == pytest.approx(column.nunique(), rel=error)


def test_inspect_looks_into_lists_and_takes_no_rows():
    table = pa.table({"list": [[5, 1], None, [1]], "nothing": pa.nulls(3)})
    found = nvt.Dataset(table).inspect()["list"]
    assert (found.nulls, found.min, found.max, found.cardinality) == (1, 1, 5, 2)
    found = nvt.Dataset(table.slice(0, 0)).inspect()["list"]
    assert (found.nulls, found.min, found.cardinality) == (0, None, 0)


def test_validate_says_which_file_differs_and_how(tmp_path):
    for name in "ab":
        put(tmp_path / f"{name}.parquet", {"id": range(30), "x": [0.5] * 30}, row_group_size=20)
    put(tmp_path / "c.parquet", {"id": pa.array([1], pa.int32()), "y": [1]})
    report = nvt.Dataset(tmp_path).validate_dataset()
    a, _, c = report.files
    assert report
    assert (a.row_group_rows, a.row_group_bytes, a.differences) == ([20, 10], [320, 160], [])
    assert c.differences == ["'id' is int32, not int64", "it lacks 'x'", "it also has 'y'"]


def test_validate_reports_every_cut_file_and_a_conflict(tmp_path):
    put(tmp_path / "a.parquet", {"id": [1]})
    put(tmp_path / "b.parquet", {"id": ["x"]})
    for name in "cd":
        (tmp_path / f"{name}.parquet").write_bytes(b"PAR1")
    report = nvt.Dataset(tmp_path).validate_dataset(add_metadata=True)
    assert not report
    assert all(f"{name}.parquet" in " ".join(report.errors) for name in "abcd")
    assert "_metadata" not in names(tmp_path)


def test_validate_adds_metadata_that_pyarrow_can_use(tmp_path):
    from pyarrow.dataset import parquet_dataset

    def state(**options):
        return nvt.Dataset(tmp_path).validate_dataset(**options).metadata

    for day in (1, 2):
        put(tmp_path / f"day={day}/x.parquet", {"id": [day]})
    assert [state(), state(add_metadata=True), state()] == ["missing", "added", "current"]
    put(tmp_path / "day=3/x.parquet", {"id": [3]})
    assert [state(), state(add_metadata=True)] == ["stale", "added"]
    assert parquet_dataset(tmp_path / "_metadata").to_table()["id"].to_pylist() == [1, 2, 3]


def test_metadata_is_not_added_over_files_of_different_fits(tmp_path):
    for rows in (2, 9):
        encoded = nvt.Workflow(["id"] >> ops.Categorify()).fit_transform(numbered(rows))
        encoded.to_parquet(tmp_path / f"run={rows}")
    report = nvt.Dataset(tmp_path).validate_dataset(add_metadata=True)
    assert "one schema" in report.errors[0]
    assert "cardinality" not in nvt.Dataset(tmp_path).schema["id"].properties


def test_parquet_under_a_schema_is_still_validated_and_cut_by_row_groups(tmp_path):
    put(tmp_path / "a.parquet", {"id": range(5), "x": range(5)}, row_group_size=2)
    schema = nvt.Schema([nvt.ColumnSchema("id", "int8", tags=["key"])])
    data = nvt.Dataset(tmp_path, schema=schema)
    for each in (data, nvt.Dataset(data, columns="id")):
        assert each.validate_dataset().files[0].row_group_rows == [2, 2, 1]
        cut = nvt.Dataset(each, row_groups_per_part=2)
        assert [part["id"].tolist() for part in cut.to_iter()] == [[0, 1, 2, 3], [4]]
        assert cut.schema == data.schema


def test_only_parquet_can_be_validated():
    with pytest.raises(ArgumentError, match="parquet"):
        numbered(3).validate_dataset()


def test_regenerate_evens_out_files_and_row_groups(tmp_path):
    put(tmp_path / "in/a.parquet", {"id": pa.array(range(100), pa.int32())})
    put(tmp_path / "in/b.parquet", {"id": range(100, 9000)}, row_group_size=70)
    written = nvt.Dataset(tmp_path / "in", part_size="30kB").regenerate_dataset(
        tmp_path / "out", file_size="36kB", row_group_size="12kB"
    )
    assert ids(written) == pyarrow_ids(tmp_path / "out") == list(range(9000))
    assert [f.row_group_rows for f in written.validate_dataset().files] == [[1500] * 3] * 2
    assert pq.read_metadata(tmp_path / "out/_metadata").num_rows == 9000
