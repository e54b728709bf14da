"""Parquet, decoded and encoded on the device."""

import contextlib
import io
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nvtab import dtypes
from nvtab.backend.columns import Column
from nvtab.backend.gpu.on_cudf import series
from nvtab.backend.gpu.on_cudf.library import Library

CODECS = {"auto": "snappy", **{name: name for name in ("none", "snappy", "gzip", "lz4", "zstd")}}


def read_row_groups(
    library: Library,
    file: Any,
    footer: Any,
    groups: Sequence[int],
    names: Sequence[str],
    max_rows: int,
) -> Iterator[dict[str, Column]]:
    schema = footer.schema.to_arrow_schema()
    size = sum(footer.row_group(group).num_rows for group in groups)
    places = [place for place, name in enumerate(schema.names) if name in names]
    types = {schema[place].name: dtypes.canonical(schema[place].type) for place in places}
    for dtype in types.values():
        series.require_supported(dtype)
    first = sum(footer.row_group(earlier).num_rows for earlier in range(groups[0]))
    with _as_path(file, footer, groups, list(types)) as path:
        for start in range(0, size, max_rows):
            rows = None if size <= max_rows else (first + start, min(max_rows, size - start))
            read = library.read_parquet(path, places, groups, rows) if places else {}
            yield {name: series.to_column(library, read[name], types[name]) for name in types}


@contextlib.contextmanager
def _as_path(file: Any, footer: Any, groups: Sequence[int], names: Sequence[str]) -> Iterator[str]:
    """cuDF reads by path, so of a remote file it gets a sparse copy with just the bytes needed."""
    if isinstance(file, pa.OSFile):
        yield f"/dev/fd/{file.fileno()}"
        return
    wanted = [
        _extent(chunk)
        for group in groups
        for chunk in _chunks(footer, group)
        if any(f"{chunk.path_in_schema}.".startswith(f"{name}.") for name in names)
    ]
    data_end = max(_extent(chunk)[1] for chunk in _chunks(footer, footer.num_row_groups - 1))
    with tempfile.NamedTemporaryFile(prefix="nvtab-") as copy:
        for start, stop in [(0, 4), *wanted, (data_end, file.seek(0, 2))]:
            file.seek(start)
            copy.seek(start)
            copy.write(file.read(stop - start))
        copy.flush()
        yield copy.name


def _chunks(footer: Any, group: int) -> Iterator[Any]:
    return map(footer.row_group(group).column, range(footer.num_columns))


def _extent(chunk: Any) -> tuple[int, int]:
    start = min(
        chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset or 2**63
    )
    return start, start + chunk.total_compressed_size


def unwritable(schema: pa.Schema, compression: Any) -> str | None:
    """What cuDF's streaming writer would change or lacks. It marks every time as UTC, for one."""
    for field in schema:
        dtype = dtypes.innermost(field.type)
        if pa.types.is_temporal(dtype) or (dtypes.storage(dtype) is None and dtype != pa.string()):
            return f"{field.name!r}, which is {dtypes.type_name(field.type)},"
    return None if compression in CODECS else f"{compression} compression"


class Writer:
    def __init__(
        self, backend: Any, library: Library, file: Any, schema: pa.Schema, compression: str
    ) -> None:
        self._backend, self._library, self._schema = backend, library, schema
        self._is_empty = True
        self._sink = _Sink(file)
        self._writer = library.parquet_writer(self._sink, schema, CODECS[compression])

    def write(self, columns: Mapping[str, Column]) -> None:
        library, self._is_empty = self._library, False
        self._writer.write([series.to_series(library, columns[n]) for n in self._schema.names])
        self._sink.check()

    def close(self) -> pq.FileMetaData:
        if self._is_empty:
            self.write({field.name: self._backend.nulls(field.type, 0) for field in self._schema})
        footer = self._writer.close()
        self._sink.check()
        return pq.read_metadata(pa.BufferReader(footer))


class _Sink(io.RawIOBase):
    """cuDF takes only Python's own kind of file, and its C++ drops what that raises."""

    def __init__(self, file: Any) -> None:
        self._file, self._size = file, 0
        self._error: Exception | None = None

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        try:
            self._file.write(data)
        except Exception as error:
            self._error = self._error or error
        self._size += len(data)
        return len(data)

    def flush(self) -> None:
        """Not even once the collector has closed this, since cuDF may still call it."""

    def tell(self) -> int:
        return self._size

    def check(self) -> None:
        if self._error is not None:
            raise self._error
