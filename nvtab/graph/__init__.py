"""Ops, the graph that they form, and how it is planned and run on one partition."""

from nvtab.graph.nodes import Node
from nvtab.graph.op import ColumnOp, Op, SchemaOp
from nvtab.graph.selector import ColumnSelector
from nvtab.graph.step import Step

__all__ = ["ColumnOp", "ColumnSelector", "Node", "Op", "SchemaOp", "Step"]
