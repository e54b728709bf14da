"""What an op is told about one use of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from nvtab.pickling import SafeToSend
from nvtab.schema import ColumnSchema, Schema


@dataclass(frozen=True)
class Step(SafeToSend):
    """An op's work on one column, on one group or on all its columns, as its `scope` says.

    Attributes:
        inputs: The selected columns that this step works on.
        groups: Their names, grouped as they were selected. A lone column is a group of one.
        dependencies: The further columns that the op asked for.
        stats: The results of `Op.statistics`, under the same names. Empty before the fit.
        outputs: The outputs that are wanted now. Empty while they are being declared.
        out_of_fold: Whether these rows are the ones that the workflow was fitted on.
        warn: Warns the user, once for each text, wherever the step runs.
    """

    inputs: Schema
    groups: tuple[tuple[str, ...], ...]
    dependencies: Schema
    stats: Mapping[str, Any]
    outputs: Schema
    out_of_fold: bool
    warn: Callable[[str], None]

    @cached_property
    def column(self) -> ColumnSchema:
        """The input of a step that has one."""
        (column,) = self.inputs
        return column

    @cached_property
    def output(self) -> ColumnSchema:
        """The first of the wanted outputs."""
        return next(iter(self.outputs))

    def _schema_of(self, name: str) -> ColumnSchema:
        """Return the schema of an input or a dependency."""
        return self.inputs[name] if name in self.inputs else self.dependencies[name]
