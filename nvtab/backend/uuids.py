"""UUIDs, which are held as their 16 bytes, from and to their text."""

import uuid

import pyarrow as pa

from nvtab.errors import ColumnError

# The types to ask `Backend.cast` for. It gives bytes for the first, and text for the second.
FROM_TEXT = pa.uuid()
AS_TEXT = pa.opaque(pa.string(), "UUID as text", "nvtab")


def converted(array: pa.Array, dtype: pa.DataType) -> pa.Array:
    convert, result = (_bytes, pa.binary()) if dtype == FROM_TEXT else (_text, pa.string())
    return pa.array([None if each is None else convert(each) for each in array.to_pylist()], result)


def _bytes(text: str) -> bytes:
    try:
        return uuid.UUID(text).bytes
    except ValueError:
        raise ColumnError(f"{text!r:.80} is not a UUID.") from None


def _text(data: bytes) -> str:
    return str(uuid.UUID(bytes=data))
