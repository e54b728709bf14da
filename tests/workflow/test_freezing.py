import numpy as np
import pandas as pd
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ArgumentError, ColumnError, NvtabWarning
from tests.helpers import assert_close, table, values
from tests.ops.test_contract import Scaled

MONDAY = table(city=["Oslo", "Rome", "Oslo"], age=[20.0, 30.0, 40.0])
FEATURES = (["city"] >> ops.Categorify()) + (["age"] >> ops.Normalize())


@pytest.mark.parametrize("freeze", [[ops.Normalize], ops.Normalize])
@pytest.mark.parametrize("ages", [{"age": [90.0]}, {}])
def test_a_frozen_op_keeps_its_fit_and_needs_no_column(freeze, ages):
    workflow = nvt.Workflow(FEATURES).fit(MONDAY)
    workflow.partial_fit(table(city=["Lima"], **ages), freeze=freeze)
    assert workflow.transform_row({"city": "Lima", "age": 40}) == {"city": 5, "age": 1}
    workflow.partial_fit(table(city=["Bern"], age=[70.0]))
    assert workflow.stats["means"] == {"age": 40}


def test_ops_of_the_list_api_are_frozen_too():
    workflow = nvt.Workflow(cat_names=["city"], cont_names=["age"])
    workflow.add_preprocess(ops.Categorify())
    workflow.add_preprocess(ops.Normalize())
    workflow.fit(MONDAY).partial_fit(table(city=["Lima"], age=[70.0]), freeze=[ops.Categorify])
    assert workflow.transform_row({"city": "Lima", "age": 40}) == {"city": 2, "age": 0}


@pytest.mark.parametrize(
    ("freeze", "message"),
    [
        ([ops.Normalize()], "an instance of Normalize"),
        ("Normalize", "classes of ops.*got 'Normalize'"),
        ([int], "classes of ops.*int"),
        ([ops.NormalizeMinMax], "no NormalizeMinMax to freeze. Its ops are Categorify, Normalize"),
    ],
)
def test_what_cannot_be_frozen_is_named(freeze, message):
    with pytest.raises(ArgumentError, match=message):
        nvt.Workflow(FEATURES).fit(MONDAY).partial_fit(MONDAY[:1], freeze=freeze)


@pytest.mark.parametrize("op", [ops.Categorify(single_table=True), Scaled()])
def test_a_frozen_op_need_not_be_able_to_resume(op):
    first = table(a=[1.0, 2.0], b=[5.0, 6.0], x=[1.0, 3.0])
    workflow = nvt.Workflow((["a", "b"] >> op) + (["x"] >> ops.Normalize())).fit(first)
    before = values(workflow.transform(first))
    workflow.partial_fit(table(a=[9.0], b=[9.0], x=[8.0]), freeze=[type(op)])
    after = values(workflow.transform(first))
    assert workflow.stats["means"]["x"] == 4
    assert after.pop("x") != before.pop("x") and after == before


def test_only_steps_that_move_cause_a_warning_below():
    node = ["x"] >> ops.Normalize() >> ops.NormalizeMinMax()
    workflow = nvt.Workflow(node).fit(table(x=[1.0, 2.0, 3.0]))
    workflow.partial_fit(table(x=[9.0]), freeze=[ops.Normalize])
    assert_close(workflow.transform(table(x=[1.0, 5.0, 9.0]))["x"], [0, 0.5, 1])
    for below in (ops.NormalizeMinMax(), Scaled()):
        workflow = nvt.Workflow(["x"] >> ops.Normalize() >> below).fit(table(x=[1.0, 2.0]))
        with pytest.warns(NvtabWarning, match="follows Normalize.*stem from before"):
            workflow.partial_fit(table(x=[7.0]), freeze=[type(below)])


def test_rows_that_a_frozen_target_encoding_never_counted_get_its_full_totals():
    random = np.random.default_rng(0)
    first, second = (
        pd.DataFrame({"key": random.integers(0, 4, 60), "y": random.random(60)}) for _ in range(2)
    )
    encoded = ["key"] >> ops.TargetEncoding("y", p_smooth=0, out_col="mean")
    workflow = nvt.Workflow(encoded + (encoded >> ops.Rename(name="z") >> ops.Normalize()))
    out_of_fold = workflow.fit_transform(first)["mean"]
    workflow.partial_fit(second, freeze=[ops.TargetEncoding])
    full = second["key"].map(first.groupby("key")["y"].mean())
    assert_close(workflow.transform(first)["mean"], out_of_fold)
    with pytest.warns(NvtabWarning, match="is not the data that TargetEncoding was fitted on"):
        assert_close(workflow.transform(second)["mean"], full)
    assert workflow.stats["means"]["z"] == pytest.approx(np.mean([*out_of_fold, *full]))
    workflow.partial_fit(second[["key"]][:9], freeze=[ops.TargetEncoding])  # it needs no target


def test_a_frozen_table_outlives_the_widening_of_its_column(tmp_path):
    node = (["id"] >> ops.Categorify()) + (["id"] >> ops.JoinGroupby())
    workflow = nvt.Workflow(node).fit(pd.DataFrame({"id": np.int8([1, 2, 2])}))
    workflow.partial_fit(table(id=[257, 1]), freeze=[ops.Categorify]).save(tmp_path)
    workflow = nvt.Workflow.load(tmp_path)
    found = values(workflow.transform(table(id=[1, 257])))
    assert found == {"id": [4, 2], "id_count": [2, 1]}
    assert workflow.partial_fit(table(id=[257])).transform_row({"id": 257})["id"] == 5


def test_fractions_never_reach_a_frozen_table_of_integers():
    workflow = nvt.Workflow(["x"] >> ops.Categorify() >> ops.Normalize()).fit(table(x=[1, 2]))
    with pytest.raises(ColumnError, match="1.5 does not fit"):
        workflow.partial_fit(table(x=[1.5]), freeze=[ops.Categorify])
