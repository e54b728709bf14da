"""NegativeSample."""

from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import stats

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ArgumentError, ColumnError, NvtabWarning
from tests.helpers import fitted_tables, run, table, values

COLUMNS = ["user", "item", "click", "row"]


def clicks(seed, rows=300, users=30, items=25):
    rng = np.random.default_rng(seed)
    return table(
        user=pa.array(rng.integers(0, users, rows), mask=rng.random(rows) < 0.02),
        item=[f"i{each}" for each in rng.integers(0, items, rows)],
        click=rng.integers(1, 6, rows).astype("int8"),
        row=range(rows),
    )


def pairs(columns):
    return {pair for pair in zip(columns["user"], columns["item"], strict=True) if None not in pair}


def negatives(made):
    return values(made[made["click"] == 0])


@pytest.mark.parametrize("by", [None, "user"])
def test_each_row_is_followed_by_its_copies_in_any_partitions(by, any_client):
    data, node = clicks(0), COLUMNS >> ops.NegativeSample("item", "click", 3, by)
    made = run(node, data)
    assert values(made[::4]) == data.to_pydict()
    assert made["row"].tolist() == np.repeat(range(300), 4).tolist()
    assert (made["click"] == 0).tolist() == [False, True, True, True] * 300
    assert (made["item"] == np.repeat(data["item"].to_pylist(), 4)).sum() == 300
    dataset = nvt.Dataset(data, npartitions=7, client=any_client)
    assert values(nvt.Workflow(node).fit_transform(dataset)) == values(made)
    assert not run(COLUMNS >> ops.NegativeSample("item", "click", 3, by, seed=1), data).equals(made)


def test_a_key_gets_no_item_that_it_has_in_the_fitted_or_the_new_data():
    train, valid = clicks(0), clicks(1, 150, items=30)
    workflow = nvt.Workflow(COLUMNS >> ops.NegativeSample("item", "click", 20, by="user")).fit(
        train
    )
    drawn = negatives(workflow.transform(nvt.Dataset(valid, npartitions=4)).compute())
    assert not pairs(drawn) & (pairs(values(train)) | pairs(values(valid)))
    assert set(drawn["item"]) == set(values(train)["item"])


def test_pairs_that_outgrow_memory_give_the_same(request):
    data = clicks(0, 6000, users=500, items=400)
    node = COLUMNS >> ops.NegativeSample("item", "click", 2, by="user")
    expected = run(node, data)
    request.getfixturevalue("little_memory")
    workflow = nvt.Workflow(node)
    assert workflow.fit_transform(nvt.Dataset(data, npartitions=3)).compute().equals(expected)
    assert any(hasattr(each, "shards") for each in fitted_tables(workflow))


@pytest.mark.parametrize("power", [0, 0.75, 1])
@pytest.mark.parametrize("own", [1, 100_000], ids=["by chance", "by exclusion"])
def test_items_are_drawn_by_their_count_to_the_power(power, own):
    counts = {"own": own, "a": 1, "b": 4, "c": 16}
    items = [item for item, count in counts.items() for _ in range(count)]
    workflow = nvt.Workflow(
        ["item", "click"] >> ops.NegativeSample("item", "click", 50, power=power)
    )
    workflow.fit(table(item=items, click=[1] * len(items)))
    drawn = Counter(
        negatives(workflow.transform(pd.DataFrame({"item": "own", "click": [1] * 100})))["item"]
    )
    weights = np.array([1, 4, 16]) ** power
    assert drawn.keys() == {"a", "b", "c"}
    assert stats.chisquare([drawn[k] for k in "abc"], 5000 * weights / weights.sum()).pvalue > 1e-3


def test_the_one_item_that_a_key_lacks_is_found():
    data = table(user=[0] * 999 + [1], item=range(1000), click=[True] * 1000)
    made = run(data.column_names >> ops.NegativeSample("item", "click", 2, by="user"), data, 3)
    assert set(made.query("user == 0 and not click")["item"]) == {999}


def test_rows_with_a_null_key_are_not_one_key():
    data = table(user=[None, None, 1], item=[7, 8, 7], click=[1, 1, 1])
    made = run(data.column_names >> ops.NegativeSample("item", "click", 1, by="user"), data, 2)
    assert made["item"].tolist() == [7, 8, 8, 7, 7, 8]


def test_without_a_label_nothing_is_added():
    ids = (["user", "item"] >> ops.Categorify()) + "click"
    workflow = nvt.Workflow(ids >> ops.NegativeSample("item", "click", 2, by="user"))
    data = table(user=[1, 2], item=["a", "b"], click=[1, 1])
    assert values(workflow.fit_transform(data))["item"] == [3, 4, 4, 4, 3, 3]
    frame = pd.DataFrame({"user": [2, 1], "item": ["a", "z"]}, index=[7, 9])
    assert workflow.transform(frame).to_dict() == {"user": {7: 4, 9: 3}, "item": {7: 3, 9: 2}}
    assert workflow.transform(nvt.Dataset(frame, npartitions=2)).num_rows == 2
    assert workflow.transform_row({"user": 1, "item": "b"}) == {"user": 3, "item": 4}
    assert workflow.inverse_transform(pd.DataFrame({"item": [4]}))["item"].tolist() == ["b"]


def test_it_works_in_the_list_api_and_after_partial_fit():
    workflow = nvt.Workflow(cat_names=["user", "item"], label_name=["click"])
    workflow.add_feature(ops.NegativeSample("item", "click", 1, by="user"))
    workflow.fit(table(user=[1, 2], item=[7, 8], click=[1, 1]))
    workflow.partial_fit(table(user=[1, 3], item=[8, 9], click=[1, 1]))
    made = workflow.transform(table(user=[1], item=[7], click=[1]))
    assert values(made) == {"user": [1, 1], "item": [7, 9], "click": [1, 0]}


def test_a_key_with_every_item_is_named():
    data = table(user=[1, 1, 2], item=[7, 8, 7], click=[1, 1, 1])
    workflow = nvt.Workflow(data.column_names >> ops.NegativeSample("item", "click", 1, by="user"))
    with pytest.raises(ColumnError, match="user=1 have every fitted item, so no negative exists"):
        workflow.fit(data)
    with pytest.raises(ColumnError, match="user=1 have every fitted item"):
        workflow.fit(data[1:]).transform(data)
    with pytest.raises(ColumnError, match="item=7 have every fitted item"):
        nvt.Workflow(data.column_names >> ops.NegativeSample("item", "click", 1)).fit(data[:1])


def test_looking_back_at_sampled_rows_is_warned_of():
    sampled = COLUMNS >> ops.NegativeSample("item", "click", 1)
    with pytest.warns(NvtabWarning, match="History takes the rows that NegativeSample adds"):
        nvt.Workflow(sampled["item"] >> ops.History("user", "row", 3)).fit(clicks(0))
    for column, aggs in (("click", ["sum", "count"]), ("row", ["sum"])):
        with pytest.warns(NvtabWarning, match="Rolling takes the rows that NegativeSample adds"):
            nvt.Workflow(sampled[column] >> ops.Rolling("item", "row", "all", aggs)).fit(clicks(0))


def test_a_sum_of_the_label_gives_each_drawn_item_its_real_popularity_without_a_warning():
    sampled, real = COLUMNS >> ops.NegativeSample("item", "click", 2), clicks(0).to_pandas()
    popularity = sampled["click"] >> ops.Rolling("item", "row", "all", "sum")
    made = nvt.Workflow(sampled["item", "row"] + popularity).fit_transform(real)
    assert made["click_sum_all_by_item"].tolist() == [
        real["click"][(real["item"] == item) & (real["row"] < row)].sum()
        for item, row in zip(made["item"], made["row"], strict=True)
    ]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (("item", "click", 0), ArgumentError, "n must be a whole number of at least 1"),
        (("item", "click", 1, "item"), ArgumentError, "must differ"),
        (("item", "click", 1, None, float("nan")), ArgumentError, "power must be a number"),
        (("item", "liked", 1), ColumnError, "changes 'liked', so select that column too"),
        (("row", "item", 1), ColumnError, "needs numbers, but 'item' is text"),
    ],
)
def test_bad_input_is_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        nvt.Workflow(COLUMNS >> ops.NegativeSample(*arguments)).fit(clicks(0))


def test_explain_tells_the_draws_from_the_copies():
    seen = ["row"] >> ops.History("user", "row", 3)
    workflow = nvt.Workflow(seen + "item" + "click" >> ops.NegativeSample("item", "click", 1))
    transform = workflow.fit(clicks(0)).explain().split("Transform reads")[1]
    assert [line.strip() for line in transform.splitlines() if "NegativeSample" in line] == [
        "NegativeSample's draws of item",
        "NegativeSample on row_history_by_user, item, click",
    ]
