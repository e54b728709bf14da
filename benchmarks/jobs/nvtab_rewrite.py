"""Read parquet and write it again, with or without a shuffle.

python nvtab_rewrite.py IN_DIR OUT_DIR [FULL]
"""

import sys
import time

import nvtab_libraries  # noqa: F401

import nvtab as nvt

if __name__ == "__main__":
    start = time.perf_counter()
    shuffle = nvt.io.Shuffle[sys.argv[3]] if len(sys.argv) > 3 else None
    nvt.Dataset(sys.argv[1]).to_parquet(sys.argv[2], shuffle=shuffle)
    print(f"{time.perf_counter() - start:.2f}")
