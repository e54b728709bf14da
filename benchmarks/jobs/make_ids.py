"""One column of distinct ids in scrambled order, of which a tenth come twice.

python make_ids.py OUT_DIR int|text DISTINCT
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

ROWS_PER_FILE = 2_000_000


def main(out_dir: Path, kind: str, distinct: int) -> None:
    out_dir.mkdir()
    total = distinct + distinct // 10
    for part, start in enumerate(range(0, total, ROWS_PER_FILE)):
        numbers = np.arange(start, min(start + ROWS_PER_FILE, total), dtype="uint64") % distinct
        words = numbers[:, None] * np.array([0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93], "uint64")
        words ^= words >> 32
        if kind == "int":
            ids = pa.array(words[:, 0].view("int64"))
        else:
            ids = pa.array(np.frombuffer(words.tobytes().hex().encode(), "S32")).cast(pa.string())
        pq.write_table(pa.table({"id": ids}), out_dir / f"{part:03}.parquet", 500_000)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
