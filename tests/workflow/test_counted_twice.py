"""A call that stands outside `pytest.warns` shows that there is no warning: it would fail."""

import json
import shutil
import warnings

import numpy as np
import pandas as pd
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.errors import NvtabWarning
from tests.helpers import FIXTURES
from tests.workflow.test_format_v2 import FITTED

FEATURES = (["item"] >> ops.Categorify()) + (["price"] >> ops.Normalize())


def day(seed, rows=50):
    random = np.random.default_rng(seed)
    return pd.DataFrame({"item": random.integers(10, 99, rows), "price": random.random(rows)})


def fitted(data):
    return nvt.Workflow(FEATURES).fit(data)


def repeats(what=""):
    return pytest.warns(NvtabWarning, match=f"already counted: {what}")


def write(frame, path):
    path.parent.mkdir(exist_ok=True, parents=True)
    frame.to_csv(path, index=False) if path.suffix == ".csv" else frame.to_parquet(path)
    return nvt.Dataset(path)


@pytest.mark.parametrize("rows", [1, 5000])
def test_a_frame_of_any_earlier_day_is_recognised_after_saving(rows, tmp_path):
    fitted(day(0, rows)).partial_fit(day(1, rows)).save(tmp_path)
    workflow = nvt.Workflow.load(tmp_path).partial_fit(day(2, rows))
    for seed in range(3):
        with repeats("this frame.*twice for Categorify, Normalize"):
            workflow.partial_fit(nvt.Dataset(day(seed, rows), npartitions=2))
    assert workflow.vocabulary("item")["count"].sum() == 6 * rows
    workflow.fit(day(0, rows)).partial_fit(day(1, rows))


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_folder_that_has_grown_names_a_file_that_was_counted(suffix, tmp_path):
    for seed in (0, 1):
        write(day(seed, 9000), tmp_path / f"logs/{seed}.{suffix}")
    workflow = fitted(nvt.Dataset(tmp_path / "logs"))
    write(day(2), tmp_path / f"logs/2.{suffix}")
    shutil.move(tmp_path / "logs", tmp_path / "moved")
    with repeats(f".*moved/0.{suffix} and 1 more of 3"):
        workflow.partial_fit(nvt.Dataset(tmp_path / "moved"))


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_path_with_new_content_is_new_data(suffix, tmp_path):
    workflow = nvt.Workflow(FEATURES)
    for seed in range(3):  # as CSV, all have one size
        frame = day(seed, 20_000).assign(price=1.5)
        workflow.partial_fit(write(frame, tmp_path / f"today.{suffix}"))
    assert workflow.vocabulary("item")["count"].sum() == 60_000


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_empty_files_and_equal_files_of_other_hive_keys_are_no_repeats(suffix, tmp_path):
    workflow = nvt.Workflow(FEATURES)
    for seed in range(2):
        write(day(seed), tmp_path / f"{seed}/rows.{suffix}")
        write(day(0)[:0], tmp_path / f"{seed}/empty.{suffix}")
        workflow.partial_fit(nvt.Dataset(tmp_path / str(seed)))
        write(day(9), tmp_path / f"hive/day={seed}/rows.{suffix}")
        workflow.partial_fit(nvt.Dataset(tmp_path / "hive", filters=[("day", "==", seed)]))
    assert workflow.vocabulary("item")["count"].sum() == 200


def test_other_rows_of_one_file_are_no_repeats(tmp_path):
    whole = write(day(0, 400), tmp_path / "all.csv")
    views = [
        *whole.random_split([0.5, 0.5], seed=1),
        *(nvt.Dataset(tmp_path / "all.csv", filters=[("item", t, 50)]) for t in ("<", ">=")),
    ]
    for first, second in zip(views[::2], views[1::2], strict=True):
        workflow = fitted(first).partial_fit(second)
        assert workflow.vocabulary("item")["count"].sum() == 400
        with repeats():
            workflow.partial_fit(second)


def test_counted_rows_are_found_among_others_and_in_another_order(tmp_path):
    first = write(day(0), tmp_path / "0.parquet")
    with repeats(".*0.parquet"):
        fitted(first).partial_fit(
            nvt.Dataset.concat([nvt.Dataset(day(1)), first]).sort_values("item")
        )


def test_only_ops_that_counted_the_rows_can_count_them_twice():
    workflow = fitted(day(0)).partial_fit(day(1), freeze=[ops.Normalize])
    workflow.partial_fit(day(1), freeze=[ops.Categorify])
    with repeats("this frame.*twice for Normalize\\."):
        workflow.partial_fit(day(1), freeze=[ops.Categorify])
    nvt.Workflow(["price"] >> ops.FillMedian()).fit(day(0)).partial_fit(day(0))


def test_a_warning_that_is_made_an_error_leaves_the_fit():
    workflow = fitted(day(0))
    with warnings.catch_warnings(action="error"), pytest.raises(NvtabWarning):
        workflow.partial_fit(day(0))
    assert workflow.vocabulary("item")["count"].sum() == 50


def test_the_saved_record_holds_no_path(tmp_path):
    fitted(write(day(0), tmp_path / "secret/customers.parquet")).save(tmp_path / "saved")
    text = (tmp_path / "saved/workflow.json").read_text()
    assert "secret" not in text and "customers" not in text
    (record,) = json.loads(text)["workflow"]["fit"]["counted"]
    assert [len(part) for part in record["parts"]] == [16]


def test_a_workflow_saved_with_no_record_starts_one():

    workflow = nvt.Workflow.load(FIXTURES / "workflow_v2").partial_fit(FITTED)
    with repeats():
        workflow.partial_fit(FITTED)
