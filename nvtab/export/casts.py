"""Casts that fail on any loss, as the backends' do, and numbers as floats."""

import numpy as np
import pyarrow as pa
import pyarrow.types as pat

from nvtab import dtypes
from nvtab.backend import casting, uuids
from nvtab.backend.keys import compared_type
from nvtab.export.columns import UUID_TEXT, Flat, storage
from nvtab.export.values import (
    TEXT,
    NotExportableError,
    Value,
    constant,
    elementwise,
    unless,
    where,
)

_INTEGER = r"-?[0-9]+"
_DECIMAL = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?|-?inf|nan|NaN"
_UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"


def cast(column: Flat, dtype: pa.DataType, subject: str) -> Flat:
    """Change the type. Floats may round; on any other loss the graph fails, naming `subject`."""
    if column.dtype == dtype:
        return column
    fault = f"{subject}: a value does not fit in {dtypes.type_name(dtype)}"
    if dtype == uuids.AS_TEXT:
        return Flat(column.values, column.mask, pa.string())
    if dtype == UUID_TEXT:
        fault = f"{subject}: a UUID must be in lower case, with its four hyphens"
        return Flat(_matching(column, _UUID, fault), column.mask, dtype)
    source, target = dtypes.family(column.dtype), dtypes.family(dtype)
    if pat.is_decimal(dtype) or column.dtype == UUID_TEXT:
        raise _refusal(column.dtype, dtype)
    if "text" in (source, target):
        return _spelt(column, dtype) if target == "text" else _parsed(column, dtype, fault)
    if source == target != "numbers":
        return _rescaled(column, dtype, fault)
    if "numbers" not in (source, target):
        raise _refusal(column.dtype, dtype)
    return _converted(column, dtype, fault)


def _refusal(source: pa.DataType, target: pa.DataType) -> NotExportableError:
    names = map(dtypes.type_name, (source, target))
    return NotExportableError("ONNX cannot cast {} to {} exactly.".format(*names))


def _converted(column: Flat, dtype: pa.DataType, fault: str) -> Flat:
    values, source, target = column.values, column.values.dtype, storage(dtype)
    converted = values.astype(target)
    if casting.is_always_exact(source, target):
        return Flat.of(converted, column.mask, dtype)
    if source.kind == target.kind == "f":
        lost = converted.call("IsInf", bool) & ~values.call("IsInf", bool)
    else:
        # A round trip can succeed by wrapping or saturating twice.
        outside = _outside(values, target) if target.kind in "iu" else _outside(converted, source)
        lost = where(outside, True, ~converted.astype(source).equals(values))
    nulls = column.nulls
    return Flat.of(unless(where(nulls, False, lost), converted, fault), nulls, dtype)


def _outside(values: Value, integer: np.dtype) -> Value | None:
    if integer.kind not in "iu" or values.dtype.kind == "b":
        return None
    limits = np.iinfo(integer)
    if values.dtype.kind == "f":
        return (values < float(limits.min)) | (values >= float(limits.max + 1))
    own = np.iinfo(values.dtype)
    return (values < max(limits.min, own.min)) | (values > min(limits.max, own.max))


def _rescaled(column: Flat, dtype: pa.DataType, fault: str) -> Flat:
    if getattr(column.dtype, "tz", None) and pat.is_date(dtype):
        raise _refusal(column.dtype, dtype)
    values = column.blanked().astype("int64")
    ours, theirs = casting.nanoseconds(column.dtype), casting.nanoseconds(dtype)
    if ours > theirs:
        most = np.iinfo("int64").max // (ours // theirs)
        values = unless((values > most) | (values < -most), values * (ours // theirs), fault)
    elif ours < theirs:
        values = unless(values % (theirs // ours) > 0, values / (theirs // ours), fault)
    return Flat(values.astype(storage(dtype)), column.mask, dtype)


def _spelt(column: Flat, dtype: pa.DataType) -> Flat:
    if dtype == pa.string() and pat.is_boolean(column.dtype):
        return Flat(where(column.values, "true", constant("false", TEXT)), column.mask, dtype)
    if dtype != pa.string() or not pat.is_integer(column.dtype):
        raise _refusal(column.dtype, dtype)
    wide = column.values.astype(f"{'u' if column.values.dtype.kind == 'u' else ''}int64")
    return Flat(wide.astype(TEXT), column.mask, dtype)


def _parsed(column: Flat, dtype: pa.DataType, fault: str) -> Flat:
    if not (pat.is_floating(dtype) or pat.is_integer(dtype)) or dtype == pa.uint64():
        raise _refusal(column.dtype, dtype)
    # The runtime would read "12 kg" as 12.
    pattern, wide = (_DECIMAL, "float64") if pat.is_floating(dtype) else (_INTEGER, "int64")
    texts = where(column.mask, "0", _matching(column, pattern, fault))
    return _converted(Flat.of(texts.astype(wide), column.mask), dtype, fault)


def _matching(column: Flat, pattern: str, fault: str) -> Value:
    matches = elementwise("RegexFullMatch", column.values, dtype=bool, pattern=pattern)
    return unless(where(column.mask, False, ~matches), column.values, fault)


def graph_type(dtype: pa.DataType) -> pa.DataType:
    """Return the type in which the graph takes and gives such values."""
    if dtypes.family(dtype) == "times":
        return pa.timestamp("us", getattr(dtype, "tz", None))
    if pat.is_duration(dtype):
        return pa.duration("us")
    return compared_type(dtype) if pat.is_decimal(dtype) else dtype


def floats(column: Flat) -> Value:
    """Return numbers as float64, with NaN at nulls. Large integers round."""
    return where(column.mask, np.nan, column.values.astype("float64"))


def rounding_errors(column: Flat) -> Value:
    """Return what `floats` loses of each value."""
    if column.dtype not in (pa.int64(), pa.uint64()):
        return constant(0.0)
    values = column.values
    low = values & 0xFFFFFFFF  # each half is exact as a float
    return (values - low).astype("float64") - values.astype("float64") + low.astype("float64")
