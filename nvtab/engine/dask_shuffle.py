"""Pieces of partitions through Dask's shuffle, as opaque parcels in the rows of small frames.

So Dask's spilling and recovery apply, but no column is converted.
"""

from collections.abc import Iterable, Sequence

import dask
import numpy as np
import pandas as pd
from dask.task_spec import Task, TaskRef

from nvtab.backend import Backend, Batch
from nvtab.engine.job import Job
from nvtab.engine.pieces import Cut, unpacked


def shuffle(job: Job, splits: Sequence[Task], count: int, backend: Backend) -> list[TaskRef]:
    """From expressions that yield cuts, to a task for each destination."""
    labels = job.share("shuffle-labels", _labels(count))
    parcels = [job.add("shuffle-split", _wrap, split, labels) for split in splits]
    method = "p2p" if job.workers.client else "tasks"
    with dask.config.set({"dataframe.convert-string": False}):
        frame = job.as_frame(parcels, _wrap([], np.empty(0)), "parcels")
        moved = frame.shuffle("to", npartitions=count, shuffle_method=method, ignore_index=True)
        moved = moved.optimize(fuse=False)
        job.add_collection(moved)
    return [
        job.add("shuffle-join", _unwrap, TaskRef(key), backend) for key in moved.__dask_keys__()
    ]


def _labels(count: int) -> np.ndarray:
    """For each partition, a label that Dask's hash sends to it."""
    from dask.dataframe.shuffle import partitioning_index

    tried = 32 * count
    while True:
        places = partitioning_index(pd.DataFrame({"to": np.arange(tried, dtype="float64")}), count)
        reached, labels = np.unique(np.asarray(places), return_index=True)
        if len(reached) == count:
            return labels.astype("float64")
        tried *= 2


def _wrap(cuts: Iterable[Cut], labels: np.ndarray) -> pd.DataFrame:
    parcels = [
        (labels[to], cut.source, data.to_pybytes()) for cut in cuts for to, data in cut.packed()
    ]
    frame = pd.DataFrame(parcels, columns=["to", "source", "piece"])
    return frame.astype({"to": "float64", "source": "int64", "piece": object})


def _unwrap(parcels: pd.DataFrame, backend: Backend) -> Batch:
    in_order = parcels["piece"].to_numpy()[np.argsort(parcels["source"].to_numpy())]
    return unpacked(in_order, backend)
