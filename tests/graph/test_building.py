import pandas as pd
import pytest

import nvtab as nvt
from nvtab import ColumnSelector, Tags, ops
from nvtab.errors import ArgumentError, ColumnError, GraphError, NvtabWarning
from tests.helpers import documented_cross, values

DATA = pd.DataFrame({"a": [1, 2, 3], "b": [10, 20, 30], "c": list("xyx")})


def made(node):
    return values(nvt.Workflow(node).fit_transform(DATA))


@pytest.mark.parametrize("left", ["a", ["a"], ColumnSelector("a"), [ColumnSelector(["a"])]])
def test_a_node_gives_only_what_its_op_makes(left):
    assert made(left >> ops.Clip(2)) == {"a": [2, 2, 3]}


def test_class_or_function_may_follow_a_node_or_selector():
    assert made(ColumnSelector("c") >> ops.Categorify >> (lambda c: c * 2)) == {"c": [6, 8, 6]}
    with pytest.raises(ArgumentError, match="Expected an op"):
        ColumnSelector("c") >> 3


def test_sums_keep_their_order_and_count_one_column_once():
    clipped = ["a"] >> ops.Clip(2)
    assert list(made(["c"] + clipped + "b" + clipped + ["c"])) == ["c", "a", "b"]
    assert list(made(sum([clipped, ["b"] >> ops.Clip(0)]))) == ["a", "b"]


def test_narrowing_leaves_the_node_as_it_was():
    node = ["a", "b"] >> ops.Clip(2)
    assert made(node - "b") == made(node - node["b"]) == made(node["a"]) == {"a": [2, 2, 3]}
    assert list(made(node["b", "a"])) == list(made(node[["b", "a"]])) == ["b", "a"]
    assert list(made(node)) == ["a", "b"]
    with pytest.raises(AttributeError):
        node.op = ops.LogOp()


@pytest.mark.parametrize("narrow", [lambda node: node["b"], lambda node: node - ["b"]])
def test_narrowing_by_a_name_that_the_node_lacks_is_an_error(narrow):
    with pytest.raises(ColumnError, match="no column 'b' in the node's output"):
        made(narrow(["a"] >> ops.Clip(2)))


def test_of_two_columns_with_one_name_the_left_is_kept_with_a_warning():
    clipped = ["a"] >> ops.Clip(2)
    with pytest.warns(NvtabWarning, match="different columns named 'a'.*left.*Rename"):
        assert made(clipped + "a") == {"a": [2, 2, 3]}
    with pytest.warns(NvtabWarning, match="different columns named 'a'"):
        assert made("a" + clipped)["a"] == [1, 2, 3]
    assert made((clipped >> ops.Rename(name="z")) + "a") == {"z": [2, 2, 3], "a": [1, 2, 3]}


def test_tags_select_from_a_node_and_from_a_dataset():
    node = (["a"] >> ops.TagAsUserID()) + (["b"] >> ops.AddTags("money")) + "c"
    assert list(made(node[ColumnSelector("c", tags=Tags.USER)])) == ["c", "a"]
    assert list(made(node - ColumnSelector(tags="money"))) == ["a", "c"]
    tagged = nvt.Workflow(node).fit_transform(nvt.Dataset(DATA))
    by_tag = nvt.Workflow(ColumnSelector(tags="money") >> ops.Clip(15))
    assert values(by_tag.fit_transform(tagged)) == {"b": [15, 20, 30]}


def test_tags_given_to_one_column_on_two_branches_add_up():
    node = (["a"] >> ops.AddTags("one")) + (["a"] >> ops.AddTags("two"))
    assert nvt.Workflow(node).fit(DATA).output_schema["a"].tags == {"one", "two"}


def test_a_set_of_names_is_taken_in_sorted_order():
    crossed = [documented_cross(*row) % 99 for row in DATA.itertuples(index=False)]
    assert made({"c", "b", "a"} >> ops.HashedCross(99)) == {"a_X_b_X_c": crossed}
    assert ColumnSelector([set("fedcba")]).names == list("abcdef")


def test_dependency_is_the_input_when_named_and_the_result_when_a_node():
    clipped = ["a", "b"] >> ops.Clip(max_value=2)

    def plus_b(column, frame):
        return column + frame["b"]

    assert made(clipped["a"] >> ops.LambdaOp(plus_b, "b")) == {"a": [11, 22, 32]}
    assert made(clipped["a"] >> ops.LambdaOp(plus_b, clipped["b"])) == {"a": [3, 4, 4]}


def test_branches_after_one_filter_share_its_rows():
    rows = ["a", "b"] >> ops.Filter(lambda frame: frame["a"] > 1)
    assert made((rows["a"] >> ops.NormalizeMinMax()) + rows["b"]) == {"a": [0, 1], "b": [20, 30]}
    with pytest.raises(GraphError, match="different rows"):
        nvt.Workflow(rows["a"] + (["b"] >> ops.Dropna()))


@pytest.mark.parametrize("option", [{"columns": ["a"]}, {"replace": False}])
def test_list_api_options_are_refused(option):
    with pytest.raises(GraphError, match="belongs to the list API"):
        ["a"] >> ops.LogOp(**option)


def test_one_op_used_twice_is_fitted_twice():
    op = ops.NormalizeMinMax()
    node = (["b"] >> op) + (["b"] >> ops.Clip(20) >> op >> ops.Rename(name="z"))
    assert made(node) == {"b": [0, 0.5, 1], "z": [0, 0, 1]}


def test_a_long_chain_does_not_overflow_the_stack(tmp_path):
    node = ["a"] >> ops.Clip(2)
    for _ in range(1200):
        node >>= ops.AddTags("again")
    nvt.Workflow(node).fit(DATA).save(tmp_path)
    assert values(nvt.Workflow.load(tmp_path).transform(DATA)) == {"a": [2, 2, 3]}


def test_brackets_round_a_node_make_a_group():
    data, combo = (
        pd.DataFrame({"u": [1, 1, 2], "m": [5, 6, 6]}),
        ops.Categorify(encode_type="combo"),
    )
    u, m = (nvt.ColumnSelector(name) >> ops.Clip(0) for name in "um")
    expected = nvt.Workflow([["u", "m"]] >> combo).fit_transform(data)
    for left in ([u + m], [[u, m]], [[u, "m"]]):
        assert nvt.Workflow(left >> combo).fit_transform(data).equals(expected)
    assert list(expected) == ["u_m"]
    assert list(nvt.Workflow([u, m] >> combo).fit_transform(data)) == ["u", "m"]


def test_a_chain_of_ops_is_told_to_start_with_columns():
    with pytest.raises(ArgumentError, match="starts with its columns"):
        ops.FillMedian() >> ops.RobustScale()
