"""Ids and their tables survive the ops that they pass through."""

import pandas as pd
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ArgumentError
from tests.helpers import table, values


@pytest.mark.parametrize(
    ("op", "size"),
    [
        (ops.FillMissing(), 5),
        (ops.ListSlice(3, pad=True), 5),
        (ops.ListSlice(3, pad=True, pad_value=-1), 5),
        (ops.ListSlice(3, pad=True, pad_value=9), 10),
    ],
)
def test_id_table_has_a_row_for_what_is_filled_in(op, size):
    workflow = nvt.Workflow(["a"] >> ops.Categorify() >> op).fit(table(a=[["x", "y"]]))
    assert nvt.get_embedding_sizes(workflow) == ({}, {"a": (size, 16)})


def test_embedding_sizes_of_a_dataset_point_to_its_schema():
    with pytest.raises(ArgumentError, match=r"pass its \.schema"):
        nvt.get_embedding_sizes(nvt.Dataset(table(a=[1])))


def test_narrowing_never_merges_ids_held_as_floats():
    data = pd.DataFrame({"a": [2**24, 2**24 + 1, None]})
    workflow = nvt.Workflow(["a"] >> ops.TagAsUserID() >> ops.ReduceDtypeSize())
    assert values(workflow.fit_transform(data)) == {"a": [2**24, 2**24 + 1, None]}


@pytest.mark.parametrize(("first", "second"), [(10**15, 1e15), (1e15, 10**15), (True, 1)])
def test_number_cast_to_text_is_the_same_key_in_any_type(first, second):
    workflow = nvt.Workflow(["a"] >> ops.Cast("str") >> ops.Categorify()).fit(table(a=[first]))
    assert values(workflow.transform(table(a=[second]))) == {"a": [3]}
