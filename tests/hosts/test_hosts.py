"""Clusters and training across hosts that share only a network, one folder and S3."""

import re
import shlex
import textwrap

import pytest

from tests import s3
from tests.clusters import wait_for
from tests.helpers import ROOT
from tests.hosts.network import Network, succeeded

pytestmark = [pytest.mark.hosts, pytest.mark.timeout(600)]

NODES = ("node-a", "node-b")
PRELUDE = "from tests.hosts.jobs import *\n"


def recipe(page, containing):
    """The manual's block that holds this text."""
    blocks = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    (block,) = (each for each in blocks if containing in each)
    return textwrap.dedent(block).strip()


@pytest.fixture
def network():
    with Network("client", "SCHEDULER", "store", *NODES) as made:
        made.environment |= s3.environment(f"http://{made.addresses['store']}:9000")
        made.start("store", "moto_server", "--host", made.addresses["store"], "--port", 9000)
        succeeded(made.python("client", f"{PRELUDE}make_bucket()"))
        yield made


@pytest.fixture
def cluster(network):
    """Workers so small that two million keys must spill."""
    network.start("SCHEDULER", "dask", "scheduler", "--no-dashboard")
    options = ["--nthreads", 1, "--memory-limit", "700MB", "--no-dashboard"]
    for node in NODES:
        network.start(node, "dask", "worker", "tcp://SCHEDULER:8786", *options)
    return network


def test_cluster_recipe_runs_as_written(network):
    scheduler, worker = map(shlex.split, recipe("clusters.md", "dask scheduler").splitlines())
    network.start("SCHEDULER", *scheduler)
    for node in NODES:
        network.start(node, *worker)
    script = [
        "put('s3://bucket/raw/0.parquet', pa.table({'city': ['b', 'a', 'b']}))",
        "features = ['city'] >> ops.Categorify()",
        "connect().close()",
        recipe("clusters.md", "Client("),
        "assert read('s3://bucket/train')['city'].tolist() == [3, 4, 3]",
    ]
    succeeded(network.python("client", PRELUDE + "\n".join(script)))


@pytest.mark.parametrize("storage", ["shared", "s3"])
def test_fit_spills_and_a_full_shuffle_mixes_across_hosts(cluster, storage):
    folder = "s3://bucket" if storage == "s3" else str(cluster.shared)
    succeeded(cluster.python("client", f"{PRELUDE}spill_and_shuffle({folder!r})"))
    left = f"{PRELUDE}assert not fsspec.open_files('{folder}/scratch/**')"
    succeeded(cluster.python("client", left))


@pytest.mark.parametrize("storage", ["shared", "s3"])
def test_job_outlives_a_host_that_is_cut_off(cluster, storage):
    folder = "s3://bucket" if storage == "s3" else str(cluster.shared)
    job = cluster.python("client", f"{PRELUDE}lose_a_host({folder!r}, '{cluster.shared}')")
    wait_for(lambda: (cluster.shared / "waiting").exists() or job.poll() is not None, 300)
    cluster.cut_off("node-b")
    (cluster.shared / "cut").touch()
    succeeded(job)
    assert (cluster.shared / "waiting").exists()


def test_training_recipe_runs_as_written_on_two_hosts(network):
    succeeded(
        network.python("client", f"{PRELUDE}put_clicks('s3://bucket/train', 's3://bucket/valid')")
    )
    imports = "from nvtab.training import Placement, model_fn, train\n"
    call = recipe("training.md", "current_host=")
    hosts = [
        network.python(
            node, imports + call.replace('current_host="node-b"', f"current_host={node!r}")
        )
        for node in NODES
    ]
    first, second = map(succeeded, hosts)
    # Eight ranks of 512 rows take the 4,000 in one step, and only the first rank logs.
    assert "epoch 2, step 1 of 1" in first
    assert "rows 4000" in first
    assert "epoch" not in second
    succeeded(network.python("client", f"{imports}model_fn('s3://bucket/model')"))
