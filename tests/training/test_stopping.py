"""Runs that fail or get SIGTERM, and their reruns."""

import json
import os
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import pandas as pd
import pytest
import torch

import nvtab as nvt
from nvtab.errors import TrainingError
from nvtab.training import Hyperparameters, Placement, artifacts, train
from tests.helpers import ROOT
from tests.training.launching import OFFLINE, free_port, torchrun
from tests.training.models import Evicted, Fragile, Witness, mean_output

# An epoch is 11 training steps and 4 of validation.
ALONE = Hyperparameters(batch_size=96, test_batch_size=100)


@pytest.fixture
def handler():
    """The caller's own handler, which also keeps a stray SIGTERM from ending the tests."""
    own = mock.Mock()
    previous = signal.signal(signal.SIGTERM, own)
    yield own
    signal.signal(signal.SIGTERM, previous)


def assert_same_weights(first, second):
    weights = (torch.load(folder / "model.pth") for folder in (first, second))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def position(folder):
    loader = torch.load(folder / "checkpoint.pt")["loader"]
    return loader["epoch"], loader["step"]


@pytest.mark.parametrize(
    ("call", "epoch", "step"),
    [(4, 0, 4), (11, 0, 11), (13, 0, 11), (16, 1, 1), (30, 1, 11)],
    ids=["mid-epoch", "last step", "validation", "first step", "last validation"],
)
def test_one_process_checkpoints_at_the_step_of_the_signal(
    clicks, tmp_path, handler, call, epoch, step
):
    saved = []
    handler.side_effect = lambda *_: saved.append(position(tmp_path / "m"))
    with pytest.raises(TrainingError, match=f"SIGTERM after step {step} of epoch {epoch + 1}"):
        train(*clicks, tmp_path / "m", ALONE, factory=partial(Evicted, call))
    assert saved == [(epoch, step)] and signal.getsignal(signal.SIGTERM) is handler

    unbroken = train(*clicks, tmp_path / "calm", ALONE, factory=Evicted)
    with ThreadPoolExecutor(1) as pool:  # where no handler can be set
        rerun = pool.submit(train, *clicks, tmp_path / "m", ALONE, factory=Evicted)
    assert rerun.result() == unbroken and signal.getsignal(signal.SIGTERM) is handler
    assert_same_weights(tmp_path / "m", tmp_path / "calm")


def test_a_signal_while_the_model_is_saved_is_not_lost(clicks, tmp_path, handler, monkeypatch):
    save_results = artifacts.save_results

    def evicted(*arguments):
        os.kill(os.getpid(), signal.SIGTERM)
        save_results(*arguments)

    monkeypatch.setattr(artifacts, "save_results", evicted)
    with pytest.raises(TrainingError, match="SIGTERM as training ended"):
        train(*clicks, tmp_path / "m", ALONE, factory=Evicted)
    assert handler.call_count == 1 and (tmp_path / "m/metrics.json").exists()


def test_a_program_that_ignores_sigterm_trains_on(clicks, tmp_path, handler):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    assert train(*clicks, tmp_path / "m", ALONE, factory=partial(Evicted, 4))["epoch"] == 2


def test_a_run_killed_on_two_ranks_and_on_three_ends_on_one_with_each_row_used_once(tmp_path):
    rows, folder = 203, tmp_path / "m"
    data = nvt.Dataset(pd.DataFrame({"row": range(rows), "y": 0.5}), npartitions=5)
    settings = Hyperparameters(
        epochs=1, batch_size=8, optimizer="sgd", learning_rate=1, momentum=0, log_interval=2
    )
    options = {"cats": ["row"], "labels": ["y"], "loss": mean_output, "checkpoint_seconds": 0}

    def run(ranks, dies_at=None):
        (tmp_path / str(ranks)).mkdir()
        factory = partial(Witness, rows, tmp_path / str(ranks), dies_at)
        train(data, None, folder, settings, factory=factory, nproc=ranks, **options)

    def noted(ranks):
        """The rows of each step, over all ranks."""
        own = [(tmp_path / f"{ranks}/{rank}.jsonl").read_text() for rank in range(ranks)]
        steps = zip(*(notes.splitlines() for notes in own), strict=False)
        return [[row for batch in step for row in json.loads(batch)] for step in steps]

    for ranks, dies_at, saved in [(2, 6, 4), (3, 4, 6)]:
        with pytest.raises(TrainingError, match="Rank 1 .*signal 9"):
            run(ranks, dies_at)
        assert position(folder) == (0, saved)
    run(1)

    # The steps after a checkpoint were lost with their process.
    steps = noted(2)[:4] + noted(3)[:2] + noted(1)
    assert sorted(row for step in steps for row in step) == list(range(rows))
    # A step of SGD on the mean lowers the weight of each of its rows by 1 / their number.
    expected = torch.zeros(rows)
    for step in steps:
        expected[step] = -1 / len(step)
    torch.testing.assert_close(torch.load(folder / "model.pth")["weights"], expected)


UNDER_TORCHRUN = """
import sys
from functools import partial
from nvtab.training import Hyperparameters, train
from tests.training.models import Fragile

settings, trigger, *folders = sys.argv[1:]
train(*folders, Hyperparameters.from_json(settings), factory=partial(Fragile, trigger))
"""


def test_ranks_that_fail_die_or_are_evicted_all_stop_and_a_rerun_ends_at_the_same_weights(
    clicks, tmp_path, capfd, handler
):
    """One run is broken off four times, each at the 21st step. An epoch has 16."""
    folder, trigger = tmp_path / "m", tmp_path / "trigger"
    settings = Hyperparameters(batch_size=32, epochs=7, log_interval=3)
    factory = partial(Fragile, trigger)
    options = {"factory": factory, "nproc": 2, "checkpoint_seconds": 0}
    unbroken = train(*clicks, tmp_path / "calm", settings, **options)
    for how, message in [
        ("raise", "(?s)Rank 1 .*the model's own error"),
        ("die", "Rank 1 .*signal 9"),
    ]:
        trigger.write_text(how)
        with pytest.raises(TrainingError, match=message):
            train(*clicks, folder, settings, **options)

    # Only the second host is evicted: the master's launcher is in a thread, which sees no signal.
    trigger.write_text("evict the launcher")
    hosts, port = ["127.0.0.1", "localhost"], int(free_port())

    def host(name):
        place = Placement(hosts, name, network_interface="lo", port=port)
        with pytest.raises(TrainingError, match="^Stopped by SIGTERM after step .* of epoch 4"):
            train(*clicks, folder, settings, factory=factory, placement=place)

    with ThreadPoolExecutor(1) as pool:
        master = pool.submit(host, hosts[0])
        host(hosts[1])
        master.result()
    assert capfd.readouterr().out.count("resuming after 2 epochs and 6 steps") == 1
    assert handler.call_count == 1 and signal.getsignal(signal.SIGTERM) is handler
    epoch, step = position(folder)
    assert epoch == 3 and step >= 11

    (tmp_path / "rank.py").write_text(UNDER_TORCHRUN)
    command = torchrun(tmp_path / "rank.py", settings.to_json(), trigger, *clicks, folder)
    environment = {**os.environ, **OFFLINE, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    signalled_at = epoch * 16 + step + 21
    epoch, step = position(folder)
    assert done.returncode != 0 and 0 <= epoch * 16 + step - signalled_at < 16
    assert re.search(f"SIGTERM after step {step} of epoch {epoch + 1}. Run this again", done.stderr)

    trigger.unlink()
    assert train(*clicks, folder, settings, **options) == unbroken
    assert f"resuming after {epoch} epochs and {step} steps" in capfd.readouterr().out
    assert_same_weights(folder, tmp_path / "calm")
