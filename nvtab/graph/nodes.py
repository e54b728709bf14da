"""The operator graph as users write it. Nodes are immutable and know nothing of any data."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from nvtab.errors import ArgumentError, GraphError
from nvtab.graph.blame import users_line
from nvtab.graph.selection import Selection, as_selection


@dataclass(frozen=True, eq=False)
class Node:
    """Some columns and the ops that make them: `>>` applies, `+` unites, `-` and `[]` narrow."""

    # Wraps a bare function as an op. The ops package, which lies above this one, supplies it.
    function_op: ClassVar[Callable[[Any], Any]]

    __iter__: ClassVar[None] = None

    @property
    def upstream(self) -> Sequence[Node]:
        return ()

    def __rshift__(self, right: Any) -> Node:
        op = as_op(right)
        if op.replace is not None:
            raise GraphError(
                f"{op.title}: replace= belongs to the list API. In a graph, keep the input by "
                "adding it with +, and tell the two apart with Rename."
            )
        if op.columns is not None:
            raise GraphError(
                f"{op.title}: columns= belongs to the list API. In a graph, the columns stand to "
                "the left of >>."
            )
        return Apply(self, op, defined_at=users_line(where_it_ends=True))

    def __add__(self, other: Any) -> Node:
        return Union((*_united(self), *_united(as_node(other))))

    def __radd__(self, other: Any) -> Node:
        starts_a_sum = isinstance(other, int) and other == 0
        return self if starts_a_sum else as_node(other) + self

    def __sub__(self, other: Any) -> Node:
        return Drop(self, other if isinstance(other, Node) else as_selection(other))

    def __rsub__(self, other: Any) -> Node:
        return as_node(other) - self

    def __getitem__(self, names: Any) -> Node:
        # node["a", "b"] means two columns, though a tuple within a list is a group.
        return Pick(self, as_selection(list(names) if isinstance(names, tuple) else names))


@dataclass(frozen=True, eq=False)
class Select(Node):
    """Columns of the input; all of them if there is no selector."""

    selector: Selection | None


@dataclass(frozen=True, eq=False)
class Apply(Node):
    """An op on a node. Names that the op depends on are looked for in `table`, if there is one."""

    parent: Node
    op: Any
    table: Node | None = None
    defined_at: str = field(default="", repr=False, metadata={"saved": False})

    @property
    def upstream(self) -> Sequence[Node]:
        others = [self.table, *self.op.dependencies]
        return [self.parent, *(each for each in others if isinstance(each, Node))]


@dataclass(frozen=True, eq=False)
class Union(Node):
    parents: tuple[Node, ...]

    @property
    def upstream(self) -> Sequence[Node]:
        return self.parents


@dataclass(frozen=True, eq=False)
class Group(Node):
    """All of a node's columns as one group."""

    parent: Node

    @property
    def upstream(self) -> Sequence[Node]:
        return [self.parent]


@dataclass(frozen=True, eq=False)
class Pick(Node):
    """Some of a node's columns. If `lenient`, those that a fit has dropped are passed over."""

    parent: Node
    selector: Selection
    lenient: bool = False

    @property
    def upstream(self) -> Sequence[Node]:
        return [self.parent]


@dataclass(frozen=True, eq=False)
class Drop(Node):
    parent: Node
    dropped: Selection | Node

    @property
    def upstream(self) -> Sequence[Node]:
        return [self.parent, self.dropped] if isinstance(self.dropped, Node) else [self.parent]


@dataclass(frozen=True, eq=False)
class Update(Node):
    """A table in which `changes` stand in for `replaced`. Columns keep their places by name."""

    parent: Node
    changes: Node
    replaced: tuple[str, ...]

    @property
    def upstream(self) -> Sequence[Node]:
        return [self.parent, self.changes]


def _united(node: Node) -> Sequence[Node]:
    return node.parents if isinstance(node, Union) else [node]


def as_node(columns: Any) -> Node:
    """Return a node for a name, a selector, or a list of names, groups or nodes.

    Brackets round one node make a group of its columns, as they do round a list of names.
    """
    if isinstance(columns, Node):
        return columns
    if hasattr(columns[0] if isinstance(columns, list) and columns else columns, "_as_op"):
        raise ArgumentError("A graph starts with its columns, as in ['age'] >> op >> next_op.")
    if not isinstance(columns, list) or not _holds_nodes(columns):
        return Select(as_selection(columns))
    if len(columns) == 1 and isinstance(columns[0], Node):
        return Group(columns[0])
    return Union(tuple(map(_as_part, columns)))


def _as_part(item: Any) -> Node:
    if isinstance(item, list | tuple) and _holds_nodes(item):
        return Group(as_node(list(item)))
    return as_node(item if isinstance(item, Node | Selection) else [item])


def _holds_nodes(items: Sequence[Any]) -> bool:
    return any(
        _holds_nodes(item) if isinstance(item, list | tuple) else isinstance(item, Node | Selection)
        for item in items
    )


def as_op(given: Any) -> Any:
    """Return the op for an op, an op class or a function."""
    if hasattr(given, "_as_op"):
        return (given() if isinstance(given, type) else given)._as_op()
    if callable(given):
        return Node.function_op(given)
    if isinstance(given, Node):
        raise ArgumentError(
            "Expected an op, but got a node, which has its inputs already. Apply its ops to these "
            "columns instead, as in Subgraph(name, columns >> op)."
        )
    raise ArgumentError(f"Expected an op, an op class or a function, but got {given!r}.")


def walk(output: Node, skipped: Container[Node] = ()) -> Iterator[Node]:
    """Yield every node once, after those that it reads. Saved fits depend on this order."""
    seen: set[Node] = set()
    stack = [(output, False)]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            yield node
        elif node not in seen and node not in skipped:
            seen.add(node)
            stack.append((node, True))
            stack.extend((parent, False) for parent in reversed(node.upstream))


def check_row_sets(output: Node) -> None:
    """Refuse a graph that would pair rows of one branch with other rows of another."""
    makers: dict[Node, Apply | None] = {}
    for node in walk(output):
        joined = [node.parent] if isinstance(node, Drop) else node.upstream
        found = list(dict.fromkeys(makers[parent] for parent in joined)) or [None]
        if len(found) > 1:
            left, right = (
                f"the rows of {m.op.title}" if m else "the input's rows" for m in found[:2]
            )
            raise GraphError(
                f"Branches with different rows cannot be joined: one has {left}, the other "
                f"{'those of another' if left == right else right}. Pass every column through "
                "the op that changes the rows, then select from its output."
            )
        makers[node] = node if isinstance(node, Apply) and node.op.changes_rows else found[0]
