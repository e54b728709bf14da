"""The exported file's inputs and outputs, and what is refused."""

import numpy as np
import onnx
import pandas as pd
import pyarrow as pa
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ArgumentError, GraphError, NotFittedError
from nvtab.export.values import NotExportableError
from nvtab.graph.nodes import as_node
from nvtab.testing import check_op
from tests.export.exported import assert_equals_transform, fitted, session_of
from tests.ops.test_contract import CASES, sample

DATA = pa.table(
    {
        "city": ["Oslo", "Rome", "Oslo"],
        "age": pa.array([20, 30, 40], pa.int16()),
        "price": pa.array([1.0, None, 3.0], pa.float32()),
        "at": pa.array([0, 3600, 7200], pa.timestamp("s")),
        "tags": [["a"], [], ["b", "a"]],
        "y": [1, 0, 1],
    }
)
LABEL = ["y"] >> ops.AddTags(nvt.Tags.TARGET)


def served(session, **feeds):
    names = [each.name for each in session.get_outputs()]
    return {n: a.tolist() for n, a in zip(names, session.run(None, feeds), strict=True)}


def test_tensors_are_named_and_typed_as_the_manual_says():
    session = session_of(
        fitted(
            DATA,
            ["city", "tags"] >> ops.Categorify(),
            ["age"] >> ops.Clip(0, 35),
            ["price"] >> ops.FillMissing(9) >> ops.Rename(postfix="_filled"),
            ["at"] >> ops.DateParts("hour") >> ops.FillMissing(),
            LABEL,
        )
    )
    feeds = {
        "city": np.array(["Rome", "Lima"], object),
        "age": np.array([50, 7], "int16"),
        "price": np.array([np.nan, 2], "float32"),
        "at": np.array([3600 * 10**6, -1]),
        "tags__values": np.array(["b", "a", "z"], object),
        "tags__offsets": np.array([0, 1, 3]),
    }
    assert {each.name for each in session.get_inputs()} == set(feeds)
    expected = {
        "city__out": [4, 2],
        "tags__values__out": [4, 3, 2],
        "tags__offsets__out": [0, 1, 3],
        "tags__null__out": [False, False],
        "age__out": [35, 7],
        "age__null__out": [False, False],
        "price_filled": [9, 2],
        "at_hour": [1, 23],
    }
    assert served(session, **feeds) == expected
    first = np.array([True, False])
    assert served(session, **feeds, city__null=first, age__null=first, tags__null=first) == {
        **expected,
        "city__out": [1, 2],
        "age__out": [0, 7],
        "age__null__out": [True, False],
        "tags__values__out": [3, 2],
        "tags__offsets__out": [0, 0, 2],
        "tags__null__out": [True, False],
    }
    for offsets in ([1, 2, 3], [0, 1, 2], [0, 4, 3]):
        with pytest.raises(Exception, match="tags__offsets must rise from 0"):
            served(session, **feeds | {"tags__offsets": np.array(offsets)})


def test_columns_of_unequal_lengths_are_never_mixed_up():
    data = pa.table({name: [1.0, 2.0] for name in "abc"})
    session = session_of(fitted(data, list("abc") >> ops.Normalize()))
    for lengths in ((2, 1, 3), (1, 2, 2)):
        with pytest.raises(Exception, match="Concat|Reshape"):
            served(session, **dict(zip("abc", map(np.ones, lengths), strict=True)))


def test_file_needs_only_standard_operators_unless_text_is_hashed(tmp_path):
    domains = []
    for op in (ops.Categorify(), ops.HashBucket(9)):
        fitted(DATA, ["city", "age"] >> op).to_onnx(path := tmp_path / "new" / "a.onnx")
        domains.append({each.domain: each.version for each in onnx.load(path).opset_import})
    assert domains == [{"": 20, "ai.onnx.ml": 4}, {"": 20, "com.microsoft": 1}]


def test_outputs_of_the_past_become_inputs():
    past = ["y"] >> ops.LambdaOp(abs) >> ops.Rolling("city", "at", ["1d"], ["sum"])
    history = ["age"] >> ops.History("city", "at", 2)
    workflow = fitted(
        DATA, past >> ops.FillMissing() >> ops.Clip(0, 5), history >> ops.Categorify()
    )
    feeds = {
        "y_sum_1d_by_city": np.array([7]),
        "age_history_by_city__values": np.array([20, 99], "int16"),
        "age_history_by_city__offsets": np.array([0, 2]),
    }
    found = served(session_of(workflow), **feeds)
    assert found["y_sum_1d_by_city__out"] == [5]
    assert found["age_history_by_city__values__out"] == [3, 2]


def test_what_only_a_label_needs_is_left_out():
    rows = ["city", "age", "y"] >> ops.NegativeSample("city", "y", 2)
    label = rows["y"] >> ops.LambdaOp(abs) >> ops.AddTags(nvt.Tags.TARGET)
    assert_equals_transform(fitted(DATA, rows["city"] >> ops.Categorify(), label), DATA)


def test_list_workflow_leaves_out_labels_and_undeclared_columns():
    workflow = nvt.Workflow(cat_names=["city"], cont_names=["age"], label_name=["y"])
    workflow.add_preprocess([ops.Categorify()])
    session = session_of(workflow.fit(DATA))
    assert [each.name for each in session.get_inputs()] == ["city", "age"]
    assert_equals_transform(workflow.remove_inputs(["age"]), DATA)


def test_long_chain_is_exported():
    chain = as_node(["age", "price", "y"])
    for _ in range(400):
        chain = chain >> ops.Clip(25, 35)
    assert_equals_transform(fitted(DATA, chain), DATA)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (["age"] >> ops.LambdaOp(abs), "LambdaOp on 'age' cannot be exported: it runs Python"),
        (["age"] >> ops.Filter("age > 20"), "Filter on 'age' .* changes which rows"),
        (["age"] >> ops.DifferenceLag("city"), "DifferenceLag on 'age' .* other rows"),
        (["price"] >> ops.Cast("str"), "Cast on 'price' .* cannot cast float32 to string"),
        (["raw"] >> ops.Categorify(), "The column 'raw' .* no type for binary"),
        (["empty"] >> ops.Categorify(), "The column 'empty' .* only nulls"),
        (["age", "age__null"] >> ops.Normalize(), "'age__null' cannot name another input"),
        (LABEL, "no features"),
    ],
)
def test_refusal_names_the_cause_and_writes_nothing(node, message, tmp_path):
    data = pa.table({**DATA.to_pydict(), "raw": [b"a"] * 3, "empty": [None] * 3})
    data = data.set_column(2, "price", DATA["price"]).append_column("age__null", DATA["age"])
    (path := tmp_path / "a.onnx").write_text("earlier")
    with pytest.raises(GraphError, match=message):
        fitted(data, node).to_onnx(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]


def test_it_needs_a_fit_and_a_files_name(tmp_path):
    with pytest.raises(NotFittedError):
        nvt.Workflow(["age"] >> ops.Normalize()).to_onnx(tmp_path / "a.onnx")
    with pytest.raises(ArgumentError, match="is a folder"):
        fitted(DATA, ["age"] >> ops.Normalize()).to_onnx(tmp_path)


def test_only_python_and_ops_across_rows_are_refused():
    refused = set()
    for op, columns in CASES:
        try:
            workflow = fitted(sample(), as_node(columns or sample().column_names) >> op)
            workflow.to_onnx("memory://refused/a.onnx")
        except NotExportableError:
            refused.add(type(op).__name__)
    python, rows = {"LambdaOp", "Scaled"}, {"Dropna", "Explode", "Filter", "Groupby"}
    in_part = {"Cast", "JoinExternal"}  # of times to text; inner, or on keys that repeat
    assert refused == python | rows | in_part | {"DifferenceLag"}


def test_check_op_notices_a_wrong_export(monkeypatch):
    monkeypatch.setattr("nvtab.export.elementwise._TINY", 1)
    with pytest.raises(AssertionError, match="onnxruntime gives the same"):
        check_op(ops.LogOp(), pd.DataFrame({"x": [0.5, 2.0]}))
