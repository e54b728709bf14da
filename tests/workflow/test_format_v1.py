"""The folder tests/fixtures/workflow_v1 must load in every later release. Never save over it."""

import json
import math
import sys

import pandas as pd
import pytest

import nvtab as nvt
from nvtab import ops
from tests.helpers import FIXTURES, assert_close, values

FOLDER = FIXTURES / "workflow_v1"


def is_adult(frame):
    return frame["age"].fillna(99) >= 18


def doubled(column):
    return column * 2


@pytest.mark.parametrize("name", ["graph", "list"])
@pytest.mark.parametrize("rows", ["fitted", "new"])
def test_saved_workflow_gives_its_recorded_output(name, rows):
    functions = {"is_adult": is_adult, "doubled": doubled}
    workflow = nvt.Workflow.load(FOLDER / name, functions=functions)
    data = pd.DataFrame(json.loads((FOLDER / "inputs.json").read_text())[rows])
    expected = json.loads((FOLDER / "outputs.json").read_text())[name][rows]
    out = workflow.transform(data)
    if name == "list":  # it ends in a Groupby, whose rows have no promised order
        out = out.sort_values("user")
    assert list(out) == list(expected)
    for column, cells in values(out).items():
        if out[column].dtype.kind == "f":
            assert_close(cells, expected[column])
        else:
            assert cells == expected[column], column


def test_a_saved_sharded_vocabulary_keeps_its_ids():
    found = nvt.Workflow.load(FOLDER / "sharded").transform(pd.DataFrame({"id": range(202)}))
    assert found["id"].tolist() == [2, *range(3, 203), 2]


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="it holds Python 3.11's bytecode")
def test_pickled_ops_statistics_and_lambdas_still_run():
    workflow = nvt.Workflow.load(FIXTURES / "pickled_v1/workflow", allow_pickle=True)
    data = pd.DataFrame({name: [3.0, 5.0] for name in "abcd"})
    # It was fitted on 1, 3 and 4 in each column.
    expected = {
        "a": [(3 - 1) / 8, (5 - 1) / 8],
        "b": [-math.log(4), -math.log(6)],
        "c": [3 - 8 / 3, 5 - 8 / 3],
        "d": [30, 50],
        "row": [0, 1],
    }
    for out in (workflow.transform(data), workflow.transform(nvt.Dataset(data)).compute()):
        assert list(out) == list(expected)
        for column, cells in expected.items():
            assert_close(out[column], cells)
    assert workflow.fit(data).transform_row(data.iloc[1].to_dict())["a"] == (5 - 3) / 8


def test_saved_stats_fit_ops_that_have_gained_fields_since():
    joined = ["k"] >> ops.JoinExternal(pd.DataFrame({"k": [1, 2], "z": [10, 30]}), "k")
    cast = joined["z"] >> ops.Cast("int16") >> ops.LambdaOp(doubled, dtype="int32")
    encoded = ["k"] >> ops.TargetEncoding("y", p_smooth=0) >> ops.ReduceDtypeSize()
    workflow = nvt.Workflow((cast >> ops.NormalizeMinMax()) + encoded)
    workflow.load_stats(FIXTURES / "stats_v1")  # fitted on k = 1, 2, 2 and y = 1, 0, 1
    assert workflow.transform_row({"k": 2}) == {"z": 1, "TE_k_y": 0.5}
