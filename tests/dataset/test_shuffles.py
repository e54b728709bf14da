import dask
import numpy as np
import pyarrow as pa
import pytest

import nvtab as nvt
from nvtab.io import Shuffle
from tests.helpers import values
from tests.io.files import ids, names, numbered, put, pyarrow_ids


def spill_everything(monkeypatch):
    monkeypatch.setattr("nvtab.engine.shuffle.in_process._IN_MEMORY_SHARE", 2**62)


@pytest.mark.parametrize("way", ["in memory", "through files", "in two rounds", "cluster"])
def test_full_shuffle_mixes_every_window(way, tmp_path, monkeypatch, request):
    client = request.getfixturevalue("client") if way == "cluster" else None
    if way == "through files":
        spill_everything(monkeypatch)
    if way == "in two rounds":
        monkeypatch.setattr("nvtab.engine.shuffle.routing._MOST_PIECES", 1)
    with dask.config.set(temporary_directory=tmp_path):
        numbered(100_000, npartitions=10, client=client).to_parquet(
            tmp_path / "out", shuffle=Shuffle.FULL
        )
    found = np.array(pyarrow_ids(tmp_path / "out"))
    assert np.array_equal(np.sort(found), np.arange(100_000))
    means = np.convolve(found >= 50_000, np.ones(1000) / 1000, "valid")
    assert abs(means - 0.5).max() < 0.07
    assert abs(np.mean(np.diff(found) > 0) - 0.5) < 0.01
    assert names(tmp_path) == ["out"]


@pytest.mark.parametrize("files", [None, 1, 4, 25])
@pytest.mark.parametrize("shuffle", Shuffle)
def test_shuffles_keep_each_row_whole_and_once(shuffle, files, tmp_path, monkeypatch):
    spill_everything(monkeypatch)
    rows = range(500)
    table = pa.table(
        {
            "id": rows,
            "word": [f"w{i % 9}" if i % 4 else None for i in rows],
            "list": [[i] * (i % 3) if i % 5 else None for i in rows],
        }
    )
    path = put(tmp_path / "x.parquet", table, row_group_size=200)
    source = nvt.Dataset(path, npartitions=19)
    frame = source.to_parquet(tmp_path / "out", shuffle=shuffle, output_files=files).compute()
    assert frame["id"].tolist() != list(rows)
    assert values(frame.sort_values("id")) == table.to_pydict()
    assert files in (None, len(names(tmp_path / "out")) - 1)


@pytest.mark.parametrize("files", [None, 3])
@pytest.mark.parametrize("shuffle", Shuffle)
def test_order_depends_on_the_seed_and_not_on_the_workers(shuffle, files, tmp_path, client):
    path = put(tmp_path / "x.parquet", {"id": range(400)})

    def order(seed, threads=2, client=None):
        with dask.config.set(num_workers=threads):
            source = nvt.Dataset(path, npartitions=20, client=client)
            options = {"shuffle": shuffle, "seed": seed, "output_files": files, "overwrite": True}
            return ids(source.to_parquet(tmp_path / "out", **options))

    assert order(1) == order(1, threads=5) == order(1, client=client) != order(2)


def test_per_partition_mixes_each_partition_in_its_own_way(tmp_path):
    written = numbered(300, npartitions=3).to_parquet(tmp_path, shuffle=Shuffle.PER_PARTITION)
    found = np.reshape(ids(written), (3, 100))
    assert (found // 100 == [[0], [1], [2]]).all()
    assert len({tuple(part % 100) for part in found}) == 3


def test_per_worker_mixes_several_partitions(tmp_path):
    written = numbered(1200, npartitions=12).to_parquet(tmp_path, shuffle=Shuffle.PER_WORKER)
    origins = np.reshape(ids(written), (12, 100)) // 100
    assert all(len(set(window)) == 4 for window in origins)
    assert set(origins[0]) != {0, 1, 2, 3}
