import copy
import gc
import multiprocessing
import os
import pickle
import subprocess
import sys
import time

import dask
import fsspec
import pyarrow as pa
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.io import scratch, storage
from nvtab.io.scratch import Scratch
from nvtab.loader import Loader
from tests.clusters import wait_for
from tests.helpers import fitted_tables, values
from tests.io.files import numbered

HOLDER = """
import sys
from nvtab.io.scratch import Scratch

held = Scratch(sys.argv[1])
fs, path = held.new_file()
fs.pipe_file(path, b"rows")
print(held.place[1], flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("place", ["local", "s3"])
def test_later_job_clears_a_killed_jobs_files_but_not_a_running_ones(
    place, request, tmp_path, little_memory
):
    url = "s3://data/scratch" if place == "s3" and request.getfixturevalue("s3") else str(tmp_path)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([sys.executable, "-c", HOLDER, url], **pipes) as killed,
        subprocess.Popen([sys.executable, "-c", HOLDER, url], **pipes) as running,
    ):
        folders = [each.stdout.readline().strip() for each in (killed, running)]
        killed.kill()
        killed.wait()
        data = pa.table({"id": range(1000 if place == "s3" else 3)})
        with dask.config.set(temporary_directory=tmp_path):
            nvt.Workflow(["id"] >> ops.Categorify(), scratch=url).fit(
                nvt.Dataset(data, npartitions=1)
            )
        fs = fsspec.url_to_fs(url)[0]
        assert [len(fs.find(folder)) for folder in folders] == [0, 2]


def test_another_hosts_files_are_cleared_once_it_stops_renewing_them(tmp_path, monkeypatch):
    monkeypatch.setattr(scratch, "_RENEWAL_SECONDS", 0.01)
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(scratch, "_this_host", lambda: "f" * 12)
        running = Scratch(tmp_path)
        _, renewed = running.probe()
    silent = tmp_path / f"nvtab-{'e' * 12}-1-{'0' * 32}" / "_nvtab_scratch"
    unrelated = tmp_path / "nvtab-mine" / "_nvtab_scratch"
    for marker in (silent, unrelated):
        marker.parent.mkdir()
        marker.touch()
    for marker in (silent, unrelated, renewed):
        os.utime(marker, (1e9, 1e9))
    wait_for(lambda: time.time() - os.path.getmtime(renewed) < 60)
    Scratch(tmp_path).clear_abandoned()
    assert list(map(os.path.exists, [silent, unrelated, renewed])) == [False, True, True]


def test_fit_spills_to_s3_and_is_saved_there_twice(s3, little_memory):
    data = nvt.Dataset(pa.table({"id": [*range(1000), 999]}), npartitions=2)
    workflow = nvt.Workflow(["id"] >> ops.Categorify(), scratch="s3://data/spills").fit(data)
    (table,) = fitted_tables(workflow)
    assert table.shards[0].path.startswith("data/spills/")
    for _ in range(2):
        workflow.save("s3://data/twice")
    loaded = nvt.Workflow.load("s3://data/twice")
    assert values(loaded.transform(data))["id"] == [*range(4, 1003), 3, 3]
    del workflow, table
    gc.collect()
    assert not fsspec.filesystem("s3").find("data/spills")


def test_remote_files_go_when_they_are_collected_in_storages_own_thread(s3):
    held = [Scratch("s3://data/collected")]
    fs, marker = held[0].probe()
    assert storage.exists(fs, marker)
    fs.loop.call_soon_threadsafe(held.clear)
    wait_for(lambda: not storage.exists(fs, marker), 20)


def loader_over_files():
    return Loader(numbered(50, npartitions=3).shuffle_by_keys("id"), 7, columns="id")


def loaded_ids(loader):
    return sorted(int(each) for features, _ in loader for each in features["id"])


def test_a_loaders_copies_outlive_it_and_leave_no_files(tmp_path):
    with dask.config.set(temporary_directory=tmp_path):
        loader = loader_over_files()
        pickled, deep = pickle.dumps(loader), copy.deepcopy(loader)
        del loader
        gc.collect()
        assert loaded_ids(deep) == list(range(50))
        del deep
        gc.collect()
        assert loaded_ids(pickle.loads(pickled)) == list(range(50))
    gc.collect()
    assert not list(tmp_path.iterdir())


def check_borrowed(loader, folder):
    assert loaded_ids(loader) == list(range(50))
    assert len(list(folder.iterdir())) == 1


def test_a_spawned_process_shares_a_loaders_files_for_as_long_as_it_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_TEMPORARY_DIRECTORY", str(tmp_path))
    with dask.config.set(temporary_directory=tmp_path):
        spawn = multiprocessing.get_context("spawn")
        process = spawn.Process(target=check_borrowed, args=(loader_over_files(), tmp_path))
    process.start()
    gc.collect()
    process.join()
    assert process.exitcode == 0
    del process
    gc.collect()
    assert not list(tmp_path.iterdir())
