"""Giving a Dataset another schema, or other options than it was opened with."""

from functools import partial
from typing import Any

import pyarrow as pa

from nvtab.backend import Array, Batch
from nvtab.engine import Described, Flow, Subset
from nvtab.errors import ArgumentError
from nvtab.extras import described_type
from nvtab.io.filters import RowFilter
from nvtab.io.options import ReadOptions
from nvtab.schema import Schema


def described(flow: Flow, schema: Any) -> Flow:
    """Return the schema's columns, with its tags and properties, and its types if it has any."""
    if not isinstance(schema, Schema):
        raise ArgumentError(f"schema must be an nvtab.Schema, not {described_type(schema)}.")
    # Columns that an earlier schema left out can be named again.
    stored = flow.parent if isinstance(flow, Described) and flow.is_assigned else flow
    return Described(stored, schema, is_assigned=True)


def reopened(flow: Flow, options: ReadOptions) -> Flow:
    """Return the flow's columns, types and rows as Dataset's options choose them."""
    if any(map(options.is_hex, flow.schema.column_names)):
        raise ArgumentError("dtypes: 'hex' is for the Dataset that opens the files.")
    options.chosen(flow.schema)  # which refuses names that the data lacks
    if options.every_type is not None or options.types:
        flow = Described(flow, options.retyped(_untyped(flow.schema)))
    if options.row_filter:
        tested = flow.schema.select_by_name(options.row_filter.columns(flow.schema))
        flow = Subset(flow, tested.column_names, partial(_passing, options.row_filter, tested))
    if options.columns is not None:
        flow = Described(flow, _untyped(options.chosen(flow.schema)))
    return flow


def _untyped(schema: Schema) -> Schema:
    """Return a schema that leaves the types to the data."""
    return Schema(column._with_type(pa.null()) for column in schema)


def _passing(row_filter: RowFilter, tested: Schema, batch: Batch) -> Array:
    is_kept = batch.backend.xp.zeros(batch.num_rows, bool)
    is_kept[row_filter.kept_rows(batch.conform(tested), tested)] = True
    return is_kept
