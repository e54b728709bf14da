import errno
import itertools
import os
import subprocess
import sys

import dask
import numpy as np
import pyarrow as pa
import pytest
from fsspec import register_implementation
from fsspec.implementations.local import LocalFileSystem

import nvtab as nvt
from nvtab.errors import DataError, PathNotFoundError
from nvtab.io.staging import Staging
from nvtab.io.writer import PartitionWriter
from tests.helpers import ROOT
from tests.io.files import ids, names, numbered, pyarrow_ids

OLD, NEW = list(range(6)), [100, 101, 102, 103]


def state_of(source):
    try:
        found = ids(source)
    except PathNotFoundError:
        return "nothing"
    except DataError as error:
        assert "Run that write again" in str(error)
        return "refused"
    assert found in (OLD, NEW)
    return "old" if found == OLD else "new"


def assert_rerun_succeeds(folder, overwrite=True):
    assert ids(numbered(100, 104).to_parquet(folder, overwrite=overwrite)) == NEW
    assert [p.name for p in sorted(folder.rglob("*")) if p.is_file()] == [
        "_metadata",
        "part_00000.parquet",
    ]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
@pytest.mark.parametrize(("before", "keys"), [("old", []), ("nothing", ["key"])])
def test_write_killed_at_any_step_leaves_old_data_new_data_or_an_error(before, keys, tmp_path):
    old, copies = tmp_path / "old", tmp_path / "copies"
    old.mkdir()
    if before == "old":
        numbered(6).to_parquet(old, output_files=3)
    program = ROOT / "tests/io/dying_write.py"
    subprocess.run([sys.executable, "-P", program, old, copies, *keys], check=True, timeout=120)
    folders = sorted(copies.iterdir(), key=lambda path: int(path.name))
    states = list(map(state_of, folders))
    assert [state for state, _ in itertools.groupby(states)] == [before, "refused", "new"]
    for folder, state in zip(folders, states, strict=True):
        assert state_of(folder / "**/*.parquet") == state
        if state != "refused":  # nor do other tools find staged rows
            assert pyarrow_ids(folder) == {"old": OLD, "new": NEW, "nothing": []}[state]
        assert_rerun_succeeds(folder, overwrite=state in ("old", "new"))


class SmallDisk(LocalFileSystem):
    """`small://` is the local disk, with room for `free` more bytes."""

    protocol = "small"
    free = 0

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("small://"))

    def _open(self, path, mode="rb", **options):
        file = super()._open(path, mode, **options)

        def write(data):
            SmallDisk.free -= len(data)
            if SmallDisk.free < 0:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return file.f.write(data)

        file.write = write
        return file


register_implementation("small", SmallDisk, clobber=True)


def test_full_disk_leaves_the_old_data_and_no_litter(tmp_path):
    source = numbered(100, 104, npartitions=2)
    SmallDisk.free = 10**6
    source.to_parquet(f"small://{tmp_path}/trial")
    needed, target = 10**6 - SmallDisk.free, tmp_path / "out"
    numbered(6).to_parquet(target, output_files=3)
    before = names(target)
    for free in [*range(0, needed, 150), needed - 1]:
        SmallDisk.free = free
        with pytest.raises(OSError, match="No space left"):
            source.to_parquet(f"small://{target}", overwrite=True)
        assert (state_of(target), names(target)) == ("old", before)
    assert_rerun_succeeds(target)


@pytest.mark.parametrize("spills", [False, True])
def test_file_size_limit_leaves_the_old_data(spills, tmp_path, monkeypatch):
    resource = pytest.importorskip("resource")
    if spills:
        monkeypatch.setattr("nvtab.engine.shuffle.in_process._IN_MEMORY_SHARE", 2**62)
    source = nvt.Dataset(pa.table({"x": np.random.default_rng(0).random(600_000)}), npartitions=2)
    target, limits = tmp_path / "out", resource.getrlimit(resource.RLIMIT_FSIZE)
    numbered(6, npartitions=2).to_parquet(tmp_path / "warm", shuffle="full")
    numbered(6).to_parquet(target)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, limits[1]))
    try:
        with dask.config.set(temporary_directory=tmp_path), pytest.raises(OSError, match="large"):
            source.to_parquet(target, shuffle="full", overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (state_of(target), names(tmp_path)) == ("old", ["out", "warm"])
    assert_rerun_succeeds(target)


@pytest.mark.parametrize("shuffle", [None, *nvt.io.Shuffle])
def test_task_retried_after_closing_its_file_writes_each_row_once(shuffle, client, tmp_path):
    """The worker's result is lost to a failure, and the scheduler runs the task again."""
    marks, target = tmp_path / "marks", tmp_path / "out"
    marks.mkdir()

    def fail_once():
        real = PartitionWriter._write

        def write(self, batches, name):
            written = real(self, batches, name)
            if not (marks / name).exists():
                (marks / name).touch()
                raise ConnectionError("after closing")
            return written

        write.real, PartitionWriter._write = real, write

    class Retrying:
        def __getattr__(self, name):
            return getattr(client, name)

        def get(self, *arguments, **options):
            return client.get(*arguments, **options, retries=2)

    client.run(fail_once)
    try:
        source = numbered(80, npartitions=8, client=Retrying())
        source.to_parquet(target, shuffle=shuffle, output_files=2)
    finally:
        client.run(lambda: setattr(PartitionWriter, "_write", PartitionWriter._write.real))
    assert names(marks) == ["part_00000", "part_00001"]
    assert sorted(pyarrow_ids(target)) == sorted(ids(target)) == list(range(80))


def test_write_overtaken_by_another_leaves_the_other_whole(tmp_path, monkeypatch):
    def overtaken(staging, *files):
        monkeypatch.undo()
        numbered(100, 104).to_parquet(tmp_path)
        staging.publish(*files)

    monkeypatch.setattr(Staging, "publish", overtaken)
    with pytest.raises(DataError, match="no other write"):
        numbered(6).to_parquet(tmp_path, overwrite=True)
    assert state_of(tmp_path) == "new"
