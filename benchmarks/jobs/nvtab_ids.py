"""Categorify on one huge column: fit, save, load and transform. It fails if a worker restarts.

python nvtab_ids.py IN_DIR OUT_DIR 1GB|none

Prints the three times, the shards, the largest worker's peak in GB, and a digest of the ids.
"""

import contextlib
import hashlib
import sys
import time
from pathlib import Path
from unittest import mock

import nvtab_libraries  # noqa: F401
import pyarrow.parquet as pq
from distributed import Client
from small_workers import peak_bytes, small_workers

import nvtab as nvt
from nvtab.engine import memory_budget, resources
from nvtab.stats.table import tables_in


def main(source: Path, out_dir: Path, client: Client | None) -> None:
    times = [time.perf_counter()]
    workflow = nvt.Workflow(["id"] >> nvt.ops.Categorify()).fit(nvt.Dataset(source))
    times.append(time.perf_counter())
    workflow.save(out_dir / "workflow")
    workflow = nvt.Workflow.load(out_dir / "workflow")
    times.append(time.perf_counter())
    workflow.transform(nvt.Dataset(source)).to_parquet(out_dir / "ids")
    times.append(time.perf_counter())

    peak = max(client.run(peak_bytes).values()) if client else peak_bytes()
    (table,) = (t for stats in workflow._fit.stats.values() for t in tables_in(dict(stats)))
    digest = hashlib.sha256()
    for path in sorted(out_dir.glob("ids/*.parquet")):
        digest.update(pq.read_table(path)["id"].to_numpy())
    seconds = (f"{times[i + 1] - times[i]:.1f}" for i in range(3))
    print(*seconds, len(getattr(table, "shards", ())), f"{peak / 1e9:.2f}", digest.hexdigest())


if __name__ == "__main__":
    with contextlib.ExitStack() as stack:
        limit, client = sys.argv[3], None
        if limit == "none":  # so that nothing spills, whatever this machine has
            stack.enter_context(mock.patch.object(memory_budget, "_MOST_TEXT_BYTES", 2**50))
            stack.enter_context(mock.patch.object(resources, "machine_memory", lambda: 2**50))
        else:
            client = stack.enter_context(small_workers(limit))
        main(Path(sys.argv[1]), Path(sys.argv[2]), client)
