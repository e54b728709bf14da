"""Delta Lake and Iceberg tables, as deltalake and pyiceberg write them."""

import datetime as dt
import json
import shutil
import sys
import uuid

import dask
import deltalake
import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.types import LongType, StringType

import nvtab as nvt
from nvtab import ops
from nvtab.errors import (
    ArgumentError,
    ColumnError,
    DataError,
    MissingExtraError,
    OutputExistsError,
    PathNotFoundError,
)
from tests.helpers import table, values
from tests.io.files import ids, numbered, put

AWKWARD = table(
    id=range(4),
    city=["a b/c", "100%25", None, "Łódź=1"],
    day=[dt.date(2024, 1, 1 + n % 2) for n in range(4)],
    at=pa.array([dt.datetime(2024, 1, 1, n, tzinfo=dt.UTC) for n in range(4)]),
    zip=["01", "10", "10", "11"],
    tags=[[1], [], None, [2, 3]],
)


@pytest.fixture
def delta(tmp_path):
    deltalake.write_deltalake(tmp_path / "t", table(id=[1, 2, 3]))
    deltalake.write_deltalake(tmp_path / "t", table(id=[4, 5]), mode="overwrite")
    return tmp_path / "t"


@pytest.fixture
def catalog(tmp_path):
    found = SqlCatalog("c", uri=f"sqlite:///{tmp_path}/c.db", warehouse=tmp_path.as_uri())
    found.create_namespace("n")
    yield found
    found.close()


@pytest.fixture
def iceberg(catalog):
    made = catalog.create_table("n.t", table(id=[1]).schema)
    made.append(table(id=[1, 2, 3]))
    made.overwrite(table(id=[4, 5]))
    return made


@pytest.fixture(params=["Delta Lake", "Iceberg"])
def overwritten(request, tmp_path):
    """The folder of a table that held 1, 2, 3 and holds 4, 5; its first version; its format."""
    if request.param == "Iceberg":
        first = request.getfixturevalue("iceberg").snapshots()[0].snapshot_id
        return tmp_path / "n/t", first, request.param
    return request.getfixturevalue("delta"), 0, request.param


def by_id(data):
    return pa.table(values(data)).sort_by("id").to_pydict()


def commit(folder, *actions):
    number = len(list((folder / "_delta_log").glob("*.json")))
    (folder / "_delta_log").mkdir(exist_ok=True)
    (folder / f"_delta_log/{number:020}.json").write_text("\n".join(map(json.dumps, actions)))


def protocol(*features):
    versions = {"minReaderVersion": 3, "minWriterVersion": 7}
    return {"protocol": {**versions, "readerFeatures": features, "writerFeatures": features}}


def added(path, **more):
    known = {"path": path.name, "size": path.stat().st_size, "modificationTime": 1}
    return {"add": {**known, "partitionValues": {}, "dataChange": True, **more}}


def test_a_table_gives_its_rows_at_each_version(overwritten, any_client):
    folder, first, _ = overwritten
    assert ids(folder, client=any_client) == ids([str(folder)], engine="parquet") == [4, 5]
    assert ids(folder, version=first) == [1, 2, 3]
    joined = nvt.Workflow(["id"] >> ops.JoinExternal(folder, "id", "inner"))
    assert joined.fit_transform(table(id=[1, 4]))["id"].to_pylist() == [4]
    with pytest.raises(ArgumentError, match="no (version|snapshot) 9"):
        nvt.Dataset(folder, version=9)


def test_the_libraries_own_objects_are_tables(delta, iceberg):
    assert ids(deltalake.DeltaTable(delta, version=0)) == [1, 2, 3]
    assert ids(iceberg) == ids(iceberg.metadata_location) == [4, 5]
    iceberg.manage_snapshots().create_tag(iceberg.snapshots()[0].snapshot_id, "old").commit()
    assert ids(iceberg.location(), version="old") == [1, 2, 3]


def test_a_tables_files_are_loose_only_if_listed(overwritten):
    folder, _, name = overwritten
    files = list(folder.rglob("*.parquet"))
    assert sorted(ids(files)) == [1, 2, 3, 4, 5]
    inner = [] if files[0].parent == folder else [files[0].parent]
    for source in (folder.parent, f"{folder}/**/*.parquet", f"{files[0].parent}/*", *inner):
        with pytest.raises(DataError, match=f"format of {name}.*list each one"):
            nvt.Dataset(source)
    with pytest.raises(ArgumentError, match="version= is for a Delta"):
        nvt.Dataset(files, version=0)


def test_a_table_is_never_written_into(overwritten):
    folder, _, name = overwritten
    for target in (folder, folder / "day=1"):
        with pytest.raises(OutputExistsError, match=name):
            numbered(3).to_parquet(target, overwrite=True)
    with pytest.raises(ArgumentError, match="Only parquet files"):
        nvt.Dataset(folder).validate_dataset(add_metadata=True)
    assert ids(folder) == [4, 5]


def test_a_missing_extra_or_file_is_named(overwritten, monkeypatch):
    folder, first, name = overwritten
    next(path for path in folder.rglob("*.parquet") if ids(path) == [1, 2, 3]).unlink()
    with pytest.raises(PathNotFoundError, match="vacuumed or expired"):
        nvt.Dataset(folder, version=first)
    for module in [name for name in sys.modules if name.startswith(("deltalake", "pyiceberg"))]:
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingExtraError, match=f"{name} table.*extra '(delta|iceberg)'"):
        nvt.Dataset(folder)


def test_a_damaged_log_is_named(overwritten):
    folder, _, name = overwritten
    max(folder.rglob("*.json")).write_text("{ cut")
    with pytest.raises(DataError, match=f"{name} table .* cannot be read"):
        nvt.Dataset(folder)


@pytest.mark.parametrize(
    ("mark", "name"),
    [
        (".hoodie/hoodie.properties", "Hudi"),
        ("snapshot/snapshot-1", "Paimon"),
        ("_spark_metadata/0", "Spark streaming"),
        ("delete_delta_0000002_0000002_0000/bucket_00000", "Hive ACID"),
        (f"ducklake-{uuid.UUID(int=1)}.parquet", "DuckLake"),
    ],
)
def test_other_table_formats_are_refused_by_name(mark, name, tmp_path):
    path = put(tmp_path / "t/day=1/a.parquet", {"id": [1]})
    put(tmp_path / "t" / mark, {"id": [2]})
    for source in (tmp_path, tmp_path / "t", path.parent):
        with pytest.raises(DataError, match=f"format of {name}.*cannot read that format"):
            nvt.Dataset(source)
    assert ids([path]) == [1]


@pytest.mark.parametrize("keys", [["city"], ["day", "zip"], ["at"]])
def test_delta_partition_values_come_from_the_log(keys, tmp_path):
    deltalake.write_deltalake(tmp_path / "a b", AWKWARD, partition_by=keys)
    assert by_id(nvt.Dataset(tmp_path / "a b")) == AWKWARD.to_pydict()
    assert ids(tmp_path / "a b", filters=[("day", ">", "2024-01-01"), ("zip", "=", "10")]) == [1]


def test_a_tables_partition_column_keeps_its_declared_type_whatever_the_fit_had(tmp_path):
    deltalake.write_deltalake(tmp_path, pa.table({"k": [9, 10], "v": [1, 2]}), partition_by=["k"])
    workflow = nvt.Workflow(["k"] >> ops.Categorify()).fit(pa.table({"k": ["09", "10"]}))
    with pytest.raises(ColumnError, match=r"'k' was text .* but is numbers"):
        workflow.transform(nvt.Dataset(tmp_path)).compute()


def test_delta_follows_appends_deletes_new_columns_and_checkpoints(delta):
    deltalake.write_deltalake(delta, table(id=[6], w=["x"]), mode="append", schema_mode="merge")
    assert values(nvt.Dataset(delta)) == {"id": [4, 5, 6], "w": [None, None, "x"]}
    deltalake.DeltaTable(delta).delete("id = 4")
    deltalake.DeltaTable(delta).create_checkpoint()
    assert by_id(nvt.Dataset(delta)) == {"id": [5, 6], "w": [None, "x"]}
    deltalake.DeltaTable(delta).delete()
    assert values(nvt.Dataset(delta)) == {"id": [], "w": []}


def test_delta_on_s3_needs_only_fsspecs_options(delta, s3):
    fsspec.filesystem("s3", **s3).put(str(delta), "data/delta", recursive=True)
    assert ids("s3://data/delta", storage_options=s3) == [4, 5]
    assert ids("s3://data/delta", storage_options=s3, version=0) == [1, 2, 3]


def test_a_remote_delta_log_is_copied_to_dasks_temporary_directory(delta, tmp_path, monkeypatch):
    fsspec.filesystem("memory").put(str(delta), "/copied-log", recursive=True)
    monkeypatch.setattr("tempfile.tempdir", str(delta / "_delta_log" / f"{0:020}.json"))  # unusable
    with dask.config.set(temporary_directory=tmp_path / "temporary"):
        assert ids("memory://copied-log") == [4, 5]
    assert not list((tmp_path / "temporary").iterdir())


@pytest.mark.parametrize("mode", ["name", "id"])
def test_delta_columns_are_found_through_their_mapping(mode, tmp_path):
    def field(name, number):
        mapped = {"id": number, "physicalName": f"col-{number}"}
        metadata = {f"delta.columnMapping.{key}": value for key, value in mapped.items()}
        return {"name": name, "type": "long", "nullable": True, "metadata": metadata}

    stored = pa.schema([pa.field("col-1", pa.int64(), metadata={"PARQUET:field_id": "1"})])
    path = put(tmp_path / "a.parquet", pa.table([[1, 2]], schema=stored))
    description = {
        "id": str(uuid.UUID(int=1)),
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": [field("id", 1), field("k", 2)]}),
        "partitionColumns": ["k"],
        "configuration": {"delta.columnMapping.mode": mode, "delta.columnMapping.maxColumnId": "2"},
    }
    add = added(path, partitionValues={"col-2": "7"})
    commit(tmp_path, protocol("columnMapping"), {"metaData": description}, add)
    assert values(nvt.Dataset(tmp_path, filters=[("id", ">", 1)])) == {"id": [2], "k": [7]}


def test_delta_features_that_change_the_rows_are_refused_by_name(delta, tmp_path):
    commit(delta, protocol("deletionVectors"))
    assert ids(delta) == [4, 5]
    other = shutil.copytree(delta, tmp_path / "other")
    vector = {"storageType": "u", "pathOrInlineDv": "ab^-aqEH.-t@S}K{vb[*k^", "offset": 1}
    vector |= {"sizeInBytes": 36, "cardinality": 1}
    commit(delta, added(put(delta / "b.parquet", {"id": [6, 7]}), deletionVector=vector))
    with pytest.raises(DataError, match="uses deletion vectors"):
        nvt.Dataset(delta)
    commit(other, protocol("secretSauce"))
    with pytest.raises(DataError, match="secretSauce"):
        nvt.Dataset(other)


def test_iceberg_partitions_and_types_read_as_pyiceberg_reads_them(catalog):
    keys = pa.array([uuid.UUID(int=n).bytes for n in range(4)], pa.uuid())
    rows = AWKWARD.append_column("key", keys)
    made = catalog.create_table("n.p", rows.schema)
    assert nvt.Dataset(made).num_rows == 0
    with made.update_spec() as spec:
        spec.add_identity("city").add_identity("day").add_field("at", "hour")
    made.append(rows)
    made.delete("id = 1")
    expected = made.scan().to_arrow().sort_by("id").to_pydict()
    assert by_id(nvt.Dataset(made.location())) == expected and expected["id"] == [0, 2, 3]


def test_iceberg_columns_are_found_by_id_and_rows_come_oldest_first(catalog):
    first = table(id=pa.array([1], pa.int32()), a=["a"], b=["b"], gone=["old"])
    made = catalog.create_table("n.e", first.schema)
    made.append(first)
    with made.update_schema() as change:
        change.rename_column("a", "x").delete_column("gone").update_column("id", LongType())
    with made.update_schema() as change:
        change.rename_column("b", "a").add_column("gone", StringType())
    made.append(table(id=[2**40], x=["x"], a=["z"], gone=["new"]))
    expected = {"id": [1, 2**40], "x": ["a", "x"], "a": ["b", "z"], "gone": [None, "new"]}
    assert values(nvt.Dataset(made)) == expected
    assert ids(made, filters=[("a", "==", "b")]) == [1]
    assert values(nvt.Dataset(made, version=made.snapshots()[0].snapshot_id)) == first.to_pydict()


def test_iceberg_files_with_no_ids_are_found_by_their_mapped_names(catalog, tmp_path):
    made = catalog.create_table("n.m", table(old=[1]).schema)
    made.add_files([put(tmp_path / "elsewhere/a.parquet", {"old": [1, 2]}).as_uri()])
    with made.update_schema() as change:
        change.rename_column("old", "id")
    assert ids(made) == [1, 2]


def test_iceberg_features_that_nvtab_lacks_are_refused_by_name(catalog, iceberg, tmp_path):
    rows = table(id=[1], s=[{"a": 1}])
    nested = catalog.create_table("n.s", rows.schema)
    nested.append(rows)
    assert values(nvt.Dataset(nested)) == rows.to_pydict()
    with nested.update_schema() as change:
        change.rename_column("s.a", "b")
    with pytest.raises(DataError, match="'s' of .* renamed fields within a struct"):
        nvt.Dataset(nested).compute()
    assert ids(nested, columns="id") == [1]

    def append(made, content, form):
        path = put(tmp_path / f"{form.name}.bin", {"file_path": ["x"], "pos": [0]})
        file = DataFile.from_args(
            content=content,
            file_path=path.as_uri(),
            file_format=form,
            partition=(),
            record_count=pq.read_metadata(path).num_rows,
            file_size_in_bytes=path.stat().st_size,
            spec_id=0,
        )
        file.spec_id = 0
        with made.transaction() as change, change.update_snapshot().fast_append() as snapshot:
            snapshot.append_data_file(file)

    append(iceberg, DataFileContent.POSITION_DELETES, FileFormat.PARQUET)
    with pytest.raises(DataError, match="uses delete files"):
        nvt.Dataset(iceberg)
    append(nested, DataFileContent.DATA, FileFormat.ORC)
    with pytest.raises(DataError, match="uses ORC files"):
        nvt.Dataset(nested)


def test_an_iceberg_folder_with_two_histories_is_not_guessed_at(catalog, iceberg):
    catalog.drop_table("n.t")
    again = catalog.create_table("n.t", table(id=[1]).schema)
    again.append(table(id=[9]))
    with pytest.raises(DataError, match="several may be the current one"):
        nvt.Dataset(again.location())
    assert ids(again.metadata_location) == [9]


def test_folders_are_told_from_tables_by_more_than_a_name(delta, tmp_path):
    for name in ("delta_20240101_20240102", "base_20240101", "_versions"):
        put(tmp_path / f"plain/{name}/a.parquet", {"id": [1]})
    assert ids(tmp_path / "plain") == [1, 1]
    put(tmp_path / "lance/data/a.lance", {"id": [1]})
    with pytest.raises(DataError, match="format of Lance"):
        nvt.Dataset(tmp_path / "lance")
    (tmp_path / "link").symlink_to(put(delta / "k=1/a.parquet", {"id": [1]}).parent)
    for folder in (tmp_path / "link", put(delta / "Xq/a.parquet", {"id": [1]}).parent):
        with pytest.raises(DataError, match="format of Delta Lake"):
            nvt.Dataset(folder)
