"""Real schedulers and workers, and what happens when they come, go or cannot see the files."""

import os
import pickle
import signal
import sys
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client

import nvtab as nvt
from benchmarks import criteo
from benchmarks.jobs import make_clicks, nvtab_graph
from nvtab import ops
from nvtab.engine import executors
from nvtab.errors import ClusterError
from tests.clusters import Cluster, wait_for
from tests.helpers import fitted_tables, pandas_ids, table, values

ROWS = pd.DataFrame({"row": np.arange(24_000), "key": np.arange(24_000) ** 2 % 9973})


def die_once(trigger, column):
    """Whoever takes the trigger away, well into the data, is killed."""
    if column.iloc[0] >= 12_000:
        try:
            os.remove(trigger)
        except FileNotFoundError:
            return column
        os.kill(os.getpid(), signal.SIGKILL)
    return column


def wait_at(gate, column):
    """Leave this process's id at the gate, and go on once that is open."""
    Path(gate, str(os.getpid())).touch()
    wait_for(Path(gate, "open").exists)
    return column


def through(function):
    node = ["row"] >> ops.LambdaOp(function, dtype="int64")
    return (
        (node >> ops.Normalize())
        + (node >> ops.Rename(name="same"))
        + (["key"] >> ops.Categorify())
    )


@pytest.fixture
def data(tmp_path):
    ROWS.to_parquet(tmp_path / "rows.parquet", row_group_size=1000)
    return nvt.Dataset(tmp_path / "rows.parquet", npartitions=24)


@pytest.fixture
def ctrl_c():
    """Importing flytekit, as another test does, makes Ctrl-C exit the process."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield partial(signal.pthread_kill, threading.main_thread().ident, signal.SIGINT)
    signal.signal(signal.SIGINT, before)


def test_killed_workers_change_nothing_in_a_fit_a_shuffle_or_a_write(tmp_path, data, request):
    trigger, outputs = tmp_path / "trigger", {"full": nvt.io.Shuffle.FULL, "plain": None}
    calm = nvt.Workflow(through(partial(die_once, trigger))).fit(data)
    expected = {
        n: calm.transform(data).to_parquet(tmp_path / n, shuffle=s) for n, s in outputs.items()
    }
    request.getfixturevalue("little_memory")
    with Cluster(tmp_path, workers=4) as cluster:
        workflow = nvt.Workflow(through(partial(die_once, trigger)), cluster.client)
        trigger.touch()
        workflow.fit(data)
        for name, shuffle in outputs.items():
            trigger.touch()
            written = workflow.transform(data).to_parquet(tmp_path / f"{name}_2", shuffle=shuffle)
            pd.testing.assert_frame_equal(written.compute(), expected[name].compute())
            assert not list(tmp_path.glob(f"{name}_2/_nvtab*"))
        assert sorted(worker.poll() or 0 for worker in cluster.workers) == [-9, -9, -9, 0]


def test_a_worker_imports_nvtab_before_its_threads_can_race_to(tmp_path):
    with Cluster(tmp_path, workers=1) as cluster:
        nvt.Dataset(ROWS, client=cluster.client).compute()
        cluster.add_worker()
        cluster.client.wait_for_workers(2, timeout=120)
        has_imported = cluster.client.run(eval, "'nvtab' in __import__('sys').modules")
        assert list(has_imported.values()) == [True, True]


def test_a_late_worker_gets_work_and_losses_leave_the_old_data_and_fit(tmp_path, data, ctrl_c):
    (gate := tmp_path / "gate").mkdir()
    with Cluster(tmp_path, workers=1) as cluster, ThreadPoolExecutor() as pool:
        workflow = nvt.Workflow(through(partial(wait_at, gate)), cluster.client)
        fitting = pool.submit(workflow.fit, data)
        wait_for(lambda: list(gate.iterdir()))
        wait_for((gate / str(cluster.add_worker().pid)).exists)
        (gate / "open").touch()
        fitting.result()
        old = values(workflow.transform(data).to_parquet(tmp_path / "out"))
        assert old["key"] == pandas_ids(ROWS["key"], ROWS["key"])
        other = nvt.Dataset(ROWS[:900], npartitions=3)

        def broken_by(action, call):
            """The gate stays shut until the call has failed, so it cannot have waited."""
            for path in gate.iterdir():
                path.unlink()
            acted = pool.submit(lambda: wait_for(lambda: list(gate.iterdir())) and action())
            try:
                call()
            finally:
                acted.result()
                (gate / "open").touch()
                time.sleep(0.5)  # for the abandoned tasks to do whatever harm they can

        def overwrite():
            workflow.transform(other).to_parquet(tmp_path / "out", overwrite=True)

        for call in (partial(workflow.fit, other), overwrite):
            with pytest.raises(KeyboardInterrupt):
                broken_by(ctrl_c, call)
        with pytest.raises(ClusterError, match="connection to the Dask scheduler was lost"):
            broken_by(cluster.scheduler.kill, overwrite)
        with pytest.raises(ClusterError, match="scheduler"):
            workflow.fit(other)
    workflow.client = None
    assert values(nvt.Dataset(tmp_path / "out")) == values(workflow.transform(data)) == old
    assert not list(tmp_path.glob("out/_nvtab*"))


def test_an_active_client_is_used_without_being_passed(client):
    where = ["row"] >> ops.LambdaOp(lambda column: column * 0 + os.getpid(), dtype="int64")
    with Client(client.scheduler.address):
        found = values(nvt.Workflow(where).transform(nvt.Dataset(ROWS, npartitions=8)))["row"]
    assert set(found) <= set(client.run(os.getpid).values())


def test_storage_that_workers_cannot_see_is_named_up_front(client, data, request):
    data.to_parquet("memory://unshared", overwrite=True)
    workflow = nvt.Workflow(["key"] >> ops.Categorify(), client)
    with pytest.raises(ClusterError, match=r"cannot see the input \(memory://"):
        workflow.fit(nvt.Dataset("memory://unshared"))
    with pytest.raises(ClusterError, match="cannot see the output folder"):
        workflow.fit_transform(data).to_parquet("memory://unshared-out")
    with pytest.raises(ClusterError, match="cannot see the scratch folder"):
        nvt.Workflow(["key"] >> ops.Categorify(), client, scratch="memory://scratch").fit(data)


@pytest.mark.parametrize("call", ["scheduler=", "concat", "merge"])
def test_a_workflows_scratch_stays_with_its_dataset(call, client, data):
    workflow = nvt.Workflow(["row"] >> ops.Categorify(), scratch="memory://scratch").fit(data)
    encoded, plain = workflow.transform(data), nvt.Dataset(ROWS[["row"]], client=client)
    calls = {
        "scheduler=": lambda: encoded.compute(scheduler=client),
        "concat": lambda: nvt.Dataset.concat([plain, encoded]).compute(),
        "merge": lambda: plain.merge(encoded).compute(),
    }
    with pytest.raises(ClusterError, match="cannot see the scratch folder"):
        calls[call]()


def test_the_default_scratch_matters_only_to_tables_that_must_spill(client, data, request):
    import dask

    workflow = nvt.Workflow(["row"] >> ops.Categorify(), client)
    with dask.config.set(temporary_directory="memory://unshared-temp"):
        assert values(workflow.fit_transform(data))["row"] == list(range(3, 24_003))
        request.getfixturevalue("little_memory")
        with pytest.raises(ClusterError, match=r"must spill.*scratch=URL"):
            workflow.fit(data)


def test_code_that_a_worker_cannot_import_is_an_error_and_no_crash(client, data, monkeypatch):
    module = types.ModuleType("only_on_the_client")
    exec("def same(column): return column", vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    workers = client.run(os.getpid)
    with pytest.raises(ModuleNotFoundError, match=module.__name__):
        nvt.Workflow(through(module.same), client).fit(data)
    assert client.run(os.getpid) == workers


def test_a_tasks_own_error_is_not_taken_for_a_lost_scheduler(client, data, tmp_path):
    missing = tmp_path / "scheduler.csv"
    with pytest.raises(FileNotFoundError, match=r"scheduler\.csv"):
        nvt.Workflow(through(lambda column: missing.read_text()), client).fit(data)


def test_the_graph_does_not_grow_with_the_vocabulary(client, data, monkeypatch):
    sizes, submitted = [], executors.Cluster.submitted

    def measured(executor, job, results):
        sizes.append(len(pickle.dumps(job.graph(results))))
        return submitted(executor, job, results)

    monkeypatch.setattr(executors.Cluster, "submitted", measured)
    for keys in (30_000, 600_000):
        workflow = nvt.Workflow(["key"] >> ops.Categorify()).fit(table(key=np.arange(keys)))
        workflow.client = client
        assert values(workflow.transform(data))["key"] == (ROWS["key"] + 3).tolist()
    assert sizes[1] < 1.05 * sizes[0]
    assert sum(len(frame) for frame in workflow.transform(data).to_iter()) == len(ROWS)


def test_tasks_grow_linearly_with_the_partitions(tmp_path):
    small, large = (nvtab_graph.graphs(count, tmp_path)[::2] for count in (256, 1024))
    assert all(2 * few < many <= 4.1 * few for few, many in zip(small, large, strict=True))


def test_more_ids_than_fit_in_the_workers_memory(tmp_path):
    ids = np.random.default_rng(0).permutation(5_000_000)
    pq.write_table(pa.table({"id": ids, "y": ids % 2 * 1.0}), tmp_path / "ids.parquet", 250_000)
    data = nvt.Dataset(tmp_path / "ids.parquet")
    node = (["id"] >> ops.Categorify()) + (["id"] >> ops.TargetEncoding("y", kfold=1, p_smooth=1))
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    with Client(n_workers=2, threads_per_worker=1, memory_limit="800MB", **local) as client:
        workers = client.run(os.getpid)
        nvt.Workflow(node, client).fit(data).save(tmp_path / "workflow")
        loaded = nvt.Workflow.load(tmp_path / "workflow", client)
        loaded.transform(data, out_of_fold=False).to_parquet(tmp_path / "out")
        assert client.run(os.getpid) == workers
    assert all(len(each.shards) > 1 for each in fitted_tables(loaded))
    found = pq.read_table(tmp_path / "out")
    np.testing.assert_array_equal(found["id"], ids + 3)
    np.testing.assert_allclose(found["TE_id_y"], (ids % 2 + 0.5) / 2)


def test_the_criteo_script_runs_against_a_scheduler(client, tmp_path, capsys):
    pq.write_table(
        make_clicks.make_table(3000, "hex", np.random.default_rng(0)), tmp_path / "0.parquet"
    )
    paths = (
        f"--data-path {tmp_path}/0.parquet --out-path {tmp_path}/out --profile {tmp_path}/r.html"
    )
    options = "--part-size 200KB --shuffle FULL --freq-limit 3 --out-files-per-proc 2"
    criteo.main([*paths.split(), *options.split(), "--scheduler", client.scheduler.address])
    assert capsys.readouterr().out.startswith("3,000 rows")
    assert len(list(tmp_path.glob("out/data/*.parquet"))) == 4
    assert "fit-scan" in (tmp_path / "r.html").read_text()
