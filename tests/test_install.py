"""The package as users get it."""

import importlib
import shutil
import subprocess
import sys
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.helpers import ROOT

QUIET_IMPORT = """
import logging, sys, warnings
import dask, numpy, pandas, pyarrow

def settings():
    return repr([dask.config.config, numpy.geterr(), pyarrow.cpu_count(), logging.root.handlers])

before = settings()
import nvtab
assert settings() == before
optional = {"torch", "keras", "tensorflow", "cudf", "distributed", "sklearn", "scipy"}
print(sorted(optional & sys.modules.keys()))
"""


def test_import_loads_no_optional_package_and_changes_no_setting():
    assert subprocess.check_output([sys.executable, "-c", QUIET_IMPORT], text=True) == "[]\n"


def test_import_leaves_the_slow_libraries_for_later_and_a_parquet_job_needs_no_pandas(tmp_path):
    pq.write_table(
        pa.table({"id": ["a", "b"] * 10_000, "x": [1, None] * 10_000}), tmp_path / "x.pq"
    )
    script = """
import sys
import nvtab as nvt
print(sorted({"pandas", "numba", "dask"} & sys.modules.keys()))
numbers = ["x"] >> nvt.ops.FillMissing() >> nvt.ops.Normalize()
ranks = numbers >> nvt.ops.RobustScale() >> nvt.ops.QuantileTransform("normal")
hot = ["id"] >> nvt.ops.OneHot()
more = (ranks + hot) >> nvt.ops.Rename(postfix="_")
workflow = nvt.Workflow((["id"] >> nvt.ops.Categorify()) + numbers + more)
workflow.fit_transform(nvt.Dataset("x.pq")).to_parquet("out")
print("pandas" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=tmp_path)
    assert printed == "[]\nFalse\n"


def test_threads_can_each_be_first_to_use_a_part_of_dask():
    script = """
from concurrent.futures import ThreadPoolExecutor
from nvtab.engine import local_threads
from nvtab.io.sizes import as_bytes
with ThreadPoolExecutor() as pool:
    size, threads = pool.submit(as_bytes, "size", "1kB"), pool.submit(local_threads)
print(size.result(), threads.result() > 0)
"""
    for _ in range(6):
        assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1000 True\n"


def test_the_wheel_is_pure_and_holds_every_module(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "nvtab", source / "nvtab", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("nvtab-*-py3-none-any.whl")
    modules = {path.relative_to(ROOT).as_posix() for path in (ROOT / "nvtab").rglob("*.py")}
    assert modules | {"nvtab/py.typed"} <= set(zipfile.ZipFile(wheel).namelist())


def test_kernels_compile_where_no_cache_can_be_written(tmp_path):
    shutil.copytree(
        ROOT / "nvtab", tmp_path / "nvtab", ignore=shutil.ignore_patterns("__pycache__")
    )
    # A file in a folder's place stops root too, which permissions would not.
    for blocked in (tmp_path / "nvtab/backend/cpu/kernels/__pycache__", tmp_path / "home"):
        blocked.touch()
    environment = {"HOME": str(tmp_path / "home"), "PYTHONDONTWRITEBYTECODE": "1"}
    job = (
        "import nvtab as nvt, pandas as pd; frame = pd.DataFrame({'id': [7, 9, 9]});"
        "ids = nvt.Workflow(['id'] >> nvt.ops.Categorify()).fit_transform(frame)['id'];"
        "print(nvt.__file__, ids.tolist())"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", job], cwd=tmp_path, env=environment, text=True
    )
    assert printed.strip() == f"{tmp_path}/nvtab/__init__.py [4, 3, 3]"
    assert not list(tmp_path.rglob("*.nbi"))


def test_an_fbgemm_that_cannot_load_is_explained(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    (tmp_path / "torchrec.py").write_text("raise OSError('Could not load this library')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ImportError, match=r"needs fbgemm-gpu-cpu.*Could not load"):
        importlib.import_module("nvtab.loader.torchrec")
