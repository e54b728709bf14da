"""The passes that really run, counted by the rows that the source hands out, against `explain`."""

import re
from collections import Counter

import dask.dataframe as dd
import dask.threaded
import numpy as np
import pandas as pd
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.engine import dask_frames, sources
from nvtab.engine.executors import Threads
from nvtab.io.formats.csv import source as csv_source
from nvtab.io.reader import PartitionReader
from nvtab.workflow.fingerprint import Fingerprint, Likeness
from tests.graph.regrouping import RunningTotal
from tests.helpers import assert_close
from tests.ops.test_contract import Scaled

ROWS = 48_000  # four partitions, of which the first is enough for a sample
DATA = pd.DataFrame(
    {"user": np.arange(ROWS) // 7, "t": np.arange(ROWS) ** 2 % 101, "y": np.arange(ROWS) % 2 * 1.0}
)


def lags(count, then=None):
    node = nvt.ColumnSelector(["t"])
    for _ in range(count):
        node = node >> ops.DifferenceLag("user") >> ops.Rename(name="gap")
        node = node >> then if then else node
    return node


@pytest.fixture
def reads(monkeypatch):
    """Gives the columns of each pass since it was last asked. A pass is a Dask graph's run."""
    jobs, run = [], dask.threaded.get_async
    survey = csv_source._survey

    def counted_run(*arguments, **options):
        jobs.append(Counter())
        try:
            return run(*arguments, **options)
        finally:
            jobs.append(Counter())  # for what is read with no Dask graph, as a sample is

    def counted(read):
        def counted_read(*arguments):
            for batch in read(*arguments):
                jobs[-1].update(dict.fromkeys(batch or [""], 1))
                yield batch

        return counted_read

    def counted_survey(*arguments, **options):
        jobs[-1][""] += 4
        return survey(*arguments, **options)

    def passes():
        # Each column of a pass is read once from each of the four partitions; a sample reads less.
        whole = [job for job in jobs if max(job.values(), default=0) >= 4]
        assert all(count < 8 for job in whole for count in job.values()), whole
        jobs[:] = [Counter()]
        return [[name for name in DATA if job[name] >= 4] for job in whole]

    monkeypatch.setattr(dask.threaded, "get_async", counted_run)
    # From files or memory, from a cache, and from a Dask frame.
    for module, way in ((sources, "_read"), (sources, "_read_kept"), (dask_frames, "_convert")):
        monkeypatch.setattr(module, way, counted(getattr(module, way)))
    monkeypatch.setattr(csv_source, "_survey", counted_survey)
    passes()
    return passes


def listed(text, start):
    """The columns of each pass whose line starts so."""
    lines = [line for line in text.splitlines() if line.startswith(start)]
    return [re.findall(r"\b(?:user|t|y)\b", line.partition(" reads ")[2]) for line in lines]


ENCODED = ["user"] >> ops.TargetEncoding("y")
GRAPHS = {
    "own fits": (["t"] >> Scaled()) + (["y"] >> Scaled()) + (["user"] >> ops.Categorify()),
    "an own fit between statistics": ["t"] >> ops.FillMedian() >> Scaled() >> ops.Normalize(),
    "a lag": lags(1) + "y",
    "two lags side by side": lags(1) + (["y"] >> ops.DifferenceLag("user", -2)),
    "lags between statistics": lags(3, ops.Normalize()),
    "target encoding": ENCODED + "y",
    "all three": (ENCODED >> ops.DifferenceLag("user") >> Scaled()) + (lags(1) >> ops.Normalize()),
    "other rows": (["user", "t"] >> ops.Dropna() >> ops.Normalize()),
    "a function of regrouped rows": ["t"] >> RunningTotal("user") >> abs >> ops.Normalize(),
}


def source(kind, folder):
    if kind == "frame":
        return nvt.Dataset(DATA, npartitions=4)
    if kind == "dask":
        return nvt.Dataset(dd.from_pandas(DATA, npartitions=4))
    path = folder / ("in.csv" if "csv" in kind else "in.parquet")
    if "csv" in kind:
        DATA.to_csv(path, index=False)
    else:
        DATA.to_parquet(path, row_group_size=ROWS // 4)
    return nvt.Dataset(path, npartitions=4, filters=[("t", "!=", 0)] if "filter" in kind else None)


@pytest.mark.parametrize("kind", ["parquet", "filtered", "frame", "dask", "filtered csv"])
@pytest.mark.parametrize("graph", GRAPHS)
def test_explain_lists_exactly_the_passes_that_run(graph, kind, reads, tmp_path):
    data, workflow = source(kind, tmp_path), nvt.Workflow(GRAPHS[graph])
    explained = workflow.explain(data)
    assert reads() == []
    workflow.fit(data)
    assert reads() == listed(explained, "Pass")
    workflow.transform(data).compute()
    assert reads() == listed(explained, "Transform")
    assert workflow.explain() == explained


def test_eight_chained_lags_take_nine_passes(reads):
    found = nvt.Workflow(lags(8)).fit_transform(nvt.Dataset(DATA.assign(user=0), npartitions=4))
    expected = DATA["t"]
    for _ in range(8):
        expected = expected.diff()
    assert_close(found.compute()["gap"], expected)
    assert len(reads()) == 9


def test_lags_in_a_chain_of_workflows_take_a_pass_each_too(reads):
    data = nvt.Dataset(DATA, npartitions=4)
    for _ in range(5):
        data = nvt.Workflow((lags(1) >> ops.Rename(name="t")) + "user").transform(data)
    data.compute()
    assert len(reads()) == 6


@pytest.mark.parametrize("npartitions", [1, 5])
def test_a_dask_frame_is_built_without_running_anything(reads, npartitions, monkeypatch):
    rows = DATA[:90]
    workflow = nvt.Workflow(ENCODED + lags(2)).fit(kept := rows[rows["t"] != 0])
    data = nvt.Dataset(rows, npartitions=npartitions, filters=[("t", "!=", 0)])
    with monkeypatch.context() as patch:
        # Checking that these are the fitted rows takes passes of its own.
        patch.setattr(Fingerprint, "likeness", lambda *_: Likeness.SAME)
        patch.setattr(Threads, "run", None)
        patch.setattr(PartitionReader, "partitions", None)
        frame = workflow.transform(data, out_of_fold=True).to_ddf()
    expected = workflow.transform(kept, out_of_fold=True)
    for column, found in frame.compute().items():
        assert_close(found, expected[column])


@pytest.mark.parametrize("kind", ["filtered", "dask"])
def test_a_dask_frame_makes_its_earlier_passes_once(kind, tmp_path, monkeypatch):
    data, lengths, read = source(kind, tmp_path), [], PartitionReader.partitions

    def counted(self, partitions):
        lengths.append(len(partitions))
        return read(self, partitions)

    monkeypatch.setattr(PartitionReader, "partitions", counted)
    frame = nvt.Workflow(lags(2)).transform(data).to_ddf()
    assert not lengths
    for partition in frame.partitions:
        partition.compute()
    assert sum(lengths) == 3 * 4


def test_a_pass_for_columns_that_the_fit_dropped_is_still_listed(reads, tmp_path):
    node = (["y"] >> ops.Categorify() >> ops.DropLowCardinality(9) >> ops.Normalize()) + "t"
    workflow = nvt.Workflow(node).fit(source("parquet", tmp_path))
    assert reads() == listed(workflow.explain(), "Pass") == [["y"]]


def test_the_diagram_counts_the_passes_that_explain_lists():
    workflow = nvt.Workflow(GRAPHS["all three"]).fit(DATA[:99])
    count = len(listed(workflow.explain(), "Pass"))
    assert f"{count} passes over the data" in workflow._repr_html_()


def test_explain_shows_the_shuffles():
    node = (["t", "y"] >> RunningTotal("user")) + "user"
    assert nvt.Workflow(node).explain(DATA).splitlines() == [
        "Transform reads user, t, y",
        "  Shuffle by user",
        "  RunningTotal on t, y",
        "  Shuffle back to the source's order",
    ]
