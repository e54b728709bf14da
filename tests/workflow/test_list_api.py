from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.errors import (
    ArgumentError,
    ColumnError,
    GraphError,
    NotFittedError,
    SavedWorkflowError,
)
from tests.helpers import assert_close, values

DATA = pd.DataFrame({"c": list("aba"), "x": [1.0, 3.0, 5.0], "y": [0, 1, 3], "note": list("pqr")})


def built(*features, preprocess=(), cats=("c",), conts=("x",)):
    workflow = nvt.Workflow(cat_names=cats, cont_names=conts, label_name=["y"])
    for each in preprocess:
        workflow.add_preprocess(each)
    for each in features:
        workflow.add_feature(each)
    return workflow


def made(*features, data=DATA, **options):
    return values(built(*features, **options).fit_transform(data))


def test_ops_cover_their_kind_and_other_columns_pass_through():
    assert made(ops.Normalize(), ops.Categorify()) == {
        **values(DATA),
        "c": [3, 4, 3],
        "x": [-1, 0, 1],
    }


def test_features_run_first_and_are_preprocessed_by_their_kind():
    out = made(ops.JoinGroupby(), preprocess=[ops.NormalizeMinMax()])
    assert (out["c_count"], out["c"]) == ([1, 0, 1], list("aba"))
    assert made(ops.Bucketize([2]), preprocess=[ops.Categorify()])["x"] == [4, 3, 3]


def test_replace_decides_whether_inputs_stay():
    out = made(ops.Normalize(replace=False), ops.JoinGroupby(replace=True))
    assert list(out) == ["x", "y", "note", "x_normalize", "c_count"]
    assert (out["x"], out["x_normalize"]) == ([1, 3, 5], [-1, 0, 1])


def test_chain_keeps_only_its_last_outputs():
    out = made([ops.Clip(3), ops.LogOp(replace=False)])
    assert out["x"] == [1, 3, 5]
    assert_close(out["x_logop"], np.log1p([3, 3, 5]))
    out = made([ops.JoinGroupby(), ops.DifferenceLag([])])
    assert list(out) == [*DATA, "c_count_difference_lag_1"]


def test_two_ops_of_one_class_both_run():
    assert made(ops.Clip(2), ops.Clip(max_value=4))["x"] == [2, 3, 4]


def test_bare_fill_takes_continuous_columns_unless_the_chain_says_otherwise():
    gaps = DATA.assign(c=["a", None, "a"], x=[1, None, 5])
    out = made(ops.FillMissing(), data=gaps)
    assert (out["c"], out["x"]) == (["a", None, "a"], [1, 0, 5])
    assert made([ops.FillMissing("?"), ops.Categorify()], data=gaps)["c"] == [3, 4, 3]


def test_kind_taken_after_date_parts_does_not_choose_the_chains_inputs():
    workflow = nvt.Workflow(cont_names=["at"])
    workflow.add_feature([ops.DateParts("day"), ops.Categorify()])
    data = pd.DataFrame({"at": pd.to_datetime(["2024-01-09", "2024-01-02"])})
    assert workflow.fit_transform(data)["at_day"].tolist() == [4, 3]


@pytest.mark.parametrize(
    "add",
    [
        lambda w: w.add_cat_feature(ops.Normalize()),
        lambda w: w.add_cont_preprocess(ops.Categorify()),
        lambda w: w.add_cont_feature(ops.Dropna()),
        lambda w: w.add_feature([ops.Dropna(), ops.LogOp()]),
        lambda w: w.add_feature([ops.Bucketize([1]), ops.LogOp()]),
        lambda w: w.add_feature(ops.HashBucket(5, columns=["x"])),
        lambda w: w.add_feature([ops.Cast("int64", columns=["x"]), ops.HashBucket(5)]),
    ],
)
def test_op_of_the_wrong_kind_is_an_error(add):
    workflow = built()
    with pytest.raises(GraphError, match="works on"):
        add(workflow)
        workflow.fit(DATA)


@pytest.mark.parametrize("form", [list, iter, set, pd.Index, np.array])
def test_columns_may_be_any_collection(form, tmp_path):
    built(ops.Clip(2, columns=form(["y"]))).save(tmp_path)
    out = values(nvt.Workflow.load(tmp_path).fit_transform(DATA))
    assert (out["x"], out["y"]) == ([1, 3, 5], [2, 2, 3])


@pytest.mark.parametrize(
    "op", [ops.HashBucket(5, columns=[]), ops.Bucketize([2], columns=[]), ops.LogOp(columns=[])]
)
def test_no_columns_means_none_rather_than_all(op):
    assert made(op) == values(DATA)


def test_name_lists_may_hold_columns_that_an_op_makes():
    join = ops.JoinExternal(pd.DataFrame({"c": ["a", "b"], "size": [10, 30]}), "c")
    assert made(join, ops.NormalizeMinMax(), conts=["size"])["size"] == [0, 1, 0]
    with pytest.raises(ColumnError, match="'sise'.*no op makes it.*Did you mean 'size'"):
        made(join, conts=["sise"])


@pytest.mark.parametrize(
    "features",
    [
        [ops.Rename(name="note", columns=["x"])],
        [ops.Clip(2, replace=False), ops.Clip(4, replace=False)],
        [ops.DifferenceLag("c"), ops.DifferenceLag("y")],
        [[ops.FillMissing(columns=["x", "y"]), ops.Rename(name="y", columns=["x"])]],
    ],
)
def test_new_column_never_overwrites_another(features):
    with pytest.raises(ColumnError, match="but there is one already"):
        made(*features)


class Doubled(ops.Operator):
    def column_mapping(self, col_selector):
        return {f"{name}2": [name] for name in col_selector.names}

    def transform(self, col_selector, df):
        return (df[col_selector.names] * 2).add_suffix("2")


def test_each_new_column_takes_the_kind_of_its_own_source():
    scale = [ops.NormalizeMinMax()]
    out = made(Doubled(columns=["x", "y"]), preprocess=scale)
    assert (out["x2"], out["y2"]) == ([0, 0.5, 1], [0, 2, 6])
    out = made(ops.DifferenceLag([], columns=["x", "y"]), preprocess=scale)
    assert out["y_difference_lag_1"] == [None, 1, 2]


def test_groupby_aggregates_the_columns_named():
    out = made(ops.Groupby("c", "y", ["sum", "first"], ascending=False, columns=["x"]))
    assert list(out) == ["c", "x_sum", "x_first"]
    assert sorted(zip(*out.values(), strict=True)) == [("a", 6, 5), ("b", 3, 3)]


def test_function_of_the_frame_may_follow_a_column_that_the_fit_drops():
    add = ops.LambdaOp("plus", lambda x, frame: x + frame["y"], columns=["x"], replace=False)
    data = DATA.assign(same="k")
    out = made(ops.Categorify(), ops.DropLowCardinality(), add, data=data, cats=["c", "same"])
    assert out["x_plus"] == [1, 4, 8]
    assert "same" not in out


def test_labels_and_undeclared_columns_may_be_absent_or_new():
    workflow = built(ops.LogOp(columns=["y"]), ops.Dropna(), ops.Normalize()).fit(DATA)
    out = workflow.apply_ops(DATA[["c", "x"]].assign(row=[7, 8, 9]))
    assert values(out) == {"c": list("aba"), "x": [-1, 0, 1], "row": [7, 8, 9]}
    with pytest.raises(ColumnError, match="no column 'c'"):
        workflow.apply_ops(DATA[["x"]])


def test_stats_are_read_only_and_can_be_cleared():
    workflow = built(ops.FillMedian(), ops.Normalize())
    workflow.update_stats(nvt.Dataset(DATA))
    found = {title: by_column["x"] for title, by_column in workflow.stats.items()}
    assert found == {"means": 3, "stds": 2, "mins": 1, "maxs": 5, "medians": 3}
    with pytest.raises(TypeError):
        workflow.stats["means"]["x"] = 0
    workflow.clear_stats()
    assert not workflow.stats["means"]
    with pytest.raises(NotFittedError):
        workflow.apply_ops(DATA)


def test_stats_load_only_into_a_workflow_of_the_same_ops(tmp_path):
    def build(last):
        return built(ops.LambdaOp(lambda x, frame: x + frame["y"] * 0, columns=["x"]), last)

    build(ops.Normalize()).fit(DATA).save_stats(tmp_path)
    again = build(ops.Normalize())
    again.load_stats(tmp_path)
    assert again.apply_ops(DATA.assign(x=7.0))["x"].tolist() == [2, 2, 2]
    with pytest.raises(SavedWorkflowError, match="other ops"):
        build(ops.NormalizeMinMax()).load_stats(tmp_path)
    with pytest.raises(NotFittedError):
        build(ops.Normalize()).save_stats(tmp_path)


@pytest.mark.parametrize("values", [["a", "b"], [7, 2**40], [0.5, 1.5], [True, False]])
def test_stats_load_only_where_given_vocabularies_give_the_same_ids(values, tmp_path):
    data = pd.DataFrame({"c": values, "y": [0.0, 10.0]})

    def build(known):
        ids = ["c"] >> ops.Categorify(vocabs={"c": known})
        return nvt.Workflow(ids >> ops.TargetEncoding("y", kfold=1, p_smooth=0))

    build(values).fit(data).save_stats(tmp_path)
    again = build(list(values))
    again.load_stats(tmp_path)
    assert again.transform(data[["c"]])["TE_c_y"].tolist() == [0, 10]
    for other in (values[::-1], values[:1]):
        with pytest.raises(SavedWorkflowError, match="other vocabs for 'c'"):
            build(other).load_stats(tmp_path)


def test_stats_load_only_with_the_same_similarity_matrix(tmp_path):
    data = pd.DataFrame({"a": [0, 0], "b": [0, 1]})

    def build(features):
        products = ["a", "b"] >> ops.ColumnSimilarity(np.array(features), metric="inner")
        return nvt.Workflow(products >> ops.NormalizeMinMax())

    build([[1, 0], [3, 1]]).fit(data).save_stats(tmp_path)
    again = build([[1.0, 0.0], [3.0, 1.0]])
    again.load_stats(tmp_path)
    assert again.transform(data)["a_b_sim"].tolist() == [0, 1]
    for other in ([[1, 0], [4, 1]], [[0, 1], [3, 1]]):
        with pytest.raises(SavedWorkflowError, match="other left_features for ColumnSimilarity"):
            build(other).load_stats(tmp_path)


@dataclass(frozen=True)
class Carrying(ops.Normalize):
    data: Any = None


@pytest.mark.parametrize(
    "form",
    [
        np.array,
        pd.Series,
        lambda cells: pd.DataFrame({"w": pd.Categorical(map(str, cells), ["nan", "2.0", "1.0"])}),
    ],
)
def test_stats_load_only_with_the_same_arrays_in_an_op_of_ones_own(form, tmp_path):
    def build(first):
        return nvt.Workflow(["x"] >> Carrying(form([first, np.nan])))

    build(1.0).fit(DATA).save_stats(tmp_path)
    build(1.0).load_stats(tmp_path)
    with pytest.raises(SavedWorkflowError, match="other data for Carrying"):
        build(2.0).load_stats(tmp_path)


def test_apply_keeps_the_fit_unless_it_records_stats(tmp_path):
    workflow = built(ops.Normalize())
    with pytest.raises(NotFittedError):
        workflow.get_ddf()
    workflow.finalize()
    workflow.apply(nvt.Dataset(DATA))
    workflow.apply(DATA.assign(x=9.0), record_stats=False, output_path=tmp_path / "out")
    assert pd.read_parquet(tmp_path / "out")["x"].tolist() == [3, 3, 3]
    assert workflow.get_ddf().compute()["x"].tolist() == [3, 3, 3]


def test_adding_an_op_calls_for_a_new_fit():
    workflow = built(ops.Normalize()).fit(DATA)
    workflow.add_feature(ops.LogOp())
    with pytest.raises(NotFittedError):
        workflow.transform(DATA)


def test_old_arguments_are_ignored_but_misspelt_ones_are_not():
    workflow = built(ops.Categorify(out_path="nowhere", on_host=True))
    assert values(workflow.apply(DATA, apply_offline=True, num_io_threads=4))["c"] == [3, 4, 3]
    with pytest.raises(ArgumentError, match="'output_pth'"):
        workflow.apply(DATA, output_pth="out")


def test_the_two_apis_do_not_mix():
    with pytest.raises(ArgumentError, match="either a graph"):
        nvt.Workflow(["x"], cat_names=["c"])
    with pytest.raises(GraphError, match=">>"):
        nvt.Workflow(["x"]).add_feature(ops.LogOp())
    with pytest.raises(ArgumentError, match="'x' is in more than one"):
        built(cats=["x"])


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ("title", "id a b title"),
        (["id", "year"], "id a b year"),
        (["a"], "id a title year"),
        (["b", "year"], "id b year"),
    ],
)
def test_columns_chooses_what_a_join_keeps(columns, expected):
    films = pd.DataFrame({"id": [1], "title": ["Up"], "year": [2009]})
    workflow = nvt.Workflow(cat_names=["id"])
    workflow.add_feature(ops.JoinExternal(films, "id", columns=columns))
    found = workflow.fit_transform(pd.DataFrame({"id": [1], "a": [2], "b": [3]}))
    assert list(found) == expected.split()
