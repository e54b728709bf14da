"""Data that the tests of loaders and models share."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import nvtab as nvt
from nvtab import ops
from tests.helpers import movielens


def numbered(start, stop):
    """Every column follows from `row`, so a batch shows whether its columns stayed together."""
    rows = np.arange(start, stop)
    return pa.table(
        {
            "row": rows,
            "half": rows / 2,
            "tags": pa.array([[row] * (row % 3) for row in rows], pa.list_(pa.int32())),
            "pair": pa.FixedSizeListArray.from_arrays(np.c_[rows, -rows].ravel() * 1.0, 2),
        }
    )


def uneven_files(folder, sizes=(90, 100, 110, 121)):
    edges = np.cumsum([0, *sizes])
    for number in range(len(sizes)):
        if not (path := folder / f"{number}.parquet").exists():
            pq.write_table(numbered(*edges[number : number + 2]), path)
    return nvt.Dataset(folder, part_size=6000)


def ratings():
    """Real MovieLens ratings with multi-hot genres, as a workflow and two encoded shares."""
    frame = movielens()[["userId", "movieId", "genres", "rating"]]
    frame = frame.assign(liked=(frame["rating"] > 3).astype("int8")).sample(frac=1, random_state=0)
    ids = (["userId", "movieId"] + (["genres"] >> ops.Split("|"))) >> ops.Categorify()
    workflow = nvt.Workflow(ids + (["liked"] >> ops.AddTags(nvt.Tags.TARGET)))
    train, valid = nvt.Dataset(frame[:80_000], npartitions=4), nvt.Dataset(frame[80_000:])
    return workflow, workflow.fit_transform(train), workflow.transform(valid)
