"""Moving rows between partitions, through Dask's shuffle.

Each partition is split by the backend, and Dask moves the pieces as opaque parcels: one row of a
small frame for each piece. So Dask's spilling and recovery apply, but no column is converted.
"""

import pickle
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import dask
import numpy as np
import pandas as pd
from dask.task_spec import TaskRef

from nvtab.backend import Array, Batch
from nvtab.engine.collecting import parked
from nvtab.engine.flow import Parts
from nvtab.engine.job import Job
from nvtab.io.files import locate

# Gives each row of a partition, whose number it is told, a destination below the count.
Router = Callable[[Batch, int, int], Array]

# The pieces, their concatenation and an op's output may all be alive at once.
_IN_MEMORY_SHARE = 8


def route_by_keys(keys: Sequence[str], batch: Batch, index: int, count: int) -> Array:
    hashes = batch.backend.hash_rows([batch[key] for key in keys])
    return ((hashes >> 32).view("int64") * count) >> 32


def route_at_random(seed: int, batch: Batch, index: int, count: int) -> Array:
    places = batch.backend.xp.arange(batch.num_rows, dtype="int64") + (index << 40)
    return batch.backend.draw(places, seed, count)


def exchange(job: Job, parts: Parts, router: Router, count: int | None = None) -> Parts:
    """Rows that meet in a partition keep their order."""
    count, workers = count or parts.count, job.workers
    if count == parts.count == 1:
        return parts
    is_small = parts.nbytes < workers.memory_per_thread * workers.threads // _IN_MEMORY_SHARE
    method = "p2p" if workers.client else "tasks" if is_small or job.is_lazy else "disk"
    if method == "disk" and any(parts.follows):
        parts = parked(job, parts, *locate(job.local_scratch(), None))
    labels = job.share("shuffle-labels", _labels(count))
    parcels = [
        job.add("shuffle-split", _split, parts.stream(run), run, router, labels, method != "tasks")
        for run in (parts.runs(workers.threads) if is_small else [[i] for i in range(parts.count)])
    ]
    arrived = _shuffled(job, parcels, count, method)
    return Parts.of_results([job.add("shuffle-join", _join, ref) for ref in arrived], parts.nbytes)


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


def _parcels(labels: Array, sources: Sequence[int], pieces: Sequence[Any]) -> pd.DataFrame:
    contents = np.empty(len(pieces), object)
    for i, piece in enumerate(pieces):
        contents[i] = piece
    columns = {"to": np.array(labels, "float64"), "source": np.array(sources, "int64")}
    return pd.DataFrame({**columns, "piece": pd.Series(contents, dtype=object)})


def _split(
    batches: Iterable[Batch], run: Sequence[int], router: Router, labels: np.ndarray, as_bytes: bool
) -> pd.DataFrame:
    places, sources, pieces = [], [], []
    for index, batch in zip(run, batches, strict=True):
        for place, piece in enumerate(batch.split(router(batch, index, len(labels)), len(labels))):
            # The first partition sends empty pieces too, so that every destination has the types.
            if piece.num_rows or index == 0:
                places.append(place)
                sources.append(index)
                piece.origin = ""
                pieces.append(pickle.dumps(piece, protocol=5) if as_bytes else piece)
    return _parcels(labels[places], sources, pieces)


def _shuffled(job: Job, parcels: Sequence[TaskRef], count: int, method: str) -> list[TaskRef]:
    settings: dict[str, Any] = {"dataframe.convert-string": False}
    if method == "disk":
        settings["temporary_directory"] = job.local_scratch()
    with dask.config.set(settings):
        frame = job.as_frame(parcels, _parcels([], [], []), "parcels")
        moved = frame.shuffle("to", npartitions=count, shuffle_method=method, ignore_index=True)
        moved = moved.optimize(fuse=False)
        job.add_collection(moved)
    return [TaskRef(key) for key in moved.__dask_keys__()]


def _join(parcels: pd.DataFrame) -> Batch:
    pieces = parcels["piece"].to_numpy()[np.argsort(parcels["source"].to_numpy())]
    return Batch.concat([pickle.loads(p) if isinstance(p, bytes) else p for p in pieces])
