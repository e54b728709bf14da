"""Ops, the graph that they form, and the schedule and programs that are worked out from it."""

from nvtab.graph.nodes import Node
from nvtab.graph.op import ColumnOp, Op, SchemaOp
from nvtab.graph.selector import ColumnSelector
from nvtab.graph.step import Step

__all__ = ["ColumnOp", "ColumnSelector", "Node", "Op", "SchemaOp", "Step"]
