"""A Dataset as a stream of Arrow batches, for other libraries to read."""

import pyarrow as pa

from nvtab.backend import Batch, host_backend
from nvtab.engine import Flow, Workers, iterate
from nvtab.schema import Schema


def schema_of(schema: Schema) -> pa.Schema:
    return Batch.empty(schema, host_backend()).to_table(schema).schema


def reader(flow: Flow, workers: Workers) -> pa.RecordBatchReader:
    schema = flow.schema
    tables = (batch.to_table(schema) for batch in iterate(flow, schema.column_names, workers))
    batches = (each for table in tables for each in table.to_batches())
    return pa.RecordBatchReader.from_batches(schema_of(schema), batches)
