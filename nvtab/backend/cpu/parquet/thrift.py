"""Thrift's compact protocol, in which parquet's headers and footers are written.

A value is a pair of its type and its content. A struct's content maps field numbers to values.
"""

import io
from collections.abc import Iterable
from typing import Any

Value = tuple[int, Any]
Struct = dict[int, Value]

_TRUE, _FALSE, _BYTE, _INT16, INT32, INT64, _DOUBLE, BINARY, _LIST, _SET, _MAP, STRUCT = range(
    1, 13
)
_FIXED_SIZES = {_TRUE: 0, _FALSE: 0, _BYTE: 1, _DOUBLE: 8}


def int32(number: int) -> Value:
    return INT32, number


def int64(number: int) -> Value:
    return INT64, number


def binary(data: bytes) -> Value:
    return BINARY, data


def struct(fields: Struct) -> Value:
    return STRUCT, fields


def list_of(kind: int, items: Iterable[Any]) -> Value:
    return _LIST, (kind, list(items))


def items_of(value: Value) -> list[Any]:
    return value[1][1]


def varint(number: int) -> bytes:
    out = bytearray()
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    out.append(number)
    return bytes(out)


def encode(content: Any, kind: int = STRUCT) -> bytes:
    if _INT16 <= kind <= INT64:
        return varint(content << 1 ^ content >> 63)
    if kind == STRUCT:
        parts, last = [], 0
        for number, (own_kind, own) in sorted(content.items()):
            if number - last < 16:
                parts.append(bytes([(number - last) << 4 | own_kind]))
            else:
                parts.append(bytes([own_kind]) + encode(number, _INT16))
            parts.append(encode(own, own_kind))
            last = number
        return b"".join([*parts, b"\0"])
    if kind == _LIST:
        kind, items = content
        head = bytes([min(len(items), 15) << 4 | kind])
        if len(items) >= 15:
            head += varint(len(items))
        return b"".join([head, *(encode(item, kind) for item in items)])
    return varint(len(content)) + content if kind == BINARY else content


def decode(data: io.BytesIO, kind: int = STRUCT) -> Any:
    """Read what pyarrow has written or accepted. On other bytes it may raise anything."""
    if _INT16 <= kind <= INT64:
        zigzag = _read_varint(data)
        return zigzag >> 1 ^ -(zigzag & 1)
    if kind == STRUCT:
        fields, number = {}, 0
        while head := data.read(1)[0]:
            number = number + (head >> 4) if head >> 4 else decode(data, _INT16)
            fields[number] = head & 15, decode(data, head & 15)
        return fields
    if kind == _LIST:
        size, kind = divmod(data.read(1)[0], 16)
        return kind, [decode(data, kind) for _ in range(_read_varint(data) if size == 15 else size)]
    return data.read(_read_varint(data) if kind == BINARY else _FIXED_SIZES[kind])


def _read_varint(data: io.BytesIO) -> int:
    number = shift = 0
    while (byte := data.read(1)[0]) > 127:
        number, shift = number | (byte & 127) << shift, shift + 7
    return number | byte << shift
