"""Avro container files as a source: a fragment is a run of blocks."""

import io
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from nvtab.backend import Backend, Batch
from nvtab.errors import DataError, MissingExtraError, NvtabError
from nvtab.extras import needing
from nvtab.io.files import File, for_each_file
from nvtab.io.options import ReadOptions
from nvtab.io.source import MAX_NESTING, Decoder, FileSource, Fragment, Spread, check_shape
from nvtab.schema import Schema

# Records pass through Python objects, which take many times their encoded size.
_FRAGMENT_BYTES = 2_000_000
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
    "local-timestamp-millis": pa.timestamp("ms"),
    "local-timestamp-micros": pa.timestamp("us"),
}


@dataclass(frozen=True)
class _Blocks:
    file: File
    header_size: int
    start: int
    stop: int


class AvroSource(FileSource):
    def __init__(
        self, files: Sequence[File], options: ReadOptions, format_options: Mapping[str, Any]
    ) -> None:
        super().__init__(files, options, format_options)
        _fastavro()  # a missing extra is reported at once
        self._fragments: list[Fragment] | None = None

    def stored_schemas(self) -> Sequence[Schema]:
        def read(file: File) -> Schema:
            with _naming(file), io.BufferedReader(file.open(), 1 << 16) as opened:
                reader = _fastavro().reader(opened)
                return Schema.from_arrow(_arrow_schema(reader, file, self.options.may_read))

        return for_each_file(read, self.files)

    @property
    def needs_survey(self) -> bool:
        return self._fragments is None

    def fragments(self, spread: Spread) -> Sequence[Fragment]:
        if self._fragments is None:
            self._fragments = [each for found in spread(_survey, self.files) for each in found]
        return self._fragments

    def decoder(self, names: Sequence[str]) -> Decoder:
        return _AvroDecoder(self.schema.select_by_name(names))


def _fastavro() -> Any:
    with needing("avro", "Reading Avro"):
        import fastavro
    return fastavro


@contextmanager
def _naming(file: File) -> Iterator[None]:
    try:
        yield
    except (NvtabError, MemoryError, PermissionError, ConnectionError, TimeoutError):
        raise
    except Exception as error:  # fastavro and its codecs raise errors of many kinds
        if "you need to install" in str(error):
            raise MissingExtraError(f"{file} needs another package: {error}") from None
        raise DataError(f"{file} is cut short, corrupt or not Avro: {error!r}") from None


def _survey(file: File) -> list[Fragment]:
    runs: list[list[int]] = []  # start, stop, rows and decoded bytes
    with _naming(file), io.BufferedReader(file.open(), _FRAGMENT_BYTES) as opened:
        blocks = _fastavro().block_reader(opened)
        header_size = opened.tell()
        for block in blocks:
            if not runs or runs[-1][3] >= _FRAGMENT_BYTES:
                runs.append([block.offset, 0, 0, 0])
            runs[-1][1] = block.offset + block.size
            runs[-1][2] += block.num_records
            runs[-1][3] += block.bytes_.getbuffer().nbytes
    # fastavro takes a cut within a block's count of records for the end of the file.
    if (runs[-1][1] if runs else header_size) != file.size:
        raise DataError(f"{file} is cut short within a block.")
    return [
        Fragment(_Blocks(file, header_size, a, b), rows, 3 * size, file)
        for a, b, rows, size in runs
    ]


@dataclass(frozen=True)
class _AvroDecoder:
    wanted: Schema

    def read(self, handle: _Blocks, max_rows: int, backend: Backend) -> Iterator[Batch]:
        file = handle.file
        data = file.read(0, handle.header_size) + file.read(
            handle.start, handle.stop - handle.start
        )
        with _naming(file):
            reader = _fastavro().reader(io.BytesIO(data))
            schema, records = _arrow_schema(reader, file, self.wanted.__contains__), list(reader)
            arrays = {}
            for field in schema:
                values = [record[field.name] for record in records]
                if pa.types.is_string(field.type):
                    values = [str(v) if isinstance(v, uuid.UUID) else v for v in values]
                arrays[field.name] = pa.array(values, field.type)
        columns = {name: backend.from_arrow(array) for name, array in arrays.items()}
        yield Batch(columns, len(records), backend, origin=str(file))

    def close(self) -> None:
        pass


def _arrow_schema(reader: Any, file: File, is_wanted: Callable[[str], bool]) -> pa.Schema:
    record = reader.writer_schema
    if not isinstance(record, dict) or record["type"] != "record":
        raise DataError(f"{file} holds plain values, not records with named fields.")
    named: dict[str, Any] = {}
    fields = []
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


def _arrow_type(avro: Any, named: dict[str, Any], depth: int) -> pa.DataType:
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
        decimal = pa.decimal128 if avro["precision"] <= 38 else pa.decimal256
        return decimal(avro["precision"], avro.get("scale", 0))
    if logical in _LOGICAL:
        return _LOGICAL[logical]
    if kind == "array":
        return pa.list_(_arrow_type(avro["items"], named, depth + 1))
    if kind == "map":
        return pa.map_(pa.string(), _arrow_type(avro["values"], named, depth + 1))
    if kind == "record":
        return pa.struct(
            {f["name"]: _arrow_type(f["type"], named, depth + 1) for f in avro["fields"]}
        )
    return _arrow_type(kind, named, depth)
