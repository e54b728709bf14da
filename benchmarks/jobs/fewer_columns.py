"""A click-log script, unchanged, on input that has only some of its columns.

python fewer_columns.py IN_DIR OUT_DIR MODULE
"""

import importlib
import sys
from pathlib import Path

import pyarrow.parquet as pq

if __name__ == "__main__":
    source, job = Path(sys.argv[1]), importlib.import_module(sys.argv[3])
    present = pq.read_schema(next(source.glob("*.parquet"))).names
    for names in (job.CONTS, job.CATS):
        names[:] = [name for name in names if name in present]
    job.main(source, Path(sys.argv[2]))
