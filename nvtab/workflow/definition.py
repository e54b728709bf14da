"""How a workflow was built: as a graph, or by calls of the list API."""

from nvtab.graph import Node
from nvtab.graph.nodes import Apply, Select, walk
from nvtab.schema import Schema
from nvtab.workflow.list_api import Recording, names_in

Definition = Node | Recording


def graph_of(definition: Definition, schema: Schema) -> Node:
    return definition if isinstance(definition, Node) else definition.compile(schema)


def named_columns(definition: Definition) -> list[str]:
    """Return the columns that a definition names, which may repeat."""
    if isinstance(definition, Recording):
        return definition.names
    nodes = list(walk(definition))
    selected = [node.selector.names for node in nodes if isinstance(node, Select) and node.selector]
    needed = [names_in(node.op) for node in nodes if isinstance(node, Apply)]
    return [name for names in selected + needed for name in names]


def with_declared(schema: Schema, declared: Schema) -> Schema:
    """Return the data's schema, with the tags and properties that were declared for its columns."""
    return Schema(
        c.with_tags(declared[c.name].tags).with_properties(declared[c.name].properties)
        if c.name in declared
        else c
        for c in schema
    )
