"""The benchmarks run, and fail when their contenders disagree."""

import re
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.agreement import check_served
from tests.helpers import ROOT

OURS = np.array([[0.5, 3], [1.5, 4], [2.5, 3], [3.5, 1], [4.5, 2]])
THEIRS = np.array([[0.5, 9], [1.5, 0], [2.5, 9], [3.5, -2], [4.5, -1]])


@pytest.mark.parametrize(
    ("row", "column", "value"), [(0, 0, 0.501), (0, 0, np.nan), (1, 1, 3), (2, 1, 5), (4, 1, 7)]
)
def test_ids_may_be_relabelled_but_no_cell_may_differ(row, column, value):
    check_served("nvtab", OURS, THEIRS, 1)
    wrong = OURS.copy()
    wrong[row, column] = value
    with pytest.raises(SystemExit, match=f"disagree in column {column}"):
        check_served("nvtab", wrong, THEIRS, 1)


def test_the_benchmark_of_starting_reads_what_its_job_prints():
    command = [sys.executable, "-m", "benchmarks.run", "start"]
    printed = subprocess.check_output(command, cwd=ROOT, text=True)
    assert re.findall(r"^\| (\w+)(?: \| [\d.]+){3} \|$", printed, re.M) == ["Empty", "Filled"]
