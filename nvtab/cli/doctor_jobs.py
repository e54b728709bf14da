"""The small jobs that `nvtab doctor` runs on both backends, and their data."""

from typing import Any

import numpy as np
import pyarrow as pa

from nvtab import ops

KEYS = ["user", "city", "at", "tags"]
NUMBERS = ["clicks", "price"]


def exact_jobs() -> dict[str, Any]:
    """Return the jobs whose every bit must agree."""
    side = pa.table({"item": [0, 1, 1, 3], "name": ["a", "b", "c", None], "clicks": [0, 9, 99, 0]})
    extremes = ops.JoinGroupby(["clicks", "seen"], ["count", "min", "max"])
    return {
        "reading and writing": ["user", "city", "price", "tags", "hex"],
        "nulls and types": (NUMBERS >> ops.FillMedian() >> ops.Clip(0) >> ops.ReduceDtypeSize())
        + (["user", "city"] >> ops.FillMissing() >> ops.Cast("str")),
        "ids": KEYS >> ops.Categorify(2, num_buckets=3) >> ops.DropLowCardinality(),
        "buckets": (NUMBERS >> ops.Bucketize(num_buckets=7)) + (["city"] >> ops.OneHot()),
        "hashes": (KEYS >> ops.HashBucket(2**40)) + (KEYS[:2] >> ops.HashedCross(2**40)),
        "group counts and extremes": ["user"] >> extremes,
        "regrouping": ["user", "city", "seen"] >> ops.Groupby("user", "at", ["list", "min"]),
        "text and dates": (["city"] >> ops.Split("|"))
        + (["at"] >> ops.DateParts(["quarter", "week", "hour"])),
        "lists": ["user", "tags"] >> ops.Explode(),
        "slices": ["tags"] >> ops.ListSlice(-2, pad=True, pad_value="-") >> ops.ValueCount(),
        "filters": ["city", "clicks"] >> ops.Dropna() >> ops.Filter("city > 'P' or clicks < 9"),
        "formulas": NUMBERS >> ops.Formula("where(price > 1, clicks // 7, -clicks % 5)", "x"),
        "joins": ["item"] >> ops.JoinExternal(side, "item"),
        "joins as of a time": ["item"] >> ops.JoinAsOf(side, "item", "clicks"),
        "lags": ["clicks"] >> ops.DifferenceLag("shop", [1, -2]),
        "histories": (["city", "price"] >> ops.History("user", "at", 3))
        + (["at"] >> ops.TimeSince("user"))
        + (["at"] >> ops.Sessionize("user", "300d")),
        "window counts and extremes": ["seen"]
        >> ops.Rolling("user", "at", ["900d", "all"], ["count", "min", "max", "last"]),
        "negatives": ["user", "city", "price"] >> ops.NegativeSample("city", "price", 2),
        "functions": (["clicks"] >> ops.LambdaOp(lambda clicks: clicks * 2))
        + (["tags", "at", "city"] >> ops.LambdaOp(lambda column: column)),
    }


def rounded_jobs() -> dict[str, Any]:
    """Return the jobs with logarithms, or with sums of floats that a GPU adds in another order."""
    matrix = np.random.default_rng(0).random((5, 4))
    return {
        "scaling": (NUMBERS >> ops.Clip(0) >> ops.LogOp() >> ops.Normalize())
        + (["seen"] >> ops.NormalizeMinMax()),
        "quantiles": (["clicks"] >> ops.RobustScale())
        + (["price"] >> ops.QuantileTransform("normal")),
        "target encoding": ["city", ["user", "city"]] >> ops.TargetEncoding("price"),
        "group sums": ["user"] >> ops.JoinGroupby(NUMBERS, ["sum", "mean", "std"]),
        "window sums": NUMBERS >> ops.Rolling("user", "at", ["900d"], ["sum", "mean", "std"]),
        "similarity": ["item", "shop"] >> ops.ColumnSimilarity(matrix),
    }


def sample() -> pa.Table:
    random, rows = np.random.default_rng(0), 2000

    def with_nulls(values: Any, dtype: Any = None) -> pa.Array:
        return pa.array(values, dtype, mask=random.random(rows) < 0.1)

    names = ["", "Oslo", "Zürich|Bern", "東京", "a name of more than thirty-two bytes in all"]
    words, times = random.integers(0, 2**64, rows, "uint64"), random.integers(0, 90, rows) * 10**13
    return pa.table(
        {
            "user": with_nulls(random.zipf(1.3, rows) % 300 - 2**62),
            "item": with_nulls(random.integers(0, 5, rows)),
            "shop": np.arange(rows) * 5 // rows,
            "city": with_nulls(random.choice(names, rows).tolist()),
            "at": with_nulls(times, pa.timestamp("us", "Europe/Oslo")),
            "tags": with_nulls(
                [random.choice(names, n).tolist() for n in random.integers(0, 4, rows)]
            ),
            "clicks": with_nulls(random.integers(-3, 900, rows, "int32")),
            "price": with_nulls(random.lognormal(size=rows)),
            "seen": with_nulls(1.7e9 + random.random(rows) * 50),  # all one value in float32
            "hex": with_nulls([f"{word:x}" for word in words]),
        }
    )
