"""A fit keeps what it has parsed, so that later passes need not parse it again."""

import gc
import gzip
import pickle

import dask
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.errors import DataError
from nvtab.io import parsed_cache
from nvtab.io.formats.csv import decoder
from tests.helpers import values

ROWS, FILES = 400, 4
FEATURES = (["city"] >> ops.Categorify()) + (["age"] >> ops.FillMedian() >> ops.NormalizeMinMax())
FEATURES += ["note", "label"]


@pytest.fixture
def rows(tmp_path):
    rng = np.random.default_rng(0)
    columns = {
        "city": pa.array(rng.choice(["Oslo", "Rome", "Łódź"], ROWS), mask=rng.random(ROWS) < 0.1),
        "age": pa.array(rng.integers(0, 9, ROWS), mask=rng.random(ROWS) < 0.1),
        "note": [f"note {i}" for i in range(ROWS)],
        "unused": rng.random(ROWS),
        "label": rng.integers(0, 2, ROWS),
    }
    table = pa.table(columns)
    (tmp_path / "in").mkdir()
    for number, part in enumerate(table.to_batches(ROWS // FILES)):
        pyarrow.csv.write_csv(part, tmp_path / "in" / f"{number}.csv")
    return table


@pytest.fixture
def kept(tmp_path):
    """A function that lists the temporary files of parsed partitions."""
    (tmp_path / "temporary").mkdir()
    with dask.config.set(temporary_directory=str(tmp_path / "temporary")):
        yield lambda: list((tmp_path / "temporary").rglob("*.arrow*"))


@pytest.fixture
def parsed(monkeypatch):
    """The number of rows in each block that was parsed."""
    counts, parse = [], decoder.parse_columns

    def counted(dialect, data, places, rows, where):
        counts.append(rows)
        return parse(dialect, data, places, rows, where)

    monkeypatch.setattr(decoder, "parse_columns", counted)
    return counts


def expected(rows):
    return values(nvt.Workflow(FEATURES).fit_transform(rows))


def test_three_passes_parse_each_row_once_and_the_files_go_with_the_dataset(
    tmp_path, rows, parsed, kept
):
    data = nvt.Dataset(tmp_path / "in", npartitions=FILES)
    made = nvt.Workflow(FEATURES).fit_transform(data)
    assert values(made) == expected(rows)
    assert (sum(parsed), len(kept())) == (ROWS, FILES)
    assert values(data) == rows.to_pydict()  # with a column that was not kept
    del data, made
    gc.collect()
    assert not kept()


def test_workers_share_what_they_have_parsed(tmp_path, rows, kept, client):
    data = nvt.Dataset(tmp_path / "in", npartitions=FILES, client=client)
    assert values(nvt.Workflow(FEATURES).fit_transform(data)) == expected(rows)
    assert len(kept()) == FILES


@pytest.mark.parametrize("share", [0, 0.5])
def test_beyond_the_disk_limit_rows_are_parsed_again(
    tmp_path, rows, parsed, kept, share, monkeypatch
):
    data = nvt.Dataset(tmp_path / "in", npartitions=FILES)
    size = sum(
        each.nbytes for each in data._flow.source.fragments(lambda f, items: [*map(f, items)])
    )
    monkeypatch.setattr("nvtab.engine.parsed.disk_limit", lambda folder: int(share * size) + 1)
    assert values(nvt.Workflow(FEATURES).fit_transform(data)) == expected(rows)
    assert (sum(parsed), len(kept())) == (ROWS * (3 - 2 * share), FILES * share)


def test_a_full_disk_or_a_cleared_folder_only_costs_time(tmp_path, rows, kept, monkeypatch):
    data = nvt.Dataset(tmp_path / "in", npartitions=FILES)
    workflow = nvt.Workflow(FEATURES).fit(data)
    kept()[0].unlink()
    assert values(workflow.transform(data)) == expected(rows)

    def full(*arguments):
        raise OSError("No space left on device")

    monkeypatch.setattr(parsed_cache.pa.ipc, "new_file", full)
    assert values(nvt.Workflow(FEATURES).fit_transform(data)) == expected(rows)
    assert len(kept()) == FILES - 1


def test_fits_on_other_columns_replace_the_files_and_then_share_them(tmp_path, rows, parsed, kept):
    data = nvt.Dataset(tmp_path / "in", npartitions=FILES)
    for name in ["city", "age"] * 3:
        nvt.Workflow([name] >> ops.Categorify()).fit(data)
    gc.collect()
    assert (sum(parsed), len(kept())) == (2 * ROWS, FILES)


def test_a_single_pass_keeps_nothing(tmp_path, rows, kept):
    data, workflow = nvt.Dataset(tmp_path / "in"), nvt.Workflow(FEATURES).fit(rows)
    data.inspect()
    workflow.transform(data).to_parquet(tmp_path / "out")
    assert not kept()


def test_a_file_that_changes_after_the_fit_is_still_refused(tmp_path, rows):
    data = nvt.Dataset(tmp_path / "in")
    made = nvt.Workflow(FEATURES).fit_transform(data)
    with (tmp_path / "in" / "1.csv").open("a") as file:
        file.write("Oslo,1,x,0.5,1\n")
    with pytest.raises(DataError, match="1.csv has changed"):
        made.compute()


def test_a_bad_cell_is_reported_by_the_pass_that_needs_it(tmp_path):
    (tmp_path / "x.csv.gz").write_bytes(gzip.compress(b"city,label\nOslo,1\nRome,yes\n"))
    data = nvt.Dataset(tmp_path / "x.csv.gz", dtypes={"label": "int8"}, npartitions=2)
    workflow = nvt.Workflow((["city"] >> ops.Categorify()) + ["label"]).fit(data)
    assert workflow.vocabulary("city")["count"].tolist() == [1, 1]
    with pytest.raises(DataError, match="line 3: 'yes' in column 'label'"):
        workflow.transform(data).compute()


def test_a_pickled_dataset_does_not_depend_on_the_originals_files(tmp_path, rows):
    data = nvt.Dataset(tmp_path / "in")
    workflow = nvt.Workflow(FEATURES).fit(data)
    data = pickle.loads(pickle.dumps(data))
    gc.collect()
    assert values(workflow.fit_transform(data)) == expected(rows)
