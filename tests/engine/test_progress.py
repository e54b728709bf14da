import os
import pty
import subprocess
import sys

import pytest

JOB = """
import sys, time
import pandas as pd
import nvtab as nvt
from nvtab.engine.executors import progress

if __name__ == "__main__":
    progress.QUIET_SECONDS, client = 0.2, None
    if sys.argv[1] == "cluster":
        from distributed import Client
        client = Client(host="127.0.0.1", n_workers=1, dashboard_address="127.0.0.1:0")
    slow = nvt.ops.LambdaOp(lambda column: time.sleep(0.4) or column, dtype="int64")
    data = nvt.Dataset(pd.DataFrame({"a": range(6)}), npartitions=6)
    print(len(nvt.Workflow(["a"] >> slow, client).transform(data).compute()))
"""


@pytest.mark.parametrize("where", ["threads", "cluster"])
def test_a_terminal_shows_a_bar_on_long_work(where):
    import termios

    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    subprocess.run([sys.executable, "-c", JOB, where], stderr=theirs, check=True)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours), os.close(theirs)
    assert "Computing: 100%" in shown


def test_nothing_is_shown_without_a_terminal():
    done = subprocess.run([sys.executable, "-c", JOB, "threads"], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("6\n", "")


def test_a_short_job_in_a_notebook_prints_nothing(tmp_path, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    for variable in ("JUPYTER_DATA_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(variable, str(tmp_path / variable))
    cell = nbformat.v4.new_code_cell(
        "import nvtab as nvt, pyarrow as pa\n"
        "nvt.engine.executors.progress.QUIET_SECONDS = 100\n"
        "len(nvt.Dataset(pa.table({'a': range(6)}), npartitions=3).compute())"
    )
    nbclient.NotebookClient(nbformat.v4.new_notebook(cells=[cell])).execute(cwd=tmp_path)
    assert [output.get("data", output) for output in cell.outputs] == [{"text/plain": "6"}]
