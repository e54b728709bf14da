"""Giving a Dataset another schema, or other options than it was opened with."""

from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from nvtab import logical_types
from nvtab.backend import Array, Batch
from nvtab.engine import Described, Flow, Subset
from nvtab.errors import ArgumentError, ColumnError
from nvtab.extras import described_type
from nvtab.io.filters import RowFilter
from nvtab.io.options import ReadOptions
from nvtab.schema import ColumnSchema, Schema, check_cast, missing_column


def described(flow: Flow, schema: Any) -> Flow:
    """Return the schema's columns, with its tags and properties, and its types if it has any."""
    if not isinstance(schema, Schema):
        raise ArgumentError(f"schema must be an nvtab.Schema, not {described_type(schema)}.")
    # Columns that an earlier schema left out can be named again.
    flow = flow.parent if isinstance(flow, Described) and flow.is_assigned else flow
    stored = flow.schema
    for name in schema.column_names:
        if name not in stored:
            raise missing_column(name, stored.column_names, "the data")
    columns = (_declared(stored[column.name], column) for column in schema)
    return Described(flow, Schema(columns), is_assigned=True)


def _declared(stored: ColumnSchema, given: ColumnSchema) -> ColumnSchema:
    if not pa.types.is_null(given.dtype) and given.dtype != stored.dtype:
        check_cast(stored, given.dtype)
        stored = stored._with_type(given.dtype)
    if given.is_list and not stored.is_list and not pa.types.is_null(stored.dtype):
        raise ColumnError(f"The schema says that {given.name!r} holds lists, but it does not.")
    properties = {**logical_types.kept(stored.properties), **given.properties}
    if "value_count" in stored.properties and "value_count" not in properties:
        properties["value_count"] = stored.properties["value_count"]
    is_ragged = stored.is_ragged and (given.is_ragged or not given.is_list)
    return replace(stored, tags=given.tags, properties=properties, is_ragged=is_ragged)


def reopened(flow: Flow, options: ReadOptions) -> Flow:
    """Return the flow's columns, types and rows as Dataset's options choose them."""
    if options.every_type is not None or options.types:
        if any(map(options.is_hex, flow.schema.column_names)):
            raise ArgumentError("dtypes: 'hex' is for the Dataset that opens the files.")
        options.chosen(flow.schema)
        flow = Described(flow, options.retyped(flow.schema))
    if options.row_filter:
        tested = flow.schema.select_by_name(options.row_filter.columns(flow.schema))
        flow = Subset(flow, tested.column_names, partial(_passing, options.row_filter, tested))
    return flow if options.columns is None else Described(flow, options.chosen(flow.schema))


def _passing(row_filter: RowFilter, tested: Schema, batch: Batch) -> Array:
    is_kept = batch.backend.xp.zeros(batch.num_rows, bool)
    is_kept[row_filter.kept_rows(batch.conform(tested), tested)] = True
    return is_kept
