"""NVTabular's names on nodes and workflows."""

import gc

import numpy as np
import pandas as pd
import pytest

import nvtab as nvt
from nvtab import ColumnSchema, ColumnSelector, Schema, Tags, ops
from nvtab.errors import ArgumentError, ColumnError, GraphError, NotFittedError, NvtabWarning
from tests.helpers import values

DATA = pd.DataFrame({"city": ["Oslo", "Rome", "Oslo"], "age": [20, 30, 40], "y": [1, 0, 1]})


def test_a_node_tells_its_columns_before_any_fit():
    renamed = ["city", "age"] >> ops.Rename(postfix="_x") >> ops.AddTags("mine")
    crossed = nvt.ColumnGroup([["city", "age"]]) >> ops.HashedCross(9)
    assert renamed.output_columns == renamed.input_columns == ColumnSelector(["city_x", "age_x"])
    assert renamed.output_schema["age_x"].tags == {"mine"}
    assert crossed.input_columns.grouped_names == [("city", "age")]
    assert (renamed + crossed - "age_x").columns == ["city_x", "city_X_age"]
    assert nvt.ColumnGroup(["a", ["b", "c"]]).columns == ["a", ("b", "c")]


def test_a_workflow_node_is_made_of_a_selector():
    node = nvt.WorkflowNode(ColumnSelector(["age"])) >> ops.Clip(25)
    assert isinstance(node, nvt.WorkflowNode)
    assert not isinstance(["age"], nvt.WorkflowNode)
    assert values(nvt.Workflow(node).transform(DATA)) == {"age": [25, 30, 40]}


def test_columns_that_only_data_can_tell_are_refused_but_drawn():
    node = ColumnSelector(tags="<mine>") >> ops.Normalize()
    with pytest.raises(NotFittedError, match="fit or fit_schema"):
        node.output_columns  # noqa: B018
    assert node.graph._repr_html_() == node._repr_html_()
    assert "Normalize" in repr(node.graph)
    assert "tagged &lt;mine&gt;" in node._repr_html_()


def test_a_drawing_has_a_box_for_each_op():
    cats = ["city"] >> ops.Categorify()
    drawing = ((cats >> ops.TargetEncoding(["y"] >> ops.Cast("int8"))) + cats).graph._repr_html_()
    assert drawing.count("<rect") == 6
    assert drawing.count("<path") == 6
    assert "TE_city_y, city" in drawing


def test_a_node_follows_the_fit_of_its_workflow():
    cats = ["city"] >> ops.Categorify()
    workflow = nvt.Workflow((["age"] >> ops.Normalize()) + cats)
    output = workflow.output_node
    for unfitted in (cats, output, workflow):
        with pytest.raises(NotFittedError):
            ops.get_embedding_sizes(unfitted)
    workflow.fit(DATA)
    assert output.output_schema == workflow.output_schema == workflow.graph.output_schema
    assert output.output_columns.names == ["age", "city"]
    assert ops.get_embedding_sizes(cats) == ops.get_embedding_sizes(output) == {"city": (5, 16)}


def test_a_node_with_two_fits_does_not_choose_between_them():
    cats = ["city"] >> ops.Categorify()
    large, small = nvt.Workflow(cats).fit(DATA), nvt.Workflow(cats).fit(DATA[:1])
    with pytest.raises(GraphError, match=r"several workflows.*workflow\.output_node"):
        ops.get_embedding_sizes(cats)
    assert cats.columns == ["city"]
    assert ops.get_embedding_sizes(small.output_node) == {"city": (4, 16)}
    del small
    gc.collect()
    assert ops.get_embedding_sizes(cats) == ops.get_embedding_sizes(large)


def test_the_output_node_can_start_another_graph_in_both_apis():
    listed = nvt.Workflow(cat_names=["city"], cont_names=["age"], label_name=["y"])
    listed.add_cat_preprocess(ops.Categorify())
    listed.create_final_cols()
    assert listed.fit(DATA).output_node.columns == ["city", "age", "y"]
    for workflow in (listed, nvt.Workflow(["city"] >> ops.Categorify()).fit(DATA)):
        longer = nvt.Workflow(workflow.output_node["city"] >> ops.Clip(4))
        assert values(longer.fit_transform(DATA)) == {"city": [4, 4, 4]}


def test_fit_schema_resolves_the_schemas_with_no_data():
    schema = Schema([ColumnSchema("city", "str", "place"), ColumnSchema("age", "int64"), "y"])
    node = (ColumnSelector(tags="place") >> ops.Categorify()) + (["age"] >> ops.Normalize())
    workflow = nvt.Workflow(node)
    assert workflow.fit_schema(schema) is workflow
    assert workflow.input_dtypes == {"city": object, "age": np.int64}
    assert workflow.output_dtypes == {"city": np.int64, "age": np.float32}
    assert node.output_columns.names == ["city", "age"]
    for needs_data in (lambda: workflow.transform(DATA), lambda: nvt.get_embedding_sizes(workflow)):
        with pytest.raises(NotFittedError):
            needs_data()
    assert values(workflow.fit_transform(DATA))["city"] == [3, 4, 3]  # the frame has no tags
    assert workflow.fit_schema(schema).output_schema["city"].int_domain.max == 4


def test_fit_schema_names_what_is_wrong():
    workflow = nvt.Workflow(["city"] >> ops.Normalize())
    with pytest.raises(ColumnError, match="no column 'city'"):
        workflow.fit_schema(Schema(["age"]))
    with pytest.raises(ColumnError, match="needs numbers"):
        workflow.fit_schema(nvt.Dataset(DATA).schema)
    with pytest.raises(ArgumentError, match=r"dataset\.schema"):
        workflow.fit_schema(DATA)
    with pytest.raises(NotFittedError, match="fit or fit_schema"):
        workflow.output_dtypes  # noqa: B018


def test_output_dtypes_can_be_given_to_to_parquet(tmp_path):
    data = DATA.assign(at=pd.Timestamp("2020-01-01", tz="UTC"), tags=[[1], [], [2]], ok=True)
    workflow = nvt.Workflow(ColumnSelector(list(data))).fit(data)
    written = nvt.Dataset(data).to_parquet(tmp_path, dtypes=workflow.output_dtypes)
    assert values(written) == values(data)


def subgraphs():
    ids = ops.Subgraph("ids", ["city"] >> ops.Categorify())
    inner = ops.Subgraph("places", ids + (["city"] >> ops.TargetEncoding("y", p_smooth=0)))
    return ops.Subgraph("ages", ["age"] >> ops.Normalize()) + inner


def test_a_subworkflow_has_its_share_of_the_fit_also_once_saved(tmp_path):
    workflow = nvt.Workflow(subgraphs()).fit(DATA)
    workflow.save(tmp_path / "whole")
    for whole in (workflow, nvt.Workflow.load(tmp_path / "whole")):
        whole.get_subworkflow("places").save(tmp_path / "part")
        places = nvt.Workflow.load(tmp_path / "part")
        assert places.transform_row({"city": "Rome"}) == {"city": 4, "TE_city_y": 0}
        assert values(whole.get_subworkflow("ids").transform(DATA[["city"]])) == {"city": [3, 4, 3]}
        assert values(whole.get_subworkflow("ages").transform(DATA[:1])) == {"age": [-1]}
        assert values(places.transform(DATA)) == values(whole.transform(DATA).drop(columns="age"))


def test_subgraphs_that_cannot_be_had_are_refused():
    with pytest.raises(ArgumentError, match=r"No subgraphs are named 'id'.*'ids'"):
        nvt.Workflow(subgraphs()).get_subworkflow("id")
    part = ops.Subgraph("both", ["city", "age"] >> ops.Categorify())
    with pytest.raises(NotFittedError, match="Categorify on 'age' was not fitted"):
        nvt.Workflow(part["city"]).fit(DATA).get_subworkflow("both")
    for left in (["age"], ["age"] >> ops.Clip(0)):
        with pytest.raises(ArgumentError, match=r"Subgraph\(name, columns >> op\)"):
            left >> part


def test_a_hidden_column_is_warned_of_in_the_fit_and_not_when_serving():
    workflow = nvt.Workflow((["city"] >> ops.Categorify()) + ["city", "age"])
    with pytest.warns(NvtabWarning, match="named 'city'") as caught:
        workflow.fit(DATA)
    assert len(caught) == 1
    assert workflow.transform_row({"city": "Rome", "age": 1}) == {"city": 4, "age": 1}
    assert values(workflow.transform(nvt.Dataset(DATA)))["city"] == [3, 4, 3]
    assert workflow.output_schema["city"].tags == {Tags.CATEGORICAL}


def test_what_fit_schema_declared_is_saved(tmp_path):
    node = ColumnSelector(tags="mine") >> ops.LambdaOp(abs)
    nvt.Workflow(node).fit_schema(Schema([ColumnSchema("age", tags="mine")])).save(tmp_path)
    loaded = nvt.Workflow.load(tmp_path, functions={"abs": abs})
    assert loaded.output_dtypes == {"age": None}
    assert values(loaded.fit_transform(DATA)) == {"age": [20, 30, 40]}


def test_declared_embedding_sizes_hold():
    def sized(node, **sizes):
        return node >> ops.AddProperties({"embedding_sizes": sizes})

    node = sized(["y"], cardinality=2, dimension=3) + sized(
        ["city"] >> ops.Categorify(), dimension=4
    )
    assert nvt.get_embedding_sizes(nvt.Workflow(node).fit(DATA)) == {"city": (5, 4), "y": (2, 3)}
