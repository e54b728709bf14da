"""A step's error points to the line that defined the step."""

import inspect
import re

import pandas as pd
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ColumnError

DATA = pd.DataFrame({"x": [1.5, float("inf")], "city": ["Oslo", "Rome"]})


def line_below(count=1):
    return re.escape(f"defined at {__file__}:{inspect.currentframe().f_back.f_lineno + count}.")


@pytest.mark.parametrize(
    ("column", "op"),
    [("city", ops.Normalize()), ("x", ops.Normalize()), ("x", ops.Cast("int8"))],
    ids=["in the schema", "in the fit", "in the transform"],
)
def test_wherever_a_step_fails_its_line_is_named(column, op, any_client):
    where = line_below()
    node = [column] >> op
    with pytest.raises(ColumnError, match=where):
        nvt.Workflow(node, any_client).fit_transform(nvt.Dataset(DATA)).compute()


def test_each_op_of_a_chain_over_several_lines_has_its_own():
    where = line_below(5)
    # fmt: off
    node = (
        ["x"]
        >> ops.FillMissing()
        >> ops.Normalize()
        >> ops.Clip(0)
    )
    # fmt: on
    with pytest.raises(ColumnError, match=where):
        nvt.Workflow(node).fit(DATA)


def test_a_functions_own_error_keeps_its_type_and_gains_a_note():
    where = line_below()
    node = nvt.ColumnSelector(["x"]) >> (lambda column: 1 // 0)
    with pytest.raises(ZeroDivisionError, match=where):
        nvt.Workflow(node).fit(DATA)


@pytest.mark.parametrize("names", [["x"], ["city"]])
def test_the_list_api_names_the_call_that_added_the_op(names):
    workflow = nvt.Workflow(cont_names=names)
    where = line_below()
    workflow.add_cont_preprocess(ops.Normalize())
    with pytest.raises(ColumnError, match=where):
        workflow.fit(DATA)


def test_no_path_of_this_machine_is_saved(tmp_path):
    listed = nvt.Workflow(cont_names=["x"])
    listed.add_feature(ops.Cast("int8"))
    for workflow in (listed, nvt.Workflow(["x"] >> ops.Cast("int8"))):
        workflow.fit(DATA).save(tmp_path)
        assert "test_blame" not in (tmp_path / "workflow.json").read_text()
        with pytest.raises(ColumnError, match="does not fit in int8.$"):
            nvt.Workflow.load(tmp_path).transform(DATA)
