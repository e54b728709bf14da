"""How long one row takes, and how long nvtab takes to start."""

import os
import shutil
import statistics
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.agreement import check_served
from benchmarks.harness import run_script

_FITTED_ROWS = 100_000
_CONTS = 13  # the columns of numbers, which come before the ids


def serving(source: Path, rows: int, outputs: Path, rounds: int) -> None:
    saved, few, many = outputs / "served", min(_FITTED_ROWS, rows // 4), rows // 2
    contenders = {
        "transform_row": ("record", few),
        "The exported file, through run": ("onnx", few),
        "The exported file, with bound buffers": ("onnx_bound", few),
        "The limit of run": ("onnx_limit", few),
        "scikit-learn": ("sklearn", few),
        "transform, arrays of 1 row": ("arrays", few),
        "transform, arrays of 100 rows": ("arrays_100", few),
        f"transform_row, fitted on {many:,} rows": ("record", many),
    }
    files = {each: outputs / f"rows_{i}.npy" for i, each in enumerate(contenders.values())}
    runs, starts = {name: [] for name in contenders}, []
    for _ in range(rounds):
        shutil.rmtree(saved, ignore_errors=True)
        for name, (way, fitted) in contenders.items():
            folder = [saved] if name == "transform_row" else []
            printed = run_script("serve_row.py", way, source, fitted, files[way, fitted], *folder)
            runs[name].append(list(map(float, printed[0])))
        starts.append(run_script("serve_row.py", "first", saved)[1])
    for way in ("record", "onnx", "onnx_bound", "arrays", "arrays_100"):
        check_served(way, np.load(files[way, few]), np.load(files["sklearn", few]), _CONTS)
    print(f"\nOne call, fitted on {few:,} rows\n")
    print("| | Median, ms | Each run | 99th percentile, ms |\n|---|---|---|---|")
    medians = {}
    for name, measured in runs.items():
        usual, slow = zip(*measured, strict=True)
        medians[name] = statistics.median(usual)
        each = ", ".join(f"{value:.4f}" for value in usual)
        print(f"| {name} | {medians[name]:.4f} | {each} | {statistics.median(slow):.4f} |")
    print("\nThe rows agree with scikit-learn's.")
    for name in list(contenders)[:4]:
        print(
            f"{name}: {medians['scikit-learn'] / medians[name]:.0f} times as fast as scikit-learn."
        )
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
            imported, first, second = run_script("cold_start.py", source, outputs / state)[0]
        print(f"| {state} | {imported} | {first} | {second} |", flush=True)
