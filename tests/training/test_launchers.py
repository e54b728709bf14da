"""`nvtab train` under torchrun and SageMaker's toolkit, and the Flyte workflows."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import boto3
import pytest
import torch
from moto.server import ThreadedMotoServer

from nvtab.errors import TrainingError
from nvtab.training import Placement, model_fn, train
from tests.helpers import ROOT
from tests.training.models import raw_clicks

BIN = Path(sys.executable).parent
OFFLINE = {
    "AWS_ACCESS_KEY_ID": "fake",
    "AWS_SECRET_ACCESS_KEY": "fake",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "GLOO_SOCKET_IFNAME": "lo",
    "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def torchrun(*arguments):
    launcher = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {free_port()}"
    return [BIN / "torchrun", *launcher.split(), *arguments]


def test_the_command_runs_under_torchrun(clicks, tmp_path):
    options = f"train --train {clicks[0]} --valid {clicks[1]} --model-dir {tmp_path}/m --epochs 1"
    command = torchrun("-m", "nvtab", *options.split(), "--batch-size", "100")
    printed = subprocess.check_output(command, env={**os.environ, **OFFLINE}, text=True)
    assert printed.count("epoch 1, step 6 of 6") == 1
    assert json.loads((tmp_path / "m/metrics.json").read_text())["rows"] == 333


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
        (base / "code/entry.py").write_text(ENTRY)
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


ENTRY = """
import sys
from nvtab.cli import main

sys.exit(main(["train", *sys.argv[1:]]))
"""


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


def test_hosts_with_other_data_are_refused(clicks, tmp_path):
    hosts, port = ["127.0.0.1", "localhost"], int(free_port())

    def host(index):
        place = Placement(hosts, hosts[index], network_interface="lo", port=port)
        with pytest.raises(TrainingError, match="hosts differ in their training data"):
            train(clicks[index], None, tmp_path / "m", placement=place)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(host, range(2)))


def test_flyte_trains_locally_and_submits_a_sagemaker_job(tmp_path):
    for name, rows in (("raw_train", 1001), ("raw_valid", 333)):
        (tmp_path / name).mkdir()
        raw_clicks(rows, rows).to_csv(tmp_path / name / "rows.csv", index=False)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        endpoint = "http://{}:{}".format(*server.get_host_and_port())
        session = boto3.Session("fake", "fake", region_name="us-east-1")
        s3, sagemaker = (
            session.client(name, endpoint_url=endpoint) for name in ("s3", "sagemaker")
        )
        s3.create_bucket(Bucket="models")
        local = {"AWS_ENDPOINT_URL": endpoint, "FLYTE_AWS_ENDPOINT": endpoint}
        local |= {"PET_RDZV_ENDPOINT": "127.0.0.1:0", "TMPDIR": str(tmp_path)}
        command = [sys.executable, ROOT / "tests/training/flyte_run.py", tmp_path]
        printed = subprocess.check_output(
            command, env={**os.environ, **OFFLINE, **local}, text=True, timeout=200
        )
        summaries = sagemaker.list_training_jobs()["TrainingJobSummaries"]
        jobs = [
            sagemaker.describe_training_job(TrainingJobName=s["TrainingJobName"]) for s in summaries
        ]
        keys = [each["Key"] for each in s3.list_objects_v2(Bucket="models")["Contents"]]
    finally:
        server.stop()

    found = json.loads(printed.splitlines()[-1])
    assert printed.count("epoch 3, step 16 of 16") == 1, "two ranks, and the second run is cached"
    with tarfile.open(found["models"][1]) as archive:
        assert json.load(archive.extractfile("./metrics.json"))["auc"] > 0.8
    assert model_fn(found["models"][0]).num_continuous == 1

    sizes = {"InstanceType": "ml.g5.xlarge", "VolumeSizeInGB": 50}
    assert [job["ResourceConfig"] for job in jobs] == [
        {**sizes, "InstanceCount": n} for n in (2, 3)
    ]
    assert jobs[0]["HyperParameters"].items() >= {("epochs", "3"), ("learning_rate", "0.005")}
    channels = {
        c["ChannelName"]: c["DataSource"]["S3DataSource"]["S3Uri"]
        for c in jobs[0]["InputDataConfig"]
    }
    for name, file in {
        "train": "_metadata",
        "valid": "_metadata",
        "workflow": "workflow.json",
    }.items():
        assert channels[name].removeprefix("s3://models/") + file in keys
    assert found["urls"][0] == jobs[0]["ModelArtifacts"]["S3ModelArtifacts"]
