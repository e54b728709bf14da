"""The package as users get it."""

import shutil
import subprocess
import sys
import zipfile

from tests.helpers import ROOT

QUIET_IMPORT = """
import logging, sys, warnings
import dask, numpy, pandas, pyarrow

def settings():
    return repr([dask.config.config, numpy.geterr(), pyarrow.cpu_count(), logging.root.handlers])

before = settings()
import nvtab
assert settings() == before
print(sorted({"torch", "keras", "tensorflow", "cudf", "distributed"} & sys.modules.keys()))
"""


def test_import_loads_no_optional_package_and_changes_no_setting():
    assert subprocess.check_output([sys.executable, "-c", QUIET_IMPORT], text=True) == "[]\n"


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
