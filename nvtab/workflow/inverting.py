"""From outputs back along the ops that made them: vocabularies, and `inverse_transform`."""

import warnings
from collections.abc import Iterator
from typing import Any

import pandas as pd
import pyarrow as pa

from nvtab.backend import Batch, Column
from nvtab.errors import ArgumentError, NvtabWarning
from nvtab.graph.program import blaming
from nvtab.graph.resolve import PlannedStep, Ref
from nvtab.io.choices import Choices
from nvtab.io.memory import MemorySource, is_table
from nvtab.ops import Categorify
from nvtab.schema import ColumnSchema, Schema, missing_column
from nvtab.workflow.fit import Fit


def _lineage(ref: Ref) -> Iterator[tuple[PlannedStep, str]]:
    """The steps that made a column, last first, for as long as each kept to single values."""
    while ref.maker is not None:
        yield ref.maker, ref.made_as
        source = ref.maker.op._source_of(ref.maker.step, ref.made_as)
        if source is None:
            return
        ref = ref.maker.reads[source]


def vocabulary(fit: Fit, column: str) -> pd.DataFrame:
    plan, encoded = fit.plan(), {}
    for step in (step for step in plan.used()[0] if isinstance(step.op, Categorify)):
        encoded.update({name: [(step, name)] for name in step.outputs if name not in encoded})
    for name, ref in plan.outputs.items():
        if found := [each for each in _lineage(ref) if isinstance(each[0].op, Categorify)]:
            encoded[name] = found
    if column not in encoded:
        raise missing_column(column, encoded, "the columns that Categorify encodes")
    step, name = encoded[column][0]
    return step.op._vocabulary(step.step, name)  # type: ignore[attr-defined]


def inverse_transform(fit: Fit, frame: Any) -> Any:
    if not is_table(frame):
        raise ArgumentError(f"inverse_transform takes a frame, not {type(frame).__name__}.")
    outputs, source = fit.plan().outputs, MemorySource(frame, Choices())
    source.check_readable(source.schema.column_names)
    batch, stuck = source.batch, []
    columns: dict[str, tuple[ColumnSchema, Column]] = {}
    for given in source.schema:
        undone = (
            _undone(outputs[given.name], batch[given.name], batch) if given.name in outputs else []
        )
        stuck += [given.name] * (undone is None)
        for name, column in undone or [(None, batch[given.name])]:
            schema = ColumnSchema(name or given.name, column.dtype) if undone else given
            columns.setdefault(schema.name, (schema, column))
    if stuck:
        message = f"The ops that made {stuck} cannot be undone, so those columns stay as they are."
        warnings.warn(message, NvtabWarning, stacklevel=3)
    made = batch.with_columns({name: column for name, (_, column) in columns.items()})
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return made.to_arrow()
    result = made.to_frame(Schema(schema for schema, _ in columns.values()))
    result.index = frame.index
    return result


def _undone(ref: Ref, column: Column, batch: Batch) -> list[tuple[str | None, Column]] | None:
    """The column, or a combo's named parts; nothing if it needs no undoing; None if it has none."""
    changed = False
    for step, name in _lineage(ref):
        with blaming(step.label):
            parts = step.op._undo(step.step, name, column, batch.backend)
        if parts is not None and len(parts) > 1:
            return list(parts.items())
        if parts is not None:
            (column,), changed = parts.values(), True
        elif step.op._source_of(step.step, name) is None and not changed:
            return None
    return [(None, column)] if changed else []
