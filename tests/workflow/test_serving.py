import datetime
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import nvtab as nvt
from benchmarks.jobs import make_clicks
from nvtab import cli, ops
from nvtab.engine.job import Job
from nvtab.errors import ArgumentError, ColumnError, GraphError, NotFittedError
from tests.helpers import table, values

TRAIN = table(
    city=["Oslo", "Rome", "Oslo"],
    tags=[["a"], ["a", "b"], []],
    age=[20, 30, 40],
    at=[datetime.datetime(2024, 1, 1, hour) for hour in (1, 2, 3)],
    note=["p", "q", "r"],
    y=[0, 1, 1],
)
RECORD = {"city": "Rome", "tags": ["b", "z"], "age": 40, "at": datetime.datetime(2025, 1, 1, 9)}


@pytest.fixture
def workflow():
    workflow = nvt.Workflow(cat_names=["city", "tags"], cont_names=["age"], label_name=["y"])
    workflow.add_feature(ops.DateParts("hour", columns="at"))
    workflow.add_cat_preprocess(ops.Categorify(columns=["city", "tags"]))
    workflow.add_cont_preprocess(ops.Normalize())
    return workflow.fit(TRAIN)


def test_serving_needs_no_label_and_no_dask_graph(workflow, monkeypatch):
    monkeypatch.setattr(Job, "__init__", None)
    expected = {**RECORD, "city": 4, "tags": [4, 2], "age": 1.0, "at_hour": 9}
    assert workflow.transform_row(RECORD) == expected
    assert values(workflow.transform(pd.DataFrame([RECORD]))) == {
        n: [v] for n, v in expected.items()
    }
    others = {"note": {"any": "thing"}, "request": 7, "y": 1}
    assert workflow.transform_row({**RECORD, **others}) == {**expected, **others}


def test_nulls_and_numpy_values_are_served(workflow):
    odd = {"city": float("nan"), "tags": np.array(["a"]), "age": np.int16(20), "at": pd.NaT}
    found = workflow.transform_row(odd)
    assert (found["city"], found["tags"], found["age"], found["at_hour"]) == (1, [3], -1.0, None)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("age", "40"),
        ("age", [40]),
        ("age", 10**30),
        ("city", 7),
        ("tags", "a"),
        ("tags", [1]),
        ("at", 5),
    ],
)
def test_a_field_of_the_wrong_type_is_named(workflow, field, value):
    with pytest.raises(ColumnError, match=f"The field '{field}' is "):
        workflow.transform_row({**RECORD, field: value})


def test_a_missing_field_is_named(workflow):
    with pytest.raises(ColumnError, match="no column 'age' in the record"):
        workflow.transform_row({name: RECORD[name] for name in RECORD if name != "age"})
    with pytest.raises(ArgumentError, match="A record is a dict"):
        workflow.transform_row([1])
    with pytest.raises(NotFittedError):
        nvt.Workflow(["age"] >> ops.Normalize()).transform_row(RECORD)


@pytest.mark.parametrize("op", [ops.Groupby("city", aggs="sum"), ops.DifferenceLag("city")])
def test_an_op_that_needs_other_rows_is_refused_by_name(op):
    with pytest.raises(GraphError, match=f"{op.title} on 'age' needs other rows"):
        nvt.Workflow(["age"] >> op).fit(TRAIN).transform_row(RECORD)


def test_many_threads_get_their_own_rows():
    clicks = make_clicks.make_table(300, "hex", np.random.default_rng(0))
    conts = make_clicks.CONTS >> ops.FillMissing() >> ops.Clip(0) >> ops.LogOp() >> ops.Normalize()
    workflow = nvt.Workflow((make_clicks.CATS >> ops.Categorify()) + conts).fit(clicks[:200])
    with ThreadPoolExecutor(8) as pool:
        served = list(pool.map(workflow.transform_row, clicks.to_pylist()))
    assert served == workflow.transform(clicks).to_pylist()


def test_a_dict_of_arrays_comes_back_in_the_loaders_forms():
    padded = ["tags"] >> ops.Categorify() >> ops.ListSlice(2, pad=True) >> ops.Rename(name="two")
    workflow = nvt.Workflow((["tags", "city"] >> ops.Categorify()) + padded + ["age"]).fit(TRAIN)
    given = {"tags__values": np.array(["b", "a"]), "tags__offsets": np.array([0, 0, 2])}
    given |= {"city": ["Rome", None], "age": np.ma.masked_array([1, 2], [False, True])}
    assert {name: array.tolist() for name, array in workflow.transform(given).items()} == {
        "tags__values": [4, 3],
        "tags__offsets": [0, 0, 2],
        "city": [4, 1],
        "two": [[0, 0], [4, 3]],
        "age": [1, None],
    }
    for change, message in [
        ({"city": ["Rome"]}, "'city' has 1"),
        ({"tags__offsets": [0, 3, 2]}, "offsets"),
    ]:
        with pytest.raises(ColumnError, match=message):
            workflow.transform(given | change)
    with pytest.raises(ArgumentError, match="use transform_row"):
        workflow.transform(RECORD)


def test_the_commands_score_a_file_and_explain_a_workflow(tmp_path, capsys):
    nvt.Workflow(["city"] >> ops.Categorify()).fit(TRAIN).save(saved := str(tmp_path / "w"))
    (tmp_path / "new.csv").write_text("City;n\nRome;1\nBern;2\n")
    command = ["transform", saved, str(tmp_path / "new.csv"), str(tmp_path / "out")]
    assert [cli.main(each) for each in (command, command, ["explain", saved])] == [0, 1, 0]
    assert values(nvt.Dataset(tmp_path / "out")) == {"city": [4, 2]}
    printed = capsys.readouterr()
    assert (
        "Vocabulary for Categorify on city" in printed.out and "already holds data" in printed.err
    )


def test_arrays_under_a_name_that_is_not_text_are_refused():
    with pytest.raises(ColumnError, match="names must be text, but one is 1"):
        nvt.Workflow(["a"]).transform({1: [2]})
