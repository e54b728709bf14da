"""A state from commit 5174363 resumes, though that did not split partitions that are widened.

That commit recorded tests/fixtures/widened_loader_v1.json from `loader_for`. Never record over it.
"""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.loader import Loader
from tests.helpers import FIXTURES

ROWS = 60_000


def loader_for(kind, folder):
    """Each row takes 5 kB."""
    ids, options = np.arange(ROWS), {"shuffle": True, "seed": 1}
    if kind == "join":
        vectors = pa.table({"key": [0], "vector": [np.zeros(1250, "float32")]})
        data = nvt.Dataset(pa.table({"id": ids, "key": ids * 0}))
        joined = ["id", "key"] >> ops.JoinExternal(vectors, on="key")
        return Loader(nvt.Workflow(joined).fit_transform(data), 4, **options)
    texts = pa.DictionaryArray.from_arrays(ids * 0, ["x" * 5000])
    pq.write_table(pa.table({"id": ids, "text": texts}), f"{folder}/x.parquet")
    data = nvt.Dataset(f"{folder}/x.parquet")
    return Loader(nvt.Workflow(["id"] >> ops.Cast("int64")).fit_transform(data), 4, **options)


@pytest.mark.parametrize("kind", ["join", "text"])
def test_state_of_the_first_release_resumes_at_its_next_batch(kind, tmp_path):
    recorded = json.loads((FIXTURES / "widened_loader_v1.json").read_text())[kind]
    loader = loader_for(kind, tmp_path)
    assert loader.state_dict()["partitions"] != recorded["state"]["partitions"]
    loader.load_state_dict(recorded["state"])
    assert next(iter(loader))[0]["id"].tolist() == recorded["next"]
