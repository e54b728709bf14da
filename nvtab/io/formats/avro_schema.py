"""An Avro file's schema as Arrow's."""

import math
from collections.abc import Callable, Sized
from typing import Any

import pyarrow as pa

from nvtab.errors import DataError
from nvtab.io.files import File
from nvtab.io.schemas import MAX_NESTING, check_shape

_PLAIN = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "string": pa.string(),
    "enum": pa.string(),
    "bytes": pa.binary(),
    "fixed": pa.binary(),
}
_LOGICAL = {
    "date": pa.date32(),
    "time-millis": pa.time32("ms"),
    "time-micros": pa.time64("us"),
    "timestamp-millis": pa.timestamp("ms", "UTC"),
    "timestamp-micros": pa.timestamp("us", "UTC"),
    "timestamp-nanos": pa.timestamp("ns", "UTC"),
    "local-timestamp-nanos": pa.timestamp("ns"),
    "local-timestamp-millis": pa.timestamp("ms"),
    "local-timestamp-micros": pa.timestamp("us"),
}
_MOST_NESTED_FIELDS = 100_000
_MOST_DIGITS = 76  # of Arrow's widest decimal


def without_unsuited(avro: dict[str, Any]) -> dict[str, Any]:
    """Drop a logical type that is unknown or does not suit its base, as Avro's spec says."""
    if "logicalType" not in avro or _suits(avro):
        return avro
    return {key: value for key, value in avro.items() if key != "logicalType"}


def _suits(avro: dict[str, Any]) -> bool:
    logical, base = str(avro["logicalType"]), avro.get("type")
    if logical in _LOGICAL:
        return base == ("int" if _LOGICAL[logical].bit_width == 32 else "long")
    if logical == "uuid":
        return base == "string" or (base == "fixed" and avro.get("size") == 16)
    if logical != "decimal" or base not in ("bytes", "fixed"):
        return False
    digits, scale = avro.get("precision"), avro.get("scale", 0)
    room = math.log10(2) * (8 * avro["size"] - 1) if base == "fixed" else math.inf
    return type(digits) is type(scale) is int and 0 <= scale <= digits and 0 < digits <= room


class _NamedTypes(dict[str, Any]):
    """The types that later fields can refer to. Each reference repeats all of a type's fields."""

    def __init__(self, file: File) -> None:
        self._file, self._fields = file, 0

    def count(self, fields: Sized) -> None:
        self._fields += len(fields)
        if self._fields > _MOST_NESTED_FIELDS:
            raise DataError(
                f"The records of {self._file} have more than {_MOST_NESTED_FIELDS:,} nested "
                "fields, which is the limit."
            )


def arrow_schema(record: Any, file: File, is_wanted: Callable[[str], bool]) -> pa.Schema:
    if not isinstance(record, dict) or record["type"] != "record":
        raise DataError(f"{file} holds plain values, not records with named fields.")
    named, fields = _NamedTypes(file), []
    for field in record["fields"]:
        try:
            dtype = _arrow_type(field["type"], named, 0)
        except TypeError as error:
            if not is_wanted(field["name"]):
                continue
            raise DataError(
                f"{field['name']!r} in {file} cannot be a column: {error}. "
                "Leave it out with columns=."
            ) from None
        kinds = field["type"] if isinstance(field["type"], list) else [field["type"]]
        if is_wanted(field["name"]):
            nullable = "null" in kinds or {"type": "null"} in kinds
            fields.append(pa.field(field["name"], dtype, nullable))
    check_shape(pa.schema(fields), file)
    return pa.schema(fields)


def _arrow_type(avro: Any, named: _NamedTypes, depth: int) -> pa.DataType:
    if depth > MAX_NESTING or (isinstance(avro, str) and avro not in _PLAIN and avro not in named):
        raise TypeError(f"it nests more than {MAX_NESTING} levels deep")
    if isinstance(avro, list):
        types = {_arrow_type(each, named, depth) for each in avro} - {pa.null()}
        for alike in ([pa.null()], [pa.int32(), pa.int64()], [pa.float32(), pa.float64()]):
            if len(types) != 1 and types <= set(alike):
                return alike[-1]
        if len(types) > 1:
            raise TypeError(f"it is a union of {' and '.join(sorted(map(str, types)))}")
        return types.pop()
    if isinstance(avro, str):
        return _PLAIN[avro] if avro in _PLAIN else _arrow_type(named[avro], named, depth)
    if "name" in avro:
        named[avro["name"]] = avro
    kind, logical = avro["type"], avro.get("logicalType")
    if logical == "decimal":
        if avro["precision"] > _MOST_DIGITS:
            raise TypeError(f"it is a decimal of more than {_MOST_DIGITS} digits")
        decimal = pa.decimal128 if avro["precision"] <= 38 else pa.decimal256
        return decimal(avro["precision"], avro.get("scale", 0))
    if logical == "uuid" and kind == "fixed":
        return pa.uuid()
    if logical in _LOGICAL:
        return _LOGICAL[logical]
    if kind == "array":
        return pa.list_(_arrow_type(avro["items"], named, depth + 1))
    if kind == "map":
        return pa.map_(pa.string(), _arrow_type(avro["values"], named, depth + 1))
    if kind == "record":
        named.count(avro["fields"])
        return pa.struct(
            {f["name"]: _arrow_type(f["type"], named, depth + 1) for f in avro["fields"]}
        )
    return _arrow_type(kind, named, depth)
