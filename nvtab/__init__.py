"""Feature engineering for tabular and recommender data that is too large for memory."""

from nvtab import custom, errors, io, loader, ops
from nvtab.aliases import ColumnGroup, Distributed, Serial, WorkflowNode
from nvtab.dataset import Dataset
from nvtab.graph import ColumnSelector
from nvtab.ops import get_embedding_sizes
from nvtab.schema import ColumnSchema, Schema, Tags
from nvtab.workflow import Workflow

__version__ = "0.2.0"

__all__ = [
    "ColumnGroup",
    "ColumnSchema",
    "ColumnSelector",
    "Dataset",
    "Distributed",
    "Schema",
    "Serial",
    "Tags",
    "Workflow",
    "WorkflowNode",
    "custom",
    "errors",
    "get_embedding_sizes",
    "io",
    "loader",
    "ops",
]
