"""The serving state gives what the batch path gives, or else an error."""

import json
import pickle
import sys
import threading
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.errors import (
    ArgumentError,
    ColumnError,
    GraphError,
    NotFittedError,
    PathNotFoundError,
    SavedWorkflowError,
)
from tests.helpers import FIXTURES, table
from tests.past.logs import Features, assert_rows_equal, log, rows_of

CLICKS = table(user=[1, 1, 2, 1], t=[0, 50, 60, 100], click=[1, 1, 1, 1], item=list("abca"))
RECENT = ["click"] >> ops.Rolling("user", "t", [10], ["sum"])


@pytest.fixture(autouse=True)
def _small_runs_are_condensed_too(monkeypatch):
    monkeypatch.setattr("nvtab.workflow.state.runs._LEAST_CONDENSED", 6)


def questions(times):
    """Every key, an unknown one and null, at each of these times."""
    keys = [(user, shop) for user in (*range(7), None) for shop in ("a", "b", None)]
    return pa.Table.from_pylist([{"user": u, "shop": s, "t": t} for u, s in keys for t in times])


def saved_bytes(state, folder):
    state.save(folder)
    return sum(path.stat().st_size for path in folder.rglob("*.parquet"))


@pytest.mark.parametrize("seed", range(8))
def test_replay_equals_the_batch_result(seed):
    data = log(seed, 70, in_order=True)
    workflow = nvt.Workflow(Features.drawn(seed).node).fit(data)
    state, served = workflow.state(), []
    for event in data.to_pylist():
        served.append(
            workflow.transform_row({n: event[n] for n in ("user", "shop", "t")}, state=state)
        )
        state.update(event)
    assert_rows_equal(served, rows_of(workflow.transform(nvt.Dataset(data, npartitions=3))))


@pytest.mark.parametrize("seed", range(12))
def test_late_events_in_any_form_are_placed_by_their_time(seed, tmp_path):
    data, features = log(seed, span=80), Features.drawn(seed)
    workflow = nvt.Workflow(features.node).fit(data)
    state = workflow.state(nvt.Dataset(data[:40], npartitions=3))
    state.update(data[40:60].to_pylist())
    state.update(data[60:61].to_pylist()[0])
    state.save(tmp_path)
    state = pickle.loads(pickle.dumps(workflow.load_state(tmp_path)))
    state.update(data[61:80].to_pandas(types_mapper=pd.ArrowDtype))
    state.update(data[80:100].to_pydict())
    state.update(data[100:])
    asking = questions([40, 41, 47, 75, 2000, None])
    assert_rows_equal(
        workflow.transform(asking, state=state).to_pylist(), features.by_loop(asking, data)
    )


@pytest.mark.parametrize("seed", range(6))
def test_an_old_question_is_answered_exactly_or_refused(seed):
    data, features, refused = log(seed, span=80), Features.drawn(seed), 0
    workflow = nvt.Workflow(features.node).fit(data)
    state = workflow.state(data[:90])
    state.update(data[90:])
    asking = pa.Table.from_pylist([{"user": 0, "shop": "a", "t": t} for t in range(-45, 45)])
    for record, expected in zip(asking.to_pylist(), features.by_loop(asking, data), strict=True):
        try:
            assert_rows_equal([workflow.transform_row(record, state=state)], [expected])
        except ColumnError as error:
            assert "older than the state can answer" in str(error)
            refused += 1
    assert 0 < refused < len(asking)


def test_refusal_tells_from_when_on_the_key_can_be_asked():
    workflow = nvt.Workflow(RECENT).fit(CLICKS)
    state = workflow.state(CLICKS)
    with pytest.raises(ColumnError, match="A row at 60 is older.* from 61 on"):
        workflow.transform(table(user=[2, 1], t=[0, 60]), state=state)
    assert workflow.transform_row({"user": 1, "t": 61}, state=state) == {"click_sum_10_by_user": 0}


@pytest.mark.parametrize("seed", range(3))
def test_questions_within_the_lateness_are_always_answered(seed, tmp_path):
    data, features = log(seed, span=80), Features.drawn(seed)
    workflow = nvt.Workflow(features.node).fit(data)
    workflow.state(data[:60], lateness=25).save(tmp_path)
    state, asking = workflow.load_state(tmp_path), questions([15, 16, 30])
    state.update(iter(data[60:].to_pylist()))
    served = workflow.transform(asking, state=state)
    assert_rows_equal(served.to_pylist(), features.by_loop(asking, data))


def test_later_keys_and_values_may_outgrow_their_fitted_types():
    data = table(user=[Decimal("1.5")], t=[0], click=pa.array([1], pa.int8()))
    workflow = nvt.Workflow(RECENT).fit(data)
    state = workflow.state({"user": Decimal("12.5"), "t": 0, "click": 300})
    served = workflow.transform_row({"user": Decimal("12.5"), "t": 1}, state=state)
    assert served == {"click_sum_10_by_user": 300}


def test_state_of_the_same_ops_wired_otherwise_is_refused():
    clipped, most = ["click"] >> ops.Clip(max_value=0), ops.Rolling("user", "t", [9], ["max"])
    sums = clipped >> ops.Rolling("user", "t", [9], ["sum"])
    first, second = (
        nvt.Workflow(sums + (each >> most)).fit(CLICKS) for each in (clipped, ["click"])
    )
    with pytest.raises(ArgumentError, match="made with other ops"):
        second.transform_row({"user": 1, "t": 101}, state=first.state(CLICKS))


def test_rows_see_only_the_state_and_keep_their_index():
    workflow = nvt.Workflow(RECENT).fit(CLICKS)
    frame = pd.DataFrame({"user": 1, "t": [102, 101], "click": 5}, index=["a", "b"])
    made = workflow.transform(frame, state=workflow.state(CLICKS))
    assert made["click_sum_10_by_user"].to_dict() == {"a": 1, "b": 1}


def test_state_stops_growing_with_the_events(tmp_path):
    workflow, sizes = nvt.Workflow(Features().node).fit(log(0)), []
    for rows in (2000, 20_000):
        sizes.append(saved_bytes(workflow.state(log(0, rows, span=5 * rows)), tmp_path))
    assert sizes[1] < 1.2 * sizes[0]


def test_session_that_reaches_forgotten_ones_is_refused():
    data = table(user=[1] * 40, t=range(0, 400, 10))
    workflow = nvt.Workflow(["t"] >> ops.Sessionize("user", gap=5)).fit(data)
    state, now = workflow.state(data), {"user": 1, "t": 391}
    state.update([{"user": 1, "t": t} for t in range(305, 390, 10)])
    assert workflow.transform_row(now, state=state) == {"t_session_by_user": 300}
    state.update([{"user": 1, "t": t} for t in range(5, 300, 10)])
    with pytest.raises(ColumnError, match="late events have joined the key's last 16 sessions"):
        workflow.transform_row(now, state=state)


def test_events_go_through_the_ops_before_the_window():
    kept = ["user", "t", "click", "item"] >> ops.Filter(lambda frame: frame["item"] != "b")
    ids = kept["item"] >> ops.Categorify()
    workflow = nvt.Workflow(ids >> ops.History("user", "t", 3) >> ops.ListSlice(-3, pad=True))
    state = workflow.fit(CLICKS).state(CLICKS)
    state.update({"user": 2**40, "t": 101, "click": 0, "item": "new"})
    asked = [{"user": user, "t": 200, "click": 0, "item": "a"} for user in (1, 2**40)]
    served = [workflow.transform_row(row, state=state)["item_history_by_user"] for row in asked]
    assert served == [[3, 3, 0], [2, 0, 0]]


def test_replay_of_an_op_that_looks_back_along_anothers_output():
    data = log(3, 60, span=100, in_order=True)
    sessions = ["t"] >> ops.Sessionize("user", gap=5)
    node = (sessions + "click")["click"] >> ops.Rolling(
        ["user", "t_session_by_user"], "t", ["all"], ["count"]
    )
    workflow = nvt.Workflow(node).fit(data)
    state, served = (
        workflow.state(nvt.Dataset(data[:30].take(np.arange(30)[::-1]), npartitions=3)),
        [],
    )
    for event in data[30:].to_pylist():
        served.append(workflow.transform_row(event, state=state))
        state.update(event)
    assert served == workflow.transform(data)[30:].to_pylist()
    with pytest.raises(ColumnError, match="Add each key's events in time order"):
        state.update({"user": 0, "t": -49, "click": 1})


def test_readers_see_all_of_an_update_or_none():
    node = ["click"] >> ops.Rolling("user", "t", ["all"], ["count"])
    workflow = nvt.Workflow(node + (["click"] >> ops.Rolling("item", "t", ["all"], ["count"])))
    state, seen, interval = workflow.fit(CLICKS).state(), [], sys.getswitchinterval()

    def write():
        for t in range(40):
            state.update([{"user": 1, "item": "a", "t": t, "click": 1}] * 2)

    writers = [threading.Thread(target=write) for _ in range(2)]
    sys.setswitchinterval(1e-4)
    try:
        for writer in writers:
            writer.start()
        while any(writer.is_alive() for writer in writers) or not seen or seen[-1][0] % 2:
            served = workflow.transform_row({"user": 1, "item": "a", "t": 99}, state=state)
            seen.append(tuple(served.values()))
    finally:
        sys.setswitchinterval(interval)
    assert all(by_user == by_item and by_user % 2 == 0 for by_user, by_item in seen)
    assert seen == sorted(seen)
    served = workflow.transform_row({"user": 1, "item": "a", "t": 99}, state=state)
    assert list(served.values()) == [160, 160]


@pytest.mark.parametrize(
    ("events", "message"),
    [
        ({"user": 1, "t": 101}, "'click'.* the events"),
        ([{"user": 1, "t": 101, "click": 1}, {"user": 1, "t": 102}], "'click'.* the events"),
        ({"user": 1, "t": 101, "click": 9.99}, "Rolling on 'click'.*9.99 does not fit"),
        ({"user": "ann", "t": 101, "click": 1}, "The field 'user' is 'ann'"),
        (table(user=["ann"], t=[101], click=[1]), "'user' was numbers"),
        (
            nvt.Dataset(table(user=[1, 1], t=[101, 101.5], click=[1, 1]), npartitions=2),
            "'t', for Rolling.*101.5",
        ),
    ],
)
def test_failed_update_changes_nothing(events, message):
    workflow = nvt.Workflow(RECENT).fit(CLICKS)
    state = workflow.state(CLICKS)
    with pytest.raises(ColumnError, match=message):
        state.update(events)
    assert workflow.transform_row({"user": 1, "t": 105}, state=state) == {"click_sum_10_by_user": 1}


def test_misuse_is_explained(tmp_path):
    workflow = nvt.Workflow(RECENT)
    with pytest.raises(NotFittedError):
        workflow.state(CLICKS)
    state = workflow.fit(CLICKS).state(CLICKS)
    with pytest.raises(GraphError, match=r"Rolling on 'click' looks at .* Pass state="):
        workflow.transform_row({"user": 1, "t": 101})
    with pytest.raises(ArgumentError, match="state must come from workflow.state"):
        workflow.transform_row({"user": 1, "t": 101}, state=CLICKS)
    with pytest.raises(ArgumentError, match="state= is for frames and records"):
        workflow.transform(nvt.Dataset(CLICKS), state=state)
    with pytest.raises(PathNotFoundError, match="no saved state"):
        workflow.load_state(tmp_path)
    with pytest.raises(GraphError, match="needs no state"):
        nvt.Workflow(["click"] >> ops.Normalize()).fit(CLICKS).state(CLICKS)
    lagged = ["click"] >> ops.DifferenceLag("user") >> ops.History("user", "t", 2)
    with pytest.raises(GraphError, match="DifferenceLag on 'click' needs other rows"):
        nvt.Workflow(lagged).fit(CLICKS).state(CLICKS)


def history(length=2):
    return ["item"] >> ops.Categorify() >> ops.History("user", "t", length)


def test_state_serves_only_the_ops_and_the_fit_that_filled_it(tmp_path):
    workflow, record = nvt.Workflow(history()).fit(CLICKS), {"user": 1, "t": 101, "click": 1}
    state = workflow.state(CLICKS)
    state.save(tmp_path)
    workflow.save(tmp_path)
    wider = nvt.Workflow((["click"] >> ops.Normalize()) + history()).fit(CLICKS)
    for alike in (nvt.Workflow.load(tmp_path), wider):
        for each in (state, alike.load_state(tmp_path)):
            assert alike.transform_row(record, state=each)["item_history_by_user"] == [4, 3]
    for other in (nvt.Workflow(history(3)).fit(CLICKS), workflow.fit(CLICKS[1:3])):
        with pytest.raises(ArgumentError, match="made with other ops, or another fit"):
            other.transform_row(record, state=state)
        with pytest.raises(SavedWorkflowError, match="made with other ops, or another fit"):
            other.load_state(tmp_path)


def test_damaged_or_newer_state_is_refused(tmp_path):
    workflow = nvt.Workflow(RECENT).fit(CLICKS)
    workflow.state(CLICKS).save(tmp_path)
    next(tmp_path.rglob("*.parquet")).write_bytes(b"PAR1")
    with pytest.raises(SavedWorkflowError, match="saved state .* is damaged"):
        workflow.load_state(tmp_path)
    document = json.loads((tmp_path / "state.json").read_text())
    (tmp_path / "state.json").write_text(json.dumps({**document, "format_version": 2}))
    with pytest.raises(SavedWorkflowError, match="format 2.*Upgrade nvtab"):
        workflow.load_state(tmp_path)


def test_state_of_format_1_opens_and_goes_on():
    """It was filled with the first 100 rows of `events.parquet`."""
    folder, features = FIXTURES / "state_v1", Features(("user", "shop"), delay=2)
    workflow, data = nvt.Workflow.load(folder), pq.read_table(folder / "events.parquet")
    state, asking = workflow.load_state(folder), questions([41])
    state.update(data[100:])
    served = workflow.transform(asking, state=state)
    expected = features.by_loop(asking, data)
    assert_rows_equal(served.drop_columns("id_history_by_user").to_pylist(), expected)
    ids = workflow.transform(pa.concat_tables([data, asking], promote_options="default"))
    assert served["id_history_by_user"].equals(ids["id_history_by_user"][len(data) :])
