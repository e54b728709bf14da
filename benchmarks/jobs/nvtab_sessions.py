"""Sessions: each user's last 20 items in time order, padded, and the last item's genres.

python nvtab_sessions.py IN_DIR OUT_DIR

Items and the multi-hot genres become ids by frequency; users with one event are dropped.
"""

import sys
import time
from pathlib import Path

import nvtab_libraries  # noqa: F401
import pandas  # noqa: F401 (for the Filter's function)

import nvtab as nvt
from nvtab.ops import Categorify, Filter, Groupby, ListSlice


def main(source_dir: Path, out_dir: Path) -> None:
    start = time.perf_counter()
    events = (["item", "genres"] >> Categorify()) + ["user", "time"]
    sessions = events >> Groupby("user", "time", {"item": ["list", "count"], "genres": "last"})
    kept = sessions >> Filter(lambda frame: frame["item_count"] >= 2)
    features = kept - "item_list" + (kept["item_list"] >> ListSlice(-20, pad=True))
    nvt.Workflow(features).fit_transform(nvt.Dataset(source_dir)).to_parquet(out_dir)
    print(f"{time.perf_counter() - start:.2f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
