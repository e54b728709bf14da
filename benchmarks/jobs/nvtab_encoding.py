"""5-fold target encoding of two labels, with group counts, on four keys.

python nvtab_encoding.py IN_DIR OUT_DIR
"""

import sys
import time
from pathlib import Path

import nvtab_libraries  # noqa: F401

import nvtab as nvt
from nvtab.ops import JoinGroupby, TargetEncoding

KEYS = ["user", "item", "author", ["author", "language"]]
LABELS = ["like", "reply"]


def main(source_dir: Path, out_dir: Path) -> None:
    start = time.perf_counter()
    features = (KEYS >> TargetEncoding(LABELS, kfold=5)) + (KEYS >> JoinGroupby())
    nvt.Workflow(features + LABELS).fit_transform(nvt.Dataset(source_dir)).to_parquet(out_dir)
    print(f"{time.perf_counter() - start:.2f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
