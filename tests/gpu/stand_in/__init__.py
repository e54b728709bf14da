"""CuPy and cuDF as strict NumPy and pandas objects, so that CI runs the GPU backend's code."""

from nvtab.backend.gpu import GpuBackend

WITH_CUDF = GpuBackend.of(__name__, "numpy", "pandas")
WITHOUT_CUDF = GpuBackend.of(__name__, "numpy", "no_cudf")
