"""Whole workflows on the GPU backend, against the CPU's."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nvtab as nvt
from benchmarks import criteo
from benchmarks.jobs import make_clicks
from nvtab import cli, ops
from nvtab.backend.gpu import arrays
from nvtab.errors import ArgumentError, NvtabWarning
from nvtab.loader.trees import map_arrays
from nvtab.testing import _assert_same, check_op
from tests.engine.test_sharding import NODES, TRAIN
from tests.gpu.strict import Strict
from tests.helpers import fitted_tables, values
from tests.loader.data import uneven_files
from tests.ops.test_contract import CASES, sample
from tests.past.logs import Features, assert_rows_equal, log, rows_of

pytestmark = pytest.mark.filterwarnings("ignore:.*on the host")


def arrow(dataset):
    return dataset._read_whole(None)[0].to_arrow()


@pytest.mark.parametrize(("op", "columns"), CASES, ids=[type(op).__name__ for op, _ in CASES])
def test_op_keeps_the_contract_and_equals_the_cpu(gpu, op, columns):
    """`check_op` compares a bare table, which stays on the host, with Datasets, which do not."""
    assert nvt.Dataset(sample())._workers().backend is gpu
    check_op(op, sample(), columns)


def test_one_hot_of_ids_equals_the_cpu(gpu):
    ids = ["city", "tags"] >> ops.Categorify() >> ops.OneHot(max_size=5)
    node = ids + (["at"] >> ops.DateParts("month") >> ops.OneHot())
    made = (nvt.Workflow(node).fit_transform(nvt.Dataset(sample(), cpu=c)) for c in (False, True))
    _assert_same(*map(arrow, made), in_order=True)


@pytest.mark.parametrize("name", ["cut", "shared keys", "groups"])
def test_sharded_fits_serve_on_either_backend(gpu, name, little_memory, tmp_path):
    data = {cpu: nvt.Dataset(TRAIN[:1500], npartitions=2, cpu=cpu) for cpu in (True, False)}
    outputs = []
    for cpu in data:
        nvt.Workflow(NODES[name]).fit(data[cpu]).save(tmp_path)
        loaded = nvt.Workflow.load(tmp_path)
        assert any(hasattr(each, "shards") for each in fitted_tables(loaded))
        outputs += [arrow(loaded.transform(data[not cpu]))]
    _assert_same(*outputs, in_order=True)


@pytest.mark.parametrize("shuffle", [None, "PER_PARTITION", "PER_WORKER"])
def test_the_main_job_stays_on_the_device_and_writes_the_cpus_files(
    gpu, shuffle, tmp_path, monkeypatch
):
    clicks = make_clicks.make_table(900, "hex", np.random.default_rng(0)).select(["I2", "C1", "C3"])
    pq.write_table(clicks, tmp_path / "raw.parquet", row_group_size=400)
    workflow = nvt.Workflow(cat_names=["C1", "C3"], cont_names=["I2"])
    workflow.add_cont_feature([ops.FillMissing(), ops.Clip(0), ops.LogOp(), ops.Normalize()])
    workflow.add_cat_preprocess(ops.Categorify())
    written = []
    for cpu in (True, False):
        data = nvt.Dataset(tmp_path / "raw.parquet", npartitions=4, dtypes={"C3": "hex"}, cpu=cpu)
        workflow.fit(data)
        with monkeypatch.context() as patch:
            for name in ("to_host", "_downloaded"):
                patch.setattr(type(gpu), name, None)
            written += [
                workflow.transform(data).to_parquet(
                    tmp_path / str(cpu), shuffle=shuffle, output_files=5
                )
            ]
    assert written[0].schema == written[1].schema
    _assert_same(pq.read_table(tmp_path / "True"), pq.read_table(tmp_path / "False"), in_order=True)


def test_remote_files_filters_hive_folders_and_csv_read_alike(gpu, tmp_path):
    table = sample().append_column("day", pa.array([1, 2] * 20))
    with pytest.warns(NvtabWarning, match="cannot write 'at'.*on the host"):
        nvt.Dataset(table).to_parquet(
            "memory://gpu", partition_on="day", row_group_size=7, overwrite=True
        )
    table.select(["user", "price"]).to_pandas().to_csv(tmp_path / "t.csv", index=False)
    options = {"columns": ["tags", "at", "day"], "filters": [("clicks", ">", 99)], "npartitions": 9}
    for source, chosen in [("memory://gpu", options), (tmp_path / "t.csv", {})]:
        ours, theirs = (
            nvt.Dataset(source, cpu=cpu, **chosen).repartition(3) for cpu in (False, True)
        )
        assert arrow(ours) == arrow(theirs) and len(arrow(ours)) > 10
    assert nvt.Dataset(table).inspect() == nvt.Dataset(table, cpu=True).inspect()


def test_loaders_give_the_cpus_batches_as_device_arrays(gpu, tmp_path):
    uneven_files(tmp_path)
    vectors = nvt.loader.PretrainedEmbeddings(np.arange(842).reshape(-1, 2), "row")
    ours, theirs = (
        nvt.loader.Loader(
            nvt.Dataset(tmp_path, npartitions=3, cpu=cpu), 50, shuffle=True, embeddings=vectors
        )
        for cpu in (None, True)
    )
    found = [map_arrays(lambda array: gpu.to_host(array).tolist(), batch) for batch in ours]
    assert found == [map_arrays(np.ndarray.tolist, batch) for batch in theirs]


def test_torch_takes_device_arrays_through_dlpack(gpu, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    from nvtab.loader.torch import TorchAsyncItr

    for name in ("__dlpack__", "__dlpack_device__"):
        export = lambda self, name=name, **options: getattr(self._value, name)(**options)  # noqa: E731
        monkeypatch.setattr(Strict, name, export, raising=False)
    monkeypatch.setattr(type(gpu), "to_host", None)
    cats, conts, _ = next(iter(TorchAsyncItr(uneven_files(tmp_path), ["row"], ["pair"], [], 3)))
    assert (cats.tolist(), conts.tolist()) == ([[0], [1], [2]], [[0, 0], [1, -1], [2, -2]])


def test_partitions_follow_the_devices_memory(stand_in):
    frame = pd.DataFrame({"a": np.arange(4_000_000)})
    assert nvt.Dataset(frame).npartitions == 1 < nvt.Dataset(frame, cpu=True).npartitions
    assert nvt.Dataset(frame, part_mem_fraction=0.001).npartitions == 2


def test_a_client_with_no_gpu_drives_workers_that_have_one(stand_in, client, monkeypatch, tmp_path):
    monkeypatch.setitem(vars(stand_in), "problem", "CUDA finds no GPU")
    monkeypatch.setitem(vars(stand_in), "xp", None)
    monkeypatch.setitem(vars(stand_in), "library", None)
    lags = ["clicks"] >> ops.LambdaOp(lambda x: x * 2) >> ops.DifferenceLag("user")
    node = (lags + ["user"] + (["city"] >> ops.Categorify())) >> ops.Groupby("user", aggs="list")
    pq.write_table(sample(), tmp_path / "raw.parquet")
    data = nvt.Dataset(tmp_path / "raw.parquet", npartitions=4)
    made = nvt.Workflow(node, client).fit_transform(data)
    assert made._workers().backend is stand_in and data._workers().backend is not stand_in
    expected = values(nvt.Workflow(node).fit_transform(data))
    assert values(made) == values(made.to_parquet(tmp_path / "out").head(99)) == expected
    assert values(made.to_ddf().compute(scheduler=client)) == expected


def test_asking_for_a_gpu_that_is_not_there_says_why(client):
    for options, where in [({}, "here"), ({"client": client}, "on every worker")]:
        with pytest.raises(ArgumentError, match=f"needs a GPU {where}, but .* is not installed"):
            nvt.Dataset(sample(), cpu=False, **options)


def test_doctor_compares_the_backends(gpu, capsys, monkeypatch):
    assert cli.main(["doctor"]) == 0
    assert capsys.readouterr().out.count("the same as on the CPU") == 9
    monkeypatch.setattr(arrays, "hash_words", lambda words: words)
    assert cli.main(["doctor"]) == 1
    assert "hashes: FAILED" in capsys.readouterr().out


def test_doctor_says_why_no_gpu_is_used(capsys):
    assert cli.main(["doctor"]) == 0
    assert "GPU: none in use, as " in capsys.readouterr().out


@pytest.mark.gpu
def test_cudf_and_dask_cudf_frames_come_and_go():
    import cudf
    import dask_cudf

    frame = cudf.DataFrame({"id": [2**53 + 1, None, 2**53 + 1, 2**53]}, index=[5, 6, 7, 8])
    workflow = nvt.Workflow(["id"] >> ops.Categorify())
    made = workflow.fit_transform(frame)
    assert made.to_pandas()["id"].to_dict() == {5: 3, 6: 1, 7: 3, 8: 4}
    lazy = workflow.transform(nvt.Dataset(dask_cudf.from_cudf(frame, npartitions=2))).to_ddf()
    assert isinstance(lazy, dask_cudf.DataFrame)
    assert lazy.compute()["id"].to_arrow().tolist() == [3, 1, 3, 4]


@pytest.mark.gpu
def test_the_criteo_script_runs_on_dask_cuda(tmp_path, capsys):
    pq.write_table(
        make_clicks.make_table(3000, "int", np.random.default_rng(0)), tmp_path / "0.parquet"
    )
    criteo.main(f"--data-path {tmp_path}/0.parquet --out-path {tmp_path}/out --devices 0".split())
    assert capsys.readouterr().out.startswith("3,000 rows")


@pytest.mark.parametrize("seed", range(3))
def test_windows_over_a_key_that_is_cut_give_what_a_loop_gives(gpu, seed):
    data, features = log(seed, 60, hot=0.7), Features.drawn(seed)
    made = nvt.Workflow(features.node).fit_transform(nvt.Dataset(data, npartitions=4))
    assert_rows_equal(rows_of(made), features.by_loop(data))


def test_splits_sorts_and_joins_equal_the_cpus(gpu, monkeypatch):
    monkeypatch.setattr("nvtab.engine.sorting._IN_MEMORY_SHARE", 2**62)

    def results(cpu):
        data = nvt.Dataset(log(0, span=40), npartitions=3, cpu=cpu)
        other = nvt.Dataset(log(1, 20, span=40).select(["t", "item"]), npartitions=2, cpu=cpu)
        as_of = ops.JoinAsOf(data, "user", "t", columns_ext=["item"], exact=False)
        return [
            *data.split_by_time("t", fractions=[0.7, 0.3]),
            *data.split_last("user", "t", 2),
            *data.random_split([0.5, 0.5], by="user"),
            data.k_core(["user", "t"], 3),
            data.sort_values(["item", "price"], [False, True]),
            nvt.Dataset.concat([data, other]),
            data.merge(other, "t", "outer"),
            nvt.Workflow(["user"] >> as_of).transform(data),
        ]

    for ours, theirs in zip(results(False), results(True), strict=True):
        _assert_same(arrow(ours), arrow(theirs), in_order=True)
