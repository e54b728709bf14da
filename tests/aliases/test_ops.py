"""NVTabular's arguments and names on ops, and its import paths."""

import importlib

import numpy as np
import pandas as pd
import pytest

import nvtab as nvt
from nvtab import ColumnSelector, Tags, ops
from nvtab.errors import ArgumentError, ColumnError, NotFittedError
from tests.helpers import documented_fold, run, table, values

DATA = pd.DataFrame(
    {"city": ["Oslo", "Zürich", None, "Oslo"], "age": [20, None, 30, 70], "y": [1, 0, 1, 1]}
)


def test_a_function_can_tag_its_result(tmp_path):
    op = ops.LambdaOp(abs, tags=[Tags.ITEM_ID], properties={"unit": "m"})
    nvt.Workflow(["y"] >> op >> ops.AddProperties({"k": 1})).fit(DATA).save(tmp_path)
    column = nvt.Workflow.load(tmp_path, functions={"abs": abs}).output_schema["y"]
    assert (column.tags, column.properties) == ({"item", "id"}, {"unit": "m", "k": 1})


def test_none_stands_for_the_default():
    assert ops.TargetEncoding("y", kfold=None, fold_seed=None) == ops.TargetEncoding("y")
    assert ops.Categorify(freq_threshold=None) == ops.Categorify()


def test_name_sep_joins_the_keys_of_a_target_encoding():
    node = [["city", "age"]] >> ops.TargetEncoding("y", name_sep="+")
    assert list(run(node, DATA)) == ["TE_city+age_y"]


def test_the_folds_that_are_kept_are_those_that_were_left_out():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"key": rng.integers(0, 3, 90), "y": rng.random(90)})
    op = ops.TargetEncoding("y", kfold=4, fold_seed=7, p_smooth=0, drop_folds=False)
    workflow = nvt.Workflow(["key"] >> op)
    made = workflow.fit_transform(nvt.Dataset(data, npartitions=4)).compute()
    folds = made["__fold__"]
    assert folds.tolist() == [documented_fold(row, 7, 4) for row in range(90)]
    others = [data.y[(data.key == k) & (folds != f)].mean() for k, f in zip(data.key, folds)]  # noqa: B905
    np.testing.assert_allclose(made["TE_key_y"], others, rtol=1e-6)
    assert workflow.transform_row({"key": 1})["__fold__"] is None


def test_float_dtype_sets_the_type_of_floats():
    data = pd.DataFrame({"wide": [0.1], "narrow": np.float32([0.5]), "n": [1]})
    for dtype in (np.float32, np.float64):
        made = run(list(data) >> ops.ReduceDtypeSize(float_dtype=dtype), data)
        assert made.dtypes.tolist() == [dtype, dtype, np.int8]
        assert made["wide"][0] == dtype(0.1)
    with pytest.raises(ArgumentError, match="no float16"):
        ops.ReduceDtypeSize(np.float16)


def test_kind_ext_tells_the_format_of_a_path(tmp_path):
    side = pd.DataFrame({"y": [0, 1], "word": ["no", "yes"]})
    side.to_csv(tmp_path / "side.dat", index=False)
    for given, kind in ((tmp_path / "side.dat", "csv"), (side, "pandas"), (side, "parquet")):
        joined = ["y"] >> ops.JoinExternal(given, "y", kind_ext=kind)
        assert values(run(joined, DATA))["word"] == ["yes", "no", "yes", "yes"]


def test_a_slice_from_zero_keeps_everything():
    cells = [[1, 2, 3], [], None]
    assert values(run(["a"] >> ops.ListSlice(0), table(a=cells))) == {"a": cells}


def test_the_default_fill_suits_text_unless_that_should_be_numbers():
    filled = values(run(["city", "age"] >> ops.FillMissing(), DATA))
    assert filled == {"city": ["Oslo", "Zürich", "0", "Oslo"], "age": [20, 0, 30, 70]}
    with pytest.raises(ColumnError, match="FillMissing cannot put 0 into 'city'"):
        run(["city"] >> ops.AddTags(Tags.CONTINUOUS) >> ops.FillMissing(), DATA)


def test_an_op_with_no_fit_transforms_a_frame_by_itself():
    ages = ColumnSelector(["age"])
    assert values(ops.Clip(25).transform(ages, DATA)) == {"age": [25, None, 30, 70]}
    assert values(ops.Dropna().transform(col_selector=ages, df=DATA)) == {"age": [20, 30, 70]}
    assert values(ops.Rename(name="b").transform(ColumnSelector("y"), DATA)) == {"b": [1, 0, 1, 1]}
    times_y = ops.LambdaOp(lambda age, frame: age * frame["y"])
    assert values(times_y.transform(ages, DATA)) == {"age": [20, None, 30, 70]}
    with pytest.raises(NotFittedError, match=r"Workflow\(columns >> op\)\.fit"):
        ops.Normalize().transform(ages, DATA)


@pytest.mark.parametrize(
    ("op", "name"),
    [
        (ops.Normalize(), "means"),
        (ops.Normalize(), "stds"),
        (ops.NormalizeMinMax(), "mins"),
        (ops.NormalizeMinMax(), "maxs"),
        (ops.FillMedian(), "medians"),
    ],
)
def test_a_fitted_value_is_where_the_error_says(op, name):
    workflow = nvt.Workflow(["age"] >> op).fit(DATA)
    with pytest.raises(AttributeError, match=r"Use workflow\.stats") as raised:
        getattr(op, name)
    found = eval(str(raised.value).partition("Use ")[2][:-1], {"workflow": workflow})
    assert found["age"] == pytest.approx(DATA["age"].agg(name[:-1]))


def test_data_stats_equal_those_of_pandas(any_client):
    op = ops.DataStats()
    with pytest.raises(NotFittedError, match=r"Dataset\.inspect"):
        op.output  # noqa: B018
    workflow = nvt.Workflow(list(DATA) >> op, client=any_client)
    assert values(workflow.fit_transform(nvt.Dataset(DATA, npartitions=3))) == values(DATA)
    for name, found in op.output.items():
        column = DATA[name]
        numbers = column.str.len() if name == "city" else column
        expected = {"cardinality": column.nunique(), "per_nan": 100 * column.isna().mean()}
        expected |= numbers.agg(["min", "max", "mean", "std"]).to_dict()
        assert {key: found[key] for key in expected} == pytest.approx(expected)
    assert [each["dtype"] for each in op.output.values()] == [object, "float64", np.int64]


def test_properties_that_cannot_be_saved_are_refused():
    with pytest.raises(ArgumentError, match="AddProperties: properties must suit JSON"):
        ops.AddProperties({"a": object()})


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("io.Dataset", nvt.Dataset),
        ("ops.categorify.get_embedding_sizes", nvt.get_embedding_sizes),
        ("ops.column_similarity.ColumnSimilarity", ops.ColumnSimilarity),
        ("ops.operator.ColumnSelector", ColumnSelector),
        ("ops.operator.Operator", ops.Operator),
        ("ops.stat_operator.StatOperator", ops.StatOperator),
    ],
)
def test_old_paths_can_be_imported_and_followed(path, value):
    module, _, name = path.rpartition(".")
    assert getattr(importlib.import_module(f"nvtab.{module}"), name) is value
    assert eval(f"nvt.{path}") is value
