"""Records of Python values through the same program as a partition."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.types as pat

from nvtab.backend import ArrayColumn, Batch, Column, ListColumn, host_backend
from nvtab.backend.cpu import python_values
from nvtab.errors import ArgumentError, ColumnError, GraphError
from nvtab.extras import described_type
from nvtab.graph.blame import Label, blaming
from nvtab.graph.program import Recall
from nvtab.schema import ColumnSchema, Schema
from nvtab.workflow.fields import Field, typed_field
from nvtab.workflow.fitted import Fit
from nvtab.workflow.served import Served

Record = Mapping[str, Any]


def are_records(data: Any) -> bool:
    """Return whether this is meant as a list of records, and not as one of paths or frames."""
    if not isinstance(data, list | tuple):
        return False
    return not data or any(isinstance(each, Mapping) for each in data)


def transform_record(fit: Fit, record: Record, recall: Recall | None) -> dict[str, Any] | None:
    if recall is None and (steps := fit.remembered("past", lambda: fit.plan().looking_back)):
        raise GraphError(
            f"{steps[0].planned.label} looks at a key's earlier rows, which one "
            "record does not have. Pass state=workflow.state(events)."
        )
    served = Served.of(fit, record, recall is not None, "the record")
    if served.needing_rows:
        raise GraphError(
            f"{served.needing_rows[0].label} needs other rows, so it cannot serve one alone. Pass "
            "transform a frame that holds all the rows of the key."
        )
    columns = {name: field.of_value(record[name]) for name, field in served.fields.items()}
    made = served.run(columns, 1, recall)
    if made.num_rows > 1:
        raise GraphError(f"The workflow made {made.num_rows} rows of this one. Use transform.")
    if not made.num_rows:
        return None
    output = dict.fromkeys(served.names)
    for column in served.schema:
        output[column.name] = _values(made, column)[0]
    for name in (*served.copied, *served.others(record)):
        output[name] = record[name]
    return output


class Records:
    """A list of records as rows. Some have the fields `names`, and all `shared_names`."""

    def __init__(self, records: Sequence[Record], fit: Fit | None) -> None:
        for number, record in enumerate(records):
            if not isinstance(record, Mapping):
                raise ArgumentError(
                    f"A record is a dict of field to value, but record {number} is "
                    f"{described_type(record)}."
                )
        self.records, self.count, self._fit = records, len(records), fit
        shapes = dict.fromkeys(map(tuple, records))
        if not records and fit is not None:
            shapes = {tuple(fit.input_schema.column_names): None}
        self.names = list(dict.fromkeys(name for shape in shapes for name in shape))
        self.shared_names = self.names
        if len(shapes) > 1:
            shared = set(self.names).intersection(*shapes)
            self.shared_names = [name for name in self.names if name in shared]

    def column(self, field: Field) -> Column:
        name = field.fitted.name
        if name not in self.shared_names:
            number = next(i for i, record in enumerate(self.records) if name not in record)
            raise ColumnError(
                f"Record {number} has no field {name!r}. Pass None for a value that you lack."
            )
        return field.of_values([record[name] for record in self.records])

    def columns(self, fields: Mapping[str, Field]) -> dict[str, Column]:
        return {name: self.column(field) for name, field in fields.items()}

    def to_table(self) -> pa.Table:
        """Return all fields. Those that the fit does not read are null where they are lacking."""
        columns = {}
        for name in self.names:
            if field := typed_field(self._fit, name):
                columns[name] = field.restored(self.column(field))
            else:
                with blaming(Label(f"The field {name!r}")):
                    columns[name] = python_values.to_arrow([r.get(name) for r in self.records])
        return pa.table(columns)


def transform_records(
    fit: Fit, served: Served, rows: Records, recall: Recall | None
) -> list[dict[str, Any]]:
    if served.maps_rows and not served.fields.keys() <= set(rows.shared_names):
        return _one_by_one(fit, rows.records, recall)  # as when only some have their labels
    made = served.run(rows.columns(served.fields), rows.count, recall)
    outputs = from_batch(made, served.schema, served.names)
    for name in (*served.copied, *served.others(rows.names)):
        for output, record in zip(outputs, rows.records, strict=True):
            if name in record:
                output[name] = record[name]
            else:
                output.pop(name, None)
    return outputs


def _one_by_one(fit: Fit, records: Sequence[Record], recall: Recall | None) -> list[Any]:
    outputs = []
    for number, record in enumerate(records):
        with blaming(Label(f"Record {number}")):
            outputs.append(transform_record(fit, record, recall))
    return outputs


def from_batch(batch: Batch, schema: Schema, names: Sequence[str] = ()) -> list[dict[str, Any]]:
    """Return the rows as records, with None under the names that the schema lacks."""
    outputs = [dict.fromkeys(names) for _ in range(batch.num_rows)]
    for column in schema:
        name = column.name
        for output, value in zip(outputs, _values(batch, column), strict=True):
            output[name] = value
    return outputs


def _values(batch: Batch, schema: ColumnSchema) -> list[Any]:
    column = batch._conformed(schema)
    if type(column) is ArrayColumn and not pat.is_temporal(column.dtype) and not schema._extension:
        values = column.values.tolist()
        if column.valid is None:
            return [value if value == value else None for value in values]
        return [v if ok else None for v, ok in zip(values, column.valid.tolist(), strict=True)]
    if isinstance(column, ListColumn) and not len(column.values):
        return [[] if column.valid is None or column.valid[i] else None for i in range(len(column))]
    return python_values.from_arrow(host_backend().to_arrow(column), schema)
