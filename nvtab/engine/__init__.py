"""Runs schedules as Dask tasks. This module is the only way in, and it hands out no job.

Callers describe rows as a `Flow`, take a snapshot of the `Workers`, and pass both to a function.
"""

from nvtab.engine.collect import compute, head, iterate, persisted, row_bytes, to_dask_frame
from nvtab.engine.combined import Concatenated, Merged, Side
from nvtab.engine.dask_frames import DaskFrameFlow, is_dask_frame
from nvtab.engine.described import Described
from nvtab.engine.file_lengths import rows_of_each_file
from nvtab.engine.flow import Flow, with_positions
from nvtab.engine.local import on_a_cluster, on_threads
from nvtab.engine.order_statistics import cuts_at
from nvtab.engine.random_access import RandomAccess
from nvtab.engine.reshaped import (
    GroupedByKeys,
    RandomShare,
    Repartitioned,
    ShuffledPartitions,
    sized_for,
)
from nvtab.engine.resources import local_threads
from nvtab.engine.runner import measure, run_passes
from nvtab.engine.sorting import Sorted, sharded_if_large
from nvtab.engine.sources import SourceFlow
from nvtab.engine.subsets import LastRows, Subset
from nvtab.engine.task_warnings import TaskWarnings
from nvtab.engine.transformed import TransformedFlow
from nvtab.engine.workers import Workers, checked_client
from nvtab.engine.write import Arrangement, write_files

__all__ = [
    "Arrangement",
    "Concatenated",
    "DaskFrameFlow",
    "Described",
    "Flow",
    "GroupedByKeys",
    "LastRows",
    "Merged",
    "RandomAccess",
    "RandomShare",
    "Repartitioned",
    "ShuffledPartitions",
    "Side",
    "Sorted",
    "SourceFlow",
    "Subset",
    "TaskWarnings",
    "TransformedFlow",
    "Workers",
    "checked_client",
    "compute",
    "cuts_at",
    "head",
    "is_dask_frame",
    "iterate",
    "local_threads",
    "measure",
    "on_a_cluster",
    "on_threads",
    "persisted",
    "row_bytes",
    "rows_of_each_file",
    "run_passes",
    "sharded_if_large",
    "sized_for",
    "to_dask_frame",
    "with_positions",
    "write_files",
]
