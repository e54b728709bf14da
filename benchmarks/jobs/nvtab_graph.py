"""Builds the click-log job's graphs for row groups of 400,000 rows, without running them.

python nvtab_graph.py PARTITIONS

Prints the fit's tasks and seconds, and then the write's.
"""

import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any
from unittest import mock

import pandas as pd

import nvtab as nvt
from nvtab.engine.job import Job
from nvtab.ops import Categorify, Clip, FillMissing, LogOp, Normalize

CONTS = [f"I{i}" for i in range(1, 14)]
CATS = [f"C{i}" for i in range(1, 27)]


class Built(Exception):
    pass


def graph_of(call: Callable[[], Any]) -> tuple[int, float]:
    def stop(job: Job, label: str, results: Sequence[Any]) -> None:
        raise Built(len(job.graph(results)))

    start = time.perf_counter()
    try:
        with mock.patch.object(Job, "run", stop):
            call()
    except Built as built:
        return built.args[0], round(time.perf_counter() - start, 1)
    raise AssertionError("nothing was run")


def graphs(partitions: int, folder: str) -> tuple[int, float, int, float]:
    pd.DataFrame(dict.fromkeys([*CONTS, *CATS, "label"], range(2))).to_parquet(
        f"{folder}/0.parquet"
    )
    workflow = nvt.Workflow(cat_names=CATS, cont_names=CONTS, label_name=["label"])
    workflow.add_cont_feature([FillMissing(), Clip(min_value=0), LogOp()])
    workflow.add_cont_preprocess(Normalize())
    workflow.add_cat_preprocess(Categorify())
    workflow.fit(nvt.Dataset(f"{folder}/0.parquet"))

    data = nvt.Dataset(f"{folder}/0.parquet")
    source = data._flow.source
    source._fragments = [
        replace(source._fragments[0], rows=400_000, nbytes=64_000_000) for _ in range(partitions)
    ]
    assert (data.npartitions, data.num_rows) == (partitions, 400_000 * partitions)
    write = {"record_stats": False, "shuffle": "PER_WORKER", "output_path": f"{folder}/out"}
    return *graph_of(lambda: workflow.fit(data)), *graph_of(lambda: workflow.apply(data, **write))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(*graphs(int(sys.argv[1]), scratch))
