"""What JSON Lines, ORC and TFRecord share with the other formats."""

import json
import uuid

import fsspec
import pyarrow as pa
import pytest
from pyarrow import orc

import nvtab as nvt
from nvtab.cli import main
from nvtab.errors import ArgumentError, DataError, NvtabWarning, PathNotFoundError
from tests.helpers import values
from tests.io.faults import failing_at_each_call
from tests.io.files import ids, numbered, put
from tests.io.test_jsonl import put_rows
from tests.io.test_tfrecord import put_examples

each_format = pytest.mark.parametrize("engine", ["jsonl", "orc", "tfrecord"])


def write(path, engine, **columns):
    path.parent.mkdir(exist_ok=True)
    table = pa.table(columns)
    if engine == "orc":
        orc.write_table(table, path, stripe_size=1024, batch_size=100)
    else:
        (put_rows if engine == "jsonl" else put_examples)(path, table.to_pylist())
    return path


@pytest.mark.parametrize(
    ("engine", "any_client"),
    [("jsonl", "cluster"), ("orc", "cluster"), ("tfrecord", "threads")],
    indirect=["any_client"],
)
def test_hive_folders_are_filtered_and_cast_in_order(engine, tmp_path, any_client, monkeypatch):
    monkeypatch.setattr("nvtab.io.formats.ranges.RANGE_BYTES", 4000)
    for day in (1, 2):
        numbers = range(500 * day, 500 * day + 500)
        write(tmp_path / f"day={day}/a.{engine}", engine, id=numbers, x=[0.5, 1.5] * 250)
    write(tmp_path / f"day=2/b.{engine}", engine, id=pa.array([], "int64"), x=pa.array([], "f8"))
    options = {"columns": ["day", "id"], "filters": [("x", ">", 1)], "dtypes": {"id": "str"}}
    data = nvt.Dataset(tmp_path, part_size=3000, client=any_client, **options)
    assert data.npartitions > 2
    assert values(data) == {"day": [1] * 250 + [2] * 250, "id": list(map(str, range(501, 1500, 2)))}
    assert values(nvt.Dataset(tmp_path, columns=["day"])) == {"day": [1] * 500 + [2] * 500}


@each_format
def test_files_may_differ_as_parquet_files_may(engine, tmp_path):
    write(tmp_path / f"a.{engine}", engine, id=[1], x=[1])
    write(tmp_path / f"b.{engine}", engine, id=[2], x=[0.5], y=["a"])
    with pytest.warns(NvtabWarning, match=f"'y' that .*a.{engine} lacks"):
        found = values(nvt.Dataset(f"{tmp_path}/*.{engine}"))
    assert found == {"id": [1, 2], "x": [1.0, 0.5], "y": [None, "a"]}
    write(tmp_path / f"b.{engine}", engine, id=["b"], x=[1])
    with pytest.raises(DataError, match=rf"'id'(?=.*a\.{engine})(?=.*b\.{engine}).*dtypes="):
        ids(tmp_path)
    assert ids(tmp_path, dtypes={"id": "str"}) == ["1", "b"]


@each_format
@pytest.mark.parametrize("protocol", ["memory", "s3"])
def test_remote_files_are_read(engine, protocol, tmp_path, request):
    options = request.getfixturevalue("s3") if protocol == "s3" else {}
    url = f"{protocol}://data/{uuid.uuid4().hex}"
    with fsspec.open(f"{url}/a.{engine}", "wb", **options) as file:
        file.write(write(tmp_path / "a", engine, id=range(300)).read_bytes())
    assert ids(url, storage_options=options, npartitions=2) == list(range(300))


@each_format
def test_failed_read_is_not_taken_for_a_damaged_file(engine, tmp_path):
    write(tmp_path / f"a.{engine}", engine, id=[7, 8])
    for outcome in failing_at_each_call(lambda: ids(f"plain://{tmp_path}")):
        assert isinstance(outcome, OSError) or outcome == [7, 8]


@each_format
def test_engine_names_the_format_of_any_file(engine, tmp_path, capsys):
    path = write(tmp_path / "in/part-0", engine, id=[1, 2])
    assert ids(path, engine=engine) == [1, 2]
    main(["convert", str(path.parent), str(tmp_path / "out"), "--engine", engine])
    assert ids(tmp_path / "out") == [1, 2]
    with pytest.raises(ArgumentError, match="sep= is no option"):
        nvt.Dataset(path, engine, sep=",")


@pytest.mark.parametrize("name", ["a.parquet", "000000_0", "a.csv", "a.txt"])
def test_json_beside_other_data_is_a_side_file(name, tmp_path):
    put(tmp_path / name, {"id": [1]})
    if name.endswith((".csv", ".txt")):
        (tmp_path / name).write_text("id\n1\n")
    for side in ("schema.json", "_metadata.json", "stats.json"):
        (tmp_path / side).write_text(json.dumps({"id": 9}))
    assert ids(tmp_path) == [1]


@each_format
def test_parquet_is_written_and_read_beside_these_formats(engine, tmp_path):
    write(tmp_path / f"log.{engine}", engine, id=[9])
    (tmp_path / "schema.json").write_text('{"id": 8}')
    numbered(2).to_parquet(tmp_path)
    (tmp_path / "_metadata").unlink()
    assert ids(tmp_path) == [0, 1]
    assert ids(tmp_path, engine=engine) == [9]


def test_json_files_are_data_where_nothing_else_is(tmp_path):
    (tmp_path / "schema.json").write_text('{"id": 9}')
    with pytest.raises(PathNotFoundError, match="no data files"):
        nvt.Dataset(tmp_path)
    put_rows(tmp_path / "a.json", [{"id": 1}])
    assert ids(tmp_path) == [1]
    put_rows(tmp_path / "b.log", [{"id": 2}])
    put_rows(tmp_path / "c", [{"id": 3}])
    assert ids(tmp_path, engine="jsonl") == [1, 2, 3]
    put_rows(tmp_path / "e.ndjson", [{"id": 5}])
    with pytest.warns(NvtabWarning, match=r"a\.json is taken for a side file"):
        assert ids(tmp_path, engine="jsonl") == [2, 3, 5]
    write(tmp_path / "d.orc", "orc", id=[4])
    (tmp_path / "c").unlink()
    with pytest.raises(DataError, match="several formats"):
        nvt.Dataset(tmp_path)


@pytest.mark.parametrize("other", ["b.jsonl.lz4", "b.json.snappy", "b.txt", "0"])
def test_a_file_that_may_hold_rows_is_not_passed_over_beside_json_lines(other, tmp_path):
    put_rows(tmp_path / "a.jsonl", [{"id": 1}])
    (tmp_path / other).write_text("id\n2\n")
    for engine in (None, "jsonl"):
        with pytest.raises(DataError, match=f"/{other}"):
            ids(tmp_path, engine=engine)


def test_first_bytes_tell_json_lines_from_csv(tmp_path):
    put_rows(tmp_path / "rows.txt", [{"id": 1, "b": 2}])
    (tmp_path / "people.txt").write_text("ORCID,id\nx,2\n")
    assert (ids(tmp_path / "rows.txt"), ids(tmp_path / "people.txt")) == ([1], [2])
