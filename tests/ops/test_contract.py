"""`check_op` on every built-in op, and on ops that break each of its rules."""

import os
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from nvtab import ops
from nvtab.custom import ArrayColumn, ColumnOp, Statistic
from nvtab.graph.bound.rolling import AGGREGATES
from nvtab.graph.nodes import as_op
from nvtab.ops.registry import BUILT_IN
from nvtab.testing import check_op


def sample():
    rng, rows = np.random.default_rng(0), 40

    def gaps(cells):
        return pa.array(list(cells), mask=rng.random(rows) < 0.15)

    return pa.table(
        {
            "user": gaps(np.sort(rng.integers(0, 6, rows))),
            "item": gaps(rng.integers(0, 5, rows).astype("int32")),
            "city": gaps(
                rng.choice(["Oslo", "Rome|Bern", "", "Llanfairpwllgwyngyll"], rows).tolist()
            ),
            "price": gaps(rng.lognormal(size=rows)),
            "clicks": gaps(rng.integers(0, 300, rows).astype("int16")),
            "liked": gaps(rng.random(rows) < 0.5),
            "at": gaps(pd.to_datetime(rng.integers(0, 2 * 10**9, rows), unit="s", utc=True)),
            "tags": gaps([*rng.choice(["a", "b", "c", None], n)] for n in rng.integers(0, 5, rows)),
            "vector": gaps(rng.random((rows, 3), "float32").tolist()),
        }
    )


class Scaled(ops.StatOperator):
    def fit(self, col_selector, ddf):
        return {name: ddf[name].max() for name in col_selector.names}

    def fit_finalize(self, stats):
        self.largest = {name: 1.0 if pd.isna(x) else float(x) for name, x in stats.items()}

    def transform(self, col_selector, df):
        return df / pd.Series(self.largest)


def doubled(column):
    return column * 2


NUMBERS, KEYS = (
    ["price", "clicks", "liked", "vector"],
    ["user", "city", "price", "liked", "at", "tags"],
)
SIDE = pd.DataFrame(
    {"item": [0, 1, 1, 3], "name": ["a", "b", "c", None], "parts": [[1], [], [2, 3], None]}
)
MATRIX = np.random.default_rng(0).random((5, 4)).round()
EVERY_AGGREGATE = ["list", "first", "last", "count", "nunique", "min", "max"]
CASES = [
    (ops.AddMetadata(["a"], {"b": [1]}), None),
    (ops.AddProperties({"b": [1]}), None),
    (ops.AddTags("a"), None),
    (ops.Bucketize([0.5, 2, 100]), NUMBERS),
    (ops.Bucketize(num_buckets=4), NUMBERS),
    (ops.Cast("float64"), NUMBERS),
    (ops.Cast("str"), ["user", "at"]),
    (ops.Categorify(), KEYS),
    (
        ops.Categorify(3, num_buckets=3, dtype="int16", keep_counts=True),
        [["user", "item"], ["city", "tags"]],
    ),
    (
        ops.Categorify(encode_type="combo", single_table=True, max_size=9),
        [["user", "city"], "tags"],
    ),
    (ops.Categorify(vocabs={"city": ["Oslo", "Bern"]}), ["city"]),
    (ops.Clip(0.5, 100), NUMBERS),
    (ops.ColumnSimilarity(MATRIX), ["user", "item"]),
    (ops.DataStats(), None),
    (ops.DateParts(["year", "week", "hour"]), ["at"]),
    (ops.DifferenceLag(["user", "city"], [1, -2, 9]), ["price", "clicks", "at"]),
    (ops.DropLowCardinality(), None),
    (ops.Dropna(), ["user", "price", "tags"]),
    (ops.Explode(), ["user", "city", "tags"]),
    (ops.Explode(), ["vector", "at"]),
    (ops.FillMedian(add_binary_cols=True), NUMBERS),
    (ops.FillMissing(-1, add_binary_cols=True), NUMBERS),
    (ops.FillMissing(), ["city", "tags"]),
    (ops.FillMissing("none"), ["city", "tags"]),
    (ops.FillMissing(pd.Timestamp("2020-01-01", tz="UTC")), ["at"]),
    (ops.Filter(lambda frame: frame["clicks"] > 99), None),
    (ops.Filter("city >= 'Oslo' and at < '2020-03-01' or isnull(tags) or city == ''"), None),
    (ops.Formula("where(liked, log1p(price), clicks ** 2 / (item - 1))", "x"), None),
    (ops.Formula("max(clicks * clicks // item, -user, liked) % 7", "x"), None),
    (ops.Formula("not liked or 0.5 < price <= user", "x"), None),
    (ops.Groupby("user", "at", EVERY_AGGREGATE), ["user", "city", "price", "liked", "at"]),
    (ops.Groupby(["user", "city"], aggs=["sum", "mean", "std", "var", "median"]), NUMBERS[:3]),
    (ops.Groupby("liked", aggs=["list", "first", "count"]), ["tags"]),
    (ops.HashBucket(7), KEYS),
    (ops.HashedCross(7), ["user", "city", "at"]),
    (ops.History(["user", "liked"], "at", 2, "3000d", "1d"), ["city", "price", "at"]),
    (ops.JoinAsOf(SIDE.assign(clicks=[0, 9, 99, 0]), "item", "clicks", tolerance=150), None),
    (ops.JoinExternal(SIDE, "item"), None),
    (ops.JoinExternal(SIDE, "item", "inner"), None),
    (ops.JoinExternal(SIDE[2:], "item"), None),
    (
        ops.JoinGroupby(NUMBERS[:3], ["count", "sum", "mean", "std", "var", "min", "max"]),
        ["city", ["user", "at"]],
    ),
    (ops.LambdaOp(doubled), ["price", "clicks"]),
    (ops.LambdaOp(lambda a, frame: a + frame["item"], "item", dtype="float32"), ["price"]),
    (ops.ListSlice(1, 3), ["tags", "vector"]),
    (ops.ListSlice(-2, pad=True, pad_value="-", pad_side="left"), ["tags"]),
    (ops.LogOp(), NUMBERS),
    (ops.NegativeSample("city", "liked", 2, power=0.75), None),
    (ops.NegativeSample("clicks", "price", 2, by=["user", "city"]), None),
    (ops.Normalize(), NUMBERS),
    (ops.NormalizeMinMax(out_dtype="float64"), NUMBERS),
    (ops.OneHot(), KEYS),
    (ops.OneHot(max_size=5), ["item", "tags", "vector"]),
    (ops.QuantileTransform(n_quantiles=9), NUMBERS),
    (ops.QuantileTransform("normal", out_dtype="float64"), NUMBERS),
    (ops.ReduceDtypeSize(), None),
    (ops.ReduceDtypeSize("float64"), None),
    (ops.Rename(str.upper), None),
    (ops.RobustScale(), NUMBERS),
    (ops.Rolling("user", "clicks", [90, "all"], [*AGGREGATES, "last"], 5), NUMBERS[:3]),
    (ops.Rolling("city", "at", ["9000d"], ["count", "min", "last"]), ["at"]),
    (ops.Sessionize("user", "2000d"), ["at"]),
    (ops.Split("|"), ["city"]),
    (ops.Subgraph("part", "user").op, None),
    (ops.TagAsItemFeatures(), None),
    (ops.TagAsItemID(), None),
    (ops.TagAsUserFeatures(), None),
    (ops.TagAsUserID(), None),
    (ops.TargetEncoding(["liked", "price"], p_smooth=2), ["city", ["user", "item"]]),
    (ops.TargetEncoding("liked", drop_folds=False), ["city", "user"]),
    (ops.TimeSince(["user", "city"]), ["at", "clicks"]),
    (ops.ValueCount(), None),
    (Scaled(), ["price"]),
]


@pytest.mark.parametrize(("op", "columns"), CASES, ids=[type(op).__name__ for op, _ in CASES])
def test_op_keeps_the_contract(op, columns):
    check_op(op, sample(), columns)


def test_no_registered_op_skips_the_checks():
    assert {type(as_op(op)) for op, _ in CASES} == set(BUILT_IN.values())


@pytest.mark.parametrize("name", sorted(set(BUILT_IN) & set(ops.__all__)))
def test_op_has_an_example(name):
    assert ">>>" in BUILT_IN[name].__doc__


@dataclass(frozen=True)
class Total(Statistic):
    def partial(self, batch):
        return float(np.nansum(batch.backend.floats(batch[self.columns[0]])))

    def merge(self, states):
        return sum(states)


@dataclass(frozen=True)
class Share(ColumnOp):
    """A custom op that keeps the contract, unless it is told to break it."""

    fault: str = ""

    def __post_init__(self):
        object.__setattr__(
            self, "offset", os.urandom(4)[0] + id(self) if self.fault == "saving" else 0
        )

    def output_column(self, step):
        return step.column.with_values("float32" if self.fault == "schema" else "float64")

    def statistics(self, step):
        return {"total": Total((step.column.name,))}

    def transform(self, step, values, backend):
        numbers = backend.floats(values)
        if self.fault == "inputs" and numbers.flags.writeable:
            numbers[:] = 0
        if self.fault == "empty":
            numbers.max()
        if self.fault == "partition" or (self.fault == "alone" and len(numbers) == 1):
            numbers = numbers + len(numbers)
        return ArrayColumn(
            numbers / (step.stats["total"] or 1) + (self.offset and self.offset % 9973)
        )


DENSE = pd.DataFrame({"x": np.arange(1.0, 31)})


def test_custom_op_with_its_own_statistic_passes():
    check_op(Share(), sample(), ["price", "clicks"])


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ("schema", "the declared schema is the real one"),
        ("inputs", "its inputs are unchanged"),
        ("empty", "empty and all-null partitions work"),
        ("partition", "one partition gives the same as many"),
        ("alone", "a row alone gives"),
        ("saving", "saving and loading change nothing"),
    ],
)
def test_each_check_can_fail(fault, check):
    with pytest.raises(AssertionError, match=check):
        check_op(Share(fault), DENSE)
