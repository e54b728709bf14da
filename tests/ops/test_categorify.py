import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import nvtab as nvt
from nvtab.errors import ArgumentError, ColumnError
from nvtab.ops import Categorify, DropLowCardinality, LambdaOp
from tests.helpers import documented_cross, documented_hash, pandas_ids, run, table, values


def fitted(train, **options):
    return nvt.Workflow(["a"] >> Categorify(**options)).fit(table(a=train))


def ids(workflow, cells):
    return values(workflow.transform(table(a=cells)))["a"]


@pytest.mark.parametrize("nulls", [[None, None], [None], [np.nan], pd.array([None], "Int64")])
def test_nulls_alone_get_the_null_id_whatever_their_type(nulls):
    frame = pd.DataFrame({"a": nulls})
    workflow = fitted(["a", "b"])
    assert workflow.transform(frame)["a"].tolist() == [1] * len(frame)
    assert workflow.transform(nvt.Dataset(frame)).compute()["a"].tolist() == [1] * len(frame)


def test_unseen_value_never_takes_a_neighbours_id():
    assert ids(fitted([10, 20, 40]), [5, 20, 30, 99]) == [2, 4, 2, 2]


def test_values_are_cut_only_after_all_partitions_are_counted():
    data = table(a=list("aaaaabbbbzzz" + "cccccddddzzz"))
    for options, expected in [({"max_size": 5}, [3, 4, 2]), ({"freq_threshold": 6}, [3, 2, 2])]:
        workflow = nvt.Workflow(["a"] >> Categorify(**options)).fit(
            nvt.Dataset(data, npartitions=2)
        )
        assert ids(workflow, list("zac")) == expected


@pytest.mark.parametrize("threads", [1, 2])
def test_ties_are_broken_by_value_on_any_workers(threads, any_client):
    cells = np.random.default_rng(0).permutation(np.repeat(np.arange(1000), 3))
    workflow = nvt.Workflow(["a"] >> Categorify(max_size=103), any_client)
    with dask.config.set(num_workers=threads):
        workflow.fit(nvt.Dataset(table(a=cells), npartitions=7))
    assert ids(workflow, np.arange(1000)) == [*range(3, 103), *[2] * 900]


def test_large_ids_stay_apart_through_a_function():
    out = run(["a"] >> LambdaOp(lambda a: a + 0) >> Categorify(), table(a=[2**53, 2**53 + 1, None]))
    assert out["a"].tolist() == [3, 4, 1]


def test_lists_are_encoded_value_by_value():
    cells = [["comedy", "horror"], ["comedy", "scifi"], [], None, [None]]
    out = run(["a"] >> Categorify(), table(a=cells), 2)
    assert values(out)["a"] == [[3, 4], [3, 5], [], None, [1]]


@pytest.mark.parametrize("npartitions", [1, 3, 150])
@pytest.mark.parametrize("as_text", [False, True])
def test_ids_equal_pandas(npartitions, as_text):
    rng = np.random.default_rng(0)
    cells = pd.Series(rng.zipf(1.3, 3000) % 500 - 99, dtype="Int64").mask(rng.random(3000) < 0.1)
    if as_text:
        cells = cells.astype(object).map(lambda n: "é" * (n % 13) + str(n), na_action="ignore")
    out = run(["a"] >> Categorify(3, max_size=60), cells.to_frame("a"), npartitions)
    assert out["a"].tolist() == pandas_ids(cells, cells, threshold=3, keep=57)


def test_keys_match_by_value():
    workflow = fitted(pa.array([7, 7, 1], pa.int32()))
    assert ids(workflow, [7, 2**32 + 7]) == [3, 2]
    assert ids(workflow, [7.0, 1.0, 1.5, float("nan")]) == [3, 4, 2, 1]
    with pytest.raises(ColumnError, match="'a' was numbers.*is text"):
        ids(workflow, ["7"])


def test_unseen_and_rare_values_are_hashed_into_buckets():
    workflow, others = (
        fitted(["x", "x", "rare"], freq_threshold=2, num_buckets=5),
        ["rare", *"abcdef"],
    )
    assert ids(workflow, ["x", None, *others]) == [
        7,
        1,
        *(2 + documented_hash(v) % 5 for v in others),
    ]
    assert nvt.get_embedding_sizes(workflow) == {"a": (8, 16)}


def test_options_by_column():
    data = table(a=[1, 1, 2], b=[1, 1, 2], c=[1, 1, 2])
    op = Categorify({"a": 2}, max_size={"b": 5}, num_buckets={"b": 2})
    out = values(run(["a", "b", "c"] >> op, data))
    assert out == {"a": [3, 3, 2], "b": [4, 4, 2 + documented_hash(2) % 2], "c": [3, 3, 4]}
    with pytest.raises(ColumnError, match="no column 'aa'"):
        run(["a"] >> Categorify({"aa": 2}), data)


def test_given_vocabulary_keeps_its_order_and_needs_no_fit():
    workflow = nvt.Workflow(["a"] >> Categorify(vocabs={"a": pd.Series(["z", "b"])}))
    assert ids(workflow, ["b", "z", "q", None]) == [4, 3, 2, 1]
    with pytest.raises(ColumnError, match="numbers.*text"):
        ids(workflow, [1])
    with pytest.raises(ArgumentError, match="distinct"):
        Categorify(vocabs={"a": [1, 1]})


def test_group_shares_one_vocabulary():
    data = table(a=pa.array([1, 2, 2], pa.int8()), b=[[2**40, 1], [1], []])
    assert values(run([["a", "b"]] >> Categorify(), data, 2)) == {
        "a": [3, 4, 4],
        "b": [[5, 3], [3], []],
    }
    with pytest.raises(ColumnError, match="one vocabulary"):
        run([["a", "b"]] >> Categorify(), table(a=[1], b=["1"]))


def test_combo_encodes_tuples_and_is_null_only_if_all_parts_are():
    data = table(a=[1, 1, None, None, 1, 0], b=["x", "x", "x", None, None, "y"])
    workflow = nvt.Workflow([["a", "b"]] >> Categorify(encode_type="combo", num_buckets=9)).fit(
        data
    )
    assert values(workflow.transform(data)) == {"a_b": [11, 11, 14, 1, 13, 12]}
    assert values(workflow.transform(table(a=[0], b=["x"])))["a_b"] == [
        2 + documented_cross(0, "x") % 9
    ]


def test_single_table_gives_each_column_its_own_range():
    workflow = nvt.Workflow(["a", "b"] >> Categorify(single_table=True))
    out = workflow.fit_transform(table(a=["x", "y", None], b=[5, None, 5]))
    assert values(out) == {"a": [3, 4, 1], "b": [8, 6, 8]}
    assert nvt.get_embedding_sizes(workflow) == {"a": (9, 16), "b": (9, 16)}


def test_keep_counts_stores_the_values_that_were_cut():
    workflow = fitted(list("aaabbc"), freq_threshold=3, keep_counts=True)
    (results,) = workflow._fit.stats.values()
    (vocabulary,) = results.values()
    assert vocabulary["cut"].data.to_pydict() == {"key_0": ["b", "c"], "count": [2, 1]}
    assert ids(workflow, list("abc")) == [3, 2, 2]


def test_ids_that_overflow_their_type_are_refused():
    assert ids(fitted(range(125), dtype="int8"), [124]) == [127]
    with pytest.raises(ColumnError, match="129 ids.*int8"):
        fitted(range(126), dtype="int8")


def test_embedding_sizes_follow_the_formula():
    data = table(z=np.arange(50_000), m=np.arange(50_000) % 997, a=np.zeros(50_000))
    workflow = nvt.Workflow(["z", "m", "a"] >> Categorify()).fit(data)
    sizes = nvt.get_embedding_sizes(workflow)
    assert list(sizes.items()) == [("a", (4, 16)), ("m", (1000, 77)), ("z", (50_003, 512))]
    assert nvt.get_embedding_sizes(workflow.output_schema, min_size=1, max_size=50)["a"] == (4, 3)


def test_constant_column_is_dropped_in_both_apis():
    data = table(a=["x", "x"], b=["x", "y"])
    assert values(run(["a", "b"] >> Categorify() >> DropLowCardinality(), data)) == {"b": [3, 4]}
    workflow = nvt.Workflow(cat_names=["a", "b"])
    workflow.add_cat_feature([Categorify(), DropLowCardinality()])
    workflow.add_cat_preprocess(nvt.ops.Cast("int8"))
    assert values(workflow.fit_transform(data)) == {"b": [3, 4]}


def test_old_arguments_are_accepted_or_refused_by_name():
    assert Categorify(out_path="./", on_host=False, tree_width=8) == Categorify()
    with pytest.raises(ArgumentError, match="start_index.*layout is fixed"):
        Categorify(start_index=1)
    with pytest.raises(ArgumentError, match="max_size counts the 12 reserved"):
        Categorify(max_size=5, num_buckets=10)
