"""Telling dask-cuda which of nvtab's results take up device memory, so that it can spill them."""

from nvtab.extras import if_imported


class MayBeOnDevice:
    """A task's result with a `backend`. Its `__sizeof__` is its memory, and it can be pickled."""

    __slots__ = ()


def register() -> None:
    """Do nothing outside dask-cuda's workers, which have imported it before any task runs."""
    if is_device_object := if_imported("dask_cuda.is_device_object", "is_device_object"):
        is_device_object.register(MayBeOnDevice, lambda result: result.backend.name == "gpu")
