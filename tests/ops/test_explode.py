"""Explode, against Polars and values worked out on paper."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nvtab as nvt
from nvtab import ops
from nvtab.errors import ColumnError
from tests.helpers import run, table, values


def test_explode_equals_polars(any_client, tmp_path):
    rng = np.random.default_rng(0)
    lengths = [0] * 30 + rng.integers(0, 4, 170).tolist()
    data = table(
        item=[rng.choice(["a", "b", None], n).tolist() for n in lengths],
        user=rng.choice(["x", "y", None], 200).tolist(),
        path=[[[k] * k for k in range(n)] or None for n in lengths],
        row=range(200),
    )
    pq.write_table(data, tmp_path / "in.parquet", row_group_size=25)
    workflow = nvt.Workflow(data.column_names >> ops.Explode(), any_client)
    made = workflow.fit_transform(nvt.Dataset(tmp_path / "in.parquet", npartitions=8))
    filled = pl.from_arrow(data).filter(pl.col("item").list.len() > 0)
    expected = filled.explode("item", "path", empty_as_null=False)
    assert values(made) == expected.to_dict(as_series=False)
    assert made.schema["path"].arrow_type == pa.list_(pa.int64())


def test_ids_keep_their_table_and_can_be_turned_back():
    ids = ["item"] >> ops.Categorify() >> ops.TagAsItemID() >> ops.ListSlice(2)
    workflow = nvt.Workflow(ids >> ops.Explode())
    made = workflow.fit_transform(table(item=[["b", "a", "c"], ["b"]]))
    column = workflow.output_schema["item"]
    assert column.tags == {"categorical", "item", "id"}
    assert column.properties["cardinality"] == 6 and "value_count" not in column.properties
    assert values(workflow.inverse_transform(made)) == {"item": ["b", "a", "b"]}


def test_statistics_count_the_new_rows():
    node = ["x", "items"] >> ops.Explode()
    made = run(node["x"] >> ops.FillMedian(), table(x=[1, 9, None], items=[[1, 2], [3], [4]]), 2)
    assert values(made) == {"x": [1, 1, 9, 1]}


def test_index_is_kept_only_if_each_row_gave_one():
    workflow = nvt.Workflow(["x"] >> ops.Explode())
    for cells, index in [([[1], [2]], [7, 8]), ([[], [1, 2]], [0, 1])]:
        assert list(workflow.fit_transform(pd.DataFrame({"x": cells}, [7, 8])).index) == index


def test_list_api_explodes_the_named_lists_and_serves_without_labels():
    data = table(y=[[1, 0], [1]], item=[[7, 8], [9]], tags=[["a"], []])
    workflow = nvt.Workflow(cat_names=["item", "tags"], label_name=["y"])
    workflow.add_feature(ops.Explode(columns=["y", "item"]))
    made = values(workflow.fit_transform(data))
    assert made == {"y": [1, 0, 1], "item": [7, 8, 9], "tags": [["a"], ["a"], []]}
    assert workflow.transform_row({"item": [5], "tags": ["b"]}) == {"item": 5, "tags": ["b"]}
    assert workflow.transform_row({"item": None, "tags": ["b"]}) is None


def test_unequal_lists_and_the_lack_of_any_are_errors():
    data = table(a=[[1], [2, 3]], b=[[1, 2], [3]], n=[1, 2])
    with pytest.raises(ColumnError, match="'a' has 1 values and 'b' has 2"):
        run(["a", "b"] >> ops.Explode(), data)
    with pytest.raises(ColumnError, match=r"none of \['n'\] holds any"):
        run(["n"] >> ops.Explode(), data)
    workflow = nvt.Workflow(cat_names=["a"])
    workflow.add_feature(ops.Explode(columns=["a", "n"]))
    with pytest.raises(ColumnError, match="'n' has one value a row"):
        workflow.fit(data)
