"""`nvtab doctor`: versions, devices, and the GPU backend beside the CPU's on this machine."""

import argparse
import contextlib
import platform
import tempfile
import warnings
from importlib import metadata
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from nvtab import __version__
from nvtab.backend import gpu_backend
from nvtab.cli import doctor_jobs
from nvtab.comparing import assert_same
from nvtab.dataset import Dataset
from nvtab.engine import Workers
from nvtab.errors import NvtabWarning
from nvtab.io import Shuffle
from nvtab.workflow import Workflow

_PACKAGES = (
    *("dask", "distributed", "numba", "numpy", "pandas", "pyarrow", "torch", "keras"),
    *("cupy", "cupy-cuda12x", "cupy-cuda13x", "cudf", "cudf-cu12", "cudf-cu13", "dask-cuda"),
)
_ROUNDING = 1e-6  # a few steps of float32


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
    print(f"GPU: {gpu.device.name()}, {gpu.device.memory() / 1e9:.1f} GB")
    if not gpu.has_cudf:
        print("  With no cuDF, it is used only by Datasets that have cpu=False.")
    jobs = [(*job, 0.0) for job in doctor_jobs.exact_jobs().items()]
    jobs += [(*job, _ROUNDING) for job in doctor_jobs.rounded_jobs().items()]
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "sample.parquet")
        pq.write_table(doctor_jobs.sample(), source, row_group_size=300)
        for title, node, tolerance in jobs:
            try:
                _compare(node, source, Path(folder, title), tolerance)
                how = ", but for rounding" if tolerance else ""
                print(f"  {title}: the same as on the CPU{how}", flush=True)
            except Exception as error:
                failures += 1
                print(f"  {title}: FAILED: {type(error).__name__}: {error}", flush=True)
    if failures:
        print("Pass cpu=True to your Datasets until this is mended.")
    return 1 if failures else 0


def _compare(node: Any, source: Path, folder: Path, tolerance: float) -> None:
    outputs = []
    for cpu in (True, False):
        data = Dataset(source, npartitions=3, dtypes={"hex": "hex"}, cpu=cpu)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", NvtabWarning)
            Workflow(node).fit_transform(data).to_parquet(folder / str(cpu), shuffle=Shuffle.FULL)
        outputs.append(pq.read_table(folder / str(cpu)))
    assert_same(outputs[1], outputs[0], in_order=True, tolerance=tolerance)
