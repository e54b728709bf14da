"""Functions and frame-level ops."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ColumnError, SavedWorkflowError
from tests.helpers import assert_close, run, table, values


def downcast(column):
    return pd.to_numeric(column, downcast="integer")


def test_downcasting_function_gives_one_type_for_all_partitions():
    workflow = nvt.Workflow(["a"] >> ops.LambdaOp(downcast))
    parts = list(
        workflow.fit_transform(nvt.Dataset(table(a=[1, 2, 100_000]), npartitions=2)).to_iter()
    )
    assert [(part["a"].tolist(), part["a"].dtype) for part in parts] == [
        ([1, 2], "Int32"),
        ([100_000], "Int32"),
    ]


@pytest.mark.parametrize(
    ("function", "later"),
    [
        (downcast, 100_000),
        (lambda a: a.astype("float32") if a.max() < 9 else a + 0.1, 10),
        (lambda a: a if a.max() < 9 else a.astype("str"), 10),
    ],
)
def test_result_that_the_sampled_type_cannot_hold_is_an_error(function, later):
    workflow = nvt.Workflow(["a"] >> ops.LambdaOp(function)).fit(table(a=[1, 2]))
    with pytest.raises(ColumnError, match="LambdaOp on 'a'.*dtype="):
        workflow.transform(table(a=[later]))


def test_function_is_typed_on_the_first_rows_that_give_a_value():
    cells = [None] * 30_000 + [1]
    out = run(
        ["a"] >> ops.LambdaOp(lambda a: [None if pd.isna(x) else "x" for x in a]), table(a=cells), 4
    )
    assert (out["a"].dtype, out["a"].count()) == ("str", 1)


def test_function_sees_the_fitted_type_whatever_the_data_has():
    workflow = nvt.Workflow(["a"] >> ops.LambdaOp(lambda a: a.astype("str"))).fit(table(a=[7]))
    assert values(workflow.transform(table(a=[7.0])))["a"] == ["7"]


def test_function_may_change_its_input_or_reorder_it():
    def rude(column, frame):
        result = (column + frame["a"]).sort_values(ascending=False)
        frame["a"] = 0
        column.iloc[0] = 0
        return result

    data = pd.DataFrame({"a": [1, 2], "b": [10, 20]})
    assert values(run(["a", "b"] >> ops.LambdaOp(rude), data)) == {"a": [2, 4], "b": [11, 22]}
    assert values(data) == {"a": [1, 2], "b": [10, 20]}


def test_functions_make_and_take_lists_and_ufuncs_work():
    node = ["a"] >> ops.LambdaOp(lambda a: a.str.split(",")) >> ops.ListSlice(2)
    assert values(run(node >> (lambda a: a.list.len()) >> np.square, table(a=["x,y,z", "x"])))[
        "a"
    ] == [4, 1]


@pytest.mark.parametrize("function", [lambda a: a.sum(), lambda a: a[:1], lambda a: a.to_frame()])
def test_result_that_is_no_column_is_refused(function):
    with pytest.raises(ColumnError, match="its function"):
        run(["a"] >> ops.LambdaOp(function), table(a=[1, 2]))


def test_users_own_error_keeps_its_type_and_gains_its_place(any_client, tmp_path):
    pd.DataFrame({"a": [1]}).to_parquet(tmp_path / "day_3.parquet")
    workflow = nvt.Workflow(["a"] >> ops.LambdaOp(lambda a: 1 / 0, dtype="int8"), any_client)
    with pytest.raises(ZeroDivisionError, match="LambdaOp on 'a'.*day_3.parquet"):
        workflow.transform(nvt.Dataset(tmp_path)).compute()


class Ratio(ops.Operator):
    dependencies = ("total",)

    def column_mapping(self, col_selector):
        return {f"{name}_ratio": [name, "total"] for name in col_selector.names}

    def transform(self, col_selector, df):
        return df[col_selector.names].div(df["total"], axis=0).add_suffix("_ratio")


class Centre(ops.StatOperator):
    means = None

    def fit(self, col_selector, ddf):
        return ddf[col_selector.names].mean()

    def fit_finalize(self, stats):
        self.means = stats

    def transform(self, col_selector, df):
        return df - self.means


def test_frame_ops_fit_a_copy_and_are_saved_by_name(any_client, tmp_path):
    centre, data = Centre(), table(a=[1.0, 2.0, 9.0], total=[2, 2, 3])
    workflow = nvt.Workflow(["a"] >> Ratio() >> centre, any_client)
    out = workflow.fit_transform(nvt.Dataset(data, npartitions=3)).compute()
    assert_close(out["a_ratio"], [-1, -0.5, 1.5])
    assert centre.means is None
    workflow.save(tmp_path)
    with pytest.raises(SavedWorkflowError, match="functions={'Ratio'"):
        nvt.Workflow.load(tmp_path)
    loaded = nvt.Workflow.load(tmp_path, functions={"Ratio": Ratio, "Centre": Centre})
    assert values(loaded.transform(table(a=[4.0], total=[1])))["a_ratio"] == [2.5]
    assert loaded.output_schema["a_ratio"].dtype == pa.float64()


def test_frame_op_in_the_list_api():
    workflow = nvt.Workflow(cont_names=["a", "b"])
    workflow.add_cont_feature(Centre(columns=["a"], replace=False))
    out = workflow.fit_transform(table(a=[1.0, 3.0], b=[1.0, 3.0]))
    assert values(out) == {"a": [1, 3], "b": [1, 3], "a_centre": [-1, 1]}


@pytest.mark.parametrize("keys", [["b", "a", "b"], [7, 5, 7]])
def test_series_indexed_by_keys_is_never_taken_for_the_rows(keys):
    lookup, data = pd.Series({keys[0]: 1, keys[1]: 2}), pd.DataFrame({"k": keys})
    with pytest.raises(ColumnError, match="index is not that of its input"):
        run(["k"] >> nvt.ops.LambdaOp(lambda k: lookup.loc[k]), data)
    assert run(["k"] >> nvt.ops.LambdaOp(lambda k: lookup.loc[k].to_numpy()), data).k.tolist() == [
        1,
        2,
        1,
    ]


def test_an_operator_may_name_its_outputs():
    class Total(ops.Operator):
        def transform(self, col_selector, df):
            return df.assign(total=df[col_selector.names].sum(axis=1))

        def output_column_names(self, col_selector):
            return nvt.ColumnSelector([*col_selector.names[:1], "total"])

    found = nvt.Workflow(["a", "b"] >> Total()).fit_transform(pd.DataFrame({"a": [1], "b": [2]}))
    assert found.to_dict("list") == {"a": [1], "total": [3]}


def test_an_operators_description_of_its_outputs_is_honoured_or_warned_of():
    class Half(ops.Operator):
        output_tags, output_dtype = ("continuous",), "float32"

        def transform(self, col_selector, df):
            return df / 3

        def output_properties(self):
            return {"unit": "thirds"}

    workflow = nvt.Workflow(["a"] >> Half()).fit(data := pd.DataFrame({"a": [1]}))
    expected = nvt.ColumnSchema("a", "float32", {"continuous"}, {"unit": "thirds"})
    assert list(workflow.output_schema) == [expected]
    assert workflow.transform(data)["a"].tolist() == [pytest.approx(1 / 3)]
    Half.compute_output_schema = lambda *_: None
    with pytest.warns(nvt.errors.NvtabWarning, match="never calls Half.compute_output_schema"):
        workflow.fit(data)
