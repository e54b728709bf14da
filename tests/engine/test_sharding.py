"""Tables that do not fit in memory give the results of those that do."""

import gc
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nvtab as nvt
from nvtab import ops
from nvtab.errors import SavedWorkflowError
from nvtab.stats.sharded import ShardedTable
from tests.helpers import assert_close, fitted_tables, pandas_ids, table, values


def events(rows, seed):
    random = np.random.default_rng(seed)
    number = pd.Series((40_000 ** random.random(rows)).astype("int64"), dtype="Int64")
    number = number.mask(random.random(rows) < 0.01)
    return pd.DataFrame(
        {
            "id": number * 2**40 - 7,
            "text": number.map("a rather long name {}".format, na_action="ignore").astype("str"),
            "time": pd.to_datetime(number, unit="s"),
            "small": random.integers(0, 3, rows),
            "ids": [[n, n + 1] for n in random.integers(0, 9000, rows)],
            "y": np.where(np.arange(rows) == 5, np.nan, random.random(rows)),
        }
    )


TRAIN, VALID = events(12_000, 0), events(3_000, 1)
NODES = {
    "ids": ["id", "text", "time", "ids", "small"] >> ops.Categorify(),
    "cut": ["id", "text"] >> ops.Categorify(max_size=4000, num_buckets=3, keep_counts=True),
    "combo": [["text", "small"]] >> ops.Categorify(encode_type="combo"),
    "joint": [["id", "ids"], "text"] >> ops.Categorify(single_table=True),
    "target": ["id", ["text", "small"]] >> ops.TargetEncoding("y"),
    "groups": ["id"] >> ops.JoinGroupby(["y", "small"], ["count", "sum", "std", "min", "max"]),
    "shared keys": (["id"] >> ops.Categorify()) + (["id"] >> ops.TargetEncoding("y")),
    "two passes": ["text"] >> ops.Categorify() >> ops.JoinGroupby() >> ops.Normalize(),
}


@pytest.mark.parametrize("name", NODES)
def test_sharded_tables_give_the_results_of_whole_ones(name, any_client, request, tmp_path):
    whole, train = nvt.Workflow(NODES[name]), nvt.Dataset(TRAIN, npartitions=5)
    expected = [whole.fit_transform(TRAIN), whole.transform(VALID, out_of_fold=False)]
    request.getfixturevalue("little_memory")
    sharded = nvt.Workflow(NODES[name], any_client)
    found = [sharded.fit_transform(train).compute()]
    sharded.save(tmp_path / "saved")
    loaded = nvt.Workflow.load((tmp_path / "saved").rename(tmp_path / "moved"), any_client)
    found += [loaded.transform(nvt.Dataset(VALID, npartitions=2), out_of_fold=False).compute()]
    assert max(len(getattr(each, "shards", ())) for each in fitted_tables(loaded)) > 3
    assert loaded.output_schema == whole.output_schema
    for ours, theirs in zip(found, expected, strict=True):
        pd.testing.assert_frame_equal(ours, theirs)


@pytest.mark.usefixtures("little_memory")
class TestWithLittleMemory:
    @settings(max_examples=12)
    @given(
        st.integers(1, 6), st.integers(0, 4), st.integers(0, 5000), st.sampled_from(["id", "text"])
    )
    def test_ids_equal_pandas(self, partitions, threshold, keep, name):
        workflow = nvt.Workflow([name] >> ops.Categorify(threshold, max_size=keep and keep + 3))
        workflow.fit(nvt.Dataset(TRAIN, npartitions=partitions))
        expected = pandas_ids(TRAIN[name], VALID[name], threshold, keep or None)
        assert workflow.transform(VALID)[name].tolist() == expected

    def test_group_means_equal_pandas(self):
        found = nvt.Workflow(["text"] >> ops.JoinGroupby("y", "mean")).fit_transform(TRAIN)
        assert_close(
            found["text_y_mean"], TRAIN.groupby("text", dropna=False)["y"].transform("mean")
        )

    def test_a_table_that_the_threshold_makes_small_comes_back_to_memory(self):
        workflow = nvt.Workflow(["id"] >> ops.Categorify(20)).fit(TRAIN)
        assert not any(isinstance(each, ShardedTable) for each in fitted_tables(workflow))
        assert workflow.transform(TRAIN)["id"].tolist() == pandas_ids(TRAIN["id"], TRAIN["id"], 20)

    def test_keys_match_by_value_and_equal_hashes_do_not_fool_it(self):
        workflow = nvt.Workflow(["id"] >> ops.Categorify()).fit(table(id=np.arange(-1, 9000)))
        asked = [pa.array([7, None], pa.int16()), [7.0, 7.5], pa.array([7, 2**64 - 1], pa.uint64())]
        found = [values(workflow.transform(table(id=ids)))["id"] for ids in asked]
        assert found == [[11, 1], [11, 2], [11, 2]]
        assert len(workflow.transform(table(id=pa.array([], pa.int64())))) == 0

    def test_scratch_files_live_as_long_as_the_workflow_or_its_datasets(self, tmp_path):
        workflow = nvt.Workflow(["id"] >> ops.Categorify(), scratch=tmp_path)
        frame = workflow.fit_transform(nvt.Dataset(TRAIN, npartitions=3)).to_ddf()
        del workflow
        gc.collect()
        assert len(list(tmp_path.iterdir())) == 1
        assert frame.compute(scheduler="threads")["id"].tolist() == pandas_ids(
            TRAIN["id"], TRAIN["id"]
        )
        del frame
        gc.collect()
        assert not list(tmp_path.iterdir())

    def test_a_failed_fit_leaves_no_files(self, tmp_path):
        def fail_late(column):
            assert len(column) == 4001
            return column

        node = ["id"] >> ops.LambdaOp(fail_late, dtype="int64") >> ops.Categorify()
        with pytest.raises(AssertionError):
            nvt.Workflow(node, scratch=tmp_path).fit(nvt.Dataset(events(12_002, 2), npartitions=3))
        assert not list(tmp_path.iterdir())

    def test_scratch_and_the_saved_form_may_be_remote(self):
        workflow = nvt.Workflow(["text"] >> ops.Categorify(), scratch="memory://scratch").fit(TRAIN)
        workflow.save("memory://sharded")
        loaded = nvt.Workflow.load("memory://sharded")
        loaded.save("memory://sharded")
        assert loaded.transform(VALID)["text"].tolist() == pandas_ids(TRAIN["text"], VALID["text"])

    def test_a_damaged_or_lost_shard_is_named(self, tmp_path):
        nvt.Workflow(["id"] >> ops.Categorify()).fit(TRAIN).save(tmp_path)
        shard = next((tmp_path / "_tables").iterdir())
        shard.write_bytes(shard.read_bytes()[::-1])
        with pytest.raises(SavedWorkflowError, match=f"{shard.name} is damaged"):
            nvt.Workflow.load(tmp_path).transform(TRAIN)
        loaded = nvt.Workflow.load(tmp_path)
        shutil.rmtree(tmp_path / "_tables")
        with pytest.raises(SavedWorkflowError, match="is gone"):
            loaded.transform(TRAIN)
        with pytest.raises(SavedWorkflowError, match="is missing"):
            nvt.Workflow.load(tmp_path)

    def test_a_loader_applies_a_sharded_workflow(self):
        workflow = nvt.Workflow(["id"] >> ops.Categorify()).fit(TRAIN)
        loader = nvt.loader.Loader(nvt.Dataset(VALID, npartitions=4), 700, workflow=workflow)
        found = np.concatenate([features["id"] for features, _ in loader])
        assert found.tolist() == pandas_ids(TRAIN["id"], VALID["id"])
