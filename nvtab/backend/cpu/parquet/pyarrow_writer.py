"""What pyarrow encodes for our files: the schema, and the columns that `page_writer` cannot."""

import io
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nvtab import dtypes
from nvtab.backend.columns import ArrayColumn
from nvtab.backend.cpu import arrow
from nvtab.backend.cpu.parquet import thrift
from nvtab.backend.cpu.parquet.page_writer import Chunk, shrinks
from nvtab.deferred import pc

_SAMPLE_ROWS = 4096


def empty_footer(schema: pa.Schema) -> thrift.Struct:
    """Return the FileMetaData of a file with no row groups."""
    sink = pa.BufferOutputStream()
    pq.ParquetWriter(sink, schema).close()
    return _footer(sink.getvalue())


def chunks_of(table: pa.Table, compression: str) -> dict[str, list[Chunk]]:
    """Return each column's chunks, cut out of a file of one row group."""
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink,
        table.schema,
        store_schema=False,
        write_batch_size=16384,
        write_page_checksum=True,
        write_page_index=False,
        **_encodings(table, compression),
    ) as writer:
        # pyarrow would cut a longer table into several row groups.
        writer.write_table(table, row_group_size=max(len(table), 1))
    file, chunks = sink.getvalue(), {name: list[Chunk]() for name in table.column_names}
    (group,) = thrift.items_of(_footer(file)[4])
    for leaf in thrift.items_of(group[1]):
        metadata = leaf[3][1]
        offsets = {field: metadata[field][1] for field in (9, 11) if field in metadata}
        start, name = min(offsets.values()), thrift.items_of(metadata[3])[0].decode()
        metadata |= {field: thrift.int64(offset - start) for field, offset in offsets.items()}
        chunks[name].append(Chunk([file.slice(start, metadata[7][1])], metadata))
    return chunks


def _footer(file: pa.Buffer) -> thrift.Struct:
    size = int.from_bytes(file[-8:-4].to_pybytes(), "little")
    return thrift.decode(io.BytesIO(file[-8 - size : -8].to_pybytes()))


def _encodings(table: pa.Table, compression: str) -> dict[str, Any]:
    packed, dictionary, codecs = {}, [], {}
    for field, column in zip(table.schema, table.columns, strict=True):
        path, values = field.name, column.slice(0, _SAMPLE_ROWS)
        while dtypes.is_list(values.type):
            path, values = f"{path}.list.element", pc.list_flatten(values)
        codecs[path] = "snappy"
        if pa.types.is_integer(values.type) or pa.types.is_timestamp(values.type):
            # About twice as quick to write as pyarrow's dictionary, and it leaves a codec nothing
            # to find. Spark, DuckDB and cuDF all read it.
            if _packs(values):
                packed[path], codecs[path] = "DELTA_BINARY_PACKED", "none"
        elif dtypes.family(values.type) == "text":
            dictionary.append(path)
        elif pa.types.is_floating(values.type) and not shrinks(_floats(values)):
            codecs[path] = "none"
    return {
        "use_dictionary": dictionary,
        "column_encoding": packed,
        "compression": codecs if compression == "auto" else compression,
    }


def _floats(values: pa.ChunkedArray) -> Any:
    """Arrow's own `to_numpy` would import pandas."""
    column = arrow.from_arrow(values)
    assert isinstance(column, ArrayColumn)
    return column.values


def _packs(integers: pa.ChunkedArray) -> bool:
    """Hashed ids fill their type, so packing gains nothing, where a codec finds repeats."""
    if pa.types.is_timestamp(integers.type) or integers.type.bit_width < 32:
        return True
    bounds = pc.min_max(integers).as_py()
    return bounds["min"] is None or bounds["max"] - bounds["min"] < 2 ** (
        integers.type.bit_width - 4
    )
