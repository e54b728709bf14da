"""Putting column chunks together as a parquet file. Field numbers are those of `parquet.thrift`."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nvtab import logical_types
from nvtab.backend.base import Backend
from nvtab.backend.columns import Column
from nvtab.backend.cpu import arrow
from nvtab.backend.cpu.parquet import page_writer, pyarrow_writer, thrift
from nvtab.backend.cpu.parquet.page_writer import Chunk
from nvtab.backend.cpu.parquet.thrift import int64, list_of, struct

_MAGIC = b"PAR1"
_BUFFER_BYTES = 1 << 16
_MOST_ROWS = 1 << 26  # pyarrow's limit for a row group


class Writer:
    def __init__(
        self,
        backend: Backend,
        file: Any,
        schema: pa.Schema,
        compression: Any,
        spread: Callable[..., Iterable[Chunk]] = map,
    ) -> None:
        """`spread` calls a function on each item, in order or at once."""
        self._backend, self._spread = backend, spread
        self._file = file
        self._schema = schema
        self._compression = str(compression).lower()
        self._groups: list[thrift.Struct] = []
        self._small_parts = bytearray(_MAGIC)  # headers, which are not worth a write each
        self._size = len(_MAGIC)

    def write(self, columns: Mapping[str, Column]) -> None:
        rows = max(map(len, columns.values()), default=0)
        for start in range(0, rows, _MOST_ROWS):
            stop, cut = min(start + _MOST_ROWS, rows), self._backend.slice
            whole = stop - start == rows
            part = columns if whole else {n: cut(c, start, stop) for n, c in columns.items()}
            self._write_group(part, stop - start)

    def close(self) -> pq.FileMetaData:
        fields = pyarrow_writer.empty_footer(self._schema)
        fields[3] = int64(sum(group[3][1] for group in self._groups))
        fields[4] = list_of(thrift.STRUCT, self._groups)
        fields[6] = thrift.binary(f"nvtab version 1 (build pyarrow-{pa.__version__})".encode())
        footer = thrift.encode(fields)
        ending = footer + len(footer).to_bytes(4, "little") + _MAGIC
        self._file.write(self._small_parts + ending)
        return pq.read_metadata(pa.BufferReader(_MAGIC + ending))

    def _write_group(self, columns: Mapping[str, Column], rows: int) -> None:
        start, leaves, uncompressed = self._size, [], 0
        for chunk in self._chunks(columns):
            own = chunk.metadata
            offsets = {
                field: int64(own[field][1] + self._size) for field in (9, 11) if field in own
            }
            leaves.append({2: int64(0), 3: struct(own | offsets)})
            uncompressed += own[6][1]
            for part in chunk.parts:
                self._append(memoryview(part).cast("B"))
        sizes = {2: uncompressed, 3: rows, 5: start, 6: self._size - start}
        fields = {field: int64(size) for field, size in sizes.items()}
        self._groups.append({1: list_of(thrift.STRUCT, leaves), **fields})

    def _chunks(self, columns: Mapping[str, Column]) -> Iterator[Chunk]:
        others = [
            field for field in self._schema if not page_writer.can_write(columns[field.name], field)
        ]
        theirs = {}
        if others:
            arrays = [
                logical_types.as_type(arrow.to_arrow(columns[f.name]), f.type) for f in others
            ]
            table = pa.Table.from_arrays(arrays, schema=pa.schema(others))
            theirs = pyarrow_writer.chunks_of(table, self._compression)

        def encoded(field: pa.Field) -> Chunk:
            column = columns[field.name]
            return page_writer.chunk_of(self._backend, column, field, self._compression)

        ours = iter(self._spread(encoded, (f for f in self._schema if f.name not in theirs)))
        for field in self._schema:
            yield from theirs[field.name] if field.name in theirs else [next(ours)]

    def _append(self, part: memoryview) -> None:
        self._size += len(part)
        is_small = len(part) < _BUFFER_BYTES
        if is_small:
            self._small_parts += part
        if not is_small or len(self._small_parts) >= _BUFFER_BYTES:
            self._file.write(self._small_parts)
            self._small_parts = bytearray()
        if not is_small:
            self._file.write(part)
