"""The click-log job's limit: decode the input twice and encode the output once, on every core.

python codec_limit.py IN_DIR OUT_DIR ENCODED_DIR

It uses nvtab's reader and writer, and writes one of the job's partitions for each that it reads.
"""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from nvtab.backend.cpu import CPU


def main(source_dir: Path, out_dir: Path, encoded_dir: Path) -> None:
    footers = {path: pq.read_metadata(path) for path in source_dir.glob("*.parquet")}
    groups = [(path, n) for path, footer in footers.items() for n in range(footer.num_row_groups)]
    example = min(encoded_dir.glob("*.parquet"))
    footer = pq.read_metadata(example)
    schema = footer.schema.to_arrow_schema()
    with pa.OSFile(str(example)) as file:
        (columns,) = CPU.read_row_groups(file, footer, [0], schema.names, footer.num_rows)

    def decode(path: Path, number: int) -> None:
        footer = footers[path]
        with pa.OSFile(str(path)) as file:
            list(CPU.read_row_groups(file, footer, [number], footer.schema.names, footer.num_rows))

    def work(index: int) -> None:
        for _ in range(2):
            decode(*groups[index])
        with (out_dir / f"{index}.parquet").open("wb") as file:
            writer = CPU.parquet_writer(file, schema, "auto")
            writer.write(columns)
            writer.close()

    out_dir.mkdir(parents=True)
    start = time.perf_counter()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(work, range(len(groups))))
    print(f"{time.perf_counter() - start:.2f}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
