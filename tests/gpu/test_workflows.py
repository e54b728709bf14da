"""Whole workflows on the GPU backend, against the CPU's."""

import contextlib

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nvtab as nvt
from benchmarks import criteo
from benchmarks.jobs import make_clicks
from nvtab import ops
from nvtab.backend import host_backend
from nvtab.comparing import assert_same
from nvtab.errors import ArgumentError, ColumnError, NvtabWarning
from nvtab.loader.trees import map_arrays
from nvtab.testing import check_op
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
    assert_same(*map(arrow, made), in_order=True)


@pytest.mark.parametrize("name", ["cut", "shared keys", "groups"])
def test_sharded_fits_serve_on_either_backend(gpu, name, little_memory, tmp_path):
    data = {cpu: nvt.Dataset(TRAIN[:1500], npartitions=2, cpu=cpu) for cpu in (True, False)}
    outputs = []
    for cpu in data:
        nvt.Workflow(NODES[name]).fit(data[cpu]).save(tmp_path)
        loaded = nvt.Workflow.load(tmp_path)
        assert any(hasattr(each, "shards") for each in fitted_tables(loaded))
        outputs += [arrow(loaded.transform(data[not cpu]))]
    assert_same(*outputs, in_order=True)


@pytest.mark.parametrize("shuffle", [None, "PER_PARTITION", "PER_WORKER"])
def test_the_main_job_writes_the_cpus_files_and_with_cudf_stays_on_the_device(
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
            if gpu.has_cudf and not cpu:
                patch.setattr(type(gpu), "downloaded", None)
            written += [
                workflow.transform(data).to_parquet(
                    tmp_path / str(cpu), shuffle=shuffle, output_files=5
                )
            ]
    assert written[0].schema == written[1].schema
    assert_same(pq.read_table(tmp_path / "True"), pq.read_table(tmp_path / "False"), in_order=True)


def test_remote_files_filters_hive_folders_and_csv_read_alike(gpu, tmp_path):
    table = sample().append_column("day", pa.array([1, 2] * 20))
    announced = pytest.warns(NvtabWarning, match="cannot write 'at'.*on the host")
    with announced if gpu.has_cudf else contextlib.nullcontext():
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
    assert nvt.Dataset(frame, cpu=False).npartitions == 1 < nvt.Dataset(frame, cpu=True).npartitions
    assert nvt.Dataset(frame, part_mem_fraction=0.001, cpu=False).npartitions == 2


def test_only_with_cudf_is_the_gpu_taken_unasked(stand_in, any_client):
    def backend(cpu):
        return nvt.Dataset(sample(), cpu=cpu, client=any_client)._workers().backend

    unasked = stand_in if stand_in.has_cudf else host_backend()
    assert [backend(cpu) for cpu in (None, False, True)] == [unasked, stand_in, host_backend()]
    loaders = (
        nvt.loader.Loader(nvt.Dataset(sample()["item"].to_pandas().to_frame(), cpu=cpu), 5)
        for cpu in (None, False)
    )
    assert [loader._backend for loader in loaders] == [unasked, stand_in]


def test_group_extremes_keep_every_digit(gpu):
    times = [1_700_000_001.0, 1_700_000_050.0, 1_700_000_002.5, -1e-300, None, float("inf")]
    data = nvt.Dataset(pa.table({"key": [1, 2, 1, 3, 3, 3], "time": times}), npartitions=2)
    made = values(
        nvt.Workflow(["key"] >> ops.JoinGroupby(["time"], ["min", "max"])).fit_transform(data)
    )
    assert made["key_time_min"][:4] == [times[0], times[1], times[0], times[3]]
    assert made["key_time_max"][:4] == [times[2], times[1], times[2], times[5]]


def test_row_groups_that_are_read_together_keep_their_rows(gpu, tmp_path):
    """Groups are skipped by a filter, cut by partitions, and lie in files with unlike columns."""
    for part in range(2):
        rows = np.arange(100) + 100 * part
        table = pa.table({"row": rows, "band": rows // 10 % 4, "text": [f"t{r % 7}" for r in rows]})
        pq.write_table(table.select([2, 1, 0]) if part else table, tmp_path / f"{part}.parquet", 10)
    expected = [row for row in range(200) if row // 10 % 4 != 2]
    for npartitions in (1, 4):
        data = nvt.Dataset(tmp_path, filters=[("band", "!=", 2)], npartitions=npartitions)
        found = arrow(data).to_pydict()
        assert found["row"] == expected and found["text"] == [f"t{row % 7}" for row in expected]


def test_a_damaged_row_group_is_named_whichever_thread_decodes_it(stand_in, tmp_path):
    table = pa.table({"id": [f"{number:x}" for number in range(99)] + ["no hex"]})
    pq.write_table(table, tmp_path / "ids.parquet", 10)
    with pytest.raises(ColumnError, match="'id'.*ids.parquet.*'no hex' is not a hexadecimal"):
        nvt.Dataset(tmp_path, dtypes={"id": "hex"}, cpu=False).compute()


def test_a_client_with_no_gpu_drives_workers_that_have_one(stand_in, client, monkeypatch, tmp_path):
    monkeypatch.setitem(vars(stand_in), "problem", "CUDA finds no GPU")
    for name in ("xp", "device", "supplier"):
        monkeypatch.setitem(vars(stand_in), name, None)
    lags = ["clicks"] >> ops.LambdaOp(lambda x: x * 2) >> ops.DifferenceLag("user")
    node = (lags + ["user"] + (["city"] >> ops.Categorify())) >> ops.Groupby("user", aggs="list")
    pq.write_table(sample(), tmp_path / "raw.parquet")
    data = nvt.Dataset(tmp_path / "raw.parquet", npartitions=4)
    on_gpus = nvt.Dataset(tmp_path / "raw.parquet", npartitions=4, cpu=False, client=client)
    made = nvt.Workflow(node, client).fit_transform(data if stand_in.has_cudf else on_gpus)
    assert made._workers().backend is stand_in and data._workers().backend is not stand_in
    expected = values(nvt.Workflow(node).fit_transform(data))
    assert values(made) == values(made.to_parquet(tmp_path / "out").head(99)) == expected
    assert values(made.to_ddf().compute(scheduler=client)) == expected


def test_asking_for_a_gpu_that_is_not_there_says_why(client):
    for options, where in [({}, "here"), ({"client": client}, "on every worker")]:
        with pytest.raises(ArgumentError, match=f"needs a GPU {where}, but .* is not installed"):
            nvt.Dataset(sample(), cpu=False, **options)


@pytest.mark.gpu
def test_cudf_and_dask_cudf_frames_come_and_go():
    cudf, dask_cudf = map(pytest.importorskip, ["cudf", "dask_cudf"])

    frame = cudf.DataFrame({"id": [2**53 + 1, None, 2**53 + 1, 2**53]}, index=[5, 6, 7, 8])
    workflow = nvt.Workflow(["id"] >> ops.Categorify())
    made = workflow.fit_transform(frame)
    assert made.to_pandas()["id"].to_dict() == {5: 3, 6: 1, 7: 3, 8: 4}
    lazy = workflow.transform(nvt.Dataset(dask_cudf.from_cudf(frame, npartitions=2))).to_ddf()
    assert isinstance(lazy, dask_cudf.DataFrame)
    assert lazy.compute()["id"].to_arrow().tolist() == [3, 1, 3, 4]


@pytest.mark.gpu
def test_the_criteo_script_runs_on_dask_cuda(tmp_path, capsys):
    pytest.importorskip("dask_cuda")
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
        assert_same(arrow(ours), arrow(theirs), in_order=True)


def test_functions_compare_ordered_categories_by_their_order(gpu):
    sizes = pd.Categorical(["low", "mid", None, "high"], ["low", "mid", "high"], ordered=True)
    data = nvt.Dataset(pd.DataFrame({"size": sizes}))
    kept = nvt.Workflow(["size"] >> ops.Filter(lambda rows: rows["size"] >= "mid")).fit_transform(
        data
    )
    assert arrow(kept)["size"].to_pylist() == ["mid", "high"]


def test_a_bare_frame_that_comes_first_does_not_undo_the_choice_of_the_gpu(stand_in):
    frame = pd.DataFrame({"a": [1, 2]})
    data = nvt.Dataset(frame, cpu=False)
    for made in (nvt.Dataset.concat([frame, data]), nvt.Dataset.merge(frame, data)):
        assert made._workers().backend is stand_in
