"""Fitted ops as records, and the input types that programs start with."""

import pickle
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.custom import ArrayColumn, Moments
from nvtab.errors import ColumnError
from nvtab.graph import bound
from nvtab.graph.pipeline import Pipeline
from tests.helpers import assert_close, table, values
from tests.ops.test_contract import CASES, sample


def records(workflow):
    plan = workflow._fit.plan()
    program = Pipeline.of(plan, plan.outputs, plan.row_set).whole.program()
    return [each.bound for each in program.instructions]


def test_a_fitted_chain_is_its_constants():
    node = ["x"] >> ops.FillMedian() >> ops.Clip(0) >> ops.NormalizeMinMax() >> ops.Bucketize([0.5])
    chain = (
        bound.Fill("x", "x", 3.0, pa.float64()),
        bound.Clip("x", "x", 0, None, pa.float64()),
        bound.Affine("x", "x", 0.0, 8.0, pa.float32(), (0.0, 8.0)),
    )
    assert records(nvt.Workflow(node).fit(table(x=[-2.0, None, 3.0, 8.0]))) == [
        bound.Fused("x", "x", chain),
        bound.Bucket("x", "x", (0.5,)),
    ]


def test_a_chain_is_fused_only_where_nothing_else_reads_from_it():
    filled = ["x"] >> ops.FillMissing()
    logs = filled >> ops.Clip(0) >> ops.LogOp() >> ops.Rename(name="log")
    fill, fused = records(nvt.Workflow(filled + logs).fit(table(x=[-2.0, None])))
    assert [type(each) for each in (fill, *fused.parts)] == [bound.Fill, bound.Clip, bound.Log1p]


@pytest.mark.parametrize(("value", "fill"), [(np.uint64(2**64 - 1), -1), (2**53 + 1, 0.5)])
def test_a_fused_chain_refuses_what_its_first_step_would(value, fill):
    node = ["x"] >> ops.FillMissing(fill) >> ops.Clip(0) >> ops.LogOp()
    with pytest.raises(ColumnError, match=f"FillMissing.*{value} does not fit"):
        nvt.Workflow(node).fit_transform(table(x=[value, None]))


def test_tables_with_the_same_keys_are_searched_once():
    data = table(a=["x", "y", "x", None], b=["y", "x", "x", "z"], label=[1, 0, 0, 1])
    node = (["a", "b"] >> ops.TargetEncoding("label", kfold=1, p_smooth=0)) + (
        ["a", "b"] >> ops.JoinGroupby()
    )
    workflow = nvt.Workflow(node).fit(data)
    assert [each.keys for each in records(workflow) if type(each) is bound.FindRows] == [
        ("a",),
        ("b",),
    ]
    found = values(workflow.transform(table(a=["y", "x", "new"], b=["y", "x", "z"])))
    assert list(found.values()) == [[0, 0.5, 0.5], [1, 0, 1], [1, 2, 0], [1, 2, 1]]


def test_only_users_code_and_ops_on_many_rows_are_opaque():
    opaque = {
        type(op).__name__
        for op, columns in CASES
        for record in records(nvt.Workflow((columns or sample().column_names) >> op).fit(sample()))
        if isinstance(record, bound.Opaque)
    }
    assert opaque == {
        "LambdaOp",
        "Scaled",
        "Filter",
        "Dropna",
        "Groupby",
        "DifferenceLag",
        "Explode",
    }


def test_a_step_that_only_hands_a_column_on_is_not_run():
    node = ["tags"] >> ops.ValueCount() >> ops.ListSlice(1) >> ops.ValueCount()
    workflow = nvt.Workflow(node).fit(data := table(tags=[[1, 2], []]))
    assert list(map(type, records(workflow))) == [bound.SliceLists]
    assert values(workflow.transform(data)) == {"tags": [[1], []]}


@dataclass(frozen=True)
class Percent(ops.NormalizeMinMax):
    def transform(self, step, values, backend):
        return ArrayColumn(super().transform(step, values, backend).values * 100)


@dataclass(frozen=True)
class NegativeIds(ops.Categorify):
    def apply(self, step, batch):
        return {name: ArrayColumn(-ids.values) for name, ids in super().apply(step, batch).items()}


def test_a_subclass_of_a_built_in_op_keeps_its_own_arithmetic():
    node = (["x"] >> Percent()) + (["city"] >> NegativeIds())
    found = nvt.Workflow(node).fit_transform(table(x=[1, 2, 5], city=["a", "b", "a"]))
    assert_close(found["x"].to_numpy(), [0, 25, 100])
    assert found["city"].to_pylist() == [-3, -4, -3]


@dataclass(frozen=True)
class AboveMean(ops.Bucketize):
    """It shares no statistic with its base."""

    def statistics(self, step):
        return {"moments": Moments((step.column.name,))}

    def output_column(self, step):
        return step.column.with_values("bool")

    def transform(self, step, values, backend):
        return ArrayColumn(backend.floats(values) > step.stats["moments"]["mean"])


def test_a_subclass_can_be_looked_into_as_far_as_its_base_describes_it():
    data = table(x=[1, 2, 6], y=[1, 2, 6], city=["a", "b", "a"])
    node = (["x"] >> Percent()) + (["y"] >> AboveMean(num_buckets=2)) + (["city"] >> NegativeIds())
    workflow = nvt.Workflow(node).fit(data).partial_fit(data[::-1])
    assert workflow.stats["means"] == {"x": 3}
    assert workflow.vocabulary("city")["count"].tolist() == [4, 2]
    assert workflow.coverage(data)["nulls"].tolist() == [0, 0, 0]
    assert values(workflow.transform(data))["y"] == [False, False, True]


class Meddler:
    """Stands for a thread that starts to use an object while another is pickling it."""

    def __init__(self, victim):
        self.victim = victim

    def __reduce__(self):
        vars(self.victim)["cached meanwhile"] = 1
        return int, ()


def test_what_a_worker_sends_may_cache_attributes_meanwhile():
    plan = nvt.Workflow(["x"] >> ops.Categorify()).fit(table(x=[1]))._fit.plan()
    (planned,), program = plan.steps, Pipeline.of(plan, plan.outputs, None).whole.program()
    sent = [program, planned.step, planned.op, *planned.bound, *planned.requests.values()]
    for each in sent:
        vars(each).update(first=Meddler(each), then=0)
        assert pickle.loads(pickle.dumps(each)).first == 0


@pytest.mark.parametrize(
    ("fitted", "given", "expected"),
    [
        (pa.array([0.1], pa.float32()), pa.array([0.1]), 3),  # it rounds as in the fit
        (pa.array([7], pa.int8()), pa.array([7.0]), 3),  # numbers go by value
        (pa.array([7], pa.int8()), pa.array([7 + 256]), 2),
        (pa.array([1000], pa.timestamp("ms")), pa.array([1], pa.timestamp("s")), 3),
        (pa.array([b"a"]), pa.array(["a"]), 3),
        (pa.array(["7"]), pa.array([7]), ColumnError),
        (pa.array([0.1], pa.float32()), pa.array([1e300]), ColumnError),
        (pa.array([0], pa.timestamp("s")), pa.array([0], pa.timestamp("s", "UTC")), ColumnError),
    ],
)
def test_datasets_frames_and_records_read_inputs_by_one_rule(fitted, given, expected):
    workflow = nvt.Workflow(["x"] >> ops.Categorify()).fit(table(x=fitted))
    data = table(x=given)
    ways = [
        lambda: workflow.transform(nvt.Dataset(data)).compute()["x"][0],
        lambda: workflow.transform(data.to_pandas(types_mapper=pd.ArrowDtype))["x"][0],
        lambda: workflow.transform_row(data.to_pylist()[0])["x"],
    ]
    for way in ways:
        if expected is ColumnError:
            with pytest.raises(ColumnError, match="'x'"):
                way()
        else:
            assert np.int64(way()) == expected
