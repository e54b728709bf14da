"""How much wider a plan makes each row, so that partitions can be sized for its widest stage."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from nvtab.graph.plan import Plan
from nvtab.graph.resolve import PlannedStep, Ref, RowSet
from nvtab.schema import ColumnSchema

_VALUE_BYTES = 8


def added_row_bytes(plan: Plan, columns: Sequence[Ref], *row_sets: RowSet) -> float:
    """Estimate the most bytes that making these columns adds for each row of the input.

    Only what joins and lists of a new length bring in counts, and what is made of that. Other
    columns stay about as wide as they were read.
    """
    widths: dict[str, float] = {}
    widest = 0.0
    for step in plan.trace(columns, *row_sets).steps:
        rows = rows_for_each_input(step)
        made = _output_widths(step, widths)
        widths |= made
        repeated = max(rows - 1, 0) * _VALUE_BYTES * len(made)
        widest = max(widest, rows * sum(made.values()) + repeated)
    together = sum(widths.get(slot, 0) for slot in {ref.slot for ref in columns})
    return max(widest, together * max(map(rows_for_each_input, row_sets), default=1))


def rows_for_each_input(step: RowSet) -> float:
    """Estimate how many rows come out of a step for each row of the input."""
    rows = 1.0
    while step:
        rows, step = rows * step.op._rows_for_each_row, step.row_set
    return rows


def _output_widths(step: PlannedStep, widths: Mapping[str, float]) -> dict[str, float]:
    """Return the added bytes of each output's slot."""
    reads_wide_columns = any(widths.get(ref.slot) for ref in step.reads.values())
    lengths = {ref.schema.list_length for ref in step.reads.values()}

    def width(name: str, column: ColumnSchema) -> float:
        if brought := step.op._bytes_brought_in(name):
            return brought
        if column.list_length and column.list_length not in lengths:
            return column.list_length * _value_bytes(column)
        if not reads_wide_columns or (not column.is_list and pa.types.is_primitive(column.dtype)):
            return 0
        sources = (step.reads[each] for each in step.op.required(step.step, [name]))
        return max((widths.get(ref.slot, 0) for ref in sources), default=0)

    return {ref.slot: width(name, ref.schema) for name, ref in step.outputs.items()}


def _value_bytes(column: ColumnSchema) -> int:
    is_fixed = pa.types.is_primitive(column.dtype) and not pa.types.is_null(column.dtype)
    return max(column.dtype.bit_width // 8, 1) if is_fixed else _VALUE_BYTES
