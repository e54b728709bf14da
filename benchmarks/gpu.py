"""The click-log job on the GPU and on the CPU, in turns. It needs only nvtab and CuPy."""

import argparse
import shutil
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import nvtab as nvt
from benchmarks.jobs import make_clicks
from benchmarks.jobs.make_clicks import CATS, CONTS
from nvtab.ops import Categorify, Clip, FillMissing, LogOp, Normalize

BACKENDS = {"CPU": True, "GPU": False}


def click_workflow() -> nvt.Workflow:
    counts = CONTS >> FillMissing() >> Clip(min_value=0) >> LogOp() >> Normalize()
    return nvt.Workflow(counts + (CATS >> Categorify()) + ["label"])


def timed(source: Path, out: Path, cpu: bool) -> tuple[float, float]:
    """The seconds to fit, and to transform, shuffle and write. Both end with data on the host."""
    shutil.rmtree(out, ignore_errors=True)
    start = time.perf_counter()
    data = nvt.Dataset(source, cpu=cpu)
    workflow = click_workflow().fit(data)
    fitted = time.perf_counter()
    workflow.transform(data).to_parquet(out, shuffle="PER_PARTITION")
    return fitted - start, time.perf_counter() - fitted


def summary(folder: Path) -> tuple[int, np.ndarray]:
    """Sums that ignore the order of rows, but not which values share a row."""
    table = pq.read_table(folder)
    rows = np.zeros(len(table), "uint64")
    for name in ["label", *CATS]:
        rows = (rows ^ table[name].to_numpy().astype("uint64")) * np.uint64(0x9E3779B185EBCA87)
        rows ^= rows >> np.uint64(32)
    weights = rows % np.uint64(1000) / 1000
    return int(rows.sum()), np.array([(table[name].to_numpy() * weights).mean() for name in CONTS])


def check(ours: Path, theirs: Path) -> None:
    (ids, means), (their_ids, their_means) = summary(ours), summary(theirs)
    if ids != their_ids or not np.allclose(means, their_means, rtol=0, atol=1e-6):
        raise SystemExit("The GPU and the CPU wrote different rows.")


def compare(folder: Path, rows: int, ids: str, runs: int) -> None:
    make_clicks.write(folder / "raw", rows, ids)
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in BACKENDS}
    for _ in range(runs + 1):
        for name, cpu in BACKENDS.items():
            times[name].append(timed(folder / "raw", folder / name, cpu))
    check(folder / "GPU", folder / "CPU")
    print(f"{rows:,} rows with {ids} ids; medians of {runs} runs after one that compiles")
    totals = {name: statistics.median(map(sum, each[1:])) for name, each in times.items()}
    for name, (first, *later) in times.items():
        fit, write = map(statistics.median, zip(*later, strict=True))
        print(
            f"  {name}: {totals[name]:.2f} s (fit {fit:.2f}, transform and write {write:.2f}); "
            f"first run {sum(first):.2f} s"
        )
    print(f"  The GPU has {totals['CPU'] / totals['GPU']:.2f} times the CPU's speed.", flush=True)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=8_000_000)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args(arguments)
    for ids in ("int", "hex"):
        with tempfile.TemporaryDirectory() as folder:
            compare(Path(folder), options.rows, ids, options.runs)


if __name__ == "__main__":
    main()
