import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import nvtab as nvt
from nvtab import ColumnSchema, Schema, Tags
from nvtab.errors import ArgumentError, ColumnError
from nvtab.schema import schema_from_json, schema_to_json

SCHEMA = Schema(
    [
        ColumnSchema("user", "int64", [Tags.USER, Tags.ID]),
        ColumnSchema("price", "float32", ["continuous", "money"]),
        ColumnSchema("genres", pa.list_(pa.string()), Tags.CATEGORICAL),
    ]
)


def test_columns_are_selected_by_any_of_the_tags_or_in_the_order_named():
    assert SCHEMA.select_by_tag(["money", Tags.ID]).column_names == ["user", "price"]
    assert SCHEMA.select_by_tag(Tags.CONTINUOUS).column_names == ["price"]
    assert SCHEMA.excluding_by_tag(["list", "user"]).column_names == ["price"]
    assert SCHEMA.select_by_name(["genres", "user"]).column_names == ["genres", "user"]
    assert Schema("user").column_names == ["user"]


def test_misspelt_and_repeated_names_are_reported():
    with pytest.raises(ColumnError, match="'prise'.*Did you mean 'price'"):
        SCHEMA["prise"]
    with pytest.raises(ColumnError, match="Two columns are named 'a'"):
        Schema(["a", "a"])


@pytest.mark.parametrize("spelling", ["int32", "Int32", np.int32, pd.Int32Dtype(), pa.int32()])
def test_a_type_may_be_spelt_in_any_library(spelling):
    assert ColumnSchema("a", spelling).dtype == pa.int32()


def test_unknown_type_is_refused():
    with pytest.raises(ArgumentError, match="'integer-ish' is not a type"):
        ColumnSchema("a", "integer-ish")


def test_arrow_type_says_whether_lists_have_a_fixed_length():
    ragged, fixed = SCHEMA["genres"], ColumnSchema("v", pa.list_(pa.float32(), 3))
    assert (ragged.is_list, ragged.is_ragged, ragged.dtype) == (True, True, pa.string())
    assert (fixed.is_list, fixed.is_ragged, fixed.list_length) == (True, False, 3)
    assert not SCHEMA["user"].is_list


def test_a_column_is_categorical_or_continuous_by_its_latest_tag():
    assert SCHEMA["price"].with_tags(Tags.CATEGORICAL).tags == {"categorical", "money"}


@pytest.mark.parametrize(
    "dtype",
    [
        pa.uint64(),
        pa.timestamp("ns", "Asia/Tokyo"),
        pa.decimal128(9, 2),
        pa.list_(pa.list_(pa.int8())),
        pa.list_(pa.float32(), 2),
        pa.struct({"a": pa.int8()}),
    ],
)
def test_schema_survives_json(dtype):
    schema = Schema([ColumnSchema("a", dtype, "mine", {"unit": "EUR"}, nullable=False)])
    assert schema_from_json(json.loads(json.dumps(schema_to_json(schema)))) == schema


def test_written_dataset_keeps_tags_and_cardinalities(tmp_path):
    workflow = nvt.Workflow(["a"] >> nvt.ops.Categorify() >> nvt.ops.TagAsItemID())
    workflow.fit_transform(nvt.Dataset(pd.DataFrame({"a": list("xyx")}))).to_parquet(tmp_path / "o")
    column = nvt.Dataset(tmp_path / "o").schema["a"]
    assert column.tags == {"categorical", "item", "id"}
    assert column.properties["cardinality"] == 5
