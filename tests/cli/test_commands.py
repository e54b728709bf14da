import datetime as dt
import json
import re
import shlex
import subprocess
import sys
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nvtab as nvt
from nvtab.cli import main
from tests.io.files import names, put


@pytest.fixture
def nvtab(capsys):
    def run(*arguments):
        return main(list(map(str, arguments))), *capsys.readouterr()

    return run


def test_inspect_prints_a_table_or_strict_json(nvtab, tmp_path):
    data = {
        "id": [2**53 + 1, None, 3],
        "x": [0.5, float("inf"), None],
        "day": [dt.date(2024, 1, 2)] * 3,
        "price": [Decimal("1.50")] * 3,
        "at": pa.array([1, 2, 3], pa.timestamp("ns")),
    }
    path = put(tmp_path / "x.parquet", data)
    code, out, _ = nvtab("inspect", path)
    assert code == 0
    assert ["id", "int64", "1", "3", "9007199254740993", "2"] in map(str.split, out.splitlines())
    report = json.loads(nvtab("inspect", path, "--json")[1], parse_constant=pytest.fail)
    maxima = [column["max"] for column in report["columns"]]
    assert maxima == [2**53 + 1, "inf", "2024-01-02", "1.50", "1970-01-01 00:00:00.000000003"]


def test_validate_exits_with_1_when_files_cannot_be_read(nvtab, tmp_path):
    put(tmp_path / "a.parquet", {"id": [1]})
    code, out, _ = nvtab("validate", tmp_path, "--add-metadata", "--json")
    assert (code, json.loads(out)["metadata"]) == (0, "added")
    put(tmp_path / "b.parquet", {"id": ["x"]})
    code, out, _ = nvtab("validate", tmp_path)
    assert code == 1
    assert "b.parquet differs: 'id' is string, not int64" in out


def test_convert_writes_csv_as_parquet_and_needs_overwrite(nvtab, tmp_path):
    (tmp_path / "day_0").write_text("1\tff\n2\t\n")
    options = ["--engine", "csv", "--sep", r"\t", "--names", "n,id", "--dtypes", "id=hex"]
    command = ["convert", tmp_path / "day_0", tmp_path / "out", *options]
    assert nvtab(*command)[:2] == (0, f"Wrote 2 rows to {tmp_path / 'out'}.\n")
    assert pq.read_table(tmp_path / "out").to_pydict() == {"n": [1, 2], "id": [255, None]}
    code, _, error = nvtab(*command)
    assert (code, "--overwrite" in error) == (1, True)
    assert nvtab(*command, "--overwrite")[0] == 0


@pytest.mark.filterwarnings("default::nvtab.errors.NvtabWarning")
def test_warning_is_one_plain_line(nvtab, tmp_path):
    put(tmp_path / "a.parquet", {"id": [1]})
    put(tmp_path / "b.parquet", {"id": [1], "new": [2]})
    code, _, error = nvtab("inspect", tmp_path)
    assert (code, error.startswith("nvtab: warning: "), error.count("\n")) == (0, True, 1)


def test_error_is_one_line_without_a_traceback(tmp_path):
    command = [sys.executable, "-m", "nvtab", "inspect", tmp_path / "nope"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr == f"nvtab: There is no file or folder {tmp_path / 'nope'}.\n"


@pytest.mark.parametrize("rows", [4, 2000])
def test_demo_keeps_data_and_a_workflow_that_agree(rows, nvtab, tmp_path):
    code, out, _ = nvtab("demo", "--rows", rows, "--out", tmp_path)
    assert (code, f"Wrote {rows:,} training rows" in out) == (0, True)
    assert names(tmp_path) == ["raw", "train", "valid", "workflow"]
    again = nvt.Workflow.load(tmp_path / "workflow").transform(nvt.Dataset(tmp_path / "raw/valid"))
    assert again.compute().equals(nvt.Dataset(tmp_path / "valid").compute())
    assert "not empty" in nvtab("demo", "--out", tmp_path)[2]


@pytest.mark.parametrize(
    ("content", "flag"),
    [
        ('id,text\n1,"a \\"b\\" c"\n', "--escapechar"),
        ('id,text\n1,"a" b\n', "--quotechar"),
        ("id,n\n1,2\n2,3\nTotal,5\n", "--skipfooter"),
        ("a,b\nkg,m\n1,2\n3,4\n5,6\n", "--skiprows"),
        ("day,n\n01/02/2024,1\n", "--dtypes"),
        ("1,2\n3,4\n", "--header"),
    ],
)
def test_an_error_names_a_flag_that_mends_it(content, flag, nvtab, tmp_path):
    (tmp_path / "x.csv").write_text(content)
    status, _, error = nvtab("inspect", tmp_path / "x.csv")
    assert status == 1 and not re.search(r"\b(sep|dtypes|header|names|skip\w+|\w+char)=", error)
    value = shlex.split(re.search(rf"{flag} ('[^']*'|\S*[^\s.])", error)[1])
    assert nvtab("inspect", tmp_path / "x.csv", flag, *value)[0] == 0


def test_an_error_leaves_the_users_own_text_as_it_is(nvtab, tmp_path):
    (tmp_path / "sep=1").mkdir()
    (tmp_path / "sep=1/x.csv").write_text("n\nheader=0\n")
    _, _, error = nvtab("inspect", tmp_path / "sep=1/x.csv", "--dtypes", "n=datetime64[us, UTC]")
    assert "/sep=1/x.csv, line 2: 'header=0' in column 'n'" in error and "--date-format" in error
    _, _, error = nvtab("inspect", put(tmp_path / "x.parquet", {"n": [1]}), "--sep", ";")
    assert error == "nvtab: --sep is no option for parquet.\n"
