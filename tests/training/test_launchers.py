"""`nvtab train` and `train` under torchrun, on several hosts and in SageMaker's containers."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch

from nvtab.cli import main
from nvtab.errors import TrainingError
from nvtab.training import Placement, meeting, model_fn, train
from tests.training.launching import BIN, OFFLINE, container, free_port, recipe, torchrun


def test_the_manuals_commands_run_after_its_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(recipe("python", "metrics = train("), {})
    local = {"PET_MASTER_ADDR": "127.0.0.1", "PET_MASTER_PORT": free_port()}

    def run(command):
        environment = {**os.environ, **OFFLINE, **local}
        return subprocess.check_output(command, shell=True, env=environment, text=True)

    assert run(recipe("sh", "--nproc 2")).count("epoch 3, step 1 of 1") == 1
    assert torch.load("model-2/checkpoint.pt")["loader"]["ranks"] == 2
    assert run(recipe("sh", "torchrun")).count("epoch 1, step 4 of 4") == 1
    for folder in ("model-2", "model-3"):
        assert json.loads((tmp_path / folder / "metrics.json").read_text())["rows"] == 20


def test_the_manuals_entry_point_takes_sagemakers_argument(clicks, tmp_path, monkeypatch):
    base = container(tmp_path / "ml", {"epochs": "1"})
    shutil.copytree(clicks[0], base / "input/data/train")
    entry_point = json.loads(recipe("dockerfile", "ENTRYPOINT").removeprefix("ENTRYPOINT"))
    monkeypatch.setenv("SAGEMAKER_BASE_DIR", str(base))
    monkeypatch.setattr(sys, "argv", [*entry_point, "train"])
    assert entry_point[0] == "nvtab" and main() == 0
    assert model_fn(base / "model").num_continuous == 1


@pytest.mark.parametrize("ending", ["", "train", "--no-resume train", "--epochs=1 train"])
def test_sagemakers_argument_is_told_from_a_folder_named_train(
    clicks, tmp_path, monkeypatch, ending
):
    monkeypatch.chdir(tmp_path)
    assert main(f"train --epochs 1 --model-dir m --train train {ending}".split()) == 0
    assert (tmp_path / "m/model.pth").exists()


LISTS_THREADS = """
import contextlib, sys, time
from pathlib import Path
from nvtab.training import Hyperparameters, train
import torch

def gloo_threads():
    names = []
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):  # it has just ended
            names.append((task / "comm").read_text())
    return [name for name in names if "gloo" in name]

def loss(output, labels):
    assert gloo_threads()
    return torch.nn.functional.mse_loss(output, labels)

train(sys.argv[1], None, sys.argv[2], Hyperparameters(epochs=1), loss=loss)
deadline = time.monotonic() + 5  # a joined thread stays listed for a moment
while gloo_threads() and time.monotonic() < deadline:
    time.sleep(0.05)
assert not gloo_threads(), "one that wakes while Python exits aborts the process"
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the names of threads from /proc")
def test_no_gloo_thread_outlives_training(clicks, tmp_path):
    (tmp_path / "rank.py").write_text(LISTS_THREADS)
    command = torchrun(tmp_path / "rank.py", clicks[0], tmp_path / "m")
    done = subprocess.run(command, env={**os.environ, **OFFLINE}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.fixture
def on_two_hosts(clicks, tmp_path):
    """Runs the real toolkit once for each host, and gives their exit statuses."""
    hosts, port = ["127.0.0.1", "localhost"], free_port()

    def start(host, settings):
        base = tmp_path / host
        for name in ("input/config", "code", "model", "output"):
            (base / name).mkdir(parents=True, exist_ok=True)
        for name in ("train", "valid", "workflow"):
            shutil.copytree(tmp_path / name, base / "input/data" / name, dirs_exist_ok=True)
        (base / "code/entry.py").write_text(recipe("py", "sys.exit(main("))
        files = {
            "resourceconfig": {
                "hosts": hosts,
                "current_host": host,
                "network_interface_name": "lo",
            },
            "inputdataconfig": {name: {} for name in ("train", "valid", "workflow")},
            "hyperparameters": {"sagemaker_program": "entry.py", **settings},
        }
        for name, content in files.items():
            (base / f"input/config/{name}.json").write_text(json.dumps(content))
        environment = {
            **os.environ,
            **OFFLINE,
            "SAGEMAKER_BASE_DIR": str(base),
            "MASTER_PORT": port,
        }
        return subprocess.Popen([BIN / "train"], env=environment, cwd=base)

    def run(**settings):
        started = [start(host, settings) for host in hosts]
        try:
            return [each.wait(120) for each in started]
        finally:
            for each in started:
                each.kill()

    return run


def test_two_sagemaker_hosts_train_one_model_and_share_a_failure(on_two_hosts, tmp_path):
    assert on_two_hosts(epochs="2", batch_size="50", optimizer='"sgd"') == [0, 0]
    master, other = tmp_path / "127.0.0.1", tmp_path / "localhost"
    metrics = json.loads((master / "model/metrics.json").read_text())
    assert (metrics["rows"], metrics["epoch"]) == (333, 2)
    assert torch.load(master / "model/checkpoint.pt")["loader"]["ranks"] == 2
    assert (master / "model/workflow/workflow.json").exists() and not list(other.glob("model/*"))

    assert 0 not in on_two_hosts(epochs="3", batch_size="64")
    for host in (master, other):
        failure = (host / "output/failure").read_text()
        assert "other batch_size and optimizer" in failure[:1024] and "Traceback" in failure


@pytest.fixture
def publish(monkeypatch):
    """Stands in for DNS: `publish(name, address, seconds)` makes a name resolve that much later."""
    records = {}

    def resolve(name):
        address, since = records.get(name, (None, float("inf")))
        if time.monotonic() < since:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return address

    def add(name, address, seconds):
        records[name] = address, time.monotonic() + seconds

    monkeypatch.setattr(socket, "gethostbyname", resolve)
    monkeypatch.setattr(meeting, "_RETRY_SECONDS", 0.05)
    return add


def test_hosts_wait_for_the_masters_name_and_refuse_other_data(clicks, tmp_path, publish, capfd):
    hosts, port = ["localhost", "127.0.0.1"], int(free_port())
    publish("localhost", "127.0.0.1", 1.5)

    def host(index):
        place = Placement(hosts, hosts[index], network_interface="lo", port=port)
        with pytest.raises(TrainingError, match="hosts differ in their training data"):
            train(clicks[index], None, tmp_path / "m", placement=place)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(host, range(2)))
    assert capfd.readouterr().err.count("Waiting up to 15 minutes for the name 'localhost'") == 2


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"])
def test_a_name_that_never_resolves_is_given_up(clicks, tmp_path, publish, monkeypatch, host):
    monkeypatch.setattr(meeting, "_PATIENCE", timedelta(seconds=0.3))
    place = Placement(["localhost", "127.0.0.1"], host, port=int(free_port()))
    with pytest.raises(TrainingError, match="'localhost' did not resolve in 0.005 minutes"):
        train(clicks[0], None, tmp_path / "m", placement=place)


def test_a_host_waits_for_its_own_name_only_if_gloo_goes_by_it(publish, monkeypatch):
    monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
    monkeypatch.setattr(meeting, "_PATIENCE", timedelta(seconds=0.3))
    elsewhere = "192.0.2.1"  # nothing connects to it
    meeting.wait_for_own_name(Placement(["a", "b"], "b", network_interface="eth1"), elsewhere)
    meeting.wait_for_own_name(Placement(["a", "b"], "b"), "127.0.0.1")
    with pytest.raises(TrainingError, match="did not resolve"):
        meeting.wait_for_own_name(Placement(["a", "b"], "b"), elsewhere)
    publish(socket.gethostname(), "192.0.2.2", 0.1)
    meeting.wait_for_own_name(Placement(["a", "b"], "b"), elsewhere)
