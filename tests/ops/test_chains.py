"""Random chains of ops on random partitions, against the same chain in pandas."""

import warnings

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

import nvtab as nvt
from nvtab import ops
from nvtab.errors import NvtabWarning
from tests.helpers import assert_close, documented_hash, pandas_ids


def on_x(op, oracle):
    def node(table):
        return table["k"] + (table["x"] >> op >> ops.Rename(name="x") >> ops.Cast("float64"))

    return node, lambda frame: frame.assign(x=np.asarray(oracle(frame), "float64"))


def on_k(op, oracle):
    return (lambda t: (t["k"] >> op) + t["x"]), lambda frame: frame.assign(k=oracle(frame["k"]))


def known(cell):
    return None if pd.isna(cell) else cell


def group_max(table):
    return table["k"] + (table["k"] >> ops.JoinGroupby(table["x"], "max") >> ops.Rename(name="x"))


# Every step is exact in float64, so no rounding can tip a later comparison.
STEPS = {
    "fill": on_x(ops.FillMissing(2), lambda f: f["x"].fillna(2)),
    "median": on_x(ops.FillMedian(), lambda f: f["x"].fillna(f["x"].median())),
    "clip": on_x(ops.Clip(-1, 4), lambda f: f["x"].clip(-1, 4)),
    "halve": on_x(ops.LambdaOp(lambda x: x / 2), lambda f: f["x"] / 2),
    "bucket": on_x(
        ops.Bucketize([0, 3]), lambda f: np.where(f["x"].isna(), 3, np.digitize(f["x"], [0, 3]))
    ),
    "lag": on_x(ops.DifferenceLag([], 2), lambda f: f["x"].diff(2)),
    "lead": on_x(ops.DifferenceLag([], -1), lambda f: f["x"].diff(-1)),
    "ids": on_k(ops.Categorify(2), lambda k: pandas_ids(k, k, threshold=2)),
    "hash": on_k(ops.HashBucket(3), lambda k: [documented_hash(known(v)) % 3 for v in k]),
    "group max": (
        group_max,
        lambda f: f.assign(x=f.groupby("k", dropna=False)["x"].transform("max")),
    ),
    "dropna": (lambda t: t >> ops.Dropna(), lambda f: f.dropna()),
    "filter": (lambda t: t >> ops.Filter(lambda f: f["x"] < 3), lambda f: f[f["x"] < 3]),
}
ROWS = st.tuples(
    st.none() | st.sampled_from(["a", "b", "a long key of many bytes"]),
    st.none() | st.integers(-4, 9),
)


@settings(max_examples=250)
@given(
    st.lists(ROWS, max_size=25),
    st.lists(st.sampled_from(list(STEPS)), min_size=1, max_size=5),
    st.integers(1, 9),
    st.booleans(),
)
def test_any_chain_on_any_partitions_equals_pandas(rows, chain, npartitions, regroup):
    data = pd.DataFrame(rows, columns=["k", "x"]).astype({"k": "str", "x": "float64"})
    node, expected = ["k", "x"] >> ops.AddTags("any"), data
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NvtabWarning)
        warnings.filterwarnings("ignore", "Mean of empty slice")
        for name in chain:
            node, expected = STEPS[name][0](node), STEPS[name][1](expected)
        if regroup:
            sums = node >> ops.Groupby("k", aggs="sum")
            node = sums["k"] + (sums["x_sum"] >> ops.Rename(name="x"))
            expected = expected.groupby("k", dropna=False, as_index=False)["x"].sum()
        node = node["k"] + (node["x"] >> ops.Normalize())
        ours = (
            nvt.Workflow(node).fit_transform(nvt.Dataset(data, npartitions=npartitions)).compute()
        )
    ours, x = ours.sort_values("k") if regroup else ours, expected["x"]
    assert list(map(known, ours["k"])) == list(map(known, expected["k"]))
    assert_close(ours["x"], (x - x.mean()) / (x.std() if x.nunique() > 1 else 1))
