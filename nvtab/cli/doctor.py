"""`nvtab doctor`: versions, devices, and the GPU backend beside the CPU's on this machine."""

import argparse
import contextlib
import platform
import tempfile
import warnings
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nvtab import __version__, ops
from nvtab.backend import gpu_backend
from nvtab.dataset import Dataset
from nvtab.engine import Workers
from nvtab.errors import NvtabWarning
from nvtab.io import Shuffle
from nvtab.testing import _assert_same
from nvtab.workflow import Workflow

_PACKAGES = (
    *("dask", "distributed", "numba", "numpy", "pandas", "pyarrow", "torch", "keras"),
    *("cudf-cu12", "cudf", "cupy-cuda12x", "cupy", "dask-cuda"),
)


def register(commands: Any) -> None:
    parser = commands.add_parser("doctor", help="print versions and devices, and check the GPU")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    print(f"nvtab {__version__}, Python {platform.python_version()}, {platform.platform()}")
    for name in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            print(f"  {name} {metadata.version(name)}")
    host, gpu = Workers.of(None, cpu=True), gpu_backend()
    print(f"CPU: {host.threads} threads, {host.memory_per_process / 1e9:.1f} GB")
    if gpu.problem:
        print(f"GPU: none in use, as {gpu.problem}.")
        return 0
    print(f"GPU: {gpu.library.device_name()}, {gpu.library.device_memory() / 1e9:.1f} GB")
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        pq.write_table(_sample(), source := Path(folder, "sample.parquet"), row_group_size=700)
        for title, node in _jobs().items():
            try:
                _compare(node, source, Path(folder, title))
                print(f"  {title}: the same as on the CPU", flush=True)
            except Exception as error:
                failures += 1
                print(f"  {title}: FAILED: {type(error).__name__}: {error}", flush=True)
    if failures:
        print("Pass cpu=True to your Datasets until this is mended.")
    return 1 if failures else 0


def _compare(node: Any, source: Path, folder: Path) -> None:
    outputs = []
    for cpu in (True, False):
        data = Dataset(source, npartitions=4, dtypes={"hex": "hex"}, cpu=cpu)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", NvtabWarning)
            Workflow(node).fit_transform(data).to_parquet(folder / str(cpu), shuffle=Shuffle.FULL)
        outputs.append(pq.read_table(folder / str(cpu)))
    _assert_same(outputs[1], outputs[0], in_order=True)


def _jobs() -> dict[str, Any]:
    keys = ["user", "city", "at", "tags"]
    numbers = ["clicks", "price"] >> ops.FillMedian() >> ops.Clip(0) >> ops.LogOp()
    aggregates = ops.JoinGroupby(["clicks", "price"], ["count", "sum", "std", "min", "max"])
    return {
        "reading and writing": ["user", "city", "price", "tags", "hex"],
        "scaling": numbers >> ops.Normalize(),
        "ids": keys >> ops.Categorify(2, num_buckets=3),
        "hashes": (keys >> ops.HashBucket(2**40)) + (keys[:2] >> ops.HashedCross(2**40)),
        "target encoding": ["city", ["user", "city"]] >> ops.TargetEncoding("price"),
        "group statistics": ["user"] >> aggregates,
        "regrouping": ["user", "city"] >> ops.Groupby("user", "at", ["list", "last", "min"]),
        "text and dates": (["city"] >> ops.Split("|"))
        + (["at"] >> ops.DateParts(["quarter", "week", "hour"])),
        "functions": (["clicks"] >> ops.LambdaOp(lambda clicks: clicks * 2))
        + (["tags", "at", "city"] >> ops.LambdaOp(lambda column: column)),
    }


def _sample() -> pa.Table:
    random, rows = np.random.default_rng(0), 2000

    def with_nulls(values: Any, dtype: Any = None) -> pa.Array:
        return pa.array(values, dtype, mask=random.random(rows) < 0.1)

    names = ["", "Oslo", "Zürich|Bern", "東京", "a name of more than thirty-two bytes in all"]
    words = random.integers(0, 2**64, rows, "uint64")
    return pa.table(
        {
            "user": with_nulls(random.zipf(1.3, rows) % 300 - 2**62),
            "city": with_nulls(random.choice(names, rows).tolist()),
            "at": with_nulls(
                random.integers(0, 90, rows) * 10**13, pa.timestamp("us", "Europe/Oslo")
            ),
            "tags": with_nulls(
                [random.choice(names, n).tolist() for n in random.integers(0, 4, rows)]
            ),
            "clicks": with_nulls(random.integers(-3, 900, rows, "int32")),
            "price": with_nulls(random.lognormal(size=rows)),
            "hex": with_nulls([f"{word:x}" for word in words]),
        }
    )
