"""Arithmetic, times, casts and lists in an exported file."""

import math
import random
from decimal import Decimal
from itertools import product

import numpy as np
import onnx
import pandas as pd
import pyarrow as pa
import pytest

from nvtab import ops
from nvtab.errors import GraphError
from nvtab.export import runtime
from tests.export.exported import assert_equals_transform, exported, fitted, session_of
from tests.ops import test_formula as formulas


def crossed(**columns):
    """Each value of each column beside each value of each other."""
    rows = product(*(pa.array(each).to_pylist() for each in columns.values()))
    return pa.table(
        list(zip(*rows, strict=True)),
        schema=pa.table({name: pa.array(each)[:0] for name, each in columns.items()}).schema,
    )


def worked_out(data, texts):
    return fitted(data[:0], *(data.column_names >> ops.Formula(text, text) for text in texts))


def test_random_formulas_equal_plain_python():
    data, rng = formulas.numbers(), random.Random(2)
    kinds = [formulas.random_number, formulas.random_condition]
    made = dict(rng.choice(kinds)(rng, 3) for _ in range(40))
    made = {text: on_row for text, on_row in made.items() if any(f"({n})" in text for n in "abx")}
    found = exported(worked_out(data, made), data)
    for text, on_row in made.items():
        assert found[text].to_pylist() == list(map(on_row, data.to_pylist())), text


def test_formulas_agree_at_the_edges_of_floats():
    edges = [
        -math.inf,
        -710.0,
        -1.0,
        -0.1,
        0.0,
        1e-300,
        1e-12,
        0.1,
        1.0,
        2.0,
        710.0,
        math.inf,
        None,
    ]
    data = crossed(x=edges, y=edges)
    texts = [f"x {symbol} y" for symbol in ("+", "*", "/", "//", "%", "**")]
    texts += [f"{call}(x)" for call in ("log1p", "sqrt", "exp", "floor")]
    assert_equals_transform(worked_out(data, [*texts, "min(x, y)", "max(x, y, 0)"]), data)


@pytest.mark.parametrize("columns", [formulas.LARGE, formulas.TEXTS], ids=["numbers", "text"])
def test_comparisons_go_by_value(columns):
    data = crossed(**columns)
    texts = [f"{a} {s} {b}" for a, b in product(columns, columns) for s in ("==", "<", ">=")]
    assert_equals_transform(worked_out(data, texts), data, data[:0])


def test_integers_are_exact_and_overflow_fails_only_in_rows_that_count():
    edges = [-(2**63), -(2**53) - 1, -7, -1, 0, 3, 2**63 - 1, None]
    data = crossed(a=edges, b=edges)
    safe = ["a % b", "where(b == -1, 0, a // b)", "min(a, b)", "where(-9 < a < 9, a ** 22, 0)"]
    assert_equals_transform(worked_out(data, safe), data)
    for text in ("a + b", "a // b", "abs(a)", "a ** 3"):
        with pytest.raises(Exception, match="does not fit in int64"):
            exported(worked_out(data, [text]), data)


@pytest.mark.parametrize("zone", [None, "America/New_York", "Australia/Lord_Howe", "+05:45"])
def test_date_parts_are_in_the_columns_zone(zone):
    rng = np.random.default_rng(0)
    changes = pd.to_datetime(["2024-03-10 07:00", "2024-11-03 06:00", "2024-10-05 15:30"]).as_unit(
        "us"
    )
    new_years = pd.date_range("1999-12-25", periods=12 * 366, freq="D").as_unit("us")
    anywhen = rng.integers(-6 * 10**16, 25 * 10**16, 3000)
    micros = np.r_[changes.asi8, changes.asi8 - 1, new_years.asi8, anywhen, -1, 0]
    data = pa.table({"at": pa.array(micros, pa.timestamp("us", zone), mask=micros == 0)})
    parts = "year quarter month week day dayofyear weekday hour minute second".split()  # noqa: SIM905
    workflow = fitted(data, ["at"] >> ops.DateParts(parts))
    assert_equals_transform(workflow, data)
    hours = data["at"][:6].to_pandas().dt.hour.tolist()
    assert exported(workflow, data[:6])["at_hour"].to_pylist() == hours


def test_casts_keep_values():
    data = pa.table(
        {
            "seconds": [-1, 86_400, None],
            "byte": pa.array([-128, 65, None], pa.int8()),
            "huge": pa.array([2**64 - 1, 0, None], pa.uint64()),
            "flag": [True, False, None],
            "whole": [-(2.0**31), 7.0, None],
            "digits": ["-9007199254740993", "007", None],
            "number": ["1e-3", "-.5", None],
            "day": pa.array([-1, 20_000, None], pa.date32()),
            "at": pa.array([-1000, 5000, None], pa.timestamp("ms")),
        }
    )
    workflow = fitted(
        data,
        ["seconds"] >> ops.Cast("datetime64[s]") >> ops.DateParts(["day"]),
        ["byte", "huge", "flag"] >> ops.Cast("str"),
        ["whole", "day", "at"] >> ops.Cast("int32"),
        ["digits"] >> ops.Cast("int64"),
        ["number"] >> ops.Cast("float32"),
        ["at", "day"] >> ops.Cast("datetime64[s]") >> ops.Rename(postfix="_s"),
    )
    assert_equals_transform(workflow, data)


@pytest.mark.parametrize(
    ("good", "bad", "dtype"),
    [
        (1, 128, "int8"),
        (1, -1, "uint64"),
        (1, 2, "bool"),
        (1, 2**24 + 1, "float32"),
        (1.0, 0.5, "int64"),
        (1.0, 2.0**63, "int64"),
        (1.0, 1e39, "float32"),
        ("1", "12 kg", "int64"),
        ("1", "1,5", "float64"),
        (np.datetime64(0, "us"), np.datetime64(1, "us"), "datetime64[s]"),
    ],
)
def test_lossy_cast_fails_and_names_its_step(good, bad, dtype):
    workflow = fitted(pa.table({"x": np.array([good])}), ["x"] >> ops.Cast(dtype))
    with pytest.raises(Exception, match="Cast on 'x': a value does not fit in"):
        exported(workflow, pa.table({"x": np.array([good, bad])}))


def test_large_integers_are_centred_and_bucketed_before_they_round():
    data = pa.table({"n": [2**60 + n for n in (0, 1, 2, 5)]})
    buckets = ["n"] >> ops.Bucketize([2**60, 2**60 + 2]) >> ops.Rename(postfix="_bucket")
    found = exported(fitted(data, ["n"] >> ops.NormalizeMinMax(), buckets), data)
    np.testing.assert_allclose(found["n"], [0, 0.2, 0.4, 1], rtol=1e-6)
    assert found["n_bucket"].to_pylist() == [1, 1, 2, 2]


def wide(rows, seed):
    rng = np.random.default_rng(seed)

    def gaps(values):
        return pa.array(values, mask=rng.random(rows) < 0.2)

    counts = {f"n{i}": gaps(rng.integers(-3, 10**i, rows, "int32")) for i in range(1, 7)}
    tiny = {f"x{i}": gaps(rng.lognormal(-4 * i, 2, rows)) for i in range(1, 7)}
    return pa.table(
        counts | tiny | {f"k{i}": gaps(rng.integers(0, 3**i, rows)) for i in range(1, 7)}
    )


def wide_workflow(count):
    counts, tiny, keys = ([f"{kind}{i + 1}" for i in range(count)] for kind in "nxk")
    logs = counts + tiny >> ops.FillMedian() >> ops.Clip(min_value=0) >> ops.LogOp()
    return fitted(
        wide(300, 0),
        logs >> ops.Normalize(),
        logs >> ops.Bucketize(num_buckets=8) >> ops.Rename(postfix="_bucket"),
        keys >> ops.Categorify(),
        keys >> ops.TargetEncoding(["n1", "x1"]),
    )


def test_columns_that_share_a_chain_share_its_nodes(tmp_path):
    assert_equals_transform(wide_workflow(6), wide(300, 0), wide(200, 1), wide(1, 2), wide(0, 3))
    logs = []
    for count in (3, 6):
        wide_workflow(count).to_onnx(path := tmp_path / "wide.onnx")
        logs.append([each.op_type for each in onnx.load(path).graph.node].count("Log"))
    assert logs[0] == logs[1]


def test_lists_are_split_sliced_and_encoded():
    genres = ["a::b::c", "", None, "::", "b", "a:::b::z::é"]
    data = pa.table({"genres": genres, "seen": [[1, None, 3], [], None, [4], [5, 6], [7] * 9]})
    lists = (["genres"] >> ops.Split("::")) + ["seen"]
    cuts = [(2,), (-2,), (1, -1), (-3, -1), (5, 7)]
    nodes = [lists >> ops.ListSlice(*cut) >> ops.Rename(postfix=str(cut)) for cut in cuts]
    for side in ("left", "right"):
        padded = lists >> ops.Categorify() >> ops.ListSlice(-3, pad=True, pad_side=side)
        nodes.append(padded >> ops.Rename(postfix=side))
    workflow = fitted(data[:5], lists, lists >> ops.HashBucket(9) >> ops.Rename(str.upper), *nodes)
    assert_equals_transform(workflow, data, data[1:3], data[:0])


def test_vectors_are_matrices_and_another_length_fails():
    data = pa.table(
        {"v": pa.array([[1, None], None], pa.list_(pa.int32(), 2)), "l": [[1.0, 2]] * 2}
    )
    workflow = fitted(data, ["v"] >> ops.Clip(2), ["l"] >> ops.ValueCount())
    session = session_of(workflow)
    assert [each.shape for each in session.get_inputs() if each.name == "v"] == [["rows", 2]]
    found = runtime.run(session, data, workflow.output_schema)
    assert found.to_pydict() == {"v": [[2, None], None], "l": [[1, 2]] * 2}
    with pytest.raises(Exception, match="l: its lists must hold 2 values each"):
        runtime.run(session, data.set_column(1, "l", [[[1.0], [2.0]]]), workflow.output_schema)


@pytest.mark.parametrize("formula", ["log1p(a)", "2 * exp(-a / 7)", "a ** 0.3"])
@pytest.mark.parametrize("op", [ops.Bucketize(num_buckets=10), ops.Categorify(), ops.HashBucket(9)])
def test_no_id_depends_on_the_last_digit_of_an_inexact_function(formula, op):
    data = pa.table({"a": np.random.default_rng(0).poisson(6, 500)})
    inexact = ["a"] >> ops.Formula(formula, "f")
    with pytest.raises(GraphError, match=r"Put Cast\('float32'\)"):
        session_of(fitted(data, inexact >> op))
    square = ["a"] >> ops.Formula("(a / 3) ** 2", "square")
    assert_equals_transform(fitted(data, (inexact >> ops.Cast("float32")) + square >> op), data)


def test_a_spread_of_nearly_one_is_not_optimised_away():
    counts = np.random.default_rng(2).poisson(6, 500)
    data = pa.table({"a": ((counts - counts.mean()) / counts.std(ddof=1)).astype("float32")})
    workflow = fitted(data, ["a"] >> ops.Normalize() >> ops.Bucketize(num_buckets=10))
    assert workflow.stats["stds"]["a"] != 1 == np.float32(workflow.stats["stds"]["a"])
    assert_equals_transform(workflow, data)


def test_decimal_keys_are_found_as_their_nearest_floats():
    data = pa.table({"a": pa.array([Decimal("7.35"), Decimal("0.10")], pa.decimal128(10, 2))})
    assert exported(fitted(data, ["a"] >> ops.Categorify()), data)["a"].to_pylist() == [4, 3]


@pytest.mark.parametrize("name", ["a", "a__out"])
@pytest.mark.parametrize("postfix", ["", "__out"])
def test_an_output_whose_own_name_ends_in_out_keeps_it(name, postfix):
    data = pa.table({name: [1, None]})
    workflow = fitted(data, [name] >> ops.Rename(lambda old: old + postfix))
    assert exported(workflow, data).to_pydict() == {name + postfix: [1, None]}


def test_keys_and_names_that_the_file_cannot_hold_are_refused():
    times = pa.table({"t": pa.array([1_000_000_001, 2_000], pa.timestamp("ns"))})
    with pytest.raises(GraphError, match="keys have nanoseconds"):
        session_of(fitted(times, ["t"] >> ops.Categorify()))
    assert_equals_transform(fitted(times[1:], ["t"] >> ops.Categorify()), times[1:])
    data = pa.table({"a": [1.0, 2.0], "a__out": [3.0, 5.0]})
    with pytest.raises(GraphError, match="'a' must be called 'a__out'"):
        session_of(fitted(data, ["a", "a__out"] >> ops.Normalize()))
