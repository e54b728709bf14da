"""Decoding and encoding parquet with pyarrow, with the fastest form chosen for each column."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nvtab import dtypes
from nvtab.arithmetic import ceil_div
from nvtab.backend.columns import Column
from nvtab.backend.cpu import arrow, dictionary_pages

_STREAM_BUFFER = 1 << 20
_SAMPLE_ROWS = 4096
_LIST_ITEM = re.compile(r"\.list\.(element|item)$")


def read_row_group(
    file: Any, footer: pq.FileMetaData, group: int, names: Sequence[str], max_rows: int
) -> Iterator[dict[str, Column]]:
    details, wanted = footer.row_group(group), set(names)
    whole = details.num_rows <= max_rows
    options = {"metadata": footer, "pre_buffer": False, "page_checksum_verification": True}
    options["buffer_size"] = 0 if whole else _STREAM_BUFFER
    reader = pq.ParquetFile(file, **options)
    # By position, because pyarrow would take a dot in a name for a path into a struct.
    paths = {i: path for i, path in enumerate(reader.reader.column_paths) if path[0] in wanted}
    present = list(dict.fromkeys(path[0] for path in paths.values()))
    quick = dictionary_pages.read_columns(file, reader, details, paths) if whole else {}
    leaves = [index for index, path in paths.items() if path[0] not in quick]
    if repetitive := [c.path_in_schema for c in map(details.column, leaves) if _is_repetitive(c)]:
        reader = pq.ParquetFile(file, read_dictionary=repetitive, **options)
    if not leaves:
        pieces: Any = [None] * ceil_div(details.num_rows, max_rows)
    elif whole:
        pieces = [reader.reader.read_row_group(group, leaves, use_threads=False)]
    else:
        pieces = reader.reader.iter_batches(max_rows, [group], leaves, use_threads=False)
    for piece in pieces:
        yield {n: quick[n] if n in quick else arrow.from_arrow(piece.column(n)) for n in present}


def _is_repetitive(chunk: pq.ColumnChunkMetaData) -> bool:
    """Whether it is text with a dictionary so small that pyarrow had better keep it."""
    if chunk.physical_type != "BYTE_ARRAY" or not chunk.has_dictionary_page:
        return False
    is_struct = "." in _LIST_ITEM.sub("", chunk.path_in_schema)
    dictionary_bytes = chunk.data_page_offset - chunk.dictionary_page_offset
    return not is_struct and 0 < dictionary_bytes < chunk.num_values


class Writer:
    """Picks each column's encoding from the first row group."""

    def __init__(self, file: Any, schema: pa.Schema, compression: Any) -> None:
        self._file = file
        self._schema = schema
        self._compression = compression
        self._writer: pq.ParquetWriter | None = None
        self._footers: list[pq.FileMetaData] = []

    def write(self, columns: Mapping[str, Column]) -> None:
        arrays = [arrow.to_arrow(columns[name]) for name in self._schema.names]
        table = pa.Table.from_arrays(arrays, schema=self._schema)
        self._opened(table).write_table(table, row_group_size=max(len(table), 1))

    def close(self) -> pq.FileMetaData:
        self._opened(self._schema.empty_table()).close()
        return self._footers[0]

    def _opened(self, sample: pa.Table) -> pq.ParquetWriter:
        if self._writer is None:
            self._writer = pq.ParquetWriter(
                self._file,
                self._schema,
                metadata_collector=self._footers,
                write_batch_size=16384,
                write_page_checksum=True,  # or a damaged page would decode to wrong numbers
                **_encodings(sample, self._compression),
            )
        return self._writer


def _encodings(table: pa.Table, compression: Any) -> dict[str, Any]:
    packed, dictionary, codecs = {}, [], {}
    for field, column in zip(table.schema, table.columns, strict=True):
        path, values = field.name, column.slice(0, _SAMPLE_ROWS)
        while dtypes.is_list(values.type):
            path, values = f"{path}.list.element", pa.compute.list_flatten(values)
        codecs[path] = "snappy"
        if pa.types.is_integer(values.type) or pa.types.is_timestamp(values.type):
            # About twice as quick to write as pyarrow's dictionary, and it leaves a codec nothing
            # to find. Spark, DuckDB and cuDF all read it.
            if _packs(values):
                packed[path], codecs[path] = "DELTA_BINARY_PACKED", "none"
        elif dtypes.family(values.type) == "text":
            dictionary.append(path)
        elif pa.types.is_floating(values.type) and not _shrinks(values):
            codecs[path] = "none"
    return {
        "use_dictionary": dictionary,
        "column_encoding": packed,
        "compression": codecs if compression == "auto" else compression or "none",
    }


def _shrinks(floats: pa.ChunkedArray) -> bool:
    data = floats.to_numpy().tobytes()
    return len(pa.compress(data, "snappy")) < 0.8 * len(data)


def _packs(integers: pa.ChunkedArray) -> bool:
    """Hashed ids fill their type, so packing gains nothing, where a codec finds repeats."""
    if pa.types.is_timestamp(integers.type) or integers.type.bit_width < 32:
        return True
    bounds = pa.compute.min_max(integers).as_py()
    return bounds["min"] is None or bounds["max"] - bounds["min"] < 2 ** (
        integers.type.bit_width - 4
    )
