"""What the client's host runs. Each job checks its own result against NumPy or pandas."""

import socket
import time
from pathlib import Path

import boto3
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ClusterError
from tests.clusters import wait_for
from tests.helpers import fitted_tables

KEYS = 2_000_000


def make_bucket():
    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("store", 9000)) == 0

    wait_for(is_up)
    boto3.client("s3").create_bucket(Bucket="bucket")


def put(url, table, **options):
    with fsspec.open(url, "wb") as file:
        pq.write_table(table, file, **options)


def read(url):
    """Read a folder with pyarrow alone."""
    files = fsspec.open_files(f"{url}/*.parquet")
    with files as opened:
        return pa.concat_tables(map(pq.read_table, opened)).to_pandas()


def connect():
    client = Client("tcp://SCHEDULER:8786", timeout=90)
    client.wait_for_workers(2, timeout=120)
    assert set(client.run(socket.gethostname).values()) == {"node-a", "node-b"}
    return client


def many_keys(folder):
    """Each key occurs once, so ids follow the keys' order."""
    keys = np.random.default_rng(0).permutation(KEYS) * 7
    put(f"{folder}/raw/0.parquet", pa.table({"id": keys, "raw": keys}), row_group_size=KEYS // 8)
    return nvt.Dataset(f"{folder}/raw", npartitions=8), keys


def check_ids_and_shuffle(url, keys):
    found = read(url)
    assert (found["id"] == found["raw"] // 7 + 3).all()
    assert np.array_equal(np.sort(found["raw"]), np.sort(keys))
    places = pd.Series(range(KEYS), keys)[found["raw"]]
    assert abs(np.corrcoef(places, np.arange(KEYS))[0, 1]) < 0.01


def spill_and_shuffle(folder):
    data, keys = many_keys(folder)
    features = (["id"] >> ops.Categorify()) + ["raw"]
    with connect():
        with pytest.raises(ClusterError, match="cannot see .*scratch="):
            nvt.Workflow(features).fit(data)  # the client's /tmp is its own
        workflow = nvt.Workflow(features, scratch=f"{folder}/scratch").fit(data)
        (table,) = fitted_tables(workflow)
        assert len(table.shards) > 1
        workflow.save(f"{folder}/workflow")
        workflow.transform(data).to_parquet(f"{folder}/out", shuffle="full")
    check_ids_and_shuffle(f"{folder}/out", keys)


def lose_a_host(folder, signals):
    """The worker on node-b stops in its second partition, and goes on once it is cut off."""
    data, keys = many_keys(folder)

    def pause(column):
        first, is_waiting, is_cut = (Path(signals, name) for name in ("first", "waiting", "cut"))
        if socket.gethostname() == "node-b" and len(column) == KEYS // 8:
            if first.exists():
                is_waiting.touch()
                while not is_cut.exists():
                    time.sleep(0.05)
            first.touch()
        return column

    features = (["id"] >> ops.Categorify()) + (["raw"] >> ops.LambdaOp(pause, dtype="int64"))
    with connect() as client:
        workflow = nvt.Workflow(features, scratch=f"{folder}/scratch")
        workflow.fit_transform(data).to_parquet(f"{folder}/out", shuffle="full")
        assert list(client.run(socket.gethostname).values()) == ["node-a"]
    check_ids_and_shuffle(f"{folder}/out", keys)


def put_clicks(*urls):
    rng = np.random.default_rng(0)
    users = rng.integers(0, 20, 4000)
    raw = pd.DataFrame({"user": users, "age": rng.random(4000), "liked": users % 2})
    workflow = nvt.Workflow(cat_names=["user"], cont_names=["age"], label_name=["liked"])
    workflow.add_cat_preprocess(ops.Categorify())
    for url in urls:
        workflow.apply(raw, output_path=url)
