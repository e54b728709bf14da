"""Finding the fit of a node or an op, which in NVTabular held its own."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from nvtab.errors import GraphError
from nvtab.graph import Node
from nvtab.graph.nodes import Union, walk
from nvtab.workflow.fitted import Fit
from nvtab.workflow.workflow import LIVING, Workflow

T = TypeVar("T")

_owners: weakref.WeakKeyDictionary[Node, Workflow] = weakref.WeakKeyDictionary()


def tied_to(workflow: Workflow, node: Node) -> Node:
    """Return a node with the same columns, which follows this workflow's fit and no other."""
    tied = Union((node,))
    _owners[tied] = workflow
    return tied


def living_fits() -> Iterator[Fit]:
    """Yield the fits of the workflows that this process has made and still holds."""
    for workflow in (reference() for reference in LIVING.valuerefs()):
        if workflow is not None and (fit := workflow._resolved):
            yield fit


def fits_of(node: Node) -> list[Fit]:
    """Return the node's part of each fit that it is in. Fits of data outrank `fit_schema`."""
    if node in _owners:
        return list(filter(None, [_owners[node]._resolved]))
    fits = [fit for fit in living_fits() if node in walk(fit.graph)]
    return [fit.part(node) for fit in [each for each in fits if each.stats] or fits]


def agreed(fits: Sequence[Fit], read: Callable[[Fit], T], remedy: str) -> T:
    """Return what the fits all say, as choosing among them would be a guess."""
    first, *others = map(read, fits)
    if any(other != first for other in others):
        raise GraphError(f"This is part of several workflows, whose fits differ. {remedy}")
    return first
