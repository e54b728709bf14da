"""A program's instructions as one graph."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from nvtab.export import casts, lists, lookups
from nvtab.export.columns import UUID_TEXT, Column, Flat, each_value
from nvtab.export.elementwise import mapped
from nvtab.export.formula import Formula
from nvtab.export.graph import Graph
from nvtab.export.hashes import hash_rows
from nvtab.export.stacking import stacked
from nvtab.export.tensors import Inputs, as_input, outputs_of
from nvtab.export.values import NotExportableError, Value, constant
from nvtab.graph import bound
from nvtab.graph.blame import Label, pointer
from nvtab.graph.program import Instruction, Program
from nvtab.graph.windows import Windows
from nvtab.logical_types import UUID
from nvtab.schema import ColumnSchema, Schema


def graph_of(program: Program, schemas: Mapping[str, ColumnSchema], output_schema: Schema) -> Graph:
    """Return the program as a graph, or refuse it. `schemas` describes each slot.

    The outputs of the steps that look into a key's past become inputs.
    """
    instructions, needed = _needed(program)
    inputs, tables, slots = Inputs(), lookups.Tables(), dict[str, Column]()
    for slot in filter(needed.__contains__, schemas):
        schema = schemas[slot]
        with _refusing(Label(f"The column {schema.name!r}")):
            slots[slot] = inputs.column(as_input(schema))
            if schema._extension == UUID and slot not in program.inputs:
                slots[slot] = _read_as(slots[slot], UUID_TEXT, schema.name)
    for each in instructions:
        assert inputs.rows is not None
        with _refusing(each.label):
            columns = {name: slots[slot] for name, slot in each.reads.items() if slot in slots}
            made = _outputs(each.bound, columns, tables, inputs.rows, each.label.text)
        slots |= {slot: made[name] for name, slot in each.writes.items() if name in made}
    outputs: dict[str, Value] = {}
    for name, slot in program.outputs.items():
        with _refusing(Label(f"The output {name!r}")):
            tensors = outputs_of(slots[slot], output_schema[name])
            if taken := tensors.keys() & outputs.keys():
                raise NotExportableError(f"{min(taken)!r} cannot name another output. Rename it.")
            outputs |= tensors
    return Graph(list(inputs.tensors.values()), stacked(outputs))


@contextmanager
def _refusing(label: Label) -> Iterator[None]:
    try:
        yield
    except NotExportableError as error:
        message = f"{label} cannot be exported: {error}{pointer(label.defined_at)}"
        raise NotExportableError(message) from None


def _needed(program: Program) -> tuple[list[Instruction], set[str]]:
    """Return the instructions that the graph runs, and the slots that it must be given."""
    needed, kept = set(program.outputs.values()), []
    for each in reversed(program.instructions):
        record, wanted = each.bound, [name for name, slot in each.writes.items() if slot in needed]
        if isinstance(record, Windows) or not (wanted or each.row_needs.changes_rows):
            continue
        # With no label NegativeSample adds no rows, and hands its columns on.
        is_idle = isinstance(record, bound.AddNegatives) and record.label not in wanted
        with _refusing(each.label):
            if each.row_needs.changes_rows and not is_idle:
                raise NotExportableError(
                    "it changes which rows there are. Put it in a workflow of its own, which "
                    "prepares the training data."
                )
            if each.row_needs.sees_other_rows and not is_idle:
                raise NotExportableError("it looks at other rows.")
        needed -= set(each.writes.values())
        needed |= {slot for name, slot in each.reads.items() if name in wanted or not is_idle}
        kept.append(each)
    return kept[::-1], needed


def _read_as(column: Column, dtype: Any, subject: str) -> Column:
    dtype = getattr(dtype, "value_type", dtype)
    return each_value(lambda flat: casts.cast(flat, dtype, subject), column)


def _outputs(
    record: bound.Bound,
    columns: Mapping[str, Any],
    tables: lookups.Tables,
    rows: Value,
    subject: str,
) -> Mapping[str, Column]:
    """Return what `record.apply` would. `subject` names the step if the graph fails."""

    def named(names: Sequence[str]) -> list[Flat]:
        return [columns[name] for name in names]

    match record:
        case bound.ReadAs(name=name, dtype=dtype):
            return {name: _read_as(columns[name], dtype, subject)}
        case bound.AddNegatives():
            return columns
        case bound.Elementwise():
            made = each_value(partial(mapped, record, subject), columns[record.input])
        case bound.Lookup(keys=(key,)):
            made = each_value(lambda flat: lookups.ids(record, tables, [flat]), columns[key])
        case bound.Lookup():
            made = lookups.ids(record, tables, named(record.keys))
        case bound.Indicators(lookup=lookup):
            ids = _outputs(lookup, columns, tables, rows, subject) if lookup else columns
            made = lists.indicators(record, ids[record.input], rows, subject)
        case bound.FindRows():
            made = Flat.of(tables.find(record.table, named(record.keys)))
        case bound.GroupValues(found=str(found)) | bound.TargetMeans(found=str(found)):
            return lookups.group_values(record, tables, columns[found].values)
        case bound.GroupValues() | bound.TargetMeans():
            return lookups.group_values(
                record, tables, tables.find(record.table, named(record.keys))
            )
        case bound.Folds(fold_seed=None):
            made = Flat.of(constant(0, "int32").expand(rows), constant(True).expand(rows))
        case bound.Join():
            return {
                **columns,
                **lookups.joined(record, tables.find(record.table, named(record.keys))),
            }
        case bound.AsOf():
            return lookups.as_of(record, tables, named(record.keys), columns[record.time], subject)
        case bound.RowProduct():
            made = lookups.row_product(record, tables, *named(record.inputs))
        case bound.Cross(buckets=buckets):
            made = Flat.of((hash_rows(named(record.inputs)) % buckets).astype("int64"))
        case bound.Calculate():
            made = Formula(columns, rows).as_type(record.term, record.dtype)
        case bound.SplitText():
            made = lists.split(record, columns[record.input])
        case bound.SliceLists():
            made = lists.sliced(record, columns[record.input], subject)
        case _:
            raise NotExportableError("it runs Python code. Formula can often do the same.")
    return {record.output: made}
