import pandas as pd
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.errors import NotFittedError

DATA = pd.DataFrame({"a": [1.0, None, 3.0], "b": [1, 2, 3], "c": list("xyx"), "unused": 0})


def headings(text):
    return [line for line in text.splitlines() if not line.startswith(" ")]


def test_statistics_share_a_pass_unless_one_waits_for_another():
    node = (["a"] >> ops.FillMedian() >> ops.Normalize()) + (["c"] >> ops.Categorify()) + "b"
    workflow = nvt.Workflow(node)
    expected = ["Pass 1 reads a, c", "Pass 2 reads a", "Transform reads a, b, c"]
    assert headings(workflow.explain(DATA)) == expected
    assert headings(workflow.explain())[:2] == expected[:2]
    assert headings(workflow.fit(DATA).explain()) == expected
    assert "Vocabulary for Categorify on c" in workflow.explain()


def test_steps_that_no_output_needs_are_neither_fitted_nor_read():
    workflow = nvt.Workflow((["a", "b"] >> ops.Normalize())["b"]).fit(DATA)
    assert headings(workflow.explain()) == ["Pass 1 reads b", "Transform reads b"]
    assert workflow.input_schema.column_names == ["b"]
    assert workflow.transform(DATA[["b"]])["b"].tolist() == [-1, 0, 1]


def test_typing_a_function_costs_no_pass():
    node = (["a"] >> ops.LambdaOp(abs) >> ops.Normalize()) + (["c"] >> ops.Categorify())
    assert headings(nvt.Workflow(node).explain(DATA)) == [
        "Sample: LambdaOp on a",
        "Pass 1 reads a, c",
        "Transform reads a, c",
    ]


def test_data_is_asked_for_when_names_alone_cannot_tell_inputs_from_outputs():
    workflow = nvt.Workflow(cont_names=["a", "a_logop"])
    workflow.add_feature(ops.LogOp(replace=False))
    with pytest.raises(NotFittedError, match=r"explain\(data\)"):
        workflow.explain()
    assert "LogOp on a" in workflow.explain(DATA)
