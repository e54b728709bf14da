"""Which runs go on from a checkpoint, and which are refused."""

import shutil
import subprocess
import sys
from functools import partial

import dask.dataframe as dd
import numpy as np
import pytest
import torch
from torch.nn import functional

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ArgumentError
from nvtab.training import Hyperparameters, artifacts, train
from tests.training.models import Plain, raw_clicks

ROLES = {"cats": [], "conts": ["price"], "labels": ["clicked"]}
RAW = raw_clicks(5000, 0)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Trains into one folder, and gives the number of epochs that this call added."""
    monkeypatch.setattr(artifacts, "_plot", lambda epochs: b"")
    done = []
    monkeypatch.setattr("nvtab.training.loop._Rank._log_epoch", lambda rank: done.append(1))

    def run(data, epochs=1, **options):
        done.clear()
        settings = Hyperparameters(epochs=epochs, batch_size=5000)
        train(data, None, tmp_path / "m", settings, **ROLES | options)
        return len(done)

    return run


def encoded(data, op, fitted_on=RAW):
    workflow = nvt.Workflow((nvt.ColumnSelector(["price"]) >> op) + ["clicked"]).fit(fitted_on)
    return workflow.transform(nvt.Dataset(data))


def stored(frame, path):
    frame.to_parquet(path)
    return path


@pytest.mark.parametrize("form", ["frame", "encoded frame", "encoded file"])
def test_a_change_in_one_late_row_is_other_data(run, tmp_path, form):
    def given(frame):
        data = stored(frame, tmp_path / "raw.parquet") if "file" in form else frame.copy()
        return encoded(data, ops.Normalize()) if "encoded" in form else data

    changed = RAW.copy()
    changed.loc[4997, "clicked"] ^= 1
    assert run(given(RAW)) == run(given(RAW), epochs=2) == 1
    with pytest.raises(ArgumentError, match="other training data. Choose"):
        run(given(changed), epochs=2)
    assert run(given(changed), epochs=2, resume=False) == 2


def test_a_dask_frame_is_known_by_its_rows_and_not_by_its_path(run, tmp_path):
    first, second = (dd.read_parquet(stored(RAW, tmp_path / f"{n}.parquet")) for n in "ab")
    assert run(first) == run(second, epochs=2) == 1
    with pytest.raises(ArgumentError, match="other training data"):
        run(dd.from_pandas(raw_clicks(5000, 1), npartitions=1), epochs=2)


@pytest.mark.parametrize(
    ("op", "fitted_on"),
    [(ops.Normalize(), RAW[:100]), (ops.NormalizeMinMax(), RAW), (lambda price: -price, RAW)],
    ids=["another fit", "another op", "a function"],
)
def test_the_same_rows_through_another_workflow_are_other_data(run, op, fitted_on):
    run(encoded(RAW, ops.Normalize()))
    with pytest.raises(ArgumentError, match="other training data"):
        run(encoded(RAW, op, fitted_on))


def test_rounding_and_random_noise_do_not_make_other_data(run):
    def noisy(price):
        return price + np.random.default_rng().normal(size=len(price))

    assert run(encoded(RAW, lambda price: price)) == 1
    assert run(encoded(RAW, lambda price: price * (1 + 2e-7)), epochs=2) == 1
    assert run(encoded(RAW, noisy), resume=False) == run(encoded(RAW, noisy), epochs=2) == 1


def test_a_workflow_with_other_ids_is_not_put_beside_the_old_weights(run, tmp_path):
    node = (["item"] >> ops.Categorify()) + ["price", "clicked"]
    ours, other = nvt.Workflow(node).fit(RAW), nvt.Workflow(node).fit(raw_clicks(5000, 1))
    data = stored(ours.transform(RAW), tmp_path / "encoded.parquet")
    data = nvt.Dataset(data, schema=ours.output_schema)
    run(data, cats="item")
    assert run(data, cats="item", epochs=2, workflow=ours) == 1
    with pytest.raises(ArgumentError, match="other ids in its workflow"):
        run(data, cats="item", epochs=2, workflow=other)
    saved = nvt.Workflow.load(tmp_path / "m/workflow")
    assert saved.transform(RAW).equals(ours.transform(RAW))


SCRIPT = """
import sys, torch, nvtab as nvt
from nvtab.training import Hyperparameters, train
raw = nvt.Dataset(sys.argv[1])
node = (["item"] >> nvt.ops.Categorify()) + (["price"] >> nvt.ops.Normalize()) + ["clicked"]
workflow = nvt.Workflow(node).fit(raw)
loss = lambda output, labels: torch.nn.functional.mse_loss(output, labels)
settings = Hyperparameters(epochs=int(sys.argv[3]), batch_size=5000)
options = {"labels": "clicked", "workflow": workflow, "loss": loss}
train(workflow.transform(raw), None, sys.argv[2], settings, **options)
"""


def test_another_process_fits_a_copy_of_the_files_and_resumes(tmp_path, monkeypatch, capsys):
    first = stored(RAW, tmp_path / "raw.parquet")
    copy = shutil.copy(first, tmp_path / "copy.parquet")
    subprocess.run([sys.executable, "-c", SCRIPT, first, tmp_path / "m", "1"], check=True)
    monkeypatch.setattr(sys, "argv", ["", copy, tmp_path / "m", "2"])
    exec(SCRIPT, {})
    assert "resuming after 1 epochs" in capsys.readouterr().out


def weighted(weight):
    return torch.nn.BCEWithLogitsLoss(pos_weight=torch.tensor(weight))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (None, functional.mse_loss),
        (functional.mse_loss, None),
        (weighted(2.0), weighted(3.0)),
        (partial(functional.huber_loss, delta=0.1), partial(functional.huber_loss, delta=0.5)),
        (lambda o, y: (o - y).abs().mean(), lambda o, y: (o - y).square().mean()),
    ],
)
def test_a_checkpoint_is_refused_for_another_loss(run, first, second):
    assert run(RAW, loss=first) == run(RAW, epochs=2, loss=first) == 1
    with pytest.raises(ArgumentError, match="other loss"):
        run(RAW, epochs=2, loss=second)


class Annealed(torch.nn.Module):
    calls = 0

    def forward(self, output, labels):
        self.calls += 1
        return functional.mse_loss(output, labels) / self.calls


def test_a_loss_with_a_state_resumes_and_sees_only_real_batches(run):
    loss = Annealed()
    assert run(RAW, loss=loss) == run(RAW, epochs=2, loss=loss) == 1
    assert loss.calls == 2


def test_a_penalty_on_weights_that_have_since_moved_is_the_same_loss(run):
    model = Plain()

    def loss(output, labels):
        return functional.mse_loss(output, labels) + model.head.weight.square().sum()

    options = {"factory": lambda: model, "loss": loss, "cats": "item"}
    data = RAW.assign(item=RAW["item"] // 7)
    assert run(data, **options) == run(data, epochs=2, **options) == 1
