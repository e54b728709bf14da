"""Which row groups can hold rows that pass a filter, as pyarrow judges from their bounds."""

from __future__ import annotations

import contextlib
import datetime
from collections.abc import Container, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nvtab.deferred import pc
from nvtab.io.filters import Test
from nvtab.schema import Schema

# The least and the greatest value of some columns within a row group.
Bounds = Mapping[str, tuple[Any, Any]]

_OPERATORS = ("=", "==", "<", "<=", ">", ">=", "in")
_INTEGERS = pa.decimal128(20, 0)  # holds int64 and uint64 alike
_KINDS = {_INTEGERS: int, pa.float64(): float, pa.string(): str, pa.date32(): datetime.date}


def bounds_of(group: pq.RowGroupMetaData, names: Container[str]) -> Bounds:
    bounds: dict[str, tuple[Any, Any]] = {}
    for chunk in map(group.column, range(group.num_columns)):
        if chunk.path_in_schema in names and chunk.is_stats_set and chunk.statistics.has_min_max:
            # Python cannot hold every bound: a date past 9999, or text cut within a letter.
            with contextlib.suppress(ValueError, OverflowError):
                known = chunk.statistics
                bounds.setdefault(chunk.path_in_schema, (known.min, known.max))
    return bounds


def may_match(
    groups: Sequence[Bounds], alternatives: Sequence[Sequence[Test]], schema: Schema
) -> list[bool]:
    """Return False for each group in which no row can pass all the tests of any alternative."""
    import pyarrow.dataset as ds
    import pyarrow.fs

    usable = [list(filter(None, (_typed(test, schema) for test in each))) for each in alternatives]
    if not all(usable):
        return [True] * len(groups)
    types = {name: value.type for tests in usable for name, _, value in tests}
    parquet, nowhere = ds.ParquetFileFormat(), pyarrow.fs.LocalFileSystem()
    # These stand for the groups, by number, and are never opened.
    fragments = [
        parquet.make_fragment(str(number), nowhere, _guarantee(bounds, types))
        for number, bounds in enumerate(groups)
    ]
    dataset = ds.FileSystemDataset(fragments, pa.schema(types), parquet, nowhere)
    kept = {int(each.path) for each in dataset.get_fragments(pq.filters_to_expression(usable))}
    return [number in kept for number in range(len(groups))]


def _typed(test: Test, schema: Schema) -> Test | None:
    """Return the test with its value as Arrow's, or None unless it is a plain comparison.

    Bounds show neither NaN nor how a value would round. What is skipped also decides the
    partitions, so skipping more would change the order of rows for a seed.
    """
    name, operator, value = test
    if name not in schema or operator not in _OPERATORS:
        return None
    dtype = _compared_type(schema[name].arrow_type)
    values = _exactly(list(value) if operator == "in" else [value], dtype)
    if values is None or (operator == "in" and dtype == pa.float64()):
        return None
    return name, operator, values if operator == "in" else values[0]


def _guarantee(bounds: Bounds, types: Mapping[str, pa.DataType]) -> pc.Expression:
    guarantee = pc.scalar(True)
    for name, dtype in types.items():
        if name in bounds and (ends := _exactly(bounds[name], dtype)) is not None:
            guarantee &= (pc.field(name) >= ends[0]) & (pc.field(name) <= ends[1])
    return guarantee


def _compared_type(dtype: pa.DataType) -> pa.DataType:
    if pa.types.is_integer(dtype):
        return _INTEGERS
    return pa.float64() if pa.types.is_floating(dtype) else dtype


def _exactly(values: Sequence[Any], dtype: pa.DataType) -> pa.Array | None:
    """Return the values in this type, or None if they are of another kind or do not fit."""
    if all(type(value) is _KINDS.get(dtype) and value == value for value in values):
        with contextlib.suppress(OverflowError, UnicodeError, pa.ArrowException):
            return pa.array(values, dtype)
    return None
