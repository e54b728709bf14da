"""All that it takes to write an op under the contract that the built-in ones use."""

from nvtab.backend import ArrayColumn, Backend, Batch, Column, ListColumn
from nvtab.graph import ColumnOp, Op, Step
from nvtab.stats import Moments, Statistic

__all__ = [
    "ArrayColumn",
    "Backend",
    "Batch",
    "Column",
    "ColumnOp",
    "ListColumn",
    "Moments",
    "Op",
    "Statistic",
    "Step",
]
