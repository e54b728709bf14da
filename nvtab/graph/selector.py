"""The selection that users write, which can start a graph."""

from typing import Any

from nvtab.graph.nodes import Node, Select
from nvtab.graph.selection import Selection


class ColumnSelector(Selection):
    """The columns with the given names, followed by those with any of the tags.

    >>> ColumnSelector(["age", ["city", "country"]]).names
    ['age', 'city', 'country']
    """

    def __rshift__(self, op: Any) -> Node:
        return Select(self) >> op

    def __add__(self, other: Any) -> Node:
        return Select(self) + other

    def __radd__(self, other: Any) -> Node:
        return other + Select(self)

    def __sub__(self, names: Any) -> Node:
        return Select(self) - names
