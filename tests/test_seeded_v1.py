"""Row orders for a seed, and fingerprints of files, are as commit 5174363 gave them.

That commit recorded tests/fixtures/seeded_v1.json from `CASES`. Never record over it.
"""

import json
from functools import partial

import pandas as pd
import pytest

import nvtab as nvt
from nvtab import engine, ops
from nvtab.graph.passes import Measurement
from nvtab.graph.plan import Plan
from nvtab.stats.digest import RowsDigest
from tests.helpers import FIXTURES

ROWS = pd.DataFrame({"row": range(60), "key": [n * n % 7 for n in range(60)]})


def in_memory(folder, client):
    return nvt.Dataset(ROWS, npartitions=7, client=client)


def split_row_groups(folder, client):
    ROWS.to_parquet(folder / "in.parquet", row_group_size=25)
    return nvt.Dataset(folder / "in.parquet", npartitions=11, client=client)


def regrouped(folder, client):
    return in_memory(folder, client).shuffle_by_keys("key", npartitions=3).repartition(9)


def written(source, shuffle, files, folder, client):
    options = {"shuffle": shuffle, "seed": 5, "output_files": files}
    return source(folder, client).to_parquet(folder / "out", **options).compute()["row"].tolist()


def shuffled_in_two_rounds(folder, client):
    data = nvt.Dataset(ROWS, npartitions=201)
    return written(lambda *_: data, "FULL", 1, folder, None)


def split(folder, client):
    shares = in_memory(folder, client).random_split([0.7, 0.3], seed=5)
    return [share.compute()["row"].tolist() for share in shares]


def loaded(source, folder, client):
    data = source(folder, client)
    loader = nvt.loader.Loader(data, 8, shuffle=True, seed=5, parts_per_chunk=2)
    return [[row for batch, _ in loader for row in batch["row"].tolist()] for _ in range(2)]


def folds(folder, client):
    workflow = nvt.Workflow(["key"] >> ops.TargetEncoding("row", fold_seed=5, p_smooth=1))
    encoded = workflow.fit_transform(in_memory(folder, client)).compute()
    return encoded["TE_key_row"].astype("float64").round(3).tolist()


def fingerprints(folder, client):
    (folder / "in.csv").write_bytes(ROWS.to_csv(index=False, lineterminator="\n").encode())
    filtered = nvt.Dataset(folder / "in.csv", filters=[("row", ">", 3)], client=client)
    found = []
    for data in (filtered, filtered.random_split([0.5, 0.5], 5)[1], in_memory(folder, client)):
        nvt.Workflow(["key"] >> ops.TargetEncoding("row")).fit(data).save(folder / "saved")
        saved = json.loads((folder / "saved/workflow.json").read_text())
        (identity,) = saved["workflow"]["fit"]["identities"]
        del identity["digests"]
        if identity["files"] is None:  # what a workflow of format 1 compares a frame with
            plan, request = Plan.of_columns(data.schema), RowsDigest(tuple(identity["columns"]))
            asked = [Measurement.of_inputs(plan, request, "")]
            (identity["content"],) = engine.measure(plan, asked, data._flow, data._workers())
        found.append(identity)
    return found


SOURCES = (in_memory, split_row_groups, regrouped)
CASES = {
    **{
        f"{source.__name__}, {shuffle.name}, {files} files": partial(
            written, source, shuffle, files
        )
        for source in SOURCES
        for shuffle in nvt.io.Shuffle
        for files in (None, 2)
    },
    **{f"{source.__name__}, loaded": partial(loaded, source) for source in SOURCES},
    **{case.__name__: case for case in (shuffled_in_two_rounds, split, folds, fingerprints)},
}


@pytest.mark.parametrize("case", CASES)
def test_a_seed_gives_what_it_gave_in_the_first_release(case, tmp_path, any_client):
    recorded = json.loads((FIXTURES / "seeded_v1.json").read_text())
    assert CASES[case](tmp_path, any_client) == recorded[case]


def test_a_categorical_with_nulls_is_cut_and_shuffled_as_in_the_release(tmp_path):
    labels = pd.Categorical(["female", "male", None] * 33_333)
    data = nvt.Dataset(pd.DataFrame({"id": range(99_999), "c": labels}), part_size="200KB")
    written = data.to_parquet(tmp_path, shuffle="full", seed=1, output_files=1)
    assert (data.npartitions, written.head(3)["id"].tolist()) == (11, [88249, 11327, 52136])
