"""Whichever call to storage fails, the result is right, or an error that loses nothing."""

import gzip
import io
import os
import zipfile

import fastavro
import fsspec
import pyarrow as pa
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.errors import DataError, NvtabWarning, PathNotFoundError
from nvtab.io import storage
from nvtab.workflow.saved import claims
from tests.helpers import values
from tests.io.faults import contents, failing_at_each_call, faulty_folder, restore
from tests.io.files import ids, numbered, put

OLD = pa.table({"id": [0, 1, 2], "key": [1, 1, 2]})
NEW = pa.table({"id": [10, 11], "key": [2, 3]})

pytestmark = pytest.mark.filterwarnings("ignore:The write to .* is complete")


@pytest.fixture(params=["local", "plain", "s3"])
def folder(request):
    return faulty_folder(request.param, request)


def write(table, folder, **options):
    return nvt.Dataset(table).to_parquet(folder, partition_on="key", **options)


def visible(files):
    return {name: data for name, data in files.items() if not name.startswith("_nvtab_staging")}


@pytest.mark.parametrize("pattern", ["", "/*/*.parquet", "/**/part_*"])
def test_read_gives_every_row_or_the_error(folder, pattern):
    write(OLD, folder)
    for outcome in failing_at_each_call(lambda: ids(folder + pattern)):
        assert isinstance(outcome, OSError) or outcome == [0, 1, 2]


def test_unfinished_folder_is_never_read(folder):
    write(OLD, folder)
    fs, path = fsspec.url_to_fs(folder)
    fs.pipe_file(f"{path}/_nvtab_unfinished", b"")

    def read():
        with pytest.raises(DataError, match="did not finish"):
            ids(f"{folder}/key=1")

    assert list(failing_at_each_call(read))


def _avro():
    schema = {"type": "record", "name": "r", "fields": [{"name": "id", "type": "long"}]}
    fastavro.writer(file := io.BytesIO(), schema, [{"id": 7}, {"id": 8}])
    return file.getvalue()


def _zipped():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("a.csv", "id\n7\n8\n")
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.csv", b"id\n7\n8\n"),
        ("a.csv.gz", gzip.compress(b"id\n7\n8\n")),
        ("a.csv.zip", _zipped()),
        ("a.avro", _avro()),
    ],
    ids=["csv", "gzip", "zip", "avro"],
)
def test_failed_read_is_not_taken_for_a_damaged_file(name, data, tmp_path):
    (tmp_path / name).write_bytes(data)
    for outcome in failing_at_each_call(lambda: ids(f"plain://{tmp_path}")):
        assert isinstance(outcome, OSError) or outcome == [7, 8]


@pytest.mark.parametrize(
    ("folder", "is_overwrite"),
    [("local", False), ("local", True), ("plain", False), ("plain", True), ("s3", True)],
    indirect=["folder"],
)
def test_failed_write_leaves_the_folder_as_it_was(folder, is_overwrite):
    if is_overwrite:
        write(OLD, folder)
    before = contents(folder)
    for outcome in failing_at_each_call(lambda: write(NEW, folder, overwrite=is_overwrite)):
        notes = "".join(getattr(outcome, "__notes__", ()))
        if isinstance(outcome, OSError) and "The write itself is complete" not in notes:
            assert visible(contents(folder)) == before
        else:
            assert ids(folder) == [10, 11]
        restore(folder, before)


@pytest.mark.parametrize("folder", ["local", "plain"], indirect=True)
def test_storage_that_stays_down_loses_no_file_and_shows_no_mix(folder):
    write(OLD, folder)
    before, states = contents(folder), set()
    for _ in failing_at_each_call(lambda: write(NEW, folder, overwrite=True), lasts=True):
        after = contents(folder)
        if "_nvtab_unfinished" in after:
            assert set(before.values()) <= set(after.values())
            assert ids(write(NEW, folder)) == [10, 11]
            states.add("unfinished")
        else:
            states.add("old" if visible(after) == before else str(ids(folder)))
        restore(folder, before)
    assert states == {"old", "unfinished", "[10, 11]"}


def encoder(cells):
    data = pa.table({"a": list(cells), "b": list(cells.upper())})
    return nvt.Workflow(["a", "b"] >> ops.Categorify()).fit(data)


def loaded_ids(folder):
    return values(nvt.Workflow.load(folder).transform(pa.table({"a": ["x"], "b": ["X"]})))


def test_failed_save_leaves_the_old_workflow(folder, monkeypatch):
    monkeypatch.setattr(claims, "_CLEANING_SECONDS", 0.2)
    encoder("xxy").save(folder)
    before, new = contents(folder), encoder("xyy")
    for outcome in failing_at_each_call(lambda: new.save(folder)):
        notes = "".join(getattr(outcome, "__notes__", ()))
        expected = 3 if outcome and "workflow.json is in place" not in notes else 4
        assert loaded_ids(folder) == {"a": [expected], "b": [expected]}
        restore(folder, before)


def test_failed_load_is_not_taken_for_damage(folder):
    encoder("xxy").save(folder)
    for outcome in failing_at_each_call(lambda: loaded_ids(folder)):
        assert isinstance(outcome, OSError) or outcome == {"a": [3], "b": [3]}


@pytest.mark.parametrize("pattern", ["", "/*/*.parquet", "/**/*.parquet"])
def test_folder_that_may_not_be_listed_is_an_error(pattern, tmp_path, monkeypatch):
    for name in ("a", "b", ".trash", "lost+found"):
        put(tmp_path / name / "part.parquet", {"id": [1]})
    real, closed = os.scandir, [".trash", "lost+found"]

    def scandir(path):  # permissions would not stop root
        if os.path.basename(path) in closed:
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    assert ids(f"{tmp_path}{pattern}") == [1, 1]
    closed.append("b")
    with pytest.raises(PermissionError, match="/b"):
        ids(f"{tmp_path}{pattern}")


@pytest.mark.parametrize("given", [["a"], ["a", "b"], ["."]])
def test_part_that_the_summary_lists_is_missed_by_name(given, tmp_path):
    for name in "ab":
        numbered(4).to_parquet(tmp_path / name, output_files=2)
    (tmp_path / "a/part_00001.parquet").unlink()
    with pytest.warns(NvtabWarning, match="a/part_00001.parquet, which is gone"):
        assert ids([tmp_path / name for name in given])[:2] == [0, 1]
    assert ids(tmp_path / "a/*0.parquet") == [0, 1]
    assert nvt.Dataset(tmp_path / "a").validate_dataset(add_metadata=True).metadata == "added"
    assert ids(tmp_path / "a") == [0, 1]


@pytest.mark.parametrize("action", ["write", "save", "scratch"])
def test_mistyped_bucket_is_not_created(action, s3, little_memory):
    data = nvt.Dataset(pa.table({"id": range(20_000)}))
    workflow = nvt.Workflow(["id"] >> ops.Categorify(), scratch="s3://dtaa/scratch")
    with pytest.raises(PathNotFoundError, match="no bucket s3://dtaa"):
        {
            "write": lambda: data.to_parquet("s3://dtaa/out"),
            "save": lambda: workflow.save("s3://dtaa/out"),
            "scratch": lambda: workflow.fit(data),
        }[action]()
    assert fsspec.filesystem("s3").ls("", refresh=True) == ["data"]


class PowerCut:
    """Follows what is on disk for certain, and checks the order in which things get there."""

    def __init__(self, monkeypatch):
        self.synced, self.unsynced_names, self.log = set(), set(), []
        self._real = os.fsync, os.replace
        monkeypatch.setattr(os, "fsync", self._fsync)
        monkeypatch.setattr(os, "replace", self._replace)

    def _fsync(self, descriptor):
        self._real[0](descriptor)
        self.synced.add(node := os.fstat(descriptor).st_ino)
        self.unsynced_names -= {each for each in set(self.unsynced_names) if each[0] == node}

    def _replace(self, source, destination):
        self._real[1](source, destination)
        if "_nvtab_staging" not in destination:
            waiting = {name for _, name in self.unsynced_names}
            name = os.path.basename(destination)
            self.log.append((name, os.stat(destination).st_ino in self.synced, waiting))
            self.unsynced_names.add((os.stat(os.path.dirname(destination)).st_ino, name))


def test_written_files_are_on_disk_before_they_replace_the_old(tmp_path, monkeypatch):
    write(OLD, tmp_path)
    disk = PowerCut(monkeypatch)
    write(NEW, tmp_path, overwrite=True)
    marker, *files = disk.log
    assert (marker[0], len(files)) == ("_nvtab_unfinished", 3)
    assert all(is_synced and marker[0] not in waiting for _, is_synced, waiting in files)
    assert not disk.unsynced_names


def test_saved_tables_are_on_disk_before_the_document_names_them(tmp_path, monkeypatch):
    workflow, disk = encoder("xxy"), PowerCut(monkeypatch)
    workflow.save(tmp_path / "new" / "workflow")
    assert all(is_synced for _, is_synced, _ in disk.log)
    assert (len(disk.log), disk.log[-1]) == (3, ("workflow.json", True, set()))
    assert not disk.unsynced_names
    assert {os.stat(path).st_ino for path in (tmp_path, tmp_path / "new")} <= disk.synced


def test_folder_marked_by_an_empty_object_is_a_folder(s3):
    numbered(3).to_parquet("s3://data/marks/marked")
    fs, path = storage.locate("s3://data/marks/marked", None)
    fs.pipe_file(path, b"")
    assert ids("s3://data/marks/marked") == [0, 1, 2]
    for pattern in ("m*d", "m*d/*.parquet", "**/*.parquet"):
        assert ids(f"s3://data/marks/{pattern}") == [0, 1, 2]
