"""`sort_values`, `concat` and `merge`, against pandas."""

from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ArgumentError, ColumnError, DataError, OutputExistsError
from tests.dataset.test_splits import numbered
from tests.helpers import table, values


def as_frame(data):
    return data.to_pandas(types_mapper=pd.ArrowDtype)


@pytest.fixture(params=["memory", "files", "cluster"])
def shuffling_client(request, monkeypatch):
    if request.param == "files":
        monkeypatch.setattr("nvtab.engine.shuffle.in_process._IN_MEMORY_SHARE", 2**62)
    return request.getfixturevalue("client") if request.param == "cluster" else None


@pytest.mark.parametrize(
    ("by", "ascending"),
    [("t", True), ("price", False), (["item", "user"], [False, True]), (["shop", "t"], False)],
)
def test_sort_is_stable_and_puts_nulls_last(by, ascending, shuffling_client):
    data = numbered(1, 2000)
    expected = as_frame(data).sort_values(by, ascending=ascending, kind="stable")
    for npartitions in (1, 5):
        dataset = nvt.Dataset(data, npartitions=npartitions, client=shuffling_client)
        assert values(dataset.sort_values(by, ascending)) == values(expected)


def test_sort_cuts_even_partitions_through_equal_values():
    data = table(x=np.where(np.arange(8000) % 10, 5, np.arange(8000)))
    sizes = [len(each) for each in nvt.Dataset(data, npartitions=8).sort_values("x").to_iter()]
    assert sum(sizes) == 8000 and max(sizes) < 2000


def test_ordered_categories_sort_in_their_order():
    sizes = pd.Categorical(
        ["mid", "high", "low", None, "mid"], ["low", "mid", "high"], ordered=True
    )
    dataset = nvt.Dataset(pd.DataFrame({"size": sizes, "row": range(5)}), npartitions=2)
    assert values(dataset.sort_values("size"))["row"] == [2, 0, 4, 1, 3]
    assert dataset.sort_values("size").to_ddf(["row"]).compute()["row"].tolist() == [2, 0, 4, 1, 3]


def test_concat_matches_columns_by_name_and_widens_types(tmp_path, any_client):
    (tmp_path / "more.csv").write_text("b,a\nx,300\n,4\n")
    first = nvt.Dataset(table(a=pa.array([1, 2], pa.int8()), c=[[1], []]), client=any_client)
    more = nvt.Dataset(tmp_path / "more.csv").sort_values("a")
    both = nvt.Dataset.concat([first.repartition(2), more, pd.DataFrame({"a": [5]})])
    assert values(both) == {
        "a": [1, 2, 4, 300, 5],
        "c": [[1], [], None, None, None],
        "b": [None, None, None, "x", None],
    }
    assert both.num_rows == 5 and values(both.repartition(2)) == values(both)
    assert values(nvt.Workflow(["b"] >> ops.Categorify()).fit_transform(both))["b"] == [
        1,
        1,
        1,
        3,
        1,
    ]


def test_concatenated_csv_takes_a_fits_types(tmp_path):
    (tmp_path / "a.csv").write_text("user\n7\n")
    workflow = nvt.Workflow(["user"] >> ops.Categorify()).fit(table(user=["7", "ann"]))
    assert values(workflow.transform(nvt.Dataset.concat([tmp_path / "a.csv"] * 2)))["user"] == [
        3,
        3,
    ]


def test_concat_keeps_a_cardinality_only_if_all_agree():
    small, large = (
        nvt.Workflow(["a"] >> ops.Categorify()).fit_transform(nvt.Dataset(table(a=range(n))))
        for n in (2, 5)
    )
    assert nvt.Dataset.concat([small, small]).schema == small.schema
    assert "cardinality" not in nvt.Dataset.concat([small, large]).schema["a"].properties


def test_combined_data_is_not_written_over_any_of_its_inputs(tmp_path):
    stored = nvt.Dataset(table(a=[1])).to_parquet(tmp_path / "a")
    for both in (
        nvt.Dataset.concat([table(a=[2]), stored]),
        nvt.Dataset.merge(table(a=[1]), stored),
    ):
        with pytest.raises((ArgumentError, OutputExistsError), match="input"):
            both.to_parquet(tmp_path / "a", overwrite=True)


def in_any_order(columns):
    return list(columns), Counter(zip(*columns.values(), strict=True))


@pytest.mark.parametrize("how", ["inner", "left", "right", "outer"])
def test_merge_gives_the_rows_that_pandas_gives(how, shuffling_client):
    left = numbered(0, 50, span=12).select(["t", "shop", "cents", "row"])
    right = numbered(1, 30, span=16).select(["row", "item", "shop", "t"])
    right = right.set_column(3, "t", right["t"].cast(pa.int16()))
    frames = as_frame(left), as_frame(right).astype({"t": "int64[pyarrow]"})
    expected = in_any_order(values(pd.merge(*frames, how, ["t", "shop"])))
    for ours, theirs in ((1, 1), (4, 1), (2, 3)):
        merged = nvt.Dataset.merge(
            nvt.Dataset(left, npartitions=ours, client=shuffling_client),
            nvt.Dataset(right, npartitions=theirs),
            ["t", "shop"],
            how,
        )
        assert in_any_order(values(merged)) == expected
        assert len(merged.head(3)) == 3 and sum(map(len, merged.to_iter())) == expected[1].total()


def test_merge_on_keys_of_other_names():
    left, right = table(a=[1, 2], x=[3, 4]), table(b=[2.0, 2.5], x=[5, 6])
    options = {"left_on": "a", "right_on": "b", "how": "outer", "suffixes": (None, "_theirs")}
    merged = nvt.Dataset(left, npartitions=2).merge(right, **options)
    assert in_any_order(values(merged)) == (
        ["a", "x", "b", "x_theirs"],
        Counter([(1, 3, None, None), (2, 4, 2.0, 5), (None, None, 2.5, 6)]),
    )


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda d: d.sort_values(["a", "b"], [True]), ArgumentError, "ascending must be"),
        (lambda d: d.sort_values("a", "desc"), ArgumentError, "ascending must be"),
        (lambda d: d.sort_values("lists"), ColumnError, "'lists' holds lists"),
        (lambda d: nvt.Dataset.concat("a.csv"), ArgumentError, "a list of Datasets"),
        (lambda d: d.concat([d]), TypeError, "takes 1 positional argument"),
        (
            lambda d: nvt.Dataset.concat([d, table(a=["x"])]),
            DataError,
            r"but string in datasets\[1\]",
        ),
        (lambda d: d.merge(table(a=["x"])), ColumnError, "numbers on the left, but 'a' is text"),
        (lambda d: d.merge(table(z=[1])), ArgumentError, "no column in common"),
        (lambda d: d.merge(d, "a", "cross"), ArgumentError, "how must be one of"),
        (lambda d: d.merge(d, left_on="a"), ArgumentError, "both left_on= and right_on="),
        (lambda d: d.merge(d, "a", suffixes=("", "")), ArgumentError, "suffixes must differ"),
    ],
)
def test_bad_arguments_are_refused_at_once(call, error, message):
    with pytest.raises(error, match=message):
        call(nvt.Dataset(table(a=[1], b=[2], lists=[[3]])))
