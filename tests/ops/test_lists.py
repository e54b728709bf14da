import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ArgumentError, ColumnError
from tests.helpers import run, table, values

LISTS = st.lists(st.none() | st.lists(st.none() | st.integers(1, 9), max_size=7), max_size=6)


@given(
    LISTS,
    st.integers(-5, 5),
    st.none() | st.integers(-5, 5),
    st.sampled_from([None, "left", "right"]),
)
def test_slices_equal_pythons(cells, start, end, side):
    cut = slice(0, start) if end is None and start > 0 else slice(start, end)
    lengths = [len(range(n)[cut]) for n in range(40)]
    longest = max(lengths)
    options = {"pad": True, "pad_value": -1, "pad_side": side} if side else {}
    if not longest or (side and longest > 10):
        with pytest.raises(ArgumentError):
            ops.ListSlice(start, end, **options)
        return
    expected = [None if cell is None else cell[cut] for cell in cells]
    if side:
        pads = [[-1] * (longest - len(cell or [])) for cell in expected]
        pairs = zip([cell or [] for cell in expected], pads, strict=True)
        expected = [cell + pad if side == "right" else pad + cell for cell, pad in pairs]
    workflow = nvt.Workflow(["a"] >> ops.ListSlice(start, end, **options))
    assert (
        values(workflow.transform(table(a=pa.array(cells, pa.list_(pa.int8())))))["a"] == expected
    )


def test_lists_of_lists_are_sliced_but_not_padded():
    data = table(a=[[[1], [2, 3]], []])
    assert values(run(["a"] >> ops.ListSlice(-1), data))["a"] == [[[2, 3]], []]
    with pytest.raises(ColumnError, match="cannot pad 'a'"):
        nvt.Workflow(["a"] >> ops.ListSlice(3, pad=True)).transform(nvt.Dataset(data))


@pytest.mark.parametrize("dtype", ["str", "category"])
def test_split_equals_pythons(dtype):
    cells = ["a::b", None, "", "a", "::", "é::a::"] * 3
    out = run(["a"] >> ops.Split("::"), pd.DataFrame({"a": pd.Series(cells, dtype=dtype)}))
    assert values(out)["a"] == [None if c is None else c.split("::") if c else [] for c in cells]


def test_fixed_length_found_by_a_fit_is_enforced():
    workflow = nvt.Workflow(["a"] >> ops.ValueCount()).fit(table(a=[[1, 2], [3, 4]]))
    assert (workflow.output_schema["a"].list_length, workflow.output_schema["a"].is_ragged) == (
        2,
        False,
    )
    with pytest.raises(ColumnError, match="should hold 2 values"):
        workflow.transform(table(a=[[1]]))
