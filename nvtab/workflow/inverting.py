"""From outputs back along the ops that made them: vocabularies, and `inverse_transform`."""

import warnings
from collections.abc import Iterator
from typing import Any

import pandas as pd
import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import Backend, Column
from nvtab.errors import ArgumentError, ColumnError, NvtabWarning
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
    columns: dict[str, Column] = {}
    changed = set()
    for name in source.schema.column_names:
        undone = _undone(outputs[name], name, batch[name], batch.backend) if name in outputs else {}
        stuck += [name] * (undone is None)
        for part, column in (undone or {name: batch[name]}).items():
            # A combo's part never takes the place of a column that was given.
            if part == name or not (part in batch or part in columns):
                columns[part] = column
                changed |= {part} if undone else set()
    if stuck:
        message = f"The ops that made {stuck} cannot be undone, so those columns stay as they are."
        warnings.warn(message, NvtabWarning, stacklevel=3)
    made = batch.with_columns(columns)
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return made.to_arrow()
    schema = (ColumnSchema(n, columns[n].dtype) if n in changed else source.schema[n] for n in made)
    result = made.to_frame(Schema(schema))
    result.index = frame.index
    return result


def _undone(ref: Ref, name: str, column: Column, backend: Backend) -> dict[str, Column] | None:
    """The column, or a combo's named parts; nothing if it needs no undoing; None if it has none."""
    changed, given = False, ColumnSchema(name, column.dtype).dtype
    for step, made_as in _lineage(ref):
        with blaming(step.label):
            parts = step.op._undo(step.step, made_as, column, backend)
        if parts is None:
            if step.op._source_of(step.step, made_as) is None and not changed:
                return None
            continue
        if dtypes.family(given) not in ("nulls", dtypes.family(ref.schema.dtype)):
            raise ColumnError(
                f"The workflow gives {name!r} as {dtypes.family(ref.schema.dtype)}, but this frame "
                f"holds {dtypes.family(given)} there."
            )
        if len(parts) > 1:
            found: dict[str, Column] = {}
            for part, values in parts.items():
                found |= _undone(step.reads[part], part, values, backend) or {part: values}
            return found
        (column,), changed = parts.values(), True
    return {name: column} if changed else {}
