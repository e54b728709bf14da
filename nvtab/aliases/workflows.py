"""NVTabular's names on Workflow."""

import copy
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab import dtypes
from nvtab.aliases.fits import tied_to
from nvtab.aliases.members import method_of, property_of
from nvtab.errors import ArgumentError, NotFittedError
from nvtab.graph import Node
from nvtab.graph.nodes import Apply, walk
from nvtab.ops.subgraph import SubgraphName
from nvtab.schema import ColumnSchema, Schema
from nvtab.workflow import Workflow


def _last_node(workflow: Workflow) -> Node:
    if isinstance(workflow._definition, Node):
        return workflow._definition
    return (workflow._fit or workflow._before_any_data()).graph


@property_of(Workflow)
def output_node(self: Workflow) -> Node:
    """The graph's outputs, whose `output_schema` and `output_columns` follow this workflow."""
    return tied_to(self, _last_node(self))


@property_of(Workflow)
def graph(self: Workflow) -> Workflow:
    """The workflow itself, which has the graph's node, schemas and drawing."""
    return self


@property_of(Workflow)
def input_dtypes(self: Workflow) -> dict[str, Any]:
    return _numpy_types(self.input_schema)


@property_of(Workflow)
def output_dtypes(self: Workflow) -> dict[str, Any]:
    """NumPy's type for each output, or for the values in its lists. Text is `object`.

    It is None where only a fit can tell.
    """
    return _numpy_types(self.output_schema)


def _numpy_types(schema: Schema | None) -> dict[str, Any]:
    if schema is None:
        raise NotFittedError("The types follow from the data, so call fit or fit_schema first.")
    return {column.name: numpy_type(column) for column in schema}


def numpy_type(column: ColumnSchema) -> Any:
    if pa.types.is_null(column.dtype):
        return None
    is_plain = dtypes.storage(column.dtype) is not None and not column._extension
    dtype: Any = column.dtype.to_pandas_dtype() if is_plain else object
    return dtype if hasattr(dtype, "tz") else np.dtype(dtype)  # only pandas has a type for zones


@method_of(Workflow)
def get_subworkflow(self: Workflow, subgraph_name: str) -> Workflow:
    """Return a workflow of the part that `ops.Subgraph` has named, with its share of the fit."""
    marks = (node for node in walk(_last_node(self)) if isinstance(node, Apply))
    named = [node for node in marks if isinstance(node.op, SubgraphName)]
    found = [node for node in named if node.op.name == subgraph_name]
    if len(found) != 1:
        raise ArgumentError(
            f"{len(found) or 'No'} subgraphs are named {subgraph_name!r}. The names are "
            f"{[node.op.name for node in named]}."
        )
    part = copy.copy(self)
    part.client, part._definition = self.client, found[0]
    if self._fit is not None:
        part._fit = self._fit.part(found[0])
        if unfitted := [step for step in part._fit.plan().used.steps if step.needs_fit]:
            raise NotFittedError(
                f"{unfitted[0].label} was not fitted, as no output of the workflow needs it. Add "
                "its column to the outputs, or leave it out of the subgraph."
            )
    return part


@method_of(Workflow)
def create_final_cols(self: Workflow) -> None:
    """Do nothing: the outputs follow from the ops."""
