"""Imports what nvtab would at first use, as a job's clock starts after imports for every contender.

The time of the whole process, which the benchmarks also give, includes them either way.
"""

import dask.threaded  # noqa: F401
import numba  # noqa: F401
