import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ColumnError, GraphError, NvtabWarning
from tests.helpers import assert_close, table, values

TRAIN = pd.DataFrame(
    {
        "city": ["Oslo", "Rome", "Oslo", None],
        "shop": [2**53 + 1, 7, 7, 7],
        "tags": [["a"], ["a", "b"], [], None],
        "price": [1.0, 9.0, None, 99.0],
        "y": [0, 1, 1, 0],
    },
    index=[5, 6, 7, 8],
)


def test_vocabulary_follows_renames_buckets_and_combos():
    renamed = ["city"] >> ops.Categorify(num_buckets=3) >> ops.Rename(name="town")
    combo = [["city", "shop"]] >> ops.Categorify(encode_type="combo", max_size=4)
    workflow = nvt.Workflow(renamed + combo + ["price"]).fit(TRAIN)
    expected = {"id": [5, 6], "value": ["Oslo", "Rome"], "count": [2, 1]}
    assert values(workflow.vocabulary("town")) == values(workflow.vocabulary("city")) == expected
    assert workflow.vocabulary("city_shop").values.tolist() == [[3, ("Oslo", 7), 1]]
    with pytest.raises(ColumnError, match="no column 'price' in the columns that Categorify"):
        workflow.vocabulary("price")


def test_inverse_transform_gives_back_the_values():
    ids = ["city", "shop", "tags"] >> ops.Categorify(single_table=True)
    workflow = nvt.Workflow(ids + (["price"] >> ops.LogOp() >> ops.Normalize()) + ["y"])
    back = workflow.inverse_transform(workflow.fit_transform(TRAIN).assign(score=0.5))
    assert_close(back.pop("price"), TRAIN["price"])
    assert values(back) == values(TRAIN.drop(columns="price").assign(score=0.5))
    assert back.index.tolist() == [5, 6, 7, 8]


def test_reserved_ids_give_null_and_alien_ones_an_error():
    padded = ["tags"] >> ops.Categorify() >> ops.ListSlice(2, pad=True)
    combo = [["city", "shop"]] >> ops.Categorify(encode_type="combo")
    workflow = nvt.Workflow(
        padded + combo + (["shop"] >> ops.HashBucket(5) >> ops.Rename(name="h"))
    ).fit(TRAIN)
    back = workflow.inverse_transform(table(tags=[[4, 0], [1, 2]], city_shop=[3, 2]))
    assert values(back) == {
        "tags": [["b", None], [None, None]],
        "city": ["Oslo", None],
        "shop": [7, None],
    }
    with pytest.raises(ColumnError, match="5 is not among its ids"):
        workflow.inverse_transform(table(tags=[[5]]))
    with pytest.warns(NvtabWarning, match=r"\['h'\] cannot be undone"):
        assert values(workflow.inverse_transform(table(h=[3]))) == {"h": [3]}


def test_remove_inputs_drops_just_what_needs_them(tmp_path):
    node = (["city"] >> ops.TargetEncoding("y")) + (["city", "shop"] >> ops.HashedCross(9)) + ["y"]
    workflow = nvt.Workflow(node + (["city", "shop"] >> ops.Categorify())).fit(TRAIN)
    workflow.remove_inputs(["shop", "y"]).save(tmp_path)
    smaller, expected = nvt.Workflow.load(tmp_path), workflow.transform(TRAIN, out_of_fold=False)
    assert smaller.input_schema.column_names == ["city"] and len(workflow.output_schema) == 5
    pd.testing.assert_frame_equal(
        smaller.transform(TRAIN[["city"]], out_of_fold=False), expected[["TE_city_y", "city"]]
    )
    assert list(smaller.transform_row({"city": "Oslo", "shop": 7})) == ["TE_city_y", "city"]
    refitted = workflow.remove_inputs("shop").fit(TRAIN[["city", "y"]])
    assert refitted.output_schema.column_names == ["TE_city_y", "y", "city"]
    with pytest.raises(ColumnError, match="no column 'shoe'"):
        workflow.remove_inputs("shoe")
    with pytest.raises(GraphError, match="'city' decides which rows"):
        nvt.Workflow(["y"] >> ops.Groupby("city", aggs="sum")).fit(TRAIN).remove_inputs("city")


@pytest.mark.parametrize("partitions", [1, 3])
def test_coverage_gives_the_shares_worked_out_by_hand(partitions, any_client):
    prices = ["price"] >> ops.FillMissing(5) >> ops.LogOp() >> ops.Normalize()
    node = (["city", "tags"] >> ops.Categorify()) + ([["city", "shop"]] >> ops.TargetEncoding("y"))
    workflow = nvt.Workflow(node + prices, any_client).fit(TRAIN)
    new = table(
        city=["Oslo", "Bern", None, None],
        shop=[7, 7, 7, 8],
        tags=[["a", "z"], ["y", "z", None], None, []],
        price=[0.5, 99.0, None, 100.0],
    )
    found = workflow.coverage(nvt.Dataset(new, npartitions=partitions))
    assert found.replace(np.nan, None).T.to_dict("list") == {
        "city": [0.5, 0.25, None],
        "shop": [0, None, None],
        "tags": [0.25, 0.6, None],
        "price": [0.25, None, 0.5],
        "city, shop": [0, 0.5, None],
    }


@pytest.mark.parametrize("order", [1, -1])
def test_coverage_gives_the_largest_share_where_several_ops_know_a_column(order):
    cities = pd.DataFrame({"city": ["Oslo", "Rome", "Bern"], "people": [7, 28, 1]})
    joined = (["city"] >> ops.JoinExternal(cities, on="city"))["people"]
    first, second = [joined, ["city"] >> ops.Categorify()][::order]
    found = nvt.Workflow(first + second).fit(TRAIN).coverage(table(city=["Oslo", "Bern"]))
    assert found.loc["city", "unseen"] == 0.5


@pytest.mark.parametrize("by", [None, "shop"])
def test_coverage_leaves_sampled_negatives_out(by):
    fitted = table(city=["Oslo", "Rome", "Bern"], shop=[1, 2, 3], y=[1, 0, 1])
    rows = ["city", "shop", "y"] >> ops.NegativeSample("city", "y", 4, by=by)
    workflow = nvt.Workflow(rows["city"] >> ops.Categorify()).fit(fitted)
    found = workflow.coverage(table(city=["Lima", "Oslo"], shop=[1, 1], y=[1, 1]))
    assert found.loc["city", "unseen"] == 0.5


class Page(HTMLParser):
    def __init__(self, shown):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(shown._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def test_names_and_values_are_escaped_in_notebooks():
    name = '"><script>x</script>'
    data = nvt.Dataset(table(**{name: ["<img src=x>", "$a$"]}))
    workflow = nvt.Workflow([name] >> ops.Categorify() >> ops.AddTags("<img>"))
    pages = [
        Page(each)
        for each in (workflow, workflow.fit(data), workflow.output_schema, data, data.inspect())
    ]
    assert all(name in page.text and not {"script", "img"} & set(page.tags) for page in pages)
    assert "<img src=x>: 50.0%" in pages[-1].text


def test_a_workflow_shows_its_ops_passes_and_sizes():
    node = (["price"] >> ops.FillMedian() >> ops.Normalize()) + (
        ["city", "shop"] >> ops.Categorify()
    )
    page = Page(nvt.Workflow(node).fit(TRAIN))
    assert page.tags.count("rect") == 6 and page.tags.count("path") == 5
    for words in ("2 passes", "Normalizepricepass 2", "Categorifycity, shoppass 1: 4 keys"):
        assert words in page.text


def test_histograms_match_numpy_on_any_partitions():
    numbers = np.random.default_rng(0).normal(size=20_000)
    few, many = (
        nvt.Dataset(table(x=numbers), npartitions=n).inspect()["x"].histogram for n in (1, 7)
    )
    assert few == many and max(range(16), key=lambda bar: few[bar][1]) in (7, 8, 9)
    exact = nvt.Dataset(table(x=numbers[:999])).inspect()["x"].histogram
    assert_close([share for _, share in exact], np.histogram(numbers[:999], 16)[0] / 999)


def test_a_combos_parts_are_followed_further_back():
    parts = (["city"] >> ops.Categorify()) + (["shop"] >> ops.Categorify())
    workflow = nvt.Workflow(parts[[["city", "shop"]]] >> ops.Categorify(encode_type="combo"))
    back = workflow.inverse_transform(workflow.fit_transform(TRAIN))
    assert values(back) == values(TRAIN[["city", "shop"]])


@pytest.mark.parametrize("order", [["city_shop", "city"], ["city", "city_shop"]])
def test_a_combo_of_rare_values_does_not_blank_a_column_given_beside_it(order):
    combo = [["city", "shop"]] >> ops.Categorify(2, encode_type="combo")
    workflow = nvt.Workflow(combo + (["city"] >> ops.Categorify()))
    back = workflow.inverse_transform(workflow.fit_transform(TRAIN)[order])
    assert values(back) == {"city": ["Oslo", "Rome", "Oslo", None], "shop": [None] * 4}


@pytest.mark.parametrize("wrong", [["3"], pd.to_datetime(["2020"])])
@pytest.mark.parametrize("op", [ops.Normalize(), ops.Categorify()])
def test_inverse_transform_refuses_what_the_workflow_cannot_have_given(op, wrong):
    workflow = nvt.Workflow(["price"] >> op).fit(TRAIN)
    with pytest.raises(ColumnError, match="'price'"):
        workflow.inverse_transform(pd.DataFrame({"price": wrong}))


def test_removed_inputs_leave_the_stats_and_a_fit_that_needs_one_says_so():
    scaled = nvt.Workflow(["price", "y"] >> ops.Normalize()).fit(TRAIN)
    assert scaled.remove_inputs("price").stats["means"] == {"y": 0.5}
    encoded = nvt.Workflow(["city"] >> ops.TargetEncoding("y")).fit(TRAIN).remove_inputs("y")
    with pytest.raises(ColumnError, match="'y' was removed, but other outputs are fitted from it"):
        encoded.fit(TRAIN[["city"]])


def test_long_names_are_left_whole_for_css_to_shorten():
    drawing = nvt.Workflow(["都" * 20] >> ops.Categorify())._repr_html_()
    assert re.search(f'<div style="[^"]*text-overflow:ellipsis[^"]*">{"都" * 20}</div>', drawing)
