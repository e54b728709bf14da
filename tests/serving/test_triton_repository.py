"""The repository's files. tests/integrations has them served by a real Triton."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.cli import main
from nvtab.export import graph
from tests.helpers import table


@pytest.fixture
def export(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(ids, *flags):
        nvt.Workflow(["id"] >> ops.Categorify()).fit(table(id=ids)).save("ids")
        return main(["export", "ids", "--triton", "repo", *flags]), capsys.readouterr().err

    return run


def files():
    paths = Path("repo").rglob("*")
    return {str(path): path.is_file() and path.read_bytes() for path in paths}


def served(version, ids, output="id__out"):
    model = runpy.run_path(str(Path(f"repo/ids/{version}/model.py").resolve()))
    model = model["TritonPythonModel"]()
    model.initialize({})
    return model.run({"id": np.array(ids)})[output].tolist()


def test_an_export_is_the_next_version_and_keeps_all_else(export):
    assert export([5])[0] == export(["x"], "--name", "other")[0] == 0
    config = Path("repo/ids/config.pbtxt")
    config.write_text(config.read_text() + "instance_group { count: 2 }\n")
    Path("repo/ids/1").rename("repo/ids/9")
    before = files()
    assert export([7, 7, 5])[0] == 0
    assert before.items() < files().items()
    assert (served(9, [5, 7]), served(10, [5, 7])) == ([3, 2], [4, 3])


def test_large_tables_move_with_their_version(export, monkeypatch):
    monkeypatch.setattr(graph, "MOST_BYTES_IN_ONE_FILE", 0)
    join = ops.JoinExternal(table(id=np.arange(2000), x=np.arange(2000) * 2), "id")
    nvt.Workflow(["id"] >> join).fit(table(id=[1])).save("joined")
    assert main(["export", "joined", "--triton", "repo", "--name", "ids"]) == 0
    assert len(list(Path("repo/ids/1").glob("*.data"))) == 1
    assert served(1, [1999], "x") == [3998]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--name", "theirs"], "other than a model that nvtab exported"),
        (["--name", "../outside"], "cannot name a model"),
        (["--name", ".."], "cannot name a model"),
        (["--triton", "memory://repo"], "Export to a local folder"),
    ],
)
def test_a_refusal_changes_nothing(export, flags, message):
    Path("repo/theirs/1").mkdir(parents=True)
    Path("repo/theirs/config.pbtxt").write_text('backend: "onnxruntime"')
    before = files()
    code, said = export([5], *flags)
    assert code == 1 and message in said and files() == before


@pytest.mark.parametrize("is_first", [True, False])
def test_an_export_that_fails_at_its_last_step_leaves_nothing(export, monkeypatch, is_first):
    def full(*paths):
        raise OSError("No space left")

    if not is_first:
        export([5])
    before = files()
    monkeypatch.setattr(Path, "rename", full)
    assert export(["text"]) == (1, "nvtab: No space left\n")
    assert files() == before and Path("repo").exists() != is_first


def test_of_two_exports_at_once_each_gets_a_version(export, monkeypatch):
    rename = Path.rename

    def overtaken(draft, target):
        monkeypatch.setattr(Path, "rename", rename)
        export([7])
        return rename(draft, target)

    monkeypatch.setattr(Path, "rename", overtaken)
    assert export([5])[0] == 0
    assert (served(1, [5, 7]), served(2, [5, 7])) == ([2, 3], [3, 2])
    assert Path("repo/ids/config.pbtxt").exists()
