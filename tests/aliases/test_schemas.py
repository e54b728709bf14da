"""NVTabular's tags, and its names on schemas."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import nvtab as nvt
from nvtab import ColumnSchema, ColumnSelector, Schema, Tags, ops
from nvtab.errors import ArgumentError, ColumnError
from tests.helpers import FIXTURES

DATA = pd.DataFrame({"user": [5, 5, 6], "age": [1, 2, 3], "item": ["a", "b", "c"]})


def test_every_tag_equals_its_name_in_lower_case():
    names = "BINARY REGRESSION CLASSIFICATION MULTI_CLASS BINARY_CLASSIFICATION SEQUENCE CONTEXT"
    for name in f"{names} MULTI_CLASS_CLASSIFICATION TEXT TOKENIZED TEXT_TOKENIZED".split():
        assert ColumnSchema("a", tags=Tags[name]).tags == {name.lower()}


@pytest.mark.parametrize("kind", ["USER", "ITEM", "SESSION"])
def test_a_paired_tag_sets_and_selects_both_its_parts(kind, tmp_path):
    pair, part = Tags[f"{kind}_ID"], Tags[kind]
    tagged = (
        (["user"] >> ops.AddMetadata([pair]))
        + (["age"] >> ops.AddTags(part))
        + (["item"] >> ops.AddTags(Tags.ID))
    )
    schema = nvt.Workflow(tagged).fit(DATA).output_schema
    assert schema["user"].tags == ColumnSchema("a").with_tags(pair).tags == {part, Tags.ID}
    assert [pair in column.tags for column in schema] == [True, False, False]
    assert schema.select_by_tag(pair).column_names == ["user"]
    assert schema.remove_by_tag(pair).column_names == ["age", "item"]
    nvt.Workflow(tagged[ColumnSelector(tags=pair)]).fit(DATA).save(tmp_path)
    assert list(nvt.Workflow.load(tmp_path).transform(DATA)) == ["user"]


def test_the_text_user_id_stays_one_tag_which_the_pair_selects():
    schema = Schema([ColumnSchema("a", tags="user_id"), ColumnSchema("b", tags="user")])
    assert schema.select_by_tag("user").column_names == ["b"]
    assert schema.select_by_tag(Tags.USER_ID).column_names == ["a"]


def test_tags_may_come_second_and_a_type_still_may():
    column = ColumnSchema("a", [Tags.ITEM, "mine"], {"unit": "m"}, np.int32)
    assert column == ColumnSchema("a", "int32", ["item", "mine"], {"unit": "m"})
    assert ColumnSchema("a", Tags.TEXT, dtype="str") == ColumnSchema("a", "str", "text")
    assert ColumnSchema("a", tags=None, properties=None, dtype=None) == ColumnSchema("a")


def test_a_column_gets_another_name_type_or_properties():
    column = ColumnSchema("a", "int8", "mine").with_name("b").with_properties({"k": 1})
    assert column.with_dtype(np.float32) == ColumnSchema("b", "float32", "mine", {"k": 1})
    lists = column.with_dtype("int64", is_list=True)
    assert (lists.arrow_type, lists.is_ragged) == (pa.list_(pa.int64()), True)
    assert not column.with_dtype("int64", is_list=True, is_ragged=False).is_ragged
    assert lists.with_dtype("int8", is_list=False) == column


def test_a_schema_is_narrowed_by_names():
    schema = Schema(["a", "b", "c"])
    assert schema.first.name == "a"
    assert schema.without(["b", "absent"]) == schema.excluding_by_name("b") == Schema(["a", "c"])
    assert schema.remove_col("a") == schema - Schema(["a"]) == Schema(["b", "c"])
    assert schema.column_names == ["a", "b", "c"]
    with pytest.raises(ColumnError, match="no first"):
        Schema().first  # noqa: B018


def test_a_sum_of_schemas_joins_what_both_say_of_a_column():
    left = Schema([ColumnSchema("a", "int8", "x", {"k": 1}), ColumnSchema("b", "int8")])
    right = Schema([ColumnSchema("c"), ColumnSchema("a", tags="y"), ColumnSchema("b", "str")])
    both = [ColumnSchema("a", "int8", ["x", "y"], {"k": 1}), ColumnSchema("b", "str"), "c"]
    assert left + right == Schema(both)
    assert left + None == left - None == left


def test_column_schemas_can_be_read_and_given_back_but_not_changed():
    schema = Schema([ColumnSchema("a", "int8", "x")])
    assert schema.column_schemas == {"a": schema["a"]}
    assert Schema(schema.column_schemas) == schema
    with pytest.raises(ArgumentError, match=r"never changes.*\+"):
        schema.column_schemas["b"] = ColumnSchema("b")


def test_ids_have_a_named_domain_and_embedding_sizes(tmp_path):
    node = (["item"] >> ops.Categorify() >> ops.Rename(name="film")) + "age"
    made = nvt.Workflow(node).fit_transform(nvt.Dataset(DATA))
    for schema in (made.schema, made.to_parquet(tmp_path).schema):
        for film in (schema["film"], pickle.loads(pickle.dumps(schema["film"]))):
            assert (film.int_domain.min, film.int_domain.max, film.int_domain.name) == (
                0,
                5,
                "item",
            )
            assert film.properties["domain"]["name"] == "item"
            assert film.properties.get("embedding_sizes") == {"cardinality": 6, "dimension": 16}
            assert film.properties["domain"] == {"min": 0, "max": 5}  # as programs have compared it
        assert schema["age"].int_domain is None
        assert "embedding_sizes" not in schema["age"].properties


def test_sizes_lapse_with_the_ids():
    node = ["item"] >> ops.Categorify() >> ops.Normalize()
    column = nvt.Workflow(node).fit(DATA).output_schema["item"]
    assert column.int_domain is None
    assert "embedding_sizes" not in column.properties


def test_a_dataset_of_format_1_has_embedding_sizes_too():
    ids = [c for c in nvt.Dataset(FIXTURES / "dataset_v1").schema if "cardinality" in c.properties]
    assert ids
    for column in ids:
        assert column.properties["embedding_sizes"]["cardinality"] == column.int_domain.max + 1
