"""Lists of records, values as JSON brings them, and single values among arrays."""

import datetime as dt
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.engine.job import Job
from nvtab.errors import ArgumentError, ColumnError, NvtabWarning
from tests.helpers import table, values

TRAIN = table(
    city=["Oslo", "Rome", "Oslo"],
    tags=[["a"], ["a", "b"], []],
    item=[7, 7, 2**60 + 1],
    age=[20.0, 30.0, 40.0],
    y=[0, 1, 1],
)
USER = {"city": "Rome", "tags": ["b", "z"], "age": 40}
RECORD = {**USER, "item": 7}
SERVED = {"city": 4, "tags": [4, 2], "item": 3, "age": 1.0}


@pytest.fixture(scope="module")
def workflow():
    ids = ["city", "tags", "item"] >> ops.Categorify()
    return nvt.Workflow(ids + (["age"] >> ops.Normalize()) + (["y"] >> ops.AddTags("target"))).fit(
        TRAIN
    )


def listed(arrays):
    return {name: array.tolist() for name, array in arrays.items()}


def test_a_list_of_records_gives_what_each_gives_alone(workflow, monkeypatch):
    monkeypatch.setattr(Job, "__init__", None)
    changes = [{}, {"item": 2**60 + 1, "age": 25.0}, {"item": 7.0, "city": None, "tags": None}]
    changes += [{"item": True, "age": float("nan"), "tags": np.array(["a"])}]
    given = [RECORD | change for change in changes]
    assert workflow.transform(given) == [
        SERVED,
        SERVED | {"item": 4, "age": -0.5},
        SERVED | {"city": 1, "tags": None},
        SERVED | {"item": 2, "age": None, "tags": [3]},
    ]
    assert workflow.transform(given) == list(map(workflow.transform_row, given))
    assert workflow.transform([]) == []


def test_only_the_records_with_labels_get_them_back(workflow):
    given = [RECORD, RECORD | {"y": 1, "unread": object()}]
    assert workflow.transform(given) == [SERVED, SERVED | {"y": 1}]
    assert listed(workflow._transform_to_arrays(given)) == {
        "city": [4, 4],
        "tags__values": [4, 2, 4, 2],
        "tags__offsets": [0, 2, 4],
        "item": [3, 3],
        "age": [1.0, 1.0],
    }


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (RECORD | {"age": "40"}, "Record 1: The field 'age' is '40'"),
        (RECORD | {"tags": [1]}, "Record 1: The field 'tags'"),
        (RECORD | {"item": 2**70}, "Record 1: The field 'item'"),
        (USER, "Record 1.* 'item'"),
        ([1], "record 1 is"),
    ],
)
def test_a_bad_record_is_named(workflow, bad, message):
    for transform in (workflow.transform, workflow._transform_to_arrays):
        with pytest.raises((ColumnError, ArgumentError), match=message):
            transform([RECORD, bad, RECORD])


def test_ids_that_no_one_type_holds_are_not_rounded(workflow):
    with pytest.raises(ColumnError, match="No one type holds all the values of the field 'item'"):
        workflow.transform([RECORD | {"item": 2**60 + 1}, RECORD | {"item": 0.5}])


def test_records_are_dropped_and_repeated_as_rows_are():
    rows = ["tags", "age"] >> ops.Filter(lambda frame: frame["age"] > 20) >> ops.Explode()
    assert nvt.Workflow(rows).fit(TRAIN).transform(TRAIN.to_pylist()[:2]) == [
        {"tags": "a", "age": 30.0},
        {"tags": "b", "age": 30.0},
    ]


@pytest.mark.parametrize("drops", [False, True])
def test_other_fields_stay_with_their_records(drops):
    workflow = nvt.Workflow(cat_names=["city"], cont_names=["age"], label_name=["y"])
    workflow.add_feature([ops.Dropna(columns=["city"])] if drops else [ops.FillMissing()])
    workflow.add_cat_preprocess(ops.Categorify())
    workflow.fit(TRAIN.select(["city", "age", "y"]))
    given = [{"city": None, "age": 1.0, "request": 8}, {"city": "Rome", "age": 2.0, "request": 9}]
    assert workflow.transform(given)[-1] == {"city": 4, "age": 2.0, "request": 9}
    found = workflow.transform({"request": [8, 9], "city": [None, "Rome"], "age": 2})
    assert listed(found)["request"] == ([9] if drops else [8, 9])


def test_the_fitted_rows_stay_out_of_fold_in_every_form():
    rng = np.random.default_rng(0)
    train = table(key=rng.integers(0, 3, 30), y=rng.integers(0, 2, 30))
    workflow = nvt.Workflow(["key"] >> ops.TargetEncoding("y"))
    folded, full = workflow.fit_transform(train), workflow.transform(train, out_of_fold=False)
    assert folded != full
    assert workflow.transform(train.to_pylist()) == folded.to_pylist()
    assert listed(workflow.transform(train.to_pydict())) == values(folded)
    assert workflow.transform(train.to_pylist(), out_of_fold=False) == full.to_pylist()
    assert workflow.transform(train.select(["key"]).to_pylist()[:5]) == full.to_pylist()[:5]
    with pytest.warns(NvtabWarning, match="has 'y' but is not the data"):
        workflow.transform(train.to_pylist()[:5])
    with pytest.warns(NvtabWarning, match="has no target, but may be the data"):
        workflow.transform({"key": train["key"].to_numpy()})
    with pytest.raises(ArgumentError, match="needs the fitted rows"):
        workflow.transform([{"key": 1}], out_of_fold=True)


def test_one_user_is_repeated_against_many_items(workflow):
    items = np.array([7, 8])
    for user in (USER, {"city": None, "tags": [], "age": None}, USER | {"tags": None}):
        expected = workflow._transform_to_arrays([user | {"item": item} for item in items])
        np.testing.assert_equal(workflow.transform(user | {"item": items}), expected)
    assert listed(workflow.transform(USER | {"item": items}))["tags__values"] == [4, 2, 4, 2]
    each_its_own = workflow.transform(USER | {"item": items, "tags": [["a"], ["b"]]})
    assert each_its_own["tags__values"].tolist() == [3, 4]
    with pytest.raises(ColumnError, match="The field 'age' is 'old'"):
        workflow.transform(USER | {"item": items, "age": "old"})


def timed(dtype):
    moments = pa.array([dt.datetime(2024, 3, 1)]).cast(dtype)
    return nvt.Workflow((["at"] >> ops.DateParts("hour")) + ["at", "n"]).fit(
        table(at=moments, n=[1])
    )


NAIVE, OSLO = pa.timestamp("ns"), pa.timestamp("us", "Europe/Oslo")


@pytest.mark.parametrize(
    ("dtype", "text", "hour"),
    [
        (NAIVE, "2025-03-01T14:30:00", 14),
        (NAIVE, "2025-03-01 14:30:00.000000001", 14),
        (NAIVE, "2025-03-01", 0),
        (OSLO, "2025-03-01T14:30:00.000Z", 15),
        (OSLO, "2025-07-01T14:30:00-05:00", 21),
    ],
)
def test_iso_text_is_read_as_the_time_that_it_spells(dtype, text, hour):
    workflow, expected = timed(dtype), {"at_hour": hour, "at": pd.Timestamp(text), "n": 1}
    assert workflow.transform_row({"at": text, "n": 1}) == expected
    mixed = [{"at": each, "n": 1} for each in (text, pd.Timestamp(text), None)]
    assert workflow.transform(mixed) == [expected, expected, {"at_hour": None, "at": None, "n": 1}]
    assert workflow.transform({"at": text, "n": [1, 2]})["at_hour"].tolist() == [hour, hour]


@pytest.mark.parametrize(
    ("dtype", "text"),
    [
        (NAIVE, "2025-03-01T14:30:00+01:00"),
        (NAIVE, "2025-03-01T14:30:00Z"),
        (NAIVE, "03/01/2025"),
        (NAIVE, "2025-02-30"),
        (NAIVE, "9999-01-01T00:00:00.000000001"),
        (OSLO, "2025-03-01T14:30:00"),
    ],
)
def test_a_zone_is_neither_dropped_nor_guessed(dtype, text):
    with pytest.raises(ColumnError, match="The field 'at' .* ISO 8601"):
        timed(dtype).transform_row({"at": text, "n": 1})


def test_numpys_times_count_from_utc_where_the_fit_has_a_zone():
    noon = np.array(["2025-03-01T12:00", "NaT"], "datetime64[us]")
    found = timed(OSLO).transform({"at": noon, "n": 1})
    assert found["at_hour"].tolist() == [13, None]
    np.testing.assert_equal(found["at"], noon)


def test_dates_uuids_and_lists_of_times_come_as_text():
    key, day = uuid.UUID(int=5), dt.date(2024, 3, 1)
    train = table(key=pa.array([key.bytes], pa.uuid()), day=[day], days=[[day]])
    workflow = nvt.Workflow(["key", "day", "days"] >> ops.Categorify()).fit(train)
    as_json = {"key": str(key), "day": "2024-03-01", "days": ["2024-03-02", "2024-03-01"]}
    given = [as_json, {"key": key, "day": day, "days": None}]
    assert workflow.transform(given) == [
        {"key": 3, "day": 3, "days": [2, 3]},
        {"key": 3, "day": 3, "days": None},
    ]
    assert workflow.transform(as_json | {"day": [day, day]})["key"].tolist() == [3, 3]


def test_records_look_back_at_a_state_that_took_iso_text():
    log = table(user=[1], t=[dt.datetime(2025, 3, 1)], click=[1])
    workflow = nvt.Workflow(["click"] >> ops.Rolling("user", "t", ["1h"], ["sum"])).fit(log)
    state = workflow.state([{"user": 1, "t": "2025-03-01T10:00", "click": 2}])
    state.update({"user": 1, "t": "2025-03-01T10:30", "click": 3})
    asked = [{"user": 1, "t": f"2025-03-01T{time}"} for time in ("10:45", "11:15")]
    assert [list(each.values()) for each in workflow.transform(asked, state=state)] == [[5], [3]]
    with pytest.raises(ColumnError, match="Record 1: The field 't'"):
        state.update([asked[0] | {"click": 1}, {"user": 1, "t": "soon", "click": 1}])


def test_an_op_that_refuses_a_value_names_its_record():
    workflow = nvt.Workflow(["a"] >> ops.Cast("int8")).fit(pd.DataFrame({"a": [1]}))
    with pytest.raises(ColumnError, match=r"Record 1: .*300"):
        workflow.transform([{"a": 1}, {"a": 300}])
