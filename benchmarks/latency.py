"""How long one row takes, and how long nvtab takes to start."""

import os
import shutil
import statistics
from pathlib import Path
from unittest import mock

from benchmarks.harness import run_script

_FITTED_ROWS = 100_000


def serving(source: Path, rows: int, outputs: Path, rounds: int) -> None:
    saved, few, many = outputs / "served", min(_FITTED_ROWS, rows // 4), rows // 2
    contenders = {
        f"nvtab, fitted on {few:,} rows": ["nvtab", source, few, saved],
        f"scikit-learn, fitted on {few:,} rows": ["sklearn", source, few],
        f"nvtab, fitted on {many:,} rows": ["nvtab", source, many],
    }
    runs, starts = {name: [] for name in contenders}, []
    for _ in range(rounds):
        shutil.rmtree(saved, ignore_errors=True)
        for name, arguments in contenders.items():
            runs[name].append(list(map(float, run_script("serve_row.py", *arguments)[0])))
        starts.append(run_script("serve_row.py", "first", saved)[1])
    print("\nOne row\n\n| | Median, ms | Each run | 99th percentile, ms |\n|---|---|---|---|")
    medians = []
    for name, measured in runs.items():
        usual, slow = zip(*measured, strict=True)
        medians.append(statistics.median(usual))
        each = ", ".join(f"{value:.2f}" for value in usual)
        print(f"| {name} | {medians[-1]:.2f} | {each} | {statistics.median(slow):.2f} |")
    print(f"\nnvtab is {medians[1] / medians[0]:.1f} times as fast as scikit-learn.")
    print(f"A process that serves one row takes {statistics.median(starts):.1f} s.", flush=True)


def with_state(source: Path, rounds: int) -> None:
    runs = [list(map(float, run_script("serve_state.py", source)[0])) for _ in range(rounds)]
    keys, nbytes, *medians = map(statistics.median, zip(*runs, strict=True))
    names = ("No ops of the past", "An empty state", f"A state of {keys:,.0f} keys", "An update")
    print("\nOne record\n\n| | Median, ms |\n|---|---|")
    for name, median in zip(names, medians, strict=True):
        print(f"| {name} | {median:.3f} |")
    plain, empty, full, _ = medians
    print(f"\nThe full state takes {full / empty:.2f} times as long as the empty one,")
    print(f"and {full / plain:.1f} times as long as the workflow with no ops of the past.")
    print(f"It holds {nbytes:.0f} bytes for each key.", flush=True)


def cold_start(source: Path, outputs: Path) -> None:
    print("\nStarting\n\n| Numba's cache | Import, s | First job, s | Second job, s |")
    print(f"{'|---' * 4}|")
    for state in ("Empty", "Filled"):
        with mock.patch.dict(os.environ, NUMBA_CACHE_DIR=str(outputs / "numba")):
            imported, _, first, _, second = run_script("cold_start.py", source, outputs / state)[0]
        print(f"| {state} | {imported} | {first} | {second} |", flush=True)
