"""Python objects from and to Arrow, without what its own inference would drop."""

from __future__ import annotations

import contextlib
import datetime
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.types as pat

from nvtab import dtypes, logical_types
from nvtab.deferred import pd
from nvtab.errors import ColumnError
from nvtab.schema import ColumnSchema

_FAILURES = (pa.ArrowException, OverflowError, TypeError, ValueError)


def to_arrow(values: Any, schema: ColumnSchema | None = None) -> pa.Array | pa.ChunkedArray:
    """Return a list or an object column as Arrow, in the schema's type if one is given."""
    try:
        if schema is not None:
            typed = pa.array(values, schema.arrow_type, from_pandas=True)
            if typed.to_pylist() != _as_lists(values) and typed.null_count < len(typed):
                raise ColumnError(f"the fitted type {schema._type_name} would change it.")
            return typed
        array = pa.array(values, from_pandas=True)
        exact = _exact_time_type(values, array.type)
        return array if exact == array.type else pa.array(values, exact, from_pandas=True)
    except ColumnError:
        raise
    except _FAILURES as error:
        if schema is None and (array := _of_rarer_types(values, error)) is not None:
            return array
        if isinstance(error, OverflowError):
            raise ColumnError("no type of 64 bits holds its integers. Make text of them.") from None
        raise ColumnError(
            f"its values are not of one type ({error}). Convert them first, as with astype(str)."
        ) from None


def _of_rarer_types(values: Any, error: Exception) -> pa.Array | None:
    """Return large unsigned integers, lists of UUIDs, or times and intervals that pandas knows."""
    if isinstance(error, OverflowError):
        for dtype in (pa.uint64(), pa.list_(pa.uint64())):
            with contextlib.suppress(*_FAILURES):
                return pa.array(values, dtype, from_pandas=True)
    with contextlib.suppress(*_FAILURES):
        items = [item for value in _known(values) for item in _known(value)]
        if items and all(isinstance(item, uuid.UUID) for item in items):
            lists = [value if value is None else [k and k.bytes for k in value] for value in values]
            return pa.array(lists, pa.list_(pa.binary(16))).cast(pa.list_(pa.uuid()))
    with contextlib.suppress(*_FAILURES):
        typed = pd.Series(list(values))
        if isinstance(typed.dtype, pd.PeriodDtype | pd.IntervalDtype) or typed.dtype.kind in "Mm":
            return pa.array(typed)
    return None


def _exact_time_type(values: Any, inferred: pa.DataType) -> pa.DataType:
    """Arrow judges times by the first: it drops nanoseconds, and a time of day among dates."""
    if dtypes.is_list(inferred):
        items = (item for value in _known(values) for item in value)
        return pa.list_(_exact_time_type(items, inferred.value_type))
    if dtypes.family(inferred) not in ("times", "durations"):
        return inferred
    known = list(_known(values))
    times = [value for value in known if isinstance(value, datetime.datetime)]
    if len({time.tzinfo is None for time in times}) > 1:
        raise ColumnError("some of its times have a zone and some have none. Give all a zone.")
    if times and pat.is_date(inferred):
        raise ColumnError("it holds both dates and times. Convert it with pandas.to_datetime.")
    if not any(getattr(v, "nanosecond", 0) or getattr(v, "nanoseconds", 0) for v in known):
        return inferred
    return pa.timestamp("ns", inferred.tz) if pat.is_timestamp(inferred) else pa.duration("ns")


def _as_lists(value: Any) -> Any:
    """Return nested values in the containers that Arrow gives them back in."""
    if isinstance(value, dict):
        return {key: _as_lists(item) for key, item in value.items()}
    return list(map(_as_lists, value)) if isinstance(value, list | np.ndarray) else value


def _known(values: Iterable[Any]) -> Iterator[Any]:
    nulls = (type(None), float, type(pd.NA), type(pd.NaT))
    return (value for value in values if not isinstance(value, nulls))


def from_arrow(array: pa.Array, schema: ColumnSchema) -> list[Any]:
    """Return stored values as Python's, with None for null."""
    if schema._extension:
        array = logical_types.restored(array, schema.properties)
        if getattr(array.type, "extension_name", "").startswith("pandas."):
            return [None if pd.isna(value) else value for value in to_pandas(array)]
    return array.to_pylist()


def to_pandas(array: pa.Array) -> pd.Series:
    """pandas' own conversion of intervals looks past their nulls."""
    series = array.to_pandas()
    return series.where(array.is_valid().to_numpy(False)) if array.null_count else series
