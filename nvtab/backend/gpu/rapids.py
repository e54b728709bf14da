"""Every call that cuDF has and pandas lacks. `make test-rapids` checks each against RAPIDS."""

from collections.abc import Mapping, Sequence
from typing import Any

import cudf
import cupy
import dask_cudf  # noqa: F401  # so that a Dask frame of cuDF partitions is a dask-cudf frame
import pandas as pd
import pyarrow as pa
import pylibcudf as plc
import rmm
from cudf.utils.dtypes import cudf_dtype_to_pa_type

from nvtab.backend.columns import Array
from nvtab.backend.gpu.on_cudf.library import Series, TableWriter

xp = cupy
frames = cudf


def pool_memory() -> None:
    # Importing cuDF has replaced CuPy's pool by RMM, which by default asks the driver each time.
    # This pool keeps no more than a quarter of the card idle, as torch may need the rest.
    if type(rmm.mr.get_current_device_resource()) is rmm.mr.CudaMemoryResource:
        kept = cupy.cuda.runtime.memGetInfo()[1] // 4
        rmm.mr.set_current_device_resource(rmm.mr.CudaAsyncMemoryResource(release_threshold=kept))


def from_arrow(array: pa.Array | pa.ChunkedArray) -> Series:
    return cudf.Series.from_arrow(array)


def to_arrow(series: Series) -> pa.Array:
    return series.to_arrow()


def arrow_type(series: Series) -> pa.DataType:
    # Not from `to_arrow`, which gives the null type for lists and structs with no rows.
    dtype = _widened(series.dtype)
    return dtype.pyarrow_dtype if isinstance(dtype, pd.ArrowDtype) else cudf_dtype_to_pa_type(dtype)


def _widened(dtype: Any) -> Any:
    is_narrow = isinstance(dtype, cudf.Decimal32Dtype | cudf.Decimal64Dtype)
    return cudf.Decimal128Dtype(dtype.precision, dtype.scale) if is_narrow else dtype


def plain(series: Series) -> Series:
    # `to_cupy` refuses pandas' nullable dtypes, and `concat` refuses decimals of unlike widths.
    bare = cudf.Series.from_pylibcudf(_column(series))
    dtype = _widened(bare.dtype)
    return bare if dtype is bare.dtype else bare.astype(dtype)


def from_user(values: Any) -> Series | None:
    if isinstance(values, cudf.Series):
        return values.reset_index(drop=True)
    return cudf.Series(values) if isinstance(values, cupy.ndarray | cudf.Index) else None


def to_user(columns: Mapping[str, Series], num_rows: int) -> Any:
    # Copied, since these series share memory with arrays that cuDF knows nothing of.
    return cudf.DataFrame(dict(columns), index=cudf.RangeIndex(num_rows)).copy(deep=True)


def to_array(series: Series) -> Array:
    # An empty column may have no buffer to expose.
    return series.to_cupy() if len(series) else cupy.empty(0, series.dtype)


def _column(series: Series) -> Any:
    return series.to_pylibcudf()[0]


def _mask(valid: Array) -> tuple[Any, int]:
    return plc.transform.bools_to_mask(_column(cudf.Series(valid)))


def with_nulls(series: Series, valid: Array) -> Series:
    return cudf.Series.from_pylibcudf(_column(series).with_mask(*_mask(valid)))


def take(series: Series, rows: Array) -> Series:
    table, policy = plc.Table([_column(series)]), plc.copying.OutOfBoundsPolicy.NULLIFY
    taken = plc.copying.gather(table, _column(cudf.Series(rows)), policy)
    return cudf.Series.from_pylibcudf(taken.columns()[0])


def list_parts(lists: Series) -> tuple[Series, Series]:
    # Not `list.leaves`, which flattens every level.
    column = _column(lists)
    lengths, values = plc.lists.count_elements(column), column.list_view().get_sliced_child()
    return cudf.Series.from_pylibcudf(lengths), cudf.Series.from_pylibcudf(values)


def lists(offsets: Array, values: Series, valid: Array | None) -> Series:
    mask, nulls = (None, 0) if valid is None else _mask(valid)
    children = [_column(cudf.Series(offsets.astype("int32"))), _column(values).copy()]
    kind = plc.DataType(plc.TypeId.LIST)
    column = plc.Column(kind, len(offsets) - 1, None, mask, nulls, 0, children)
    return cudf.Series.from_pylibcudf(column)


def null_count(series: Series) -> int:
    return series.null_count


def text_bytes(text: Series) -> int:
    # Not `memory_usage`, which counts all of the buffer that a slice lies in.
    return int(text.str.byte_count().sum())


def hash_text(text: Series, seed: int) -> Series:
    return text.hash_values(method="xxhash64", seed=seed)


def parse_hex(digits: Series) -> Series:
    return digits.str.hex_to_int()


def read_parquet(
    path: str, columns: Sequence[int], groups: Sequence[int], rows: tuple[int, int] | None
) -> dict[str, Series]:
    # Below `cudf.read_parquet`, which would add hive keys and take a dot in a name for a path.
    builder = plc.io.parquet.ParquetReaderOptions.builder(plc.io.SourceInfo([path]))
    options = builder.use_pandas_metadata(False).column_indices(list(columns)).build()
    if rows is None:
        options.set_row_groups([list(groups)])
    else:
        options.set_skip_rows(rows[0])
        options.set_num_rows(rows[1])
    read = plc.io.parquet.read_parquet(options)
    series = map(cudf.Series.from_pylibcudf, read.columns)
    return dict(zip(read.column_names(include_children=False), series, strict=True))


def parquet_writer(sink: Any, schema: pa.Schema, codec: str) -> TableWriter:
    return _Writer(sink, schema, codec)


class _Writer:
    """Below cuDF's own writer, which cannot store nvtab's schema, or that a column is required."""

    def __init__(self, sink: Any, schema: pa.Schema, codec: str) -> None:
        self._sink = plc.io.SinkInfo([sink])
        self._schema = schema
        self._codec = getattr(plc.io.types.CompressionType, codec.upper())
        self._writer: Any = None

    def __del__(self) -> None:
        # An unclosed writer writes its footer as it dies, to a sink that it does not keep alive.
        self._writer = None

    def write(self, columns: Sequence[Series]) -> None:
        table = plc.Table([_column(series) for series in columns])
        if self._writer is None:
            self._open(table)
        self._writer.write(table)

    def _open(self, table: Any) -> None:
        self._described = plc.io.types.TableInputMetadata(table)
        for field, column in zip(self._schema, self._described.column_metadata, strict=True):
            column.set_name(field.name)
            column.set_nullability(field.nullable)
            dtype = field.type
            while pa.types.is_list(dtype):
                column, dtype = column.child(1), dtype.value_type
                column.set_name("element")
                column.set_nullability(True)
        saved = {key.decode(): text.decode() for key, text in (self._schema.metadata or {}).items()}
        builder = plc.io.parquet.ChunkedParquetWriterOptions.builder(self._sink)
        builder = builder.metadata(self._described).key_value_metadata([saved])
        # The caller has already cut the row groups.
        builder = builder.row_group_size_rows(2**31 - 1).row_group_size_bytes(2**40)
        options = builder.compression(self._codec).build()
        self._writer = plc.io.parquet.ChunkedParquetWriter.from_options(options)

    def close(self) -> bytes:
        return bytes(self._writer.close([""]))
