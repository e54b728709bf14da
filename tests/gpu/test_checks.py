"""The tools that check a real GPU: `nvtab doctor`, `make test-cuda` and its benchmark."""

import inspect
import re

import pytest

from benchmarks import gpu as benchmark
from nvtab import cli, ops
from nvtab.backend.gpu import arrays
from nvtab.cli import doctor_jobs
from tests.gpu import on_a_device


def test_doctor_finds_the_backends_alike(stand_in, capsys):
    assert cli.main(["doctor"]) == 0
    said = capsys.readouterr().out
    assert said.count("the same as on the CPU") == 25 and said.count("but for rounding") == 6
    assert ("only by Datasets that have cpu=False" in said) != stand_in.has_cudf


def by_cupys_atomics(xp, how, totals, groups, values, exactly=arrays._extreme_at):
    if totals.dtype.kind != "f":
        return exactly(xp, how, totals, groups, values)
    known = values == values
    return getattr(xp, f"{how}imum").at(totals, groups[known], values[known])


@pytest.mark.parametrize(
    ("job", "name", "wrong"),
    [
        ("hashes", "hash_words", lambda words: words),
        ("group counts and extremes", "_extreme_at", by_cupys_atomics),
    ],
)
def test_doctor_notices_a_wrong_hash_and_a_rounded_minimum(
    stand_in, job, name, wrong, capsys, monkeypatch
):
    only = {job: doctor_jobs.exact_jobs()[job]}
    monkeypatch.setattr(doctor_jobs, "exact_jobs", lambda: only)
    monkeypatch.setattr(doctor_jobs, "rounded_jobs", dict)
    monkeypatch.setattr(arrays, name, wrong)
    assert cli.main(["doctor"]) == 1
    assert f"{job}: FAILED: AssertionError" in capsys.readouterr().out


def test_doctor_has_a_job_for_each_op_that_computes():
    with_no_job = set(ops.__all__) - set(re.findall(r"ops\.(\w+)", inspect.getsource(doctor_jobs)))
    names_and_tags = {name for name in ops.__all__ if name.startswith(("Add", "TagAs", "Rename"))}
    no_ops = {"ColumnSelector", "Operator", "StatOperator", "Subgraph", "get_embedding_sizes"}
    assert with_no_job == names_and_tags | no_ops | {"DataStats"}


def test_doctor_says_why_no_gpu_is_used(capsys):
    assert cli.main(["doctor"]) == 0
    assert "GPU: none in use, as " in capsys.readouterr().out


def test_the_benchmark_compares_the_backends_rows(stand_in, tmp_path, capsys, monkeypatch):
    benchmark.compare(tmp_path / "right", 300, "hex", 1)
    assert "times the CPU's speed" in capsys.readouterr().out
    monkeypatch.setattr(type(stand_in), "shift", lambda self, rows, *_: rows.astype("int64") + 9)
    benchmark.timed(tmp_path / "right/raw", tmp_path / "wrong", cpu=False)
    with pytest.raises(SystemExit, match="different rows"):
        benchmark.check(tmp_path / "wrong", tmp_path / "right/CPU")


def test_every_part_is_run_and_reported_whatever_the_others_do(tmp_path):
    parts = {
        "slow": (["-c", "import time; time.sleep(60)"], 0.2),
        "wrong": (["-c", "raise ValueError('two')"], 60),
        "right": (["-c", "print(6 * 7)"], 60),
    }
    assert not on_a_device.run(parts, results := tmp_path / "results.txt")
    expected = "slow: OUT OF TIME.*ValueError: two.*wrong: FAILED.*42.*right: passed"
    assert re.search(expected, results.read_text(), re.DOTALL)
    assert on_a_device.run({"right": parts["right"]}, results)
    assert sum(seconds + 5 for _, seconds in on_a_device.PARTS.values()) < 600


def test_without_a_gpu_nothing_passes_for_having_been_skipped(tmp_path):
    with pytest.raises(SystemExit, match="needs a GPU, but"):
        on_a_device.main([str(tmp_path / "results.txt")])
