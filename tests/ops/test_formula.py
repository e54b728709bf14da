"""Formula, and Filter with text, against plain Python and Polars."""

import datetime as dt
import math
import operator
import random
from decimal import Decimal
from itertools import product

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ArgumentError, ColumnError
from tests.helpers import assert_close, table, values

COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
ARITHMETIC = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
}


def worked_out(text, data):
    return nvt.Workflow(data.column_names >> ops.Formula(text, "out")).fit_transform(data)["out"]


def result(text, **columns):
    return worked_out(text, table(**columns)).to_pylist()


def in_python(function, *arguments):
    try:
        return None if None in arguments else function(*arguments)
    except (ZeroDivisionError, ValueError):
        return None


def numbers():
    rng = random.Random(0)

    def column(choices, dtype):
        return pa.array([rng.choice([*choices, None]) for _ in range(60)], dtype)

    return table(
        a=column([-128, -7, -1, 0, 1, 2, 127], pa.int8()),
        b=column([0, 1, 3, 255], pa.uint8()),
        x=column([-2.5, -1, 0, 0.25, 3, 100], pa.float32()),
        flag=column([True, False], pa.bool_()),
    )


def called(template, function, *parts, spreads_null=True):
    def on_row(row):
        arguments = [part(row) for _, part in parts]
        return in_python(function, *arguments) if spreads_null else function(*arguments)

    return template.format(*(text for text, _ in parts)), on_row


def random_number(rng, depth):
    """A formula, and a function that works it out for one row."""
    if not depth:
        leaf = rng.choice(["a", "b", "x", "flag", "a", "x", 0, 2, -3, 0.5])
        return f"({leaf})", lambda row: row.get(leaf, leaf)
    x, y, kind = random_number(rng, depth - 1), random_number(rng, depth - 1), rng.randrange(6)
    if kind < 3:
        symbol = rng.choice(list(ARITHMETIC))
        return called(f"({{}} {symbol} {{}})", ARITHMETIC[symbol], x, y)
    if kind == 3:
        choose = lambda test, a, b: None if test is None else a if test else b  # noqa: E731
        test = random_condition(rng, depth - 1)
        return called("where({}, {}, {})", choose, test, x, y, spreads_null=False)
    choices = [
        ("min({}, {})", min, x, y),
        ("max({}, {})", max, x, y),
        ("abs({})", abs, x),
        ("floor({})", math.floor, x),
        ("sqrt({})", math.sqrt, x),
        ("(-{})", operator.neg, x),
        ("({} ** 2)", lambda value: value * value, x),
    ]
    return called(*rng.choice(choices))


def random_condition(rng, depth):
    kind = rng.randrange(5 if depth else 2)
    if kind == 0:
        symbol, sides = rng.choice(list(COMPARISONS)), [random_number(rng, depth) for _ in "xy"]
        return called(f"({{}} {symbol} {{}})", COMPARISONS[symbol], *sides)
    if kind == 1:
        part = random_number(rng, max(depth, 1))
        return called("isnull({})", lambda value: value is None, part, spreads_null=False)
    p, q = random_condition(rng, depth - 1), random_condition(rng, depth - 1)
    if kind == 2:
        return called("(not {})", operator.not_, p)
    # Null is "perhaps", which lies between false and true.
    word, pick = ("and", min) if kind == 3 else ("or", max)
    joined = lambda *sides: pick(sides, key=[False, None, True].index)  # noqa: E731
    return called(f"({{}} {word} {{}})", joined, p, q, spreads_null=False)


def check_random_formulas(count, prepared):
    data, rng = numbers(), random.Random(1)
    made = [rng.choice([random_number, random_condition])(rng, 3) for _ in range(count)]
    made = {text: on_row for text, on_row in made if any(f"({n})" in text for n in "abx")}
    nodes = [data.column_names >> ops.Formula(text, text) for text in made]
    found = values(nvt.Workflow(sum(nodes[1:], nodes[0])).fit_transform(prepared(data)))
    for text, on_row in made.items():
        assert found[text] == list(map(on_row, data.to_pylist())), text


def test_random_formulas_equal_plain_python():
    check_random_formulas(200, lambda data: data)


def test_logic_and_functions_equal_polars():
    import polars as pl  # here, as `make test-cuda` imports this file and has no Polars

    data = numbers()
    a, b, x, flag = pl.col("a"), pl.col("b"), pl.col("x").cast(pl.Float64), pl.col("flag")
    for text, expected in {
        "flag and a > 0 or not x < 1": flag & (a > 0) | ~(x < 1),
        "-1 <= a < b != 3": (a >= -1) & (a < b) & (b != 3),
        "exp(x) - log1p(b)": x.exp() - b.log1p(),
        "b ** x": b.cast(pl.Float64) ** pl.when((b > 0) | (x >= 0)).then(x),
    }.items():
        theirs = pl.from_arrow(data).select(expected).to_series().to_list()
        assert_close(worked_out(text, data).to_pylist(), theirs, rtol=1e-12, atol=0)


@pytest.mark.parametrize(
    ("text", "dtype", "expected"),
    [
        ("n * n * 1000", "int64", [10_000_000, 0, 1000, None]),
        ("7 // n", "int64", [0, None, -7, None]),
        ("n ** 0", "int64", [1, 1, 1, None]),
        ("n ** -1", "double", [0.01, None, -1, None]),
        ("n ** 0.5", "double", [10, 0, None, None]),
        ("1 ** n", "double", [1, 1, 1, None]),
        ("floor(log1p(n))", "double", [4, 0, None, None]),
        ("exp(n * 10) > 1e308", "bool", [True, False, False, None]),
        ("where(n > 0, None, n)", "int64", [None, 0, -1, None]),
        ("where(n > 0, True, n == 0)", "bool", [True, True, False, None]),
        ("min(5, n, 3)", "int64", [3, 0, -1, None]),
    ],
)
def test_types_and_undefined_results(text, dtype, expected):
    made = worked_out(text, table(n=pa.array([100, 0, -1, None], pa.int8())))
    assert (str(made.type), made.to_pylist()) == (dtype, expected)


@pytest.mark.parametrize("symbol", ["+", "-", "*", "//", "%"])
def test_integers_are_exact_or_an_error(symbol):
    edges = [-(2**63), -(2**32), -1, 1, 2**31, 3037000499, 3037000500, 2**53 + 1, 2**63 - 1]
    workflow = nvt.Workflow(["a", "b"] >> ops.Formula(f"a {symbol} b", "c"))
    workflow.fit(table(a=[1], b=[1]))
    for a, b in product(edges, edges):
        if -(2**63) <= (exact := ARITHMETIC[symbol](a, b)) < 2**63:
            assert workflow.transform_row({"a": a, "b": b}) == {"c": exact}
        else:
            with pytest.raises(ColumnError, match="does not fit in int64"):
                workflow.transform_row({"a": a, "b": b})


def test_overflow_is_an_error_only_in_rows_that_count():
    n, huge = [3, -(2**63)], pa.array([3, 2**64 - 1], pa.uint64())
    for text in ("-n", "abs(n)", "n ** 2", "huge + 0", "where(n < 0, n * n, 0)"):
        with pytest.raises(ColumnError, match="does not fit in int64.*floats"):
            result(text, n=n, huge=huge)
    assert result("where(n > 0, n ** 39 + huge, 0)", n=n, huge=huge) == [3**39 + 3, 0]
    assert result("n < 0 or n * n == 8", n=n) == [False, True]
    assert result("1.0 * n * n", n=n) == [9, 2.0**126]


def check_comparisons(columns, prepared=lambda data: data, key=lambda value: value):
    """Compare each value of each column with each value of each other, in every way."""
    rows = list(product(*(each.to_pylist() for each in columns.values())))
    data = pa.table(list(zip(*rows, strict=True)), schema=table(**columns).schema)
    cases = {f"{a} {s} {b}": (a, s, b) for a, b in product(columns, columns) for s in COMPARISONS}
    nodes = [list(columns) >> ops.Formula(text, text) for text in cases]
    found = values(nvt.Workflow(sum(nodes[1:], nodes[0])).fit_transform(prepared(data)))
    plain = {n: [in_python(key, value) for value in data[n].to_pylist()] for n in columns}
    for text, (a, symbol, b) in cases.items():
        pairs = zip(plain[a], plain[b], strict=True)
        assert found[text] == [in_python(COMPARISONS[symbol], *pair) for pair in pairs], text


LARGE = {
    "i": pa.array([-(2**63), -1, 2**53 + 1, 2**63 - 1, None]),
    "u": pa.array([2**53, 2**53 + 1, 2**63, 2**64 - 1, None], pa.uint64()),
    "f": pa.array([-(2.0**63), 2.0**53, 2.0**63, 2.0**64, math.inf]),
}
TEXTS = {
    "s": pa.array(["", "Oslo", "Ås", "a long name, the 2nd", None]),
    "t": pa.array(["Oslo", "oslo", "a long name, the 1st", "", None]),
}


def test_large_numbers_and_text_compare_as_in_python():
    check_comparisons(LARGE)
    check_comparisons(TEXTS)
    assert result("i == 9007199254740992.0", i=[2**53, 2**53 + 1]) == [True, False]
    assert result("u > -1 and u < 18446744073709551615", u=LARGE["u"][2:4]) == [True, False]


def test_times_of_any_units_compare_exactly():
    days = [dt.date(1969, 12, 31), dt.date(1970, 1, 1), dt.date(9999, 12, 31), None]
    columns = {
        "day": pa.array(days),
        "ms": pa.array([-86_400_000, -1, 0, 1], pa.timestamp("ms")),
        "ns": pa.array([-(10**6), -1, 1, 10**6], pa.timestamp("ns")),
    }
    check_comparisons(columns, key=pd.Timestamp)
    assert result("ns == '1970-01-01T00:00:00.000000001'", **columns) == [False, False, True, False]
    assert result("ns < '9999-12-31'", **columns) == [True] * 4
    assert result("'1970-01-01' <= day", **columns) == [False, True, True, None]


def test_durations_compare_across_units():
    waited, limit = pa.array([999, 1000], pa.duration("ms")), pa.array([1, 1], pa.duration("s"))
    assert result("waited < limit", waited=waited, limit=limit) == [True, False]


def test_time_without_an_offset_is_in_the_columns_zone():
    ts = pa.array(pd.to_datetime(["2025-02-28 22:30Z", "2025-02-28 23:30Z"]).tz_convert("CET"))
    assert result("ts >= '2025-03-01'", ts=ts) == [False, True]
    assert result("ts >= '2025-03-01T00:00Z'", ts=ts) == [False, False]
    with pytest.raises(ColumnError, match="skip or repeat"):
        result("ts > '2025-10-26 02:30'", ts=ts)


def test_float32_and_decimals_equal_the_constant_that_they_were_written_as():
    tenths = table(x=pa.array([0.1, 0.3], pa.float32()), d=[Decimal("0.10"), Decimal("0.30")])
    assert worked_out("x <= 0.1 and d == 0.1 and x < 1e300", tenths).to_pylist() == [True, False]
    assert result("id + 1", id=[Decimal(2**53)]) == [2**53 + 1]


def test_odd_names_text_and_line_breaks_are_read_as_written():
    micro, mu = "\N{MICRO SIGN}", "\N{GREEK SMALL LETTER MU}"
    columns = {"größe #1 (it's)": [1], "if": [20], micro: [300], mu: [0], "s": ["a & `b`\n= 'c'"]}
    text = f"""
        `größe #1 (it's)` + `if`
            + {micro} * (s == 'a & `b`\n= \\'c\\'')
    """
    assert result(text, **columns) == [321]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a > 1 & b > 1", "Write 'and'"),
        ("(a > 1) | (b > 1)", "Write 'or'"),
        ("~a", "Write 'not'"),
        ("a = 1", "Write =="),
        ("a ^ 2", r"Write \*\*"),
        ("a is None", "isnull"),
        ("a in (1, 2)", "x == 1 or"),
        ("a if b else 0", "where"),
        ("item# > 3", "backticks"),
        ("unit price * 2", "backticks"),
        ("(a + 1", "never closed"),
        ("", "cannot read"),
        ("a\0", "cannot read"),
        ("1 + 1", "names no column"),
        ("log(a)", "log is not one of its functions.*log1p"),
        ("__import__('os').getcwd()", "not one of its functions"),
        ("a.real", "not arithmetic"),
        ("a << 1", "not arithmetic"),
        ("min(a)", "2 or more arguments, but has 1"),
        ("where(a, 1)", "3 arguments"),
        ("a == 'O''Brien'", "not plain text"),
        (r"a == 'C:\new'", "not plain text"),
        ("a > 18446744073709551616", "64 bits"),
        (len, "must be text"),
        pytest.param("a + " * 2000 + "a", "limit is 4,096", id="long"),
        pytest.param("a+" * 101 + "a", "100 deep", id="sum"),
        pytest.param("a+" * 2000 + "a", "100 deep", id="longer sum"),
        pytest.param("-" * 4000 + "a", "100 deep", id="signs"),
        pytest.param("(" * 2000 + "a" + ")" * 2000, "nested", id="brackets"),
        pytest.param("0<(" * 40 + "a" + ")<1" * 40, "too many chained", id="chains"),
    ],
)
def test_bad_text_is_refused_when_the_op_is_made(text, message):
    with pytest.raises(ArgumentError, match=message):
        ops.Formula(text, "out")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("clikcs > 1", "Did you mean 'clicks'"),
        ("clicks + 1", "must be a condition"),
        ("clicks and clicks > 1", "clicks must be a condition"),
        ("city + 1 > 0", "needs numbers, but 'city' is text"),
        ("city == 1", "cannot be compared"),
        ("'clicks' + clicks > 1", "backticks"),
        ("clicks > 0 and \"city\" == 'Oslo'", "two constants"),
        ("isnull('city') or clicks > 0", "backticks"),
        ("clicks == None", "isnull"),
        ("tags > 1", "holds lists"),
        ("ts > 20250301", "cannot be compared"),
        ("ts > '01/03/2025'", "not an ISO time"),
        ("ts > '2025-03-01T00:00Z'", "times with a zone"),
        ("size < 'large'", "ordered categories"),
    ],
)
def test_text_that_does_not_suit_the_columns_is_refused_before_any_pass(text, message):
    sizes = pd.Categorical(["small"], ["small", "large"], ordered=True)
    columns = {"clicks": 1, "city": "Oslo", "tags": [[1]], "ts": pd.Timestamp(0), "size": sizes}
    workflow = nvt.Workflow(list(columns) >> ops.Filter(text))
    with pytest.raises(ColumnError, match=message):
        workflow.fit(nvt.Dataset(pd.DataFrame(columns)))


def test_filter_and_deepest_formula_run_on_files_and_after_loading(any_client, tmp_path):
    rng = random.Random(2)
    log = table(
        city=[rng.choice(["Oslo", "Rome", None]) for _ in range(300)],
        ts=[dt.datetime(2025, rng.randint(1, 5), 1) for _ in range(300)],
        n=[rng.choice([1, 2, 3, None]) for _ in range(300)],
    )
    log = pa.concat_tables([log, table(city=["Rome"], ts=[dt.datetime(2025, 1, 1)], n=[2**62])])
    pq.write_table(log, tmp_path / "log.parquet", row_group_size=160)
    kept = log.column_names >> ops.Filter("city == 'Oslo' and ts >= '2025-03-01'")
    data = nvt.Dataset(tmp_path / "log.parquet", npartitions=2)
    nvt.Workflow(kept >> ops.Formula("n+" * 100 + "n", "out")).fit(data).save(tmp_path / "saved")
    ours = nvt.Workflow.load(tmp_path / "saved", client=any_client).transform(data)
    import polars as pl

    theirs = pl.from_arrow(log).filter(pl.col("ts") >= dt.datetime(2025, 3, 1), city="Oslo")
    assert values(ours) == {"out": (theirs["n"] * 101).to_list()}


def test_list_api_keeps_labels_apart_and_serves_without_them():
    data = pd.DataFrame({"city": ["Oslo", "Rome"], "price": [2.0, 3.0], "n": [4, 5], "y": [1, 0]})
    workflow = nvt.Workflow(cat_names=["city"], cont_names=["price"], label_name=["y"])
    workflow.add_feature(ops.Filter("city != 'Bern'"))
    workflow.add_feature(ops.Formula("price * n * (city == 'Oslo')", "total"))
    workflow.add_feature(ops.Formula("price * y", "revenue"))
    workflow.add_cont_preprocess(ops.Clip(max_value=1))
    made = values(workflow.fit_transform(data))
    assert (made["total"], made["revenue"]) == ([1, 0], [2, 0])
    assert workflow.output_schema.select_by_tag("target").column_names == ["y", "revenue"]
    record = {"city": "Oslo", "price": 0.25, "n": 2}
    assert workflow.transform_row(record) == {**record, "total": 0.5}
    assert workflow.transform_row({**record, "city": "Bern"}) is None


def test_list_api_explains_a_filter_of_an_undeclared_column_before_any_data():
    workflow = nvt.Workflow(cont_names=["price"])
    workflow.add_feature(ops.Filter("views > 0"))
    workflow.add_cont_preprocess(ops.Normalize())
    assert "views" in str(workflow.explain())


def test_only_named_columns_are_read_and_a_target_stays_one():
    selected = (["y"] >> ops.AddTags("target")) + ["a", "b"]
    node = (selected >> ops.Formula("a + 1", "next")) + (selected >> ops.Formula("a * y", "won"))
    workflow = nvt.Workflow(node).fit(table(a=[1], b=[2], y=[1]))
    assert workflow.output_schema.select_by_tag("target").column_names == ["won"]
    assert workflow.transform_row({"a": 4}) == {"next": 5}


def test_numbers_of_another_type_than_in_the_fit_are_never_cut():
    def served(text, fitted, given):
        workflow = nvt.Workflow(["x"] >> ops.Formula(text, "out")).fit(table(x=[fitted]))
        return workflow.transform_row({"x": given})["out"]

    assert served("x > 2", 1, 2.5) is True
    assert served("x / 2", 1, 2.5) == 1.25
    assert served("x * x", 1.0, 2**40) == 2.0**80
    assert served("x * x", None, 2.5) == 6.25
    with pytest.raises(ColumnError, match="2.5 does not fit"):
        served("x + 1", 1, 2.5)


def test_column_whose_type_only_the_fit_tells():
    halves = ["x"] >> ops.LambdaOp(lambda column: column // 2)
    node = halves >> ops.Filter("x > 0") >> ops.Formula("x * 3", "out")
    made = nvt.Workflow(node).fit_transform(table(x=[1, 2**54 + 2]))
    assert values(made) == {"out": [3 * (2**53 + 1)]}
