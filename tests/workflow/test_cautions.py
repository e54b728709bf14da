import pandas as pd
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.errors import NvtabWarning

DATA = pd.DataFrame({"a": [1, 2], "b": [3, 4], "y": [0, 1], "items": [[5], [5, 6]]})
LABEL, PADDED = ["y"] >> ops.AddTags(nvt.Tags.TARGET), ["items"] >> ops.ListSlice(3, pad=True)
LEAK = "statistics of 'y' that include its own label"


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ((["a"] >> ops.JoinGroupby("y", "mean")) + LABEL, LEAK),
        ((["a"] >> ops.JoinGroupby(["y"] >> ops.Cast("float32"), "mean")) + LABEL, LEAK),
        ((["a"] >> ops.JoinGroupby("y", "sum")) + (["b"] >> ops.TargetEncoding("y")), LEAK),
        (PADDED >> ops.Categorify(), "Categorify takes the padding of 'items' for values"),
        (PADDED >> ops.LogOp() >> ops.Normalize(), "Normalize takes the padding"),
        (PADDED >> ops.HashBucket(9), "HashBucket takes the padding"),
        (["items"] >> ops.HashBucket(9) >> ops.ListSlice(3, pad=True), "Pass pad_value=9"),
        (["items"] >> ops.ListSlice(3, pad_side="left"), "no effect without pad=True"),
        (["a"] >> ops.Categorify(vocabs={"a": [1, 2]}, max_size=4), "max_size does not cut"),
        ([["a", "b"]] >> ops.Categorify({"a": 2}, encode_type="combo"), "no effect on the combo"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_graph_that_is_probably_a_mistake_gets_a_warning(node, message):
    with pytest.warns(NvtabWarning, match=message):
        nvt.Workflow(node).fit(DATA)


def test_a_direction_with_nothing_to_sort_gets_a_warning():
    with pytest.warns(NvtabWarning, match="ascending has no effect"):
        ops.Groupby("a", ascending=False)


def test_ids_that_are_used_as_numbers_get_no_table():
    hours = ["at"] >> ops.DateParts("hour") >> ops.AddTags(nvt.Tags.CONTINUOUS)
    workflow = nvt.Workflow(hours + (["items"] >> ops.Categorify()))
    _, lists = sizes = nvt.get_embedding_sizes(workflow.fit(DATA.assign(at=pd.Timestamp(0))))
    assert sizes == ({}, {"items": (5, 16)}) and type(lists["items"]) is tuple
