"""Kernels work whatever state Numba's cache is in, and whichever threads come first."""

import errno
import importlib.util
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numba.core.caching
import numpy as np
import pytest

SOURCE = """
from nvtab.backend.cpu.kernels.jit import kernel

@kernel()
def total(values):
    return values[0] + values[1]
"""


@pytest.fixture
def fresh_kernel(tmp_path, monkeypatch):
    """Gives the kernel as a new process would find it: not compiled, but perhaps cached."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")  # so that the cache lies beside the file
    (path := tmp_path / "adding.py").write_text(SOURCE)

    def load():
        spec = importlib.util.spec_from_file_location("adding", path)
        monkeypatch.setitem(sys.modules, "adding", module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        return module.total

    return load


@pytest.mark.parametrize("ending", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: bytes(99)]
)
def test_damaged_cache_is_compiled_anew_and_mended(fresh_kernel, tmp_path, ending, damage):
    assert fresh_kernel()(np.array([1, 2])) == 3
    (file,) = tmp_path.rglob(f"*.{ending}")
    file.write_bytes(damaged := damage(file.read_bytes()))
    assert fresh_kernel()(np.array([3, 4])) == 7
    assert file.read_bytes() != damaged


def test_full_cache_does_not_stop_the_job(fresh_kernel, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(numba.core.caching.IndexDataCacheFile, "_open_for_write", full)
    assert fresh_kernel()(np.array([1, 2])) == 3


def test_threads_can_all_make_the_first_call(fresh_kernel):
    types, interval = ["int64", "float32"] * 4, sys.getswitchinterval()
    barrier = threading.Barrier(len(types))

    def call(kernel, dtype):
        barrier.wait()
        return [kernel(np.array([1, 2], dtype)) for _ in range(20)]

    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(len(types)) as pool:
            for _ in range(25):
                results = pool.map(call, [fresh_kernel()] * len(types), types)
                assert list(results) == [[3] * 20] * len(types)
    finally:
        sys.setswitchinterval(interval)
