"""The job of nvtab_past.py on two small workers, for a log in which user 0 has many of the rows.

python nvtab_hot_key.py IN_DIR OUT_DIR 1GB

Checks that user's features against NumPy, and prints the time and the larger worker's peak in GB.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from nvtab_past import LIKES, WINDOWS
from small_workers import peak_bytes, small_workers

import nvtab as nvt


def column(folder: Path, name: str, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
    return pq.read_table(sorted(folder.glob("*.parquet")), columns=[name])[name].to_numpy()[rows]


def check(source: Path, out_dir: Path) -> None:
    rows = np.flatnonzero(column(source, "user") == 0)
    times, likes = column(source, "time", rows), np.r_[0, column(source, "like", rows).cumsum()]
    stops = np.searchsorted(times, times)
    for window in WINDOWS:
        starts = np.searchsorted(times, times - window)
        for how, expected in (("count", stops - starts), ("sum", likes[stops] - likes[starts])):
            if not np.array_equal(column(out_dir, f"like_{how}_{window}_by_user", rows), expected):
                raise SystemExit(f"The {how} over {window} is wrong.")


def main(source: Path, out_dir: Path, limit: str) -> None:
    with small_workers(limit) as client:
        start = time.perf_counter()
        nvt.Workflow(LIKES + "like").fit_transform(nvt.Dataset(source)).to_parquet(out_dir)
        seconds, peak = time.perf_counter() - start, max(client.run(peak_bytes).values())
    check(source, out_dir)
    print(f"{seconds:.1f} {peak / 1e9:.2f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
