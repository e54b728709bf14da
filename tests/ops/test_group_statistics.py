"""TargetEncoding and JoinGroupby."""

import shutil
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import TargetEncoder

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ColumnError, NvtabWarning
from tests.helpers import assert_close, documented_fold, run, table, values


@pytest.fixture
def train():
    rng = np.random.default_rng(0)
    key = pd.Series(rng.zipf(1.5, 600) % 40, dtype="float64").mask(rng.random(600) < 0.1)
    return pd.DataFrame({"k": key, "j": rng.choice(list("xyz"), 600), "y": rng.normal(size=600)})


def encoder(**options):
    return nvt.Workflow(["k"] >> ops.TargetEncoding("y", **options))


def scikit_learn(train, data, smooth=20):
    fitted = TargetEncoder(target_type="continuous", smooth=smooth).fit(train[["k"]], train["y"])
    return fitted.transform(data[["k"]])[:, 0]


@pytest.mark.parametrize("npartitions", [1, 9])
@pytest.mark.parametrize("smooth", [0, 20])
def test_each_fold_is_encoded_as_scikit_learn_does_from_the_others(train, npartitions, smooth):
    workflow = encoder(kfold=4, fold_seed=7, p_smooth=smooth)
    ours = workflow.fit_transform(nvt.Dataset(train, npartitions=npartitions)).compute()["TE_k_y"]
    folds = np.array([documented_fold(row, 7, 4) for row in range(len(train))])
    for fold in range(4):
        assert_close(
            ours[folds == fold], scikit_learn(train[folds != fold], train[folds == fold], smooth)
        )


def test_new_data_needs_no_target_and_gets_the_full_totals(train):
    new = pd.DataFrame({"k": [1, 2, np.nan, 999]})
    ours = encoder().fit(train).transform(new)["TE_k_y"]
    assert_close(ours, scikit_learn(train, new))
    assert ours[3] == pytest.approx(train["y"].mean())


@pytest.mark.parametrize("keys", [np.arange(50), np.arange(50) % 3])
def test_row_never_sees_its_own_label(keys):
    labels = np.random.default_rng(0).random(50)
    before = (
        encoder(out_dtype="float64").fit_transform(table(k=keys, y=labels))["TE_k_y"].to_pylist()
    )
    for row in (0, 17, 49):
        flipped = np.where(np.arange(50) == row, 1e12, labels)
        after = (
            encoder(out_dtype="float64")
            .fit_transform(table(k=keys, y=flipped))["TE_k_y"]
            .to_pylist()
        )
        assert after[row] == before[row]
        assert after != before


def test_statistics_further_down_see_out_of_fold_values(train):
    encoded = ["k"] >> ops.TargetEncoding("y")
    plain = run(encoded, train)["TE_k_y"]
    assert_close(
        run(encoded >> ops.Normalize(), train, 4)["TE_k_y"],
        (plain - plain.mean()) / plain.std(),
        atol=1e-5,
    )


def test_folds_follow_source_positions_through_a_filter_and_a_groupby(train):
    kept = ["k", "j", "y"] >> ops.Filter(lambda frame: frame["y"] > -0.5)
    filtered = kept["k"] >> ops.TargetEncoding("y")
    pd.testing.assert_frame_equal(run(filtered, train, 1), run(filtered, train, 7))
    grouped = kept >> ops.Groupby(["k", "j"], aggs="mean")
    node = grouped + (grouped["j"] >> ops.TargetEncoding("y_mean"))
    one, many = (run(node, train, n).sort_values(["k", "j"], ignore_index=True) for n in (1, 7))
    pd.testing.assert_frame_equal(one, many)


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_fitted_files_are_recognised_after_a_move_and_a_reload(train, tmp_path, ending):
    (tmp_path / "a").mkdir()
    getattr(train, f"to_{ending}")(tmp_path / f"a/train.{ending}", index=False)
    workflow = encoder()
    expected = workflow.fit_transform(nvt.Dataset(tmp_path / "a")).compute()
    workflow.save(tmp_path / "saved")
    shutil.move(tmp_path / "a", tmp_path / "b")
    again = nvt.Workflow.load(tmp_path / "saved").transform(
        nvt.Dataset(tmp_path / "b", npartitions=5)
    )
    pd.testing.assert_frame_equal(again.compute(), expected)


def test_fitted_frame_is_recognised_in_any_partitions(train):
    workflow = encoder()
    expected = workflow.fit_transform(train)
    pd.testing.assert_frame_equal(workflow.transform(train.copy()), expected)
    pd.testing.assert_frame_equal(
        workflow.transform(nvt.Dataset(train, npartitions=3)).compute(), expected
    )


def test_other_data_with_the_target_warns_unless_told(train):
    workflow, reordered = encoder().fit(train), train[::-1]
    with pytest.warns(NvtabWarning, match="out_of_fold=") as caught:
        ours = workflow.transform(reordered)["TE_k_y"]
    assert len(caught.list) == 1
    assert_close(ours, scikit_learn(train, reordered))
    assert_close(workflow.transform(train, out_of_fold=False)["TE_k_y"], scikit_learn(train, train))
    forced = workflow.transform(train[["k"]], out_of_fold=True)
    pd.testing.assert_frame_equal(forced, workflow.transform(train))


def test_splits_of_one_file_are_told_apart(train, tmp_path):
    train.to_parquet(tmp_path / "all.parquet")
    first, second = nvt.Dataset(tmp_path / "all.parquet").random_split([0.5, 0.5])
    workflow = encoder()
    expected = workflow.fit_transform(first).compute()
    pd.testing.assert_frame_equal(workflow.transform(first).compute(), expected)
    with pytest.warns(NvtabWarning, match="out_of_fold="):
        workflow.transform(second)


def test_given_prior_names_and_null_targets():
    op = ops.TargetEncoding("y", p_smooth=1, target_mean=10, out_col="te")
    workflow = nvt.Workflow(["k"] >> op).fit(table(k=[1, 1, 2], y=[4, None, None]))
    assert values(workflow.transform(table(k=[1, 2, 3]))) == {"te": [7, 10, 10]}


def test_list_api_spelling_with_a_compound_key(train):
    workflow = nvt.Workflow(cat_names=["k", "j"], cont_names=[], label_name=["y"])
    workflow.add_feature(ops.TargetEncoding(["k", ["k", "j"]], "y"))
    workflow.add_feature(ops.JoinGroupby(cont_names=["y"], stats=["max"], columns=["j"]))
    with pytest.warns(NvtabWarning, match="statistics of 'y' that include its own label"):
        out = workflow.fit_transform(train)
    assert list(out) == ["k", "j", "y", "TE_k_y", "TE_k_j_y", "j_y_max"]
    assert out["TE_k_j_y"].equals(run([["k", "j"]] >> ops.TargetEncoding("y"), train)["TE_k_j_y"])
    assert "y" not in workflow.transform(train[["k", "j"]], out_of_fold=False)


@pytest.mark.parametrize("keys", [["k"], ["k", "j"]])
@pytest.mark.parametrize("npartitions", [1, 11])
def test_group_aggregates_equal_pandas(train, keys, npartitions):
    train["y"] = train["y"].mask(train["y"] > 0.8)
    stats = ["sum", "mean", "std", "var", "min", "max"]
    ours = run([keys] >> ops.JoinGroupby("y", ["count", *stats]), train, npartitions)
    grouped, name = train.groupby(keys, dropna=False)["y"], "_".join(keys)
    assert ours[f"{name}_count"].tolist() == grouped.transform("size").tolist()
    for stat in stats:
        assert_close(ours[f"{name}_y_{stat}"], grouped.transform(stat), rtol=1e-10, atol=1e-12)


def test_group_spread_never_cancels_to_nan():
    node = ["k"] >> ops.JoinGroupby("y", "std")
    assert values(run(node, table(k=[1] * 10, y=[0.013] * 10), 2))["k_y_std"] == [0] * 10
    assert values(run(node, table(k=[1] * 3, y=1.7e9 + np.arange(3)), 2))["k_y_std"] == [1] * 3


def test_unseen_key_counts_zero_and_is_otherwise_null():
    workflow = nvt.Workflow(["k"] >> ops.JoinGroupby("y", ["count", "sum", "min"]))
    workflow.fit(table(k=["a", "a"], y=[2**53, 1]))
    expected = {"k_count": [2, 0], "k_y_sum": [2**53 + 1, None], "k_y_min": [1, None]}
    assert values(workflow.transform(table(k=["a", "b"]))) == expected


def test_sum_that_overflows_is_an_error():
    with pytest.raises(ColumnError, match="does not fit in int64"):
        run(["k"] >> ops.JoinGroupby("y", "sum"), table(k=[1, 1], y=[2**62, 2**62]), 2)


def test_group_statistics_share_a_pass_with_categorify(train):
    node = sum(["k"] >> op for op in (ops.Categorify(), ops.JoinGroupby(), ops.TargetEncoding("y")))
    explained = nvt.Workflow(node).explain(train)
    assert "Pass 1 reads k, y" in explained
    assert "Pass 2" not in explained


@pytest.mark.parametrize(
    "cells",
    [*permutations([np.inf, -np.inf, 1.0, 3.0]), (1.0, np.inf, 2.0, 3.0)],
    ids=str,
)
def test_infinities_give_one_answer_for_any_partitions(cells):
    data, stats = pd.DataFrame({"k": 1, "x": cells}), ["sum", "mean", "var", "max"]
    with np.errstate(invalid="ignore"):
        expected = [getattr(np, stat)(cells) for stat in stats]
    node = ["k"] >> ops.JoinGroupby("x", stats)
    for npartitions in (1, 2, 4):
        assert_close(run(node, data, npartitions).iloc[0], expected)
        with pytest.raises(ColumnError, match="infinity"):
            run(["k"] >> ops.TargetEncoding("x", kfold=1), data, npartitions)
    assert_close(
        nvt.Workflow(node).fit(data[2:]).partial_fit(data[:2]).transform(data).iloc[0], expected
    )
