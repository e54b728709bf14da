"""A name for part of a graph."""

from dataclasses import dataclass
from typing import Any

from nvtab.errors import ArgumentError
from nvtab.graph import Node, SchemaOp, Step
from nvtab.graph.nodes import as_node
from nvtab.schema import ColumnSchema


def Subgraph(name: str, output_node: Any) -> Node:
    """Return the node's columns, under a name by which `Workflow.get_subworkflow` finds them.

    >>> items = Subgraph("items", ["item"] >> ops.Categorify())
    >>> workflow = nvt.Workflow(items + "user").fit(pd.DataFrame({"user": [7], "item": [9]}))
    >>> workflow.get_subworkflow("items").transform_row({"item": 9})
    {'item': 3}
    """
    return as_node(output_node) >> SubgraphName(name)


@dataclass(frozen=True)
class SubgraphName(SchemaOp):
    """Marks its node, and changes nothing."""

    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise ArgumentError(f"Subgraph takes a name and then a node, but got {self.name!r}.")

    @property
    def title(self) -> str:
        return f"Subgraph {self.name!r}"

    def output_column(self, step: Step) -> ColumnSchema:
        return step.column
