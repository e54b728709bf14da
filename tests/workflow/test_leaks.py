"""Noise labels on many keys: an encoding that predicts them has leaked them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ArgumentError, NvtabWarning
from tests.helpers import FIXTURES

_random = np.random.default_rng(0)
TRAIN = pd.DataFrame({"key": _random.integers(0, 2000, 4000), "y": _random.integers(0, 2, 4000)})
SHUFFLED = TRAIN.sample(frac=1, random_state=0)


def leaks(encoded):
    frame = encoded.compute() if isinstance(encoded, nvt.Dataset) else encoded
    return roc_auc_score(TRAIN["y"], frame["TE_key_y"]) > 0.55


@pytest.fixture(params=["frame", "files"])
def workflow(request, tmp_path):
    files = nvt.Dataset(TRAIN).to_parquet(tmp_path / "train", output_files=3)
    fitted = nvt.Workflow(["key"] >> ops.TargetEncoding("y"))
    fitted.fit(TRAIN if request.param == "frame" else files).save(tmp_path / "saved")
    return nvt.Workflow.load(tmp_path / "saved")


def test_the_fitted_rows_are_known_in_any_container(workflow, tmp_path):
    TRAIN.to_csv(tmp_path / "x.csv", index=False)
    for data in (TRAIN, nvt.Dataset(tmp_path / "train"), nvt.Dataset(tmp_path / "x.csv")):
        assert not leaks(workflow.transform(data))
    assert leaks(workflow.transform(TRAIN, out_of_fold=False))


def test_the_fitted_rows_without_their_labels_do_not_leak_unannounced(workflow, tmp_path):
    with pytest.warns(NvtabWarning, match="has no target, but may be the data"):
        workflow.transform(TRAIN[["key"]])
    with pytest.warns(NvtabWarning, match="in another order"):
        workflow.transform(SHUFFLED[["key"]])
    assert not leaks(workflow.transform(TRAIN[["key"]], out_of_fold=True))
    workflow.transform(TRAIN[["key"]] + 1)  # other rows, so no warning
    workflow.fit(nvt.Dataset(tmp_path / "train"))
    assert not leaks(workflow.transform(nvt.Dataset(tmp_path / "train", columns="key")))


@pytest.mark.parametrize(
    "rows",
    [SHUFFLED, TRAIN[1:], pd.concat([TRAIN] * 2), TRAIN.assign(y=TRAIN["y"].to_numpy()[::-1])],
    ids=["shuffled", "less one", "twice", "labels moved"],
)
def test_out_of_fold_is_refused_where_the_folds_would_not_hold(rows, workflow):
    for data in (rows, nvt.Dataset(rows, npartitions=3)):
        with pytest.raises(ArgumentError, match="folds go by position"):
            workflow.transform(data, out_of_fold=True)


def test_a_workflow_of_format_1_says_what_it_cannot_check():
    of_files, of_frame = (nvt.Workflow.load(FIXTURES / f"folds_v1/{n}") for n in ("files", "frame"))
    rows = pd.DataFrame({"key": [1, 1, 2, 2], "y": [0, 1, 1, 1]})
    with pytest.warns(NvtabWarning, match="saved before nvtab could check"):
        found = of_files.transform(rows, out_of_fold=True)
    assert found.equals(of_frame.transform(rows))
    with pytest.warns(NvtabWarning, match="has no target"):
        assert not found.equals(of_frame.transform(rows[["key"]]))
    with pytest.raises(ArgumentError, match="folds go by position"):
        of_frame.transform(rows[::-1], out_of_fold=True)


def test_folds_of_a_row_or_so_come_with_a_warning():
    rows = pd.DataFrame({"key": 1, "y": [1] + [0] * 49})
    with pytest.warns(NvtabWarning, match="50 folds for 50 labels.*kfold=5 "):
        nvt.Workflow(["key"] >> ops.TargetEncoding("y", kfold=50)).fit(rows)
    nvt.Workflow(["key"] >> ops.TargetEncoding("y", kfold=5)).fit(rows)


def test_all_that_partial_fit_was_given_comes_with_a_warning():
    workflow = nvt.Workflow(["key"] >> ops.TargetEncoding("y")).fit(TRAIN[:99])
    with pytest.warns(NvtabWarning, match="has no target"):
        workflow.partial_fit(TRAIN[99:]).transform(TRAIN[["key"]])
