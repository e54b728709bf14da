import os
import subprocess
import sys
import uuid

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ClusterError, DataError, OutputExistsError, PathNotFoundError
from tests.helpers import values
from tests.io.files import ids, numbered
from tests.s3 import environment


@pytest.fixture(params=["memory", "s3"])
def remote(request):
    """A new folder's URL, its storage options, and a function that lists what is in it."""
    options = request.getfixturevalue("s3") if request.param == "s3" else {}
    url = f"{request.param}://data/{uuid.uuid4().hex}"
    fs, path = fsspec.url_to_fs(url, **options)

    def listing():
        fs.invalidate_cache()
        return sorted(name[len(path) + 1 :] for name in fs.find(path))

    return url, {"storage_options": options}, listing


def test_data_and_workflow_land_on_remote_storage(remote):
    url, options, listing = remote
    raw = nvt.Dataset(pa.table({"city": ["b", "a", "b"]})).to_parquet(f"{url}/raw", **options)
    workflow = nvt.Workflow(["city"] >> ops.Categorify())
    workflow.fit_transform(raw).to_parquet(f"{url}/out", **options)
    workflow.save(f"{url}/workflow", **options)
    loaded = nvt.Workflow.load(f"{url}/workflow", **options)
    assert values(loaded.transform(raw)) == {"city": [3, 4, 3]}
    with fsspec.open(f"{url}/out/part_00000.parquet", **options["storage_options"]) as file:
        assert pq.read_table(file).to_pydict() == {"city": [3, 4, 3]}
    assert [name for name in listing() if "/_tables/" not in name] == [
        "out/_metadata",
        "out/part_00000.parquet",
        "raw/_metadata",
        "raw/part_00000.parquet",
        "workflow/workflow.json",
    ]


@pytest.mark.parametrize("name", ["out", "run[1]"])
def test_remote_overwrite_follows_the_local_rules(remote, name):
    url, options, listing = remote
    url = f"{url}/{name}"
    with pytest.raises(PathNotFoundError):
        nvt.Dataset(url, **options)
    old = numbered(30).to_parquet(url, output_files=3, **options)
    assert old.validate_dataset().metadata == "current"
    with pytest.raises(OutputExistsError, match="overwrite=True"):
        numbered(4).to_parquet(url, **options)
    with pytest.raises(OutputExistsError, match="overlaps"):
        old.to_parquet(url, overwrite=True, **options)
    new = numbered(60, npartitions=6).to_parquet(
        url, shuffle="full", output_files=1, overwrite=True, **options
    )
    assert sorted(ids(new)) == list(range(60))
    assert listing() == [f"{name}/_metadata", f"{name}/part_00000.parquet"]


def test_remote_file_replaced_by_one_of_the_same_size_is_noticed(remote):
    url, options, _ = remote
    old = numbered(10).to_parquet(url, **options)
    assert ids(old) == list(range(10))
    numbered(10, 20).to_parquet(url, overwrite=True, **options)
    with pytest.raises(DataError, match="has changed"):
        old.compute()


def test_a_fit_fetches_each_row_group_with_one_request(s3, monkeypatch):
    import s3fs

    rng, url = np.random.default_rng(0), f"s3://data/{uuid.uuid4().hex}.parquet"
    table = pa.table({f"x{i}": rng.integers(0, 999, 60_000) for i in range(8)})
    table = table.append_column("tags", pa.array([[1, 2]] * len(table)))
    with fsspec.open(url, "wb", **s3) as file:
        pq.write_table(table, file, row_group_size=20_000)
    data, requests, call = nvt.Dataset(url, storage_options=s3), [], s3fs.S3FileSystem._call_s3
    assert data.num_rows == len(table)

    def counted(self, method, *arguments, **options):
        requests.append(method)
        return call(self, method, *arguments, **options)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", counted)
    workflow = nvt.Workflow(table.column_names >> ops.Normalize()).fit(data)
    assert workflow.stats["means"]["x7"] == pytest.approx(np.mean(table["x7"]))
    assert requests.count("get_object") == 3


def test_remote_hive_folders_and_globs(remote):
    url, options, _ = remote
    data = {"id": [1, 2, 3], "city": ["New York", "a/b", "c*"]}
    nvt.Dataset(pa.table(data)).to_parquet(url, partition_on="city", **options)
    for source in (url, f"{url}/*/*.parquet"):
        assert values(nvt.Dataset(source, **options)) == data


def test_cluster_writes_to_and_reads_from_s3(s3, client):
    client.run(lambda v: os.environ.update(v), environment(s3["client_kwargs"]["endpoint_url"]))
    for rows in (40, 20):
        written = numbered(rows, npartitions=2, client=client).to_parquet(
            "s3://data/cluster", overwrite=True, storage_options=s3
        )
        assert ids(written) == list(range(rows))


def test_threads_can_share_one_file_in_memory():
    data = np.random.default_rng(0).integers(0, 2**62, 100_000)
    url = f"memory://{uuid.uuid4().hex}.parquet"
    with fsspec.open(url, "wb") as file:
        pq.write_table(pa.table({"id": data}), file, row_group_size=250, compression="none")
    assert ids(url, npartitions=40) == data.tolist()


def test_workers_that_do_not_share_the_target_publish_nothing(client):
    url = f"memory://{uuid.uuid4().hex}"
    numbered(3).to_parquet(url)
    with pytest.raises(ClusterError, match="cannot see the output folder"):
        numbered(9, client=client).to_parquet(url, overwrite=True)
    assert ids(url) == [0, 1, 2]


def test_missing_s3_extra_is_named():
    script = "import sys, nvtab; sys.modules['s3fs'] = None; nvtab.Dataset('s3://data/x')"
    env = {**os.environ, **environment("http://127.0.0.1:0")}
    error = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=env)
    assert "MissingExtraError" in error.stderr
    assert "extra 's3'" in error.stderr
