import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ColumnError, GraphError, NvtabWarning
from tests.engine.test_sharding import events
from tests.helpers import assert_close, fitted_tables, table, values
from tests.ops.test_contract import Scaled

DAYS = [events(2500, seed) for seed in range(3)]
ALL = pd.concat(DAYS, ignore_index=True)


def appended(days, threshold, keep, keep_counts):
    """The vocabulary after each day in turn, in plain Python."""
    known, counts = [], {}
    for day in days:
        counts = {value: n for value, n in counts.items() if keep_counts or value in known}
        for value in day:
            counts[value] = counts.get(value, 0) + 1
        new = sorted(set(counts) - set(known), key=lambda value: (-counts[value], value))
        known = (known + [value for value in new if counts[value] >= threshold])[:keep]
    return known, [counts[value] for value in known]


@pytest.mark.filterwarnings("ignore:partial_fit was given data")  # two days may be equal
@settings(max_examples=60)
@given(
    st.lists(st.lists(st.integers(0, 9), min_size=1, max_size=12), min_size=1, max_size=4),
    st.integers(0, 3),
    st.sampled_from([None, 2, 5]),
    st.booleans(),
)
def test_ids_never_change_and_new_values_are_appended(days, threshold, keep, keep_counts):
    op = ops.Categorify(threshold, max_size=keep and keep + 3, keep_counts=keep_counts)
    workflow = nvt.Workflow(["v"] >> op)
    for day in days:
        workflow.partial_fit(table(v=day))
    known, counts = appended(days, threshold, keep, keep_counts)
    ids = list(range(3, 3 + len(known)))
    assert values(workflow.vocabulary("v")) == {"id": ids, "value": known, "count": counts}


@pytest.mark.parametrize("is_sharded", [False, True])
@pytest.mark.filterwarnings("ignore:JoinGroupby shows each fitted row")
def test_saved_fits_extend_to_a_fit_on_all_the_data(is_sharded, any_client, request, tmp_path):
    stats = ["count", "sum", "mean", "std", "min", "max"]
    numbers = (
        (["id"] >> ops.JoinGroupby(["y", "small"], stats))
        + (["text"] >> ops.JoinGroupby("y", "var"))
        + (["id"] >> ops.TargetEncoding("y"))
        + (["y"] >> ops.Normalize())
        + (["small"] >> ops.NormalizeMinMax())
    )
    expected = nvt.Workflow(numbers).fit(ALL).transform(ALL, out_of_fold=False)
    if is_sharded:
        request.getfixturevalue("little_memory")
    nvt.Workflow(numbers + (["text"] >> ops.Categorify(2, keep_counts=True))).save(tmp_path)
    for day in DAYS:
        workflow = nvt.Workflow.load(tmp_path, any_client)
        workflow.partial_fit(nvt.Dataset(day, npartitions=2)).save(tmp_path)
    workflow = nvt.Workflow.load(tmp_path)
    assert any(hasattr(each, "shards") for each in fitted_tables(workflow)) == is_sharded
    found = workflow.transform(ALL, out_of_fold=False)
    pd.testing.assert_frame_equal(found.drop(columns="text"), expected)
    known, counts = appended([day["text"].dropna() for day in DAYS], 2, None, True)
    vocabulary = values(workflow.vocabulary("text"))
    assert (vocabulary["value"], vocabulary["count"]) == (known, counts)
    decoded = workflow.inverse_transform(found[["text"]])["text"]
    pd.testing.assert_series_equal(decoded, ALL["text"].where(ALL["text"].isin(known)))


def test_each_days_rows_stay_out_of_their_own_fold():
    days = [pd.DataFrame({"key": np.arange(20) + 20 * n, "y": np.arange(20) % 2}) for n in (0, 1)]
    workflow = nvt.Workflow(["key"] >> ops.TargetEncoding("y", p_smooth=1, target_mean=0.5))
    workflow.fit(days[0]).partial_fit(days[1])
    for day in days:
        assert_close(workflow.transform(day)["TE_key_y"], [0.5] * 20)
        with pytest.warns(NvtabWarning, match="no target, but may be the data"):
            assert_close(workflow.transform(day[["key"]])["TE_key_y"], (day["y"] + 0.5) / 2)


def test_integers_widen_and_quantiles_stay():
    first = pd.DataFrame({"id": np.int8([1, 2, 2]), "x": pd.array([1, 3, None], "Int8")})
    node = (["id"] >> ops.Categorify()) + (["id"] >> ops.JoinGroupby("x", "min"))
    workflow = nvt.Workflow(node + (["x"] >> ops.FillMedian())).fit(first)
    workflow.partial_fit(table(id=[2**40, 1], x=[1000, 999]))
    found = values(workflow.transform(table(id=[2, 1, 2**40], x=[None, 5, 7])))
    assert found == {"id": [3, 4, 5], "id_x_min": [3, 1, 1000], "x": [2, 5, 7]}


def test_statistics_below_a_moved_step_come_with_a_warning():
    workflow = nvt.Workflow(["x"] >> ops.Normalize() >> ops.NormalizeMinMax()).fit(table(x=[1, 2]))
    with pytest.warns(NvtabWarning, match="NormalizeMinMax follows Normalize, whose fit has moved"):
        workflow.partial_fit(table(x=[9, 4]))
    below_ids = nvt.Workflow(["x"] >> ops.Categorify() >> ops.JoinGroupby()).fit(table(x=[1, 2]))
    assert values(below_ids.partial_fit(table(x=[9, 2])).transform(table(x=[2, 9]))) == {
        "x_count": [2, 1]
    }


@pytest.mark.parametrize(
    ("node", "new", "error", "message"),
    [
        (["a", "b"] >> ops.Categorify(single_table=True), {}, GraphError, "single_table"),
        (["a"] >> Scaled(), {}, GraphError, "cannot extend Scaled"),
        (["a", "b"] >> ops.Categorify() >> ops.DropLowCardinality(), {}, GraphError, r"\['b'\]"),
        (["a", "b"] >> ops.Categorify(), {"b": ["x"]}, ColumnError, "'b' was numbers"),
        (["a", "b"] >> ops.Categorify(), {"b": [0.5]}, ColumnError, "'b'.*0.5 does not fit"),
        (
            (["b"] >> ops.Categorify()) + (["a"] >> ops.Normalize()),
            {"a": [np.inf]},
            ColumnError,
            "infinity",
        ),
    ],
)
def test_a_failed_partial_fit_leaves_the_earlier_fit(node, new, error, message):
    workflow, probe = nvt.Workflow(node).fit(table(a=[1.0, 2.0], b=[5, 5])), table(a=[3.0], b=[6])
    before = workflow.transform(probe)
    with pytest.raises(error, match=message):
        workflow.partial_fit(table(**{"a": [3.0], "b": [6], **new}))
    assert workflow.transform(probe) == before


@pytest.mark.parametrize("below", [ops.Bucketize(num_buckets=2), ops.FillMedian()])
def test_quantiles_below_a_moved_step_come_with_a_warning(below):
    workflow = nvt.Workflow(["x"] >> ops.Normalize() >> below).fit(table(x=[1.0, 2.0, 3.0, 4.0]))
    with pytest.warns(NvtabWarning, match="follows Normalize.*stem from before"):
        workflow.partial_fit(table(x=[100.0, 200.0]))


@pytest.mark.filterwarnings("error")
def test_statistics_by_id_warn_once_a_rare_value_gets_its_own():
    workflow = nvt.Workflow(["x"] >> ops.Categorify(2) >> ops.JoinGroupby()).fit(table(x=[1, 2, 2]))
    workflow.partial_fit(table(x=[2, 3]))
    with pytest.warns(NvtabWarning, match="JoinGroupby follows Categorify"):
        workflow.partial_fit(table(x=[1, 1]))


def test_fractions_extend_the_moments_of_a_column_that_was_whole():
    workflow = nvt.Workflow(["x"] >> ops.FillMissing() >> ops.Normalize()).fit(table(x=[1, 2]))
    workflow.partial_fit(table(x=[1.5, None]))
    both = np.array([1, 2, 1.5, 0])
    assert_close(workflow.transform(table(x=both))["x"], (both - both.mean()) / both.std(ddof=1))


def test_a_day_in_wider_floats_stays_out_of_its_own_fold():
    first = pd.DataFrame({"key": np.arange(20), "y": np.float32(0.1)})
    second = pd.DataFrame({"key": np.arange(20, 40), "y": 0.1})
    workflow = nvt.Workflow(["key"] >> ops.TargetEncoding("y", p_smooth=1, target_mean=0.5))
    assert_close(workflow.fit(first).partial_fit(second).transform(second)["TE_key_y"], [0.5] * 20)
