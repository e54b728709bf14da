"""The click-log job of polars_clicks.py in nvtab, with default settings and a shuffle.

python nvtab_clicks.py IN_DIR OUT_DIR [WORKERS]
"""

import contextlib
import importlib
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import nvtab_libraries  # noqa: F401

import nvtab as nvt
from nvtab.ops import Categorify, Clip, FillMissing, LogOp, Normalize

CONTS = [f"I{i}" for i in range(1, 14)]
CATS = [f"C{i}" for i in range(1, 27)]


def main(source_dir: Path, out_dir: Path) -> None:
    start = time.perf_counter()
    workflow = nvt.Workflow(cat_names=CATS, cont_names=CONTS, label_name=["label"])
    workflow.add_cont_feature([FillMissing(), Clip(min_value=0), LogOp()])
    workflow.add_cont_preprocess(Normalize())
    workflow.add_cat_preprocess(Categorify())
    shuffle = nvt.io.Shuffle.PER_PARTITION
    workflow.apply(nvt.Dataset(source_dir), shuffle=shuffle, output_path=out_dir)
    print(f"{time.perf_counter() - start:.2f}")


@contextlib.contextmanager
def cluster(workers: int) -> Iterator[None]:
    """The job's clock starts after imports, on the workers too."""
    from distributed import Client

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=workers, threads_per_worker=1, **local) as client:
        client.run(lambda: [importlib.import_module(name).__name__ for name in ("nvtab", "numba")])
        yield


if __name__ == "__main__":
    with cluster(int(sys.argv[3])) if sys.argv[3:] else contextlib.nullcontext():
        main(Path(sys.argv[1]), Path(sys.argv[2]))
