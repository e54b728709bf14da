"""NVTabular's names on Dataset."""

from typing import Any

from nvtab.aliases.members import method_of
from nvtab.aliases.npy import write_npy
from nvtab.dataset import Dataset
from nvtab.engine import DaskFrameFlow, Described, Workers, persisted, to_dask_frame
from nvtab.io.options import ReadOptions
from nvtab.schema import with_nullable_types


@method_of(Dataset)
def to_cpu(self: Dataset) -> Dataset:
    """Keep this Dataset's work on the CPU from now on, and return it."""
    self._cpu = True
    return self


@method_of(Dataset)
def to_gpu(self: Dataset) -> Dataset:
    """Keep this Dataset's work on GPUs from now on, and return it."""
    Workers.present(self._client, cpu=False)  # which fails if they have none
    self._cpu = False
    return self


@method_of(Dataset)
def persist(self: Dataset) -> Dataset:
    """Return the same partitions, made once and held in the workers' memory."""
    workers = self._workers()
    frame = persisted(to_dask_frame(self._flow, with_nullable_types(self.schema), workers), workers)
    return self._with(Described(DaskFrameFlow(frame, ReadOptions(), self._client), self.schema))


@method_of(Dataset)
def to_npy(self: Dataset, output_file: Any) -> None:
    """Write the numbers as one matrix for `numpy.load`. A list gets a column for each value."""
    write_npy(self._flow, output_file, self._workers())
