"""The parts of CuPy and dask-cuda that run for real with no GPU."""

import re
from pathlib import Path

import pyarrow as pa
import pytest

from nvtab.backend import Batch, host_backend
from nvtab.backend.gpu import spilling
from nvtab.stats import Vocabulary
from nvtab.stats.quantiles import Quantiles
from tests.gpu.stand_in import WITH_CUDF, WITHOUT_CUDF
from tests.gpu.strict import HAS_RAPIDS

pytestmark = pytest.mark.skipif(not HAS_RAPIDS, reason="it runs in `make test-rapids`")


def ptx_of(atomic, kind):
    """What NVRTC makes of the call behind `ufunc.at`, with CuPy's own header."""
    import cupy
    from cuda.bindings import nvrtc

    header = Path(cupy.__file__).parent / "_core/include/cupy/atomics.cuh"
    found = re.search(
        rf"__device__ {kind} {atomic}\({kind}\*.*?\n}}", header.read_text(), re.DOTALL
    )
    definition = found[0] if found and atomic != "atomicAdd" else ""  # the others are built in
    kernel = f'extern "C" __global__ void fold({kind}* a, {kind} x) {{ {atomic}(a, x); }}'
    _, program = nvrtc.nvrtcCreateProgram((definition + kernel).encode(), b"fold.cu", 0, [], [])
    assert nvrtc.nvrtcCompileProgram(program, 1, [b"--gpu-architecture=compute_80"])[0] == 0
    ptx = b" " * nvrtc.nvrtcGetPTXSize(program)[1]
    nvrtc.nvrtcGetPTX(program, ptx)
    return ptx.decode()


@pytest.mark.parametrize("how", ["Min", "Max"])
def test_the_atomics_that_are_used_are_exact_and_the_stand_in_is_right_about_the_others(how):
    assert f".{how.lower()}.u64" in ptx_of(f"atomic{how}", "unsigned long long")
    assert f"{how.lower()}.f32" in ptx_of(f"atomic{how}", "double")
    assert ".add.f64" in ptx_of("atomicAdd", "double")


@pytest.mark.parametrize("backend", [WITH_CUDF, WITHOUT_CUDF], ids=["cudf", "cupy"])
def test_dask_cuda_spills_batches_and_states_and_brings_them_back(backend, tmp_path):
    from dask_cuda.device_host_file import DeviceHostFile

    spilling.register()
    table = pa.table({"n": range(500), "text": ["a", None] * 250})
    batch = Batch.from_arrow(table, backend)
    batch.positions = backend.xp.arange(500)
    words, halves = Vocabulary(("text",), (pa.string(),)), Quantiles(("n",), 2)
    results = {"batch": batch, "words": [words.partial(batch)], "halves": halves.partial(batch)}
    held = DeviceHostFile(str(tmp_path), device_memory_limit=1, memory_limit=2**30)
    held.update(results | {"host": batch.on(host_backend())})
    assert held.device_keys == set(results) and not held.device
    assert held["batch"].backend is backend and held["batch"].to_arrow() == table
    assert words.finalize(*held["words"])["kept"].data.to_pylist() == [{"key_0": "a", "count": 250}]
    assert halves.finalize(held["halves"]) == [[249, 250, 1]]
