"""The CPU backend: NumPy and Arrow buffers, Numba kernels, and pandas for users."""

from nvtab.backend.cpu.backend import CPU

__all__ = ["CPU"]
