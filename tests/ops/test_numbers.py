"""The ops on continuous columns."""

import warnings
from decimal import Decimal
from functools import reduce
from operator import rshift

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.preprocessing import MinMaxScaler

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ArgumentError, ColumnError, NvtabWarning
from nvtab.stats import quantiles
from tests.helpers import assert_close, run, table, values


def out(op, cells, npartitions=1):
    return values(run(["a"] >> op, table(a=cells), npartitions))["a"]


@pytest.fixture
def noisy():
    rng = np.random.default_rng(0)
    return pd.Series(rng.lognormal(size=999)).mask(rng.random(999) < 0.2)


def test_elementwise_ops_equal_pandas(noisy):
    assert_close(out(ops.FillMissing(-2), noisy, 3), noisy.fillna(-2))
    assert_close(out(ops.Clip(0.5, 2), noisy, 3), noisy.clip(0.5, 2))
    assert_close(out(ops.LogOp(), noisy, 3), np.log1p(noisy))
    assert_close(out(ops.FillMedian(), noisy, 3), noisy.fillna(noisy.median()), rtol=1e-15)
    assert_close(out(ops.Normalize(), noisy, 3), (noisy - noisy.mean()) / noisy.std())
    assert_close(
        out(ops.NormalizeMinMax(), noisy, 3), MinMaxScaler().fit_transform(noisy.to_frame())[:, 0]
    )


@pytest.mark.parametrize("gap", [None, float("nan")])
def test_normalize_skips_nulls(gap):
    assert out(ops.Normalize(), [1, gap, 3, 5], 2) == [-1, None, 0, 1]


def test_all_null_column_warns_and_constant_one_gives_zero(any_client):
    data = nvt.Dataset(table(empty=pa.nulls(2, pa.float64()), same=[7, 7]), npartitions=2)
    with pytest.warns(NvtabWarning, match="'empty'") as caught:
        result = nvt.Workflow(["empty", "same"] >> ops.Normalize(), any_client).fit_transform(data)
    assert len(caught.list) == 1
    assert values(result) == {"empty": [None, None], "same": [0, 0]}


@pytest.mark.parametrize("first", [5, 3])
def test_constant_column_is_zero_however_it_is_split(first, tmp_path):
    for name, rows in (("a", first), ("b", 10 - first)):
        pd.DataFrame({"a": [0.013] * rows}).to_parquet(tmp_path / f"{name}.parquet")
    data = nvt.Dataset(tmp_path, part_size=60)
    assert data.npartitions == 2
    assert values(nvt.Workflow(["a"] >> ops.Normalize()).fit_transform(data))["a"] == [0] * 10
    assert (
        values(nvt.Workflow(["a"] >> ops.NormalizeMinMax()).fit_transform(data))["a"] == [0.5] * 10
    )


def test_huge_numbers_do_not_overflow():
    assert_close(out(ops.Normalize(), pa.array([1e19, 2e19, 3e19], pa.float32()), 2), [-1, 0, 1])
    workflow = nvt.Workflow(["a"] >> ops.Normalize()).fit(table(a=[2**62, 2**62, 0]))
    assert workflow.stats["means"]["a"] == pytest.approx(2**63 / 3)


def test_timestamps_keep_their_spread():
    assert_close(out(ops.Normalize(), 1.7e15 + np.array([0, 1, 2]), 3), [-1, 0, 1])


@pytest.mark.parametrize("op", [ops.Normalize(), ops.NormalizeMinMax()])
def test_infinity_at_fit_is_an_error(op):
    with pytest.raises(ColumnError, match="on 'a'.*infinity.*Clip"):
        out(op, [1, np.inf, -np.inf], 2)


def test_min_max_is_not_clipped():
    workflow = nvt.Workflow(["a"] >> ops.NormalizeMinMax()).fit(table(a=[0, 10]))
    assert values(workflow.transform(table(a=[-10, 20])))["a"] == [-1, 2]


def test_log_of_minus_one_is_null_with_one_warning(any_client):
    data = nvt.Dataset(table(a=[-1, 0, -5, 3] * 5), npartitions=5)
    workflow = nvt.Workflow(["a"] >> ops.LogOp() >> ops.Normalize(), any_client)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = workflow.fit_transform(data).compute()
    assert ["Clip" in str(w.message) for w in caught if w.category is NvtabWarning] == [True]
    assert result["a"].isna().tolist() == [True, False] * 10


def test_value_hidden_under_a_null_raises_no_warning():
    hidden = pd.arrays.IntegerArray(np.array([-9, 0]), np.array([True, False]))
    assert values(run(["a"] >> ops.LogOp(), pd.DataFrame({"a": hidden})))["a"] == [None, 0]


@pytest.mark.parametrize(
    ("op", "cells", "expected", "dtype"),
    [
        (ops.FillMissing(), [2**53 + 1, None], [2**53 + 1, 0], "int64"),
        (ops.FillMissing(0.5), [1, None], [1, 0.5], "float64"),
        (ops.FillMissing(-1), pa.array([255, None], pa.uint8()), [255, -1], "int16"),
        (ops.FillMissing(2), [True, None], [1, 2], "int16"),
        (ops.FillMissing(), [Decimal("0.1"), None], [0.1, 0], "float64"),
        (ops.FillMissing(3), [None, None], [3, 3], "int64"),
        (ops.FillMissing(2**63 + 1), pa.array([1, None], "uint32"), [1, 2**63 + 1], "uint64"),
        (ops.FillMissing(2**63 + 1), [None], [2**63 + 1], "uint64"),
        (ops.Clip(2**63 + 1), pa.array([1], "uint32"), [2**63 + 1], "UInt64"),
        (ops.Clip(-1, 1000), pa.array([0, 255], pa.uint8()), [0, 255], "UInt8"),
        (ops.Clip(200), pa.array([1], pa.int8()), [200], "Int16"),
        (ops.Clip(0.5), [0, 1], [0.5, 1], "float64"),
        (ops.Clip(0.0, np.inf), [-1, 2**53 + 1], [0, 2**53 + 1], "Int64"),
    ],
)
def test_type_widens_only_to_hold_the_constant(op, cells, expected, dtype):
    result = run(["a"] >> op, table(a=cells))["a"]
    assert (result.tolist(), result.dtype) == (expected, dtype)


@pytest.mark.parametrize("later", ["int64", "uint32", "float32", "float64", pa.decimal128(22, 0)])
@pytest.mark.parametrize(
    ("constant", "fitted"), [(2**24 + 1, "int32"), (2**60 + 3, "int64"), (2**63 + 3, "uint64")]
)
def test_a_constant_is_not_rounded_to_the_type_that_later_data_has(constant, fitted, later):
    def made(op, cells, then=()):
        def typed(numbers, dtype):
            array = pa.array(numbers).cast(dtype) if dtype != fitted else pa.array(numbers, dtype)
            is_list = isinstance(op, ops.ListSlice)
            return table(a=pa.ListArray.from_arrays([0, len(array)], array) if is_list else array)

        node = reduce(rshift, [op, *then], ["a"])
        workflow = nvt.Workflow(node).fit(typed([constant - 2, constant + 2], fitted))
        data = typed(cells, later)
        assert values(workflow.transform(nvt.Dataset(data))) == values(workflow.transform(data))
        return values(workflow.transform(data))["a"]

    assert made(ops.FillMedian(), [1, None]) == [1, constant]
    assert made(ops.FillMissing(constant), [1, None]) == [1, constant]
    assert made(ops.Clip(constant), [1, None]) == [constant, None]
    assert made(ops.ListSlice(2, pad=True, pad_value=constant), [1]) == [[1, constant]]
    assert made(ops.FillMedian(), [1, None], [ops.Normalize()])[1] == 0


def test_a_fraction_that_fills_integers_is_not_rounded_to_later_float32():
    workflow = nvt.Workflow(["a"] >> ops.FillMissing(0.1)).fit(table(a=[1]))
    assert values(workflow.transform(table(a=pa.array([1, None], "float32"))))["a"] == [1, 0.1]


@pytest.mark.parametrize("most", [2**63 - 1, 10**30 + 1])
def test_a_bound_beyond_the_fitted_integers_lets_later_fractions_through(most):
    workflow = nvt.Workflow(["a"] >> ops.Clip(0, most) >> ops.Bucketize([1.25])).fit(table(a=[1]))
    assert values(workflow.transform(table(a=[1.1, 1.5])))["a"] == [0, 1]


def test_binary_columns_mark_what_was_filled():
    result = run(["a"] >> ops.FillMedian(add_binary_cols=True), table(a=[1.0, None, 2.0]), 3)
    assert values(result) == {"a": [1, 1.5, 2], "a_filled": [False, True, False]}


@pytest.mark.parametrize(
    ("cells", "median"),
    [([1, 2], 2), ([2, 3], 2), ([1, 5], 3), ([2**60 + 1, 2**60 + 5], 2**60 + 3)],
)
def test_integer_median_is_exact_and_rounds_to_even(cells, median):
    assert out(ops.FillMedian(), [*cells, None], 2)[-1] == median


def test_sampled_median_is_close_and_the_same_for_any_partitions(monkeypatch):
    monkeypatch.setattr(quantiles, "SAMPLE_SIZE", 5000)
    cells = np.r_[np.nan, np.sort(np.random.default_rng(0).normal(size=200_000))]
    (median,) = {out(ops.FillMedian(), cells, count)[0] for count in (1, 2, 17)}
    assert 0 < abs(median - np.nanmedian(cells)) < 0.05


def test_median_of_few_distinct_values_is_exact_beyond_the_sample(monkeypatch):
    monkeypatch.setattr(quantiles, "SAMPLE_SIZE", 100)
    cells = np.r_[np.nan, np.random.default_rng(0).permutation(65_536)]
    assert out(ops.FillMedian(), cells, 5)[0] == np.nanmedian(cells)


def test_buckets_equal_numpys(noisy):
    edges = [0.5, 1, 4]
    assert (
        out(ops.Bucketize(edges), noisy)
        == np.where(noisy.isna(), 4, np.digitize(noisy, edges)).tolist()
    )
    edges = noisy.quantile([0.2, 0.4, 0.6, 0.8])
    expected = np.where(noisy.isna(), 5, np.digitize(noisy, edges))
    assert out(ops.Bucketize(num_buckets=5), noisy, 4) == expected.tolist()


def test_integers_meet_their_boundaries_exactly():
    assert out(ops.Bucketize([-np.inf, 0.5, 2**53 + 1, 1e30]), [0, 1, 2**53, 2**53 + 1]) == [
        1,
        2,
        2,
        3,
    ]


@pytest.mark.parametrize("base", [0, 2**52, 2**60, 2**60 + 200, -(2**60), 2**63 + 2000])
def test_fitted_boundaries_part_large_integers_into_equal_shares(base):
    cells = pa.array([base + n for n in range(8)], "uint64" if base > 2**63 else "int64")
    assert out(ops.Bucketize(num_buckets=4), cells) == [0, 0, 1, 1, 2, 2, 3, 3]


def test_floats_meet_large_integer_boundaries_exactly():
    edges, cells = [2**60 + 1, 2**60 + 255, 2**60 + 257], [2.0**60, 2.0**60 + 256, 2.0**60 + 512]
    assert out(ops.Bucketize(edges), cells) == [sum(e <= x for e in edges) for x in cells]


@pytest.mark.parametrize(("edge", "bucket"), [(0.7, 0), (np.float32(0.7), 1)])
def test_float32_meets_its_boundaries_as_in_numpy(edge, bucket):
    cells = np.array([0.7], "float32")
    assert out(ops.Bucketize([edge]), cells) == np.digitize(cells, [edge]).tolist() == [bucket]


def test_vectors_are_scaled_as_one_column():
    vectors = pa.array([[1, 2], [3, 5]], pa.list_(pa.float32(), 2))
    workflow = nvt.Workflow(["a"] >> ops.NormalizeMinMax())
    assert values(workflow.fit_transform(table(a=vectors)))["a"] == [[0, 0.25], [0.5, 1]]
    assert workflow.output_schema["a"].list_length == 2


@pytest.mark.parametrize(
    "op",
    [
        ops.Normalize(),
        ops.LogOp(),
        ops.Clip(0),
        ops.FillMissing(-1),
        ops.FillMedian(),
        ops.Bucketize([1]),
    ],
)
def test_text_where_numbers_are_needed_names_op_and_column(op):
    with pytest.raises(ColumnError, match=f"{type(op).__name__}.*'a'.*text"):
        out(op, ["x"])


@pytest.mark.parametrize(
    "make",
    [
        ops.Clip,
        ops.Bucketize,
        lambda: ops.Clip(2, 1),
        lambda: ops.FillMissing(None),
        lambda: ops.Normalize(out_dtype="int8"),
        lambda: ops.Bucketize([2, 1]),
        lambda: ops.HashBucket(0),
        lambda: ops.DateParts("fortnight"),
        lambda: ops.Cast("no such type"),
    ],
)
def test_bad_arguments_are_refused_at_once(make):
    with pytest.raises(ArgumentError):
        make()


def test_cast_is_checked():
    assert out(ops.Cast("int8"), [1.0, None]) == [1, None]
    assert out(ops.Cast("int64"), ["9007199254740993"]) == [2**53 + 1]
    for dtype, cells in [
        ("int8", [128]),
        ("int64", [0.5]),
        ("float64", [2**53 + 1]),
        ("int64", ["x"]),
    ]:
        with pytest.raises(ColumnError, match="Cast on 'a'"):
            out(ops.Cast(dtype), cells)


def test_narrowed_type_overflows_with_an_error():
    workflow = nvt.Workflow(["a"] >> ops.ReduceDtypeSize()).fit(table(a=[-128, 127]))
    assert workflow.output_schema["a"].dtype == pa.int8()
    with pytest.raises(ColumnError, match="128 does not fit in int8"):
        workflow.transform(table(a=[128]))


def test_date_parts_equal_pandas_in_the_columns_zone():
    seconds = np.random.default_rng(0).integers(-(10**9), 2 * 10**9, 500)
    times = pd.Series(pd.to_datetime(seconds, unit="s", utc=True)).dt.tz_convert("America/New_York")
    parts = ["year", "quarter", "month", "day", "dayofyear", "weekday", "hour", "minute", "second"]
    result = run(["t"] >> ops.DateParts([*parts, "week"]), times.to_frame("t"), 3)
    in_pandas = {"dayofyear": "day_of_year", "weekday": "day_of_week"}
    for part in parts:
        assert result[f"t_{part}"].tolist() == getattr(times.dt, in_pandas.get(part, part)).tolist()
    assert result["t_week"].tolist() == times.dt.isocalendar().week.tolist()


@pytest.mark.parametrize("base", [2**62 + 1, -(2**62) - 1, 2**64 - 99, 2**53 - 2, 10**15])
@pytest.mark.parametrize("npartitions", [1, 4])
def test_large_integers_are_centred_before_they_are_rounded(base, npartitions, tmp_path):
    small = pd.Series([0, 1, 3, None, 4, 9], dtype="float64")
    cells = [None if pd.isna(n) else base + int(n) for n in small]
    data = pa.table(
        {"x": pa.array(cells, pa.uint64() if base > 2**63 else pa.int64()), "k": [1] * 6}
    )
    standard = (small - small.mean()) / small.std()
    for op, expected in ((ops.Normalize(), standard), (ops.NormalizeMinMax(), small / 9)):
        workflow = nvt.Workflow(["x"] >> ops.Clip(max_value=base + 50) >> op)
        workflow.fit(nvt.Dataset(data[:3], npartitions=npartitions)).save(tmp_path)
        workflow = nvt.Workflow.load(tmp_path).partial_fit(data[3:])
        assert_close(workflow.transform(data)["x"].to_pandas(), expected)
        assert workflow.transform_row({"x": base + 3})["x"] == pytest.approx(expected[2])
    for op in (ops.JoinGroupby("x", "std"), ops.Groupby("k", aggs={"x": "std"})):
        node = (["k"] if isinstance(op, ops.JoinGroupby) else ["k", "x"]) >> op
        assert run(node, data, npartitions).iloc[0, -1] == pytest.approx(small.std())


def test_large_whole_decimals_are_centred_too():
    data = pa.table({"x": pa.array([2**62 + n for n in (1, 2, 3)]).cast(pa.decimal128(38, 0))})
    assert run(["x"] >> ops.Normalize(), data)["x"].tolist() == [-1, 0, 1]
