"""WorkflowTransformer, within scikit-learn and against its transformers."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from joblib.externals.loky import get_reusable_executor
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, RobustScaler, TargetEncoder
from sklearn.utils import estimator_checks

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ArgumentError, ColumnError, GraphError, NvtabWarning
from nvtab.sklearn import WorkflowTransformer
from tests.helpers import documented_fold

RESERVED = ["city__padding", "city__null", "city__unseen"]
GRAPH = (["city"] >> ops.OneHot()) + (["age"] >> ops.RobustScale())
ENCODED = ["city"] >> ops.TargetEncoding("y", p_smooth=5)


def people(rows=90, seed=0):
    """X and y, under an index in no order."""
    rng = np.random.default_rng(seed)
    city = rng.choice(["Oslo", "Rome", "Bern"], rows, p=[0.55, 0.3, 0.15])
    X = pd.DataFrame({"city": city, "age": rng.integers(18, 80, rows)}, rng.permutation(rows))
    return X, ((city == "Rome") ^ (rng.random(rows) < 0.1)).astype(int)


ESTIMATORS = [
    WorkflowTransformer(ops.RobustScale()),
    WorkflowTransformer(ops.OneHot()),
    WorkflowTransformer(ops.TargetEncoding("y"), "y"),
]
NAMES = [type(each.graph).__name__ for each in ESTIMATORS]
OUT_OF_FOLD = "It wants fit_transform to equal transform, but only the first is out of fold."


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=NAMES)
def test_it_passes_scikit_learns_estimator_checks(estimator):
    unfit = ["check_transformer_general", "check_transformer_data_not_an_array"]
    excused = dict.fromkeys(unfit, OUT_OF_FOLD) if estimator.target else {}
    results = estimator_checks.check_estimator(
        estimator, expected_failed_checks=excused, on_skip=None
    )
    # scikit-learn skips its check of the array API, unless scipy was imported with that on.
    others = {each["check_name"] for each in results if each["status"] != "passed"}
    assert len(results) > 40 and others - {"check_array_api_input"} == excused.keys()


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=NAMES)
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_set_output_transform_polars",
    ],
)
def test_it_passes_the_checks_of_names_and_outputs(estimator, check):
    getattr(estimator_checks, check)("WorkflowTransformer", estimator)


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_each_named_column_is_what_scikit_learn_gives_under_that_name(form):
    X, _ = people()
    X = X.reset_index(drop=True)
    steps = [("a", OneHotEncoder(sparse_output=False), ["city"]), ("b", RobustScaler(), ["age"])]
    oracle = ColumnTransformer(steps, verbose_feature_names_out=False)
    expected = oracle.set_output(transform="pandas").fit_transform(X)
    made = WorkflowTransformer(GRAPH).fit(form(X)).transform(form(X))
    assert list(made) == [*RESERVED, "city_Oslo", "city_Rome", "city_Bern", "age"]
    np.testing.assert_allclose(made[expected.columns], expected, 1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_only_fit_transform_is_out_of_fold_as_with_target_encoder(seed):
    X, y = people(seed=seed)
    folds = PredefinedSplit([documented_fold(row, 42, 3) for row in range(len(X))])
    expected = np.empty((len(X), 1))
    for others, own in folds.split():
        oracle = TargetEncoder(smooth=5).fit(X[["city"]].iloc[others], y[others])
        expected[own] = oracle.transform(X[["city"]].iloc[own])
    ours = WorkflowTransformer(ENCODED, "y")
    np.testing.assert_allclose(ours.fit_transform(X, y), expected, 1e-6)
    full = TargetEncoder(smooth=5).fit(X[["city"]], y).transform(X[["city"]])
    np.testing.assert_allclose(ours.transform(X), full, 1e-6)
    assert list(X) == ["city", "age"]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize(
    "form",
    [
        list,
        pd.Series,
        pd.DataFrame,
        pl.Series,
        lambda y: y[:, None] == 1,
        lambda y: np.array(["no", "yes"])[y],
        lambda y: pd.Series(np.array(["no", "yes"])[y], dtype="category"),
        lambda y: pd.Series(y, dtype="category"),
    ],
)
def test_y_of_any_form_is_paired_by_position(frame, form):
    X, y = people()
    made = WorkflowTransformer(ENCODED, "y").fit(frame(X), form(y)).transform(frame(X))
    expected = TargetEncoder(smooth=5).fit(X[["city"]], y).transform(X[["city"]])
    np.testing.assert_allclose(made, expected, 1e-6)


def test_outputs_have_numpys_types_with_nan_for_null_and_keep_the_index():
    X = pd.DataFrame(
        {
            "id": [2**60 + 1, 2],
            "count": pd.array([1, None], "Int64"),
            "flag": [True, False],
            "maybe": pd.array([None, True], "boolean"),
            "price": [Decimal("1.5"), None],
            "pair": pd.arrays.ArrowExtensionArray(pa.array([None, [1, 2]], pa.list_(pa.int8(), 2))),
        },
        ["a", "a"],
    )
    columns = {
        "id": [2**60 + 1, 2],
        "count": [1, np.nan],
        "flag": np.int8([1, 0]),
        "maybe": [np.nan, 1],
        "price": [1.5, np.nan],
        "pair_0": [np.nan, 1],
        "pair_1": [np.nan, 2],
    }
    ours = WorkflowTransformer(list(X))
    pd.testing.assert_frame_equal(ours.fit_transform(X), pd.DataFrame(columns, X.index))
    assert ours.transform(X[:0]).shape == (0, 7)
    assert ours.set_output(transform="polars").transform(X)["id"].to_list() == columns["id"]


def test_outputs_can_be_written_to_without_changing_x():
    X = pd.DataFrame({"city": ["Oslo", "Rome"], "age": [1.0, 2.0], "n": np.int32([1, 2])})
    made = WorkflowTransformer((["city"] >> ops.OneHot()) + "age" + "n").fit_transform(
        before := X.copy()
    )
    made.iloc[0] = 9
    assert (made.iloc[0] == 9).all() and before.equals(X)


@pytest.mark.parametrize(
    ("node", "names"),
    [
        (["c"] >> ops.OneHot() >> ops.ListSlice(3, 99), ["c_a", "c__null"]),
        (["c"] >> ops.OneHot(), ["c__padding", "c__null", "c__unseen", "c_a", "c__null_"]),
        (["c"] >> ops.HashBucket(2) >> ops.OneHot(), ["c_0", "c_1"]),
        (["c"] >> ops.OneHot() >> ops.ListSlice(4, 6, pad=True), ["c_0", "c_1"]),
        (
            ["c"]
            >> ops.Categorify(num_buckets=2)
            >> ops.OneHot(max_size=5)
            >> ops.Rename(name="d"),
            ["d__padding", "d__null", "d__unseen0", "d__unseen1", "d_a"],
        ),
        (
            [["c", "n"]]
            >> ops.Categorify(encode_type="combo")
            >> ops.OneHot()
            >> ops.ListSlice(-2),
            ["c_n_a_1", "c_n__null_2"],
        ),
    ],
)
def test_a_lists_columns_are_named_for_their_values_where_those_are_known(node, names):
    X = pd.DataFrame({"c": ["a", "a", "_null"], "n": [1, 1, 2]})
    assert WorkflowTransformer(node).fit(X).get_feature_names_out().tolist() == names


def test_it_works_in_a_column_transformer_and_after_a_step_that_gives_arrays():
    X, y = people()
    steps = [
        ("a", WorkflowTransformer(ENCODED, "y"), ["city"]),
        ("b", make_pipeline(SimpleImputer(), WorkflowTransformer(ops.RobustScale())), ["age"]),
    ]
    both = ColumnTransformer(steps)
    made = both.fit_transform(X, y)
    assert both.get_feature_names_out().tolist() == ["a__TE_city_y", "b__age"]
    np.testing.assert_allclose(made[:, 1:], RobustScaler().fit_transform(X[["age"]]), 1e-6)
    assert len(set(made[:, 0])) == 9  # three cities in three folds
    frame = both.set_output(transform="pandas").fit_transform(X, y)
    assert frame.index.equals(X.index) and (frame.to_numpy() == made).all()


def test_a_search_over_graphs_in_two_processes_finds_the_one_that_tells():
    X, y = people()
    side = pd.DataFrame({"age": range(80), "decade": np.arange(80) // 10})
    graphs = [
        ["age"] >> ops.LambdaOp(lambda age: age / 80),
        ENCODED >> ops.Normalize(),
        ["age"] >> ops.JoinExternal(side, "age"),
    ]
    steps = [("features", WorkflowTransformer(GRAPH, "y")), ("model", LogisticRegression())]
    grid = {"features__graph": graphs}
    try:
        search = GridSearchCV(Pipeline(steps), grid, cv=2, n_jobs=2, error_score="raise").fit(X, y)
    finally:
        get_reusable_executor().shutdown()
    assert search.best_index_ == 1
    loaded = pickle.loads(pickle.dumps(search.best_estimator_))
    assert (loaded.predict(X) == (X["city"] == "Rome")).all()
    with pytest.raises(NotFittedError):
        clone(loaded)[0].transform(X)


@pytest.mark.parametrize("output", ["default", "polars"])
def test_the_inverse_gives_x_back_in_its_order(output):
    X, _ = people()
    X = X[["age", "city"]].astype({"age": float})
    ours = WorkflowTransformer(GRAPH >> ops.Rename(str.upper)).set_output(transform=output)
    made = ours.fit_transform(X)
    expected = X if output == "default" else X.reset_index(drop=True)
    pd.testing.assert_frame_equal(ours.inverse_transform(made), expected)
    matrix = ours.inverse_transform(made.to_numpy())
    assert matrix[:, 1].tolist() == X["city"].tolist()
    with pytest.raises(ColumnError, match="'AGE' where transform gives 'CITY__padding'"):
        ours.inverse_transform(made[list(made.columns)[::-1]])


def test_the_inverse_names_the_columns_that_it_cannot_give():
    X, y = people()
    ours = WorkflowTransformer(ENCODED + "age", "y")
    with pytest.warns(NvtabWarning, match=r"back into \['city'\]"):
        undone = ours.inverse_transform(ours.fit_transform(X, y))
    assert undone["city"].isna().all() and undone["age"].equals(X["age"])


@pytest.mark.parametrize(
    "node",
    [
        ["y"],
        ["y"] >> ops.Normalize() >> ops.Rename(name="z"),
        ["age", "y"] >> ops.Formula("age * y", "z"),
        ["age"] >> ops.LambdaOp(lambda age, frame: age * frame.get("y", 0), "y"),
        ["y"] >> ops.Rolling("city", "age", [5], ["mean"]),
    ],
)
def test_a_feature_that_reads_the_target_is_refused(node):
    ours = WorkflowTransformer(ENCODED + node, "y")
    for call in (ours.fit, ours.fit_transform):
        with pytest.raises(GraphError, match="reads the target 'y'"):
            call(*people())
    with pytest.raises(NotFittedError):
        ours.transform(people()[0])


@pytest.mark.parametrize("op", [ops.JoinGroupby("y", "mean"), ops.TargetEncoding("y", kfold=1)])
def test_statistics_of_the_target_without_folds_get_a_warning(op):
    with pytest.warns(NvtabWarning, match="fitted on the target 'y' without folds"):
        WorkflowTransformer(["city"] >> op, "y").fit(*people())


def test_outputs_tagged_as_targets_are_left_out():
    X, y = people()
    label = ["y"] >> ops.AddTags(nvt.Tags.TARGET)
    scaled = ["city"] >> ops.TargetEncoding(label >> ops.Normalize())
    ours = WorkflowTransformer(scaled + label, "y")
    assert list(ours.fit_transform(X, y)) == list(ours.transform(X)) == ["TE_city_y"]
    with pytest.raises(GraphError, match="no outputs other than targets"):
        WorkflowTransformer(label, "y").fit(X, y)


@pytest.mark.parametrize(
    "op",
    [
        ops.Filter("age > 0"),
        ops.Dropna(),
        ops.Groupby("city", aggs="mean"),
        ops.JoinExternal(pd.DataFrame({"city": ["Oslo", "Oslo"], "n": [1, 2]}), "city"),
    ],
)
def test_a_graph_that_may_change_the_rows_is_refused(op):
    with pytest.raises(GraphError, match=f"{op.title} may drop, repeat or regroup rows"):
        WorkflowTransformer(["city", "age"] >> op).fit(people()[0])


X, Y = people()


@pytest.mark.parametrize(
    ("graph", "target", "data", "y", "error", "message"),
    [
        (ENCODED, None, X, Y, ColumnError, "pass target='y'"),
        (ENCODED, "y", X, None, ValueError, "requires y to be passed"),
        (ENCODED, "y", X, Y[1:], ArgumentError, "X has 90 rows, but y has 89"),
        (ENCODED, "y", X, np.c_[Y, Y], ValueError, "y should be a 1d array"),
        (ENCODED, "y", X, X["city"], ColumnError, "two classes, but it has 3"),
        (ENCODED, "y", X.assign(y=Y), Y, ColumnError, "X has a column 'y'"),
        (ENCODED, Y, X, Y, ArgumentError, "target is the name to give y"),
        (GRAPH, None, X[:0], None, ArgumentError, "needs rows and columns"),
        (GRAPH, None, nvt.Dataset(X), None, ArgumentError, "needs rows in memory"),
        (GRAPH, None, X.to_numpy(), None, ColumnError, "no column 'city'.*'x0', 'x1'"),
        (nvt.Workflow(GRAPH), None, X, None, ArgumentError, "but is a Workflow"),
        (["city"] >> ops.Split("o"), None, X, None, ColumnError, "'city' is list.* of any length"),
    ],
)
def test_bad_input_is_named(graph, target, data, y, error, message):
    with pytest.raises(error, match=message):
        WorkflowTransformer(graph, target).fit(data, y)
