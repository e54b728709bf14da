"""RobustScale and QuantileTransform, against scikit-learn's."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.stats import norm, rankdata
from sklearn.preprocessing import QuantileTransformer, RobustScaler

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ArgumentError, ColumnError, GraphError, NvtabWarning
from nvtab.graph.bound import normal
from tests.export.exported import assert_equals_transform, fitted
from tests.helpers import assert_close, run, table, values

pytestmark = pytest.mark.filterwarnings("ignore:n_quantiles .* is greater")

KINDS = ["robust", "uniform", "normal"]


def ours(kind, n_quantiles=1000, out_dtype="float64"):
    if kind == "robust":
        return ops.RobustScale(out_dtype=out_dtype)
    return ops.QuantileTransform(kind, n_quantiles=n_quantiles, out_dtype=out_dtype)


def theirs(kind, n_quantiles=1000):
    if kind == "robust":
        return RobustScaler()
    return QuantileTransformer(output_distribution=kind, n_quantiles=n_quantiles, subsample=None)


def awkward(seed):
    """A column to fit, and others to transform: its own values, their neighbours and far ones."""
    rng = np.random.default_rng(seed)
    rows = rng.choice([1, 2, 3, 7, 30, 200, 1500])
    x = [
        rng.normal(size=rows),
        rng.integers(-2, 3, rows).astype(float),
        np.where(rng.random(rows) < 0.6, 0, rng.lognormal(2, 3, rows).round(1)),
        np.full(rows, rng.normal()),
        1.7e12 + rng.integers(0, 9, rows),
        rng.choice([-0.0, 0.0, -1.5, 0.1], rows),
    ][seed % 6]
    x[1:][rng.random(rows - 1) < rng.choice([0, 0.3])] = np.nan
    near = x[:20] + rng.choice([-0.4, -5e-8, 5e-8, 0.4], len(x[:20]))
    return pd.DataFrame({"x": x}), pd.DataFrame({"x": [*x, *near, -1e15, 1e15, np.nan]})


@pytest.mark.parametrize("kind", KINDS)
def test_ties_constants_nulls_few_rows_and_far_values_are_as_in_scikit_learn(kind):
    for seed in range(60):
        (train, new), count = awkward(seed), [1000, 1000, 2, 5, 64][seed % 5]
        workflow, oracle = fitted(train, ["x"] >> ours(kind, count)), theirs(kind, count).fit(train)
        expected = pd.DataFrame(oracle.transform(new), columns=["x"])
        np.testing.assert_allclose(workflow.transform(new), expected, 1e-9, 1e-9, err_msg=seed)
        undone = oracle.inverse_transform(expected)
        np.testing.assert_allclose(workflow.inverse_transform(expected), undone, 1e-7, 1e-7)


@pytest.mark.parametrize("kind", KINDS)
def test_onnx_gives_the_same_for_awkward_columns_also_when_they_are_stacked(kind):
    pairs = {f"x{seed}": awkward(seed) for seed in range(12)}
    train, new = (
        pa.table({name: np.resize(pair[side]["x"], 300) for name, pair in pairs.items()})
        for side in (0, 1)
    )
    far = pa.table(dict.fromkeys(pairs, (-np.inf, np.inf, 1e-300, None)))
    workflow = fitted(train, list(pairs) >> ours(kind, 50))
    assert_equals_transform(workflow, new, new[:1], far)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_narrow_types_with_ties_at_both_ends_are_as_in_scikit_learn(kind, dtype):
    x = np.random.default_rng(0).integers(0, 40, 500).astype(dtype)
    workflow = fitted(data := table(x=x), ["x"] >> ours(kind))
    assert_close(workflow.transform(data)["x"], theirs(kind).fit_transform(x[:, None])[:, 0])
    assert_equals_transform(workflow, data)


def test_normal_quantiles_are_scipys_over_the_whole_range():
    tail = np.geomspace(1e-7, 0.5, 2000)
    shares = np.r_[tail, 1 - tail, np.linspace(0.001, 0.999, 2000)]
    np.testing.assert_allclose(normal.quantiles(shares, np), norm.ppf(shares), 1e-14, 1e-15)


@pytest.mark.parametrize("kind", KINDS)
def test_partitions_and_clusters_change_nothing(kind, any_client):
    x = np.random.default_rng(0).poisson(30, 70_000)  # more than one block
    data = nvt.Dataset(table(x=x), npartitions=2)
    made = nvt.Workflow(["x"] >> ours(kind), any_client).fit_transform(data).compute()
    assert_close(made["x"], theirs(kind).fit_transform(x[:, None] * 1.0)[:, 0], 1e-9, 1e-9)


def test_a_sample_keeps_the_true_ends_and_nearly_the_true_shares(monkeypatch):
    monkeypatch.setattr("nvtab.stats.quantiles.EXACT_DISTINCT", 100)
    monkeypatch.setattr("nvtab.stats.quantiles.SAMPLE_SIZE", 4000)
    x = np.random.default_rng(0).lognormal(size=100_000)
    one, many = (run(["x"] >> ours("uniform"), table(x=x), count)["x"] for count in (1, 7))
    assert one.equals(many) and (one == 0).sum() == (one == 1).sum() == 1
    assert 0 < abs(one - rankdata(x) / len(x)).max() < 0.03


@pytest.mark.parametrize("kind", KINDS)
def test_float32_outputs_invert_to_the_values_even_at_a_far_outlier(kind):
    data = pd.DataFrame({"x": [-1e6, 1, 2, 2, 3, None, 5, 1e9]})
    workflow = nvt.Workflow(["x"] >> ours(kind, out_dtype="float32"))
    made = workflow.fit_transform(data)
    undone = workflow.inverse_transform(made)["x"]
    assert made["x"].dtype == "float32"
    assert_close(undone[[0, 2, 3, 4, 5, 7]], data["x"][[0, 2, 3, 4, 5, 7]])


def test_infinity_after_the_fit_is_merely_out_of_range():
    workflow = fitted(table(x=[1, 2, 3]), ["x"] >> ops.QuantileTransform())
    assert values(workflow.transform(table(x=[-np.inf, 2.5, np.inf]))) == {"x": [0, 0.75, 1]}


def test_large_integers_are_centred_before_they_are_rounded():
    steps = [0, 1, 2, 3, 5, 9]
    made = run(["x"] >> ours("robust"), table(x=[2**60 + each for each in steps]))
    assert made["x"].tolist() == [float((n - Fraction(5, 2)) / Fraction(13, 4)) for n in steps]


@pytest.mark.parametrize("kind", KINDS)
def test_what_cannot_be_fitted_is_named(kind):
    node = ["x"] >> ours(kind)
    with pytest.raises(ColumnError, match="'x'.*holds infinity"):
        fitted(table(x=[1, 2, np.inf]), node)
    with pytest.raises(ColumnError, match="beyond the range of float64"):
        fitted(table(x=[-1e308, 1e308]), node)
    with pytest.raises(ColumnError, match="needs numbers, but 'x' is text"):
        fitted(table(x=["a"]), node)
    with pytest.warns(NvtabWarning, match="only nulls in 'x'"):
        workflow = fitted(table(x=[np.nan]), node)
    assert workflow.transform_row({"x": 1.0}) == {"x": None}


def test_a_column_too_fine_for_normal_output_gets_a_warning():
    with pytest.warns(NvtabWarning, match="takes 80% of 'x' for its least or greatest"):
        fitted(table(x=np.arange(10) * 1e-9), ["x"] >> ours("normal"))


def test_bad_arguments_are_refused():
    with pytest.raises(ArgumentError, match="'uniform', 'normal', but is 'gauss'"):
        ops.QuantileTransform("gauss")
    with pytest.raises(ArgumentError, match="n_quantiles must be a whole number of at least 2"):
        ops.QuantileTransform(n_quantiles=1)


@pytest.mark.parametrize("kind", KINDS)
def test_the_list_api_scales_its_conts_and_partial_fit_leaves_the_quantiles(kind):
    workflow = nvt.Workflow(cat_names=["id"], cont_names=["x"])
    workflow.add_preprocess(ours(kind))
    data = pd.DataFrame({"id": [7, 8, 9], "x": [1, 2, 4]})
    workflow.fit(data).partial_fit(data * 100)
    made = workflow.transform(data)
    assert made["id"].tolist() == [7, 8, 9]
    assert_close(made["x"], theirs(kind).fit_transform(data[["x"]])[:, 0])
    assert workflow.coverage(table(id=[1, 1], x=[4, 5])).loc["x", "outside_range"] == 0.5
    assert workflow.stats["medians"] == ({"x": 2} if kind == "robust" else {})


def test_an_export_is_refused_where_a_last_digit_would_decide():
    data = table(x=[1.0, 1.0, 2.0, 3.0])
    for node in (
        ["x"] >> ours("normal") >> ops.Bucketize([0]),
        ["x"] >> ops.Formula("exp(x)", "e") >> ours("uniform"),
    ):
        with pytest.raises(GraphError, match="last digit"):
            fitted(data, node).to_onnx("never.onnx")
    assert_equals_transform(fitted(data, ["x"] >> ours("uniform") >> ops.Bucketize([1])), data)
