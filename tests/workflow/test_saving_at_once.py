"""Saves and loads of one folder that overlap."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.workflow.saved import claims, store
from tests.helpers import ROOT, values
from tests.io.faults import contents

NAMES = list("abc")


def fitted(favourite):
    """Each of its tables gives this value the id 3, and its neighbours other ids."""
    data = pa.table({n: [f"{n}{i}" for i in (0, 1, 2, favourite)] for n in NAMES})
    return nvt.Workflow(NAMES >> ops.Categorify()).fit(data)


def winner(folder):
    data = pa.table({name: [f"{name}{i}" for i in range(3)] for name in NAMES})
    ids = values(nvt.Workflow.load(folder).transform(data))
    (favourite,) = {column.index(3) for column in ids.values()}
    return favourite


def keep_saving(folder, favourite, times):
    workflow = fitted(favourite)
    print(flush=True)
    sys.stdin.readline()
    for _ in range(times):
        workflow.save(folder)


@pytest.mark.parametrize(("place", "times"), [("local", 60), ("s3", 5)])
def test_processes_that_save_and_load_at_once_meet_only_whole_workflows(
    place, times, request, tmp_path
):
    folder = "s3://data/race" if place == "s3" and request.getfixturevalue("s3") else str(tmp_path)
    fitted(0).save(folder)
    script = "from tests.workflow.test_saving_at_once import *; keep_saving(%r, %d, %d)"
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": ROOT}
    with (
        subprocess.Popen([sys.executable, "-c", script % (folder, 1, times)], **options) as one,
        subprocess.Popen([sys.executable, "-c", script % (folder, 2, times)], **options) as other,
    ):
        for each in (one, other):
            each.stdout.readline()
        for each in (one, other):
            each.stdin.close()
        while None in (one.poll(), other.poll()):
            winner(folder)
    assert (one.returncode, other.returncode) == (0, 0)
    assert winner(folder) in (1, 2)
    assert len(contents(folder)) == 1 + len(NAMES)


def test_save_that_is_overtaken_keeps_its_tables(tmp_path, monkeypatch):
    real = store.put_file

    def put_file(fs, path, data):
        if path.endswith(".json"):
            monkeypatch.undo()
            fitted(2).save(tmp_path)
        real(fs, path, data)

    monkeypatch.setattr(store, "put_file", put_file)
    fitted(1).save(tmp_path)
    assert (winner(tmp_path), len(contents(str(tmp_path)))) == (1, 1 + len(NAMES))


def test_old_workflow_can_be_saved_again_while_its_tables_are_being_deleted(tmp_path, monkeypatch):
    old, real, is_deleting = fitted(0), claims.storage.remove_file, threading.Event()
    old.save(tmp_path)

    def slowly(fs, path):
        is_deleting.set()
        time.sleep(0.3)
        real(fs, path)

    monkeypatch.setattr(claims.storage, "remove_file", slowly)
    with ThreadPoolExecutor() as pool:
        other = pool.submit(fitted(1).save, tmp_path)
        assert is_deleting.wait(60)
        old.save(tmp_path)
        other.result()
    assert winner(tmp_path) == 0


def test_load_that_a_save_overtakes_gets_the_new_workflow(tmp_path, monkeypatch):
    fitted(0).save(tmp_path)

    def overtaken(self, name):
        monkeypatch.undo()
        fitted(1).save(tmp_path)
        return self.table(name)

    monkeypatch.setattr(store.Store, "table", overtaken)
    assert winner(tmp_path) == 1


def test_what_killed_saves_leave_is_cleared(tmp_path, monkeypatch):
    monkeypatch.setattr(claims, "_CLEANING_SECONDS", 0.3)
    fitted(0).save(tmp_path)
    tables = tmp_path / "_tables"
    (tables / "one.cleaning").touch()
    (tables / "other.claim").write_text("\n".join(os.listdir(tables)))
    os.utime(tables / "other.claim", (1e9, 1e9))
    fitted(1).save(tmp_path)
    assert (winner(tmp_path), len(os.listdir(tables))) == (1, len(NAMES))
