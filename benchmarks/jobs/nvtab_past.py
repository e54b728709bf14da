"""Each user's and item's likes in the last ten minutes and six hours.

python nvtab_past.py IN_DIR OUT_DIR
"""

import sys
import time
from pathlib import Path

import nvtab_libraries  # noqa: F401

import nvtab as nvt
from nvtab.ops import Rolling

KEYS, WINDOWS = ["user", "item"], [600_000, 21_600_000]
LIKES = sum(["like"] >> Rolling(key, "time", WINDOWS, ["count", "sum"]) for key in KEYS)


def main(source_dir: Path, out_dir: Path) -> None:
    start = time.perf_counter()
    nvt.Workflow(LIKES + "like").fit_transform(nvt.Dataset(source_dir)).to_parquet(out_dir)
    print(f"{time.perf_counter() - start:.2f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
