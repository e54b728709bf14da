"""NVTabular's names for what nvtab does under others.

Importing this package adds them to the core classes, which therefore need not know of them.
"""

from nvtab.aliases import datasets, operators, paths, schemas, workflows  # noqa: F401
from nvtab.aliases.clusters import Distributed, Serial
from nvtab.aliases.nodes import ColumnGroup, WorkflowNode

__all__ = ["ColumnGroup", "Distributed", "Serial", "WorkflowNode"]
