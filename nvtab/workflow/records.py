"""Records of Python values through the same program as a partition."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.types as pat

from nvtab.backend import ArrayColumn, Batch, Column, ListColumn, host_backend
from nvtab.backend.cpu import plain_values, python_values
from nvtab.errors import ArgumentError, ColumnError, GraphError
from nvtab.extras import described_type
from nvtab.graph.blame import Label, blaming
from nvtab.graph.program import Recall
from nvtab.schema import ColumnSchema, Schema
from nvtab.workflow.fields import Field, Fields
from nvtab.workflow.fitted import Fit
from nvtab.workflow.route import Pick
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
    matrices, made, schema = served.run(_OneRecord(record), recall)
    if made.num_rows > 1:
        raise GraphError(f"The workflow made {made.num_rows} rows of this one. Use transform.")
    if not made.num_rows:
        return None
    output = served.blank.copy()
    for names, matrix in matrices:
        output.update(zip(names, _listed(matrix.ravel()), strict=True))
    for column in schema:
        output[column.name] = _values(made, column)[0]
    for name in (*served.copied, *served.others(record)):
        output[name] = record[name]
    return output


class _OneRecord:
    count = 1

    def __init__(self, record: Record) -> None:
        self._record = record

    def columns(self, fields: Mapping[str, Field]) -> dict[str, Column]:
        return {name: field.of_value(self._record[name]) for name, field in fields.items()}

    def stacked(self, pick: Pick, dtype: pa.DataType) -> Column | None:
        return plain_values.of_values(pick(self._record), dtype)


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
        self.names = self.shared_names = next(iter(shapes), ())
        if len(shapes) > 1:
            self.names = tuple(dict.fromkeys(chain.from_iterable(shapes)))
            shared = set(self.names).intersection(*shapes)
            self.shared_names = tuple(name for name in self.names if name in shared)

    def lack_any(self, names: Iterable[str]) -> bool:
        """Return whether some record lacks one of these fields, which others have."""
        return len(self.shared_names) < len(self.names) and not {*names} <= {*self.shared_names}

    def column(self, field: Field) -> Column:
        name = field.fitted.name
        if self.lack_any([name]):
            number = next(i for i, record in enumerate(self.records) if name not in record)
            raise ColumnError(
                f"Record {number} has no field {name!r}. Pass None for a value that you lack."
            )
        return field.of_values([record[name] for record in self.records])

    def columns(self, fields: Mapping[str, Field]) -> dict[str, Column]:
        return {name: self.column(field) for name, field in fields.items()}

    def stacked(self, pick: Pick, dtype: pa.DataType) -> Column | None:
        if self.count == 1:
            return plain_values.of_values(pick(self.records[0]), dtype)
        try:
            by_field = zip(*map(pick, self.records), strict=True)
        except KeyError:
            return None
        return plain_values.of_values(list(chain.from_iterable(by_field)), dtype)

    def to_table(self) -> pa.Table:
        """Return all fields. Those that the fit does not read are null where they are lacking."""
        columns = {}
        for name in self.names:
            if field := Fields.of(self._fit).typed.get(name):
                columns[name] = field.restored(self.column(field))
            else:
                with blaming(Label(f"The field {name!r}")):
                    columns[name] = python_values.to_arrow([r.get(name) for r in self.records])
        return pa.table(columns)


def transform_records(
    fit: Fit, served: Served, rows: Records, recall: Recall | None
) -> list[dict[str, Any]]:
    # Records may differ in their outputs, as when only some have their labels.
    if served.maps_rows and (rows.count == 1 or rows.lack_any(served.fields)):
        return _one_by_one(fit, rows.records, recall)
    try:
        matrices, made, schema = served.run(rows, recall)
    except ColumnError as error:
        if served.maps_rows and not str(error).startswith("Record "):
            _one_by_one(fit, rows.records, recall)  # which tells the record at fault
        raise
    columns: dict[str, Any] = dict.fromkeys(served.names, [None] * made.num_rows)
    for names, matrix in matrices:
        lanes = map(_listed, matrix) if matrix.dtype.kind == "f" else matrix.tolist()
        columns.update(zip(names, lanes, strict=True))
    columns.update((column.name, _values(made, column)) for column in schema)
    outputs = _as_records(columns, made.num_rows)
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
        try:
            outputs.append(transform_record(fit, record, recall))
        except ColumnError as error:
            raise ColumnError(f"Record {number}: {error}") from None
    return outputs


def from_batch(batch: Batch, schema: Schema) -> list[dict[str, Any]]:
    return _as_records({column.name: _values(batch, column) for column in schema}, batch.num_rows)


def _as_records(columns: Mapping[str, Sequence[Any]], count: int) -> list[dict[str, Any]]:
    rows = zip(*columns.values(), strict=True) if columns else [()] * count
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _listed(numbers: np.ndarray) -> list[Any]:
    """Return Python's numbers, with None for NaN."""
    values = numbers.tolist()
    if numbers.dtype.kind == "f" and (total := sum(values)) != total:
        return [value if value == value else None for value in values]
    return values


def _values(batch: Batch, schema: ColumnSchema) -> list[Any]:
    column = batch.columns[schema.name]
    # Most columns are as their schema says, which is quicker to see than to make sure of.
    if type(column) is not ArrayColumn or column.dtype is not schema.dtype:
        column = batch._conformed(schema)
    if type(column) is ArrayColumn and not pat.is_temporal(column.dtype) and not schema._extension:
        if column.valid is None:
            return _listed(column.values)
        pairs = zip(column.values.tolist(), column.valid.tolist(), strict=True)
        return [value if is_known else None for value, is_known in pairs]
    if isinstance(column, ListColumn) and not len(column.values):
        return [[] if column.valid is None or column.valid[i] else None for i in range(len(column))]
    return python_values.from_arrow(host_backend().to_arrow(column), schema)
