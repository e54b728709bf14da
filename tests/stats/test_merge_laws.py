"""Each statistic gives one result however its rows are cut, grouped and ordered for merging."""

import importlib
import inspect
import math
import pickle
import pkgutil
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nvtab as nvt
from nvtab import stats
from nvtab.backend import Batch, host_backend
from nvtab.stats import Moments, Statistic, Table, Vocabulary
from nvtab.stats.digest import Digest, RowsDigest
from nvtab.stats.distinct import DistinctCount
from nvtab.stats.groups import FoldTotals, GroupAggregates
from nvtab.stats.histogram import Histogram
from nvtab.stats.keyed import KeyedStatistic
from nvtab.stats.profile import Profile
from nvtab.stats.quantiles import QuantileGrid, Quantiles, QuantilesAndRange, interpolate
from nvtab.stats.ranges import IsBinary, LengthRange, Range
from nvtab.stats.shares import Nulls, Outside, Unseen
from nvtab.stats.totals import AGGREGATES
from tests.helpers import documented_cross, documented_fold, documented_hash

ROWS = 60
TEXT, INTEGER, FLOAT = pa.string(), pa.int64(), pa.float64()
KNOWN = Table(pa.table({"key_0": ["a", "b"]}), ["key_0"])


def rows(seed):
    rng = np.random.default_rng(seed)

    def gaps(cells, dtype):
        return pa.array(list(cells), dtype, mask=rng.random(ROWS) < 0.2)

    return pa.table(
        {
            "word": gaps(rng.choice(list("abcde"), ROWS).tolist(), TEXT),
            "n": gaps(rng.integers(-3, 9, ROWS), INTEGER),
            "x": gaps(1e6 + rng.normal(size=ROWS), FLOAT),  # raw sums of squares would cancel
            "flag": gaps(rng.choice([0, 1, 2], ROWS, p=[0.5, 0.49, 0.01]), INTEGER),
            "tags": gaps(([0] * n for n in rng.integers(0, 5, ROWS)), pa.list_(INTEGER)),
        }
    )


def ranked(counts, least=0, most=None):
    found = sorted(counts[counts >= least].items(), key=lambda item: (-item[1], item[0]))
    return [[*(key if isinstance(key, tuple) else [key]), count] for key, count in found[:most]]


def by_key(table):
    return {row.pop("key_0"): row for row in table.data.to_pylist()}


def aggregates(frame):
    found = {}
    for word, group in frame.groupby("word", dropna=False):
        own = found[None if pd.isna(word) else word] = {"rows": len(group)}
        for i, name in enumerate(["n", "x"]):
            own |= {f"{how}_{i}": group[name].agg(how) for how in AGGREGATES}
    return found


def fold_totals(frame):
    folds = np.array([documented_fold(position, 7, 3) for position in range(ROWS)])
    words, found = frame["word"].fillna("null"), {}
    for word in set(words):
        parts = [frame["x"][(words == word) & (folds == fold)] for fold in range(3)]
        found[None if word == "null" else word] = {
            "rows": [len(part) for part in parts],
            "sum_0": [part.sum() for part in parts],
            "count_0": [part.count() for part in parts],
        }
    return found


def digest(frame):
    hashes = [documented_hash(None if pd.isna(word) else word) for word in frame["word"]]
    order = sum(documented_hash(place) * each for place, each in enumerate(hashes))
    return {"rows": ROWS, "values": f"{sum(hashes) % 2**64:016x}", "order": f"{order % 2**64:016x}"}


def rows_digest(frame):
    words = [None if pd.isna(word) else word for word in frame["word"]]
    total = sum(documented_cross(*pair) for pair in enumerate(words))
    return {"rows": ROWS, "digest": f"{total % 2**64:016x}"}


def moments(frame):
    x = frame["x"]
    spread = {"std": x.std(), "squares": x.var() * (x.count() - 1)}
    return {"count": x.count(), "mean": x.mean(), **spread, "min": x.min(), "max": x.max()}


def vocabulary(result):
    return [list(row.values()) for row in result["kept"].data.to_pylist()]


def same(result):
    return result


# Each statistic, how to read its result, and that result as pandas has it.
CASES = {
    "digest": (Digest(("word",)), same, digest),
    "rows digest": (RowsDigest(("word",)), same, rows_digest),
    "distinct": (
        DistinctCount(("word",)),
        same,
        lambda f: {"count": f["word"].nunique(), "is_exact": True},
    ),
    "fold totals": (
        FoldTotals(("word", "x"), (TEXT,), 3, 7),
        lambda result: by_key(result["table"]),
        fold_totals,
    ),
    "group aggregates": (
        GroupAggregates(("word", "n", "x"), (TEXT,), (INTEGER, FLOAT), AGGREGATES),
        by_key,
        aggregates,
    ),
    "histogram": (
        Histogram(("word",)),
        dict,
        lambda f: f["word"].value_counts(normalize=True).to_dict(),
    ),
    "is binary": (IsBinary(("flag",)), same, lambda f: f["flag"].max() <= 1),
    "lengths": (LengthRange(("tags",)), same, lambda f: [0, f["tags"].dropna().map(len).max()]),
    "moments": (Moments(("x",)), same, moments),
    "nulls": (Nulls(("word",)), same, lambda f: f["word"].isna().mean()),
    "outside": (Outside(("n",), 0, 5), same, lambda f: ((f["n"] < 0) | (f["n"] > 5)).mean()),
    "profile": (
        Profile(("n",), nvt.ColumnSchema("n", "int64")),
        same,
        lambda f: {"rows": ROWS, "nulls": f["n"].isna().sum(), **f["n"].agg(["min", "max"])},
    ),
    "quantiles": (
        Quantiles(("x",), 4),
        lambda cuts: [interpolate(cut, 4) for cut in cuts],
        lambda f: f["x"].quantile([0.25, 0.5, 0.75]).tolist(),
    ),
    "quantile grid": (
        QuantileGrid(("x",), 4),
        same,
        lambda f: f["x"].quantile([0, 0.25, 0.5, 0.75, 1]).tolist(),
    ),
    "quantiles and range": (
        QuantilesAndRange(("x",), 2),
        lambda found: [*(interpolate(cut, 2) for cut in found["cuts"]), *found["range"]],
        lambda f: f["x"].agg(["median", "min", "max"]).tolist(),
    ),
    "range": (Range(("n",)), same, lambda f: [f["n"].min(), f["n"].max()]),
    "unseen": (
        Unseen(("word",), KNOWN),
        same,
        lambda f: f["word"].isin(list("cde")).mean(),
    ),
    "vocabulary": (
        Vocabulary(("n",), (INTEGER,), 3, 6),
        vocabulary,
        lambda f: ranked(f["n"].value_counts(), 3, 6),
    ),
    "vocabulary of two columns": (
        Vocabulary(("n", "flag"), (INTEGER,)),
        vocabulary,
        lambda f: ranked(pd.concat([f["n"], f["flag"]]).value_counts()),
    ),
}


def assert_equal(ours, theirs):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        for key in theirs:
            assert_equal(ours[key], theirs[key])
    elif isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=True):
            assert_equal(*pair)
    elif isinstance(theirs, float) and math.isnan(theirs):
        assert ours is None or math.isnan(ours)
    elif isinstance(ours, float | Fraction):
        assert float(ours) == pytest.approx(theirs, rel=1e-7)
    else:
        assert ours == theirs


def states_of(statistic, table, borders):
    batch = replace(Batch.from_arrow(table, host_backend()), positions=np.arange(ROWS))
    batch = batch.select(statistic.columns)
    return [
        statistic.partial(batch.slice(*piece))
        for piece in zip([0, *borders], [*borders, ROWS], strict=True)
    ]


BORDERS = st.lists(st.integers(0, ROWS), max_size=6).map(sorted)  # equal ones make empty pieces


@pytest.mark.parametrize("case", CASES)
@settings(max_examples=20)
@given(st.integers(0, 999), BORDERS, st.randoms(use_true_random=False))
def test_any_cut_order_and_grouping_gives_what_pandas_gives(case, seed, borders, random):
    statistic, read, oracle = CASES[case]
    states = states_of(statistic, table := rows(seed), borders)
    while len(states) > 1:
        random.shuffle(states)
        count = random.randint(2, len(states))
        travelled = pickle.loads(pickle.dumps(states[:count]))
        states[:count] = [statistic.merge(travelled)]
    assert_equal(read(statistic.finalize(states[0])), oracle(table.to_pandas()))


@pytest.mark.parametrize("case", CASES)
def test_merging_changes_no_state_so_a_task_may_run_twice(case):
    statistic, read, oracle = CASES[case]
    states = states_of(statistic, table := rows(0), [20, 20, 45])
    for _ in range(2):
        assert_equal(read(statistic.finalize(statistic.merge(states))), oracle(table.to_pandas()))


@pytest.mark.parametrize("case", CASES)
def test_no_rows_merge_to_what_no_rows_give(case):
    statistic, read, _ = CASES[case]
    empty = states_of(statistic, rows(0), [0, 0])[:2]
    merged, alone = (statistic.finalize(state) for state in (statistic.merge(empty), empty[0]))
    assert repr(read(merged)) == repr(read(alone))


@pytest.mark.parametrize(
    "case", ["moments", "range", "lengths", "is binary", "group aggregates", "fold totals"]
)
@settings(max_examples=10)
@given(st.integers(0, 999), st.integers(0, ROWS))
def test_a_result_can_be_resumed_and_merged_with_more_rows(case, seed, border):
    statistic, read, oracle = CASES[case]
    first, second = states_of(statistic, table := rows(seed), [border])
    result = statistic.finalize(first)
    if isinstance(statistic, KeyedStatistic):
        fitted = result["table"] if isinstance(result, dict) else result
        resumed = statistic.resumed(Batch.from_arrow(fitted.data, host_backend()))
    else:
        resumed = statistic.resume(result)
    merged = statistic.finalize(statistic.merge([resumed, second]))
    assert_equal(read(merged), oracle(table.to_pandas()))


@pytest.mark.parametrize(
    ("case", "limits"),
    [
        ("quantiles", {"quantiles.EXACT_DISTINCT": 4, "quantiles.SAMPLE_SIZE": 5}),
        ("histogram", {"histogram.SAMPLE_ROWS": 9}),
        ("distinct", {"distinct.EXACT_COUNT": 2}),
    ],
)
@settings(max_examples=15)
@given(seed=st.integers(0, 999), borders=BORDERS)
def test_an_estimate_does_not_depend_on_the_cut_either(case, limits, seed, borders):
    statistic = CASES[case][0]
    with pytest.MonkeyPatch.context() as patch:
        for name, limit in limits.items():
            patch.setattr(f"nvtab.stats.{name}", limit)
        (whole,) = states_of(statistic, rows(seed), [])
        merged = statistic.merge(states_of(statistic, rows(seed), borders)[::-1])
        assert statistic.finalize(merged) == statistic.finalize(whole)


@pytest.mark.parametrize(
    ("dtype", "first"),
    [
        (pa.timestamp("ns"), 1),
        (pa.duration("ns"), 1),
        (pa.decimal128(38, 9), Decimal(10**17)),
        (pa.decimal128(38, 0), Decimal(10**20)),
    ],
    ids=str,
)
def test_values_that_differ_in_their_last_digit_are_counted_apart(dtype, first):
    statistic = DistinctCount(("x",))
    table = pa.table({"x": pa.array([first, first + 1, first + 2, None] * (ROWS // 4), dtype)})
    merged = statistic.merge(states_of(statistic, table, [1, 7]))
    assert statistic.finalize(merged) == {"count": 3, "is_exact": True}


def test_no_statistic_is_left_out():
    modules = [f"nvtab.stats.{each.name}" for each in pkgutil.iter_modules(stats.__path__)]
    defined = {
        cls
        for module in map(importlib.import_module, modules)
        for _, cls in inspect.getmembers(module, inspect.isclass)
        if issubclass(cls, Statistic) and not inspect.isabstract(cls)
    }
    assert defined == {type(statistic) for statistic, _, _ in CASES.values()}
