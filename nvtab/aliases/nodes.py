"""NVTabular's names on nodes and selectors."""

from dataclasses import dataclass, field
from typing import Any

from nvtab.aliases.fits import agreed, fits_of
from nvtab.aliases.members import method_of, property_of
from nvtab.errors import ColumnError, NotFittedError, NvtabError
from nvtab.graph import ColumnSelector, Node
from nvtab.graph.nodes import Apply, Select, as_node, as_op, walk
from nvtab.graph.resolve import Resolver, say_nothing
from nvtab.graph.schedule import is_sampled
from nvtab.graph.selection import Groups
from nvtab.schema import Schema
from nvtab.workflow.definition import named_columns
from nvtab.workflow.diagram import diagram_of_nodes
from nvtab.workflow.fitted import Fit

ColumnGroup = ColumnSelector

_ASK_THE_WORKFLOW = "Ask workflow.output_schema or workflow.output_node instead."


class _AnyNode(type):
    def __call__(cls, selector: Any) -> Node:
        return as_node(selector)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Node)


class WorkflowNode(metaclass=_AnyNode):
    """`WorkflowNode(selector)` is a node of those columns, and every node is an instance."""


@dataclass(frozen=True)
class Drawing:
    """What a notebook shows as a picture, and a terminal as a line."""

    titles: list[str]
    html: str = field(repr=False)

    def _repr_html_(self) -> str:
        return self.html


def _by_names(node: Node) -> Fit:
    """Return the graph as it is resolved if the columns that it names are the inputs."""
    return Fit(node, Schema(dict.fromkeys(named_columns(node))), {})


def _fits(given: Any) -> list[Fit]:
    """Return the node's fits, or else what its names alone show."""
    node = as_node(given)
    if found := fits_of(node):
        return found
    message = "Only the data can tell this node's columns. Call its workflow's fit or fit_schema."
    if any(isinstance(n, Select) and (not n.selector or n.selector.tags) for n in walk(node)):
        raise NotFittedError(message)
    try:
        _by_names(node).plan()
    except ColumnError as error:
        raise NotFittedError(f"{message} Without it: {error}") from None
    return [_by_names(node)]


def _resolver(fit: Fit) -> Resolver:
    resolver = Resolver(fit.schema, fit.stats, say_nothing)
    resolver.resolve(fit.graph)
    return resolver


def _output_groups(fit: Fit) -> Groups:
    groups = _resolver(fit).resolve(fit.graph).groups
    return tuple(group for group in groups if all(name in fit.output_schema for name in group))


def _input_groups(fit: Fit) -> Groups:
    return _resolver(fit).resolve(getattr(fit.graph, "parent", fit.graph)).groups


@property_of(Node, ColumnSelector)
def output_schema(self: Any) -> Schema:
    """The node's columns: as a workflow has fitted them, or else with what its ops declare."""
    return agreed(_fits(self), lambda fit: fit.output_schema, _ASK_THE_WORKFLOW)


@property_of(Node, ColumnSelector)
def output_columns(self: Any) -> ColumnSelector:
    return ColumnSelector(agreed(_fits(self), _output_groups, _ASK_THE_WORKFLOW))


@property_of(Node, ColumnSelector)
def input_columns(self: Any) -> ColumnSelector:
    """The columns that the node's last op takes."""
    return ColumnSelector(agreed(_fits(self), _input_groups, _ASK_THE_WORKFLOW))


@property_of(Node, ColumnSelector)
def columns(self: Any) -> list[str | tuple[str, ...]]:
    return output_columns(self).grouped_names


@property_of(Node, ColumnSelector)
def _is_fitted(self: Any) -> bool:
    steps = (step for fit in _fits(self) for step in fit.plan().used.steps)
    return not any(step.needs_fit and not is_sampled(step) for step in steps)


@property_of(Node, ColumnSelector)
def graph(self: Any) -> Drawing:
    """A drawing of the ops, which needs no fit."""
    nodes = list(walk(output := as_node(self)))
    try:
        resolver = _resolver(_by_names(output))
        names = {node: list(resolver.resolve(node).columns) for node in nodes}
    except NvtabError:
        names = {}
    titles = [node.op.title for node in nodes if isinstance(node, Apply)]
    return Drawing(titles, diagram_of_nodes(output, names))


@method_of(Node)
def _repr_html_(self: Node) -> str:
    return graph(self).html


@method_of(Node)
def __rrshift__(self: Node, columns: Any) -> Any:
    """Refuse `names >> Subgraph(...)` as `node >> Subgraph(...)` is, with the way to write it."""
    return as_op(self)
