"""Avro container files as a source: a fragment is a run of blocks."""

import io
import json
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from nvtab.backend import Backend, Batch
from nvtab.errors import DataError, MissingExtraError
from nvtab.extras import needing
from nvtab.io.failures import raise_unless_damage
from nvtab.io.files import File, for_each_file
from nvtab.io.formats.avro_schema import arrow_schema, without_unsuited
from nvtab.io.options import ReadOptions
from nvtab.io.source import Decoder, FileSource, Fragment, Spread
from nvtab.schema import Schema

# Records pass through Python objects, which take many times their encoded size.
_FRAGMENT_BYTES = 2_000_000
_HEADER = {
    "type": "record",
    "name": "Header",
    "fields": [
        {"name": "magic", "type": {"type": "fixed", "name": "Magic", "size": 4}},
        {"name": "meta", "type": {"type": "map", "values": "bytes"}},
        {"name": "sync", "type": {"type": "fixed", "name": "Sync", "size": 16}},
    ],
}


@dataclass(frozen=True)
class _Blocks:
    file: File
    header_size: int
    start: int
    stop: int


class AvroSource(FileSource):
    title = "Avro"

    def __init__(
        self, files: Sequence[File], options: ReadOptions, format_options: Mapping[str, Any]
    ) -> None:
        super().__init__(files, options, format_options)
        _fastavro()  # a missing extra is reported at once
        self._fragments: list[Fragment] | None = None

    def stored_schemas(self) -> Sequence[Schema]:
        def read(file: File) -> Schema:
            with _naming(file), io.BufferedReader(file.open(), 1 << 16) as opened:
                record = _fastavro().reader(_WithSoundHeader(opened)).writer_schema
                return Schema.from_arrow(arrow_schema(record, file, self.options.may_read))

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
    except Exception as error:  # fastavro and its codecs raise errors of many kinds
        raise_unless_damage(error)
        if "you need to install" in str(error):
            raise MissingExtraError(f"{file} needs another package: {error}") from None
        raise DataError(
            f"{file} is cut short, corrupt or not Avro: {str(error) or 'it ends early'}"
        ) from None


class _WithSoundHeader:
    """An open file whose header lacks the logical types on which fastavro would fail."""

    def __init__(self, opened: Any) -> None:
        header = _fastavro().schemaless_reader(opened, _HEADER)
        schema = json.loads(header["meta"]["avro.schema"], object_hook=without_unsuited)
        header["meta"]["avro.schema"] = json.dumps(schema).encode()
        self._header, self._rest, self.tell = io.BytesIO(), opened, opened.tell
        _fastavro().schemaless_writer(self._header, _HEADER, header)
        self._header.seek(0)

    def read(self, size: int) -> bytes:
        return self._header.read(size) or self._rest.read(size)


def _survey(file: File) -> list[Fragment]:
    runs: list[list[int]] = []  # start, stop, rows and decoded bytes
    with _naming(file), io.BufferedReader(file.open(), _FRAGMENT_BYTES) as opened:
        blocks = _fastavro().block_reader(_WithSoundHeader(opened))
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
            reader = _fastavro().reader(_WithSoundHeader(io.BytesIO(data)))
            schema = arrow_schema(reader.writer_schema, file, self.wanted.__contains__)
            records, arrays = list(reader), {}
            for field in schema:
                values = [record[field.name] for record in records]
                if pa.types.is_string(field.type):
                    values = [str(v) if isinstance(v, uuid.UUID) else v for v in values]
                arrays[field.name] = pa.array(values, field.type)
        columns = {name: backend.from_arrow(array) for name, array in arrays.items()}
        yield Batch(columns, len(records), backend, origin=str(file))

    def close(self) -> None:
        pass
