"""What would make the backend slow on a device, counted on the stand-in."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nvtab as nvt
from benchmarks import gpu as benchmark
from benchmarks.jobs import make_clicks
from nvtab import ops
from nvtab.backend import Batch
from nvtab.backend.gpu import GpuBackend
from nvtab.engine import Workers, memory_budget
from nvtab.io.formats.parquet import source
from nvtab.stats import Vocabulary
from tests.gpu.strict import counts
from tests.helpers import values


def click_log(folder, ids):
    """40 columns in 16 row groups."""
    folder.mkdir()
    for day in range(4):
        clicks = make_clicks.make_table(2000, ids, np.random.default_rng(day))
        pq.write_table(clicks, folder / f"{day}.parquet", row_group_size=500)
    return folder


@pytest.fixture
def reads(monkeypatch):
    """How many columns each read of parquet has asked for, on the host or the device."""
    widths, read = [], source._ParquetDecoder.read

    def counted(self, *arguments):
        widths.append(len(self.names))
        return read(self, *arguments)

    monkeypatch.setattr(source._ParquetDecoder, "read", counted)
    return widths


@pytest.mark.parametrize("ids", ["int", "hex"])
def test_the_click_log_is_fitted_in_few_reads_and_syncs(stand_in, ids, reads, tmp_path):
    if stand_in.has_cudf and ids == "hex":
        pytest.skip("cuDF waits within its own calls on text, which the stand-in cannot count")
    data = nvt.Dataset(click_log(tmp_path / "raw", ids), npartitions=2, cpu=False)
    counts.clear()
    workflow = benchmark.click_workflow().fit(data)
    assert reads == [39] * (4 if stand_in.has_cudf else 16)
    assert counts["reads"] == (4 if stand_in.has_cudf else 0)
    # For each partition, one for each column; for each vocabulary, two at most to finish it.
    assert 2 * 39 + 26 <= counts["syncs"] <= 2 * 39 + 2 * 26 + counts["reads"]
    counts.clear()
    workflow.transform(data).to_parquet(tmp_path / "out", shuffle="PER_PARTITION")
    # Each index is built once. cuDF is told for each column of floats whether it has nulls.
    assert counts["syncs"] == 26 + (4 + 2 * 13 if stand_in.has_cudf else 2)


@pytest.mark.parametrize("keys", [[5, None, -7, 2**40], ["a", None, "", "b"]], ids=["int", "text"])
def test_a_lookup_neither_waits_nor_sorts_the_table_again(stand_in, keys, monkeypatch):
    column = stand_in.from_arrow(pa.array(keys))
    index = stand_in.key_index([column.dtype])
    index.add([column])
    monkeypatch.setattr(np, "argsort", None)
    counts.clear()
    found = index.find([stand_in.take(column, stand_in.xp.asarray([3, 1, 0]))])
    assert not counts["syncs"] and stand_in.to_host(found).tolist() == [3, 1, 0]


def test_columns_come_back_in_one_copy(stand_in):
    table = pa.table({"a": [1, None, 3], "b": [True, False, None], "c": [[0.5], None, []]})
    batch = Batch.from_arrow(table, stand_in)
    counts.clear()
    assert batch.to_arrow() == table and counts["syncs"] == 1
    assert pickle.loads(pickle.dumps(batch)).to_arrow() == table


def test_a_few_rows_of_text_neither_count_nor_keep_the_rest(stand_in):
    text = stand_in.from_arrow(pa.array([f"{number:08}" for number in range(50_000)]))
    few = stand_in.slice(text, 7, 17)
    assert 80 <= stand_in.nbytes(few) <= 200 and stand_in.nbytes(text) >= 400_000
    assert stand_in.has_cudf or len(few.data.entries) <= 11


@pytest.mark.parametrize(("card", "host"), [(16e9, 128e9), (80e9, 128e9), (80e9, 30e9)])
def test_tables_spill_at_a_share_of_the_card(stand_in, card, host, monkeypatch):
    monkeypatch.setattr(stand_in.device, "memory", lambda: int(card))
    monkeypatch.setattr("nvtab.engine.resources.machine_memory", lambda: int(host))
    budget = memory_budget.MemoryBudget(Workers.of(None, cpu=False), None, 0, 1)
    numbers, text = (Vocabulary(("a",), (dtype,)) for dtype in (pa.int64(), pa.string()))
    assert budget.table_bytes(numbers) == min(card, host) // 6 > 2**31 > budget.table_bytes(text)


def test_one_table_of_text_spills_at_its_own_limit(stand_in, monkeypatch):
    spilled, spill = [], memory_budget.SpilledState.of

    def noted(statistic, *arguments):
        spilled.append(statistic.key_types)
        return spill(statistic, *arguments)

    monkeypatch.setattr(memory_budget, "_MOST_TEXT_BYTES", 30_000)
    monkeypatch.setattr(memory_budget.SpilledState, "of", noted)
    table = pa.table({"number": range(2000), "text": [f"{n:05}" for n in range(2000)]})
    workflow = nvt.Workflow(["number", "text"] >> ops.Categorify())
    made = values(workflow.fit_transform(nvt.Dataset(table, npartitions=4, cpu=False)))
    assert made["text"] == made["number"] == list(range(3, 2003))
    assert set(spilled) == {(pa.string(),)}


@pytest.mark.parametrize(("has_cupy", "given"), [(True, None), (True, "false"), (False, None)])
def test_tensorflow_is_told_to_leave_cupy_some_memory(has_cupy, given, tmp_path):
    """Keras is left out, as it takes seconds to import and must come later anyway."""
    if has_cupy:
        (tmp_path / "cupy.py").touch()
    elif GpuBackend.of("", "cupy", "").is_installed_for(cpu=False):
        pytest.skip("CuPy is installed")
    code = (
        "import os, sys, contextlib; sys.modules['keras'] = None\n"
        "with contextlib.suppress(ImportError): import nvtab.loader.tensorflow\n"
        "print(os.environ.get('TF_FORCE_GPU_ALLOW_GROWTH'))"
    )
    path = os.pathsep.join([str(tmp_path), os.path.dirname(nvt.__path__[0])])
    env = {"PYTHONPATH": path} | ({"TF_FORCE_GPU_ALLOW_GROWTH": given} if given else {})
    said = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert said.stdout.strip() == (given or ("true" if has_cupy else "None"))
