"""The job of the README, on real data, against pandas."""

import io
from collections import Counter

import fsspec
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.local import LocalFileSystem

import nvtab as nvt
from nvtab.ops import Categorify, Clip, FillMissing, LogOp, Normalize
from tests.helpers import assert_close, movielens, pandas_ids, shared_data

CRITEO_CONTS = [f"I{i}" for i in range(1, 14)]
CRITEO_CATS = [f"C{i}" for i in range(1, 27)]


def main_workflow(cats, conts, label, client=None):
    workflow = nvt.Workflow(cat_names=cats, cont_names=conts, label_name=[label], client=client)
    workflow.add_cont_feature([FillMissing(), Clip(min_value=0), LogOp()])
    workflow.add_cont_preprocess(Normalize())
    workflow.add_cat_preprocess(Categorify())
    return workflow


def assert_equals_pandas(ours, train, data, cats, conts):
    def logged(frame, name):
        return np.log1p(frame[name].astype("float64").fillna(0).clip(lower=0))

    for name in conts:
        fitted = logged(train, name)
        assert_close(ours[name], (logged(data, name) - fitted.mean()) / fitted.std(), atol=1e-4)
    for name in cats:
        assert ours[name].tolist() == pandas_ids(train[name], data[name]), name
    assert set(ours[cats].dtypes) == {np.dtype("int64")}
    assert set(ours[conts].dtypes) == {np.dtype("float32")}


@pytest.mark.parametrize("npartitions", [1, 13])
def test_criteo_sample_equals_pandas(npartitions, any_client, tmp_path):
    path = shared_data("criteo_sample.csv")
    raw = pd.read_csv(path, dtype=dict.fromkeys(CRITEO_CATS, "str"))
    workflow = main_workflow(CRITEO_CATS, CRITEO_CONTS, "label", any_client)
    workflow.apply(nvt.Dataset(path, npartitions=npartitions), output_path=tmp_path / "out")
    ours = pd.read_parquet(tmp_path / "out")
    assert_equals_pandas(ours, raw, raw, CRITEO_CATS, CRITEO_CONTS)
    assert ours["label"].tolist() == raw["label"].tolist()


def test_raw_criteo_with_hex_ids_equals_pandas(tmp_path):
    path, names = shared_data("criteo_day_0"), ["label", *CRITEO_CONTS, *CRITEO_CATS]
    raw = pd.read_csv(path, sep="\t", names=names, dtype=dict.fromkeys(CRITEO_CATS, "str"))
    raw[CRITEO_CATS] = raw[CRITEO_CATS].map(lambda text: int(text, 16), na_action="ignore")
    data = nvt.Dataset(path, engine="csv", names=names, dtypes=dict.fromkeys(CRITEO_CATS, "hex"))
    assert data.compute()["C1"].tolist() == raw["C1"].tolist()
    ours = main_workflow(CRITEO_CATS, CRITEO_CONTS, "label").apply(data, output_path=tmp_path / "o")
    assert_equals_pandas(ours.compute(), raw, raw, CRITEO_CATS, CRITEO_CONTS)


@pytest.mark.parametrize("npartitions", [1, 11])
def test_movielens_equals_pandas(npartitions, any_client, tmp_path):
    ratings = (
        movielens().sort_values("timestamp", ignore_index=True).rename_axis("row").reset_index()
    )
    train, valid = ratings[:80_000], ratings[80_000:]
    train.to_parquet(tmp_path / "train.parquet", row_group_size=9000)
    valid.to_parquet(tmp_path / "valid.parquet")
    cats, conts = ["userId", "movieId", "title", "genres"], ["year", "timestamp"]

    workflow = main_workflow(cats, conts, "rating", any_client)
    source = nvt.Dataset(tmp_path / "train.parquet", npartitions=npartitions)
    workflow.apply(source, shuffle=nvt.io.Shuffle.PER_WORKER, output_path=tmp_path / "out/train")
    source = nvt.Dataset(tmp_path / "valid.parquet", npartitions=npartitions)
    workflow.apply(source, record_stats=False, output_path=tmp_path / "out/valid")
    workflow.save(tmp_path / "out/workflow")

    shuffled = pd.read_parquet(tmp_path / "out/train")
    assert not shuffled["row"].is_monotonic_increasing
    assert_equals_pandas(shuffled.sort_values("row"), train, train, cats, conts)
    assert_equals_pandas(pd.read_parquet(tmp_path / "out/valid"), train, valid, cats, conts)
    loaded = nvt.Workflow.load(tmp_path / "out/workflow")
    assert_equals_pandas(loaded.transform(valid), train, valid, cats, conts)


class CountingFileSystem(LocalFileSystem):
    """Local files under `ranges://`, with a record of each byte range that is read."""

    protocol = "ranges"
    reads = Counter()  # noqa: RUF012

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("ranges://"))

    def _open(self, path, mode="rb", **options):
        class Counted(io.FileIO):
            def read(self, size=-1):
                start, data = self.tell(), super().read(size)
                CountingFileSystem.reads[path, start, len(data)] += 1
                return data

            def readinto(self, buffer):
                return io.BytesIO(self.read(len(buffer))).readinto(buffer)

        return Counted(path)


@pytest.fixture
def counted(tmp_path):
    """A parquet file's URL, and a function that tells how often each column's bytes were read."""
    fsspec.register_implementation("ranges", CountingFileSystem, clobber=True)
    rng, path = np.random.default_rng(0), tmp_path / "in" / "log.parquet"
    path.parent.mkdir()
    columns = {
        name: rng.integers(0, 10**9, 90_000) for name in ("user", "views", "label", "unused")
    }
    pd.DataFrame(columns).assign(city=columns["user"].astype("U")).to_parquet(
        path, row_group_size=30_000
    )
    footer = pq.read_metadata(path)

    def times_read():
        reads, times = np.zeros(path.stat().st_size), {}
        for (_, start, size), count in CountingFileSystem.reads.items():
            reads[start : start + size] += count * (start + size < len(reads))  # not the footer
        for group in map(footer.row_group, range(footer.num_row_groups)):
            for chunk in map(group.column, range(group.num_columns)):
                start = chunk.dictionary_page_offset
                own = reads[start : start + chunk.total_compressed_size]
                times.setdefault(chunk.path_in_schema, []).append(float(own.mean()))
        CountingFileSystem.reads.clear()
        return times

    CountingFileSystem.reads.clear()
    return f"ranges://{path}", times_read


def test_job_reads_the_data_exactly_twice(counted, tmp_path):
    url, times_read = counted
    workflow = main_workflow(["user", "city"], ["views"], "label")
    workflow.apply(
        nvt.Dataset(url), shuffle=nvt.io.Shuffle.PER_WORKER, output_path=tmp_path / "out"
    )
    twice, once = [2, 2, 2], [1, 1, 1]  # columns that only pass through need no fit
    assert times_read() == {
        "user": twice,
        "city": twice,
        "views": twice,
        "label": once,
        "unused": once,
    }


def test_columns_that_no_output_needs_are_never_read(counted, tmp_path):
    url, times_read = counted
    node = (["user"] >> Categorify()) + (["views", "unused"] >> LogOp() >> Normalize()) - "unused"
    nvt.Workflow(node).fit_transform(nvt.Dataset(url)).to_parquet(tmp_path / "out")
    twice, never = [2, 2, 2], [0, 0, 0]
    assert times_read() == {
        "user": twice,
        "views": twice,
        "city": never,
        "label": never,
        "unused": never,
    }


def test_one_column_of_one_row_group_costs_only_that_chunk(counted):
    url, times_read = counted
    assert len(nvt.Dataset(url, columns=["views"], npartitions=3).head(30_000)) == 30_000
    assert {name: times for name, times in times_read().items() if any(times)} == {
        "views": [1, 0, 0]
    }


def test_statistics_that_wait_for_others_take_a_second_pass(counted):
    url, times_read = counted
    node = (["views"] >> nvt.ops.FillMedian() >> Normalize()) + (["user"] >> Categorify())
    workflow = nvt.Workflow(node).fit(nvt.Dataset(url))
    times = times_read()
    assert (times["views"], times["user"]) == ([2, 2, 2], [1, 1, 1])
    assert "Pass 1 reads user, views" in workflow.explain()
    assert "Pass 2 reads views\n  Moments for Normalize" in workflow.explain()
