"""The records that map each value by itself, as nodes."""

import numpy as np
import pyarrow as pa
import pyarrow.types as pat

from nvtab import dtypes
from nvtab.export import casts
from nvtab.export.columns import UUID_TEXT, Flat, filled, search
from nvtab.export.dates import date_part
from nvtab.export.hashes import hash_column
from nvtab.export.values import NotExportableError, Value, clip, constant, require_exact, where
from nvtab.graph import bound
from nvtab.graph.bound import normal
from nvtab.graph.bound.ranks import MARGIN
from nvtab.graph.bound.widening import clip_bounds, type_with

_TINY = 1e-5


def mapped(record: bound.Elementwise, subject: str, column: Flat) -> Flat:
    """Return what `record.map` would. `subject` names the step if a value does not fit."""
    match record:
        case bound.Copy():
            return column
        case bound.Fused(parts=parts):
            for part in parts:
                column = mapped(part, subject, column)
            return column
        case bound.CastAsFitted(dtype=dtype, fitted_type=fitted):
            if dtypes.family(fitted) != "numbers":
                column = casts.cast(column, fitted, subject)
            return casts.cast(column, dtype, subject)
        case bound.Cast(dtype=dtype):
            return casts.cast(column, dtype, subject)
        case bound.Fill(value=value):
            return _filled(column, value, subject)
        case bound.IsNull():
            return Flat.of(column.nulls or _like(column, False))
        case bound.Clip():
            dtype, low, high = clip_bounds(record.low, record.high, column.dtype)
            column = casts.cast(column, dtype, subject)
            return Flat(clip(column.values, low, high), column.mask, dtype)
        case bound.Log1p():
            return Flat.of(_log1p(column).astype("float32"))
        case bound.Affine():
            return Flat.of(_scaled(record, column).astype(dtypes.storage(record.dtype)))
        case bound.Midpoint(dtype=dtype):
            return Flat.of(_like(column, dtypes.number_dtype(dtype).type(0.5)), column.nulls)
        case bound.Rank():
            return Flat.of(_ranked(record, column).astype(dtypes.storage(record.dtype)))
        case bound.Bucket():
            return _bucketed(record, column)
        case bound.DatePart(part=part):
            return date_part(column, part)
        case bound.Hash(buckets=buckets):
            return Flat.of((hash_column(column) % buckets).astype("int64"))
    raise NotExportableError(f"{type(record).__name__} has no ONNX form.")


def _like(column: Flat, value: object) -> Value:
    return constant(value).expand(column.values.measure(), column.values.shape)


def _filled(column: Flat, value: object, subject: str) -> Flat:
    if column.dtype == UUID_TEXT:
        raise NotExportableError("ONNX cannot fill UUIDs. Put Cast('str') before it.")
    column = casts.cast(column, type_with(column.dtype, value), subject)
    (fill,) = filled(column.dtype, value).values.attributes["value"]
    return Flat(where(column.nulls, fill, column.values), None, column.dtype)


def _log1p(column: Flat) -> Value:
    """Round as the kernel does, so that a value on a later boundary falls in the same bucket."""
    x = casts.floats(column)
    logs = (x + 1).call("Log")
    if pat.is_floating(column.dtype):
        logs = where(x.call("Abs") < _TINY, x - 0.5 * x * x, logs)
    return where(x > -1, logs, np.nan)


def _scaled(record: bound.Affine, column: Flat) -> Value:
    distances = casts.floats(column) - record.centre
    if record.centre_error is not None:
        distances = distances + casts.rounding_errors(column) - record.centre_error
    # onnxruntime drops a division by what is 1 as a float32. Doubling both sides is exact.
    if record.spread != 1 and abs(record.spread - 1) < 1e-6:
        return (distances * 2) / (record.spread * 2)
    return distances / record.spread


def _ranked(record: bound.Rank, column: Flat) -> Value:
    x, (least, greatest) = casts.floats(column), record.fitted_range
    require_exact(x)  # the share jumps at a tie
    places = search(record.segments.start[1:], x)
    start, tied, base, length, rise = (constant(each)[places] for each in record.segments)
    between = base + (clip(x, least, greatest) - start) / length * rise
    shares = where(x.equals(start), tied, between)
    if not record.is_normal:
        return shares
    near = x.astype(record.margin_type)
    shares = where((near + MARGIN).astype("float64") > greatest, 1, shares)
    shares = where((near - MARGIN).astype("float64") < least, 0, shares)
    from_half = shares - 0.5
    beyond = clip(where(from_half < 0, shares, 1 - shares), low=normal.LEAST_SHARE)
    far = normal.tail(beyond.call("Log").call("Neg").call("Sqrt"))
    is_far = from_half.call("Abs") > normal.CENTRE_REACH
    return where(is_far, where(from_half < 0, far.call("Neg"), far), normal.centre(from_half))


def _bucketed(record: bound.Bucket, column: Flat) -> Flat:
    wide = "float64" if pat.is_floating(column.dtype) else "int64"
    values = column.values if column.dtype == pa.uint64() else column.values.astype(wide)
    require_exact(values)
    ids = search(record.edges_for(values.dtype), values)
    return Flat.of(where(column.nulls, len(record.boundaries) + 1, ids))
