"""cuDF as the supplier. A native column holds one of its series."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.types as pat

from nvtab import dtypes
from nvtab.backend import coded
from nvtab.backend.base import Backend, KeyIndex, ParquetWriter
from nvtab.backend.columns import Array, Column, ListColumn, NativeColumn
from nvtab.backend.cpu import CPU
from nvtab.backend.gpu.on_cudf import parquet, series, text
from nvtab.backend.gpu.on_cudf.keys import HashedIndex
from nvtab.backend.gpu.on_cudf.library import Library
from nvtab.backend.gpu.on_host.writer import HostWriter
from nvtab.errors import NvtabWarning
from nvtab.logical_types import CATEGORIES
from nvtab.schema import ColumnSchema, Schema


class CudfSupplier:
    def __init__(self, backend: Backend, library: Library) -> None:
        self._backend, self._library = backend, library

    def uploaded(self, column: Any) -> Any:
        series.require_supported(column.dtype)
        if pat.is_null(column.dtype):
            return series.to_column(self._library, range(len(column)), column.dtype)
        return NativeColumn(self._library.from_arrow(CPU.to_arrow(column)), column.dtype)

    def arrays_in(self, column: NativeColumn) -> Sequence[Array]:
        return []

    def downloaded(self, column: NativeColumn, *arrays: Any) -> Column:
        if pat.is_null(column.dtype) or not len(column):
            return CPU.nulls(column.dtype, len(column))
        return CPU.from_arrow(self._library.to_arrow(column.data).cast(column.dtype))

    def from_series(self, values: Any) -> Column:
        library, own = self._library, self._library.from_user(values)
        if own is None:
            return self._backend.uploaded(CPU.from_series(values))
        is_coded = str(own.dtype) == "category"
        typed = library.frames.Series(own.cat.categories) if is_coded else own
        dtype = dtypes.canonical(library.arrow_type(typed))
        return series.to_column(library, text.decoded(library, own) if is_coded else own, dtype)

    def to_frame(self, columns: Mapping[str, Column], schema: Schema, num_rows: int) -> Any:
        made = {each.name: self._series(columns[each.name], each) for each in schema}
        return self._library.to_user(made, num_rows)

    def _series(self, column: Column, schema: ColumnSchema) -> Any:
        if CATEGORIES not in schema.properties or schema.is_list:
            return series.to_series(self._library, column)
        # pandas restores the order of the categories, by which users' code then compares.
        plain = coded.plain(CPU, *self._backend.downloaded([column]))
        frame = CPU.to_frame({schema.name: plain}, Schema([schema]), len(column))
        return self._library.frames.Series(frame[schema.name].array)

    def read_row_groups(
        self, file: Any, footer: Any, groups: Sequence[int], names: Sequence[str], max_rows: int
    ) -> Iterator[dict[str, Column]]:
        return parquet.read_row_groups(self._library, file, footer, groups, names, max_rows)

    def parquet_writer(self, file: Any, schema: pa.Schema, compression: Any) -> ParquetWriter:
        if reason := parquet.unwritable(schema, compression):
            _warn_of_host(f"cuDF cannot write {reason} as it is, so the files are encoded")
            return HostWriter(self._backend, file, schema, compression)
        return parquet.Writer(self._backend, self._library, file, schema, compression)

    def take(self, column: NativeColumn, rows: Array) -> Column:
        if not len(column) or not len(rows):
            return self._backend.nulls(column.dtype, len(rows))
        beyond = self._backend.xp.where(rows < 0, len(column), rows).astype("int32")
        return NativeColumn(self._library.take(column.data, beyond), column.dtype)

    def slice(self, column: NativeColumn, start: int, stop: int) -> Column:
        return NativeColumn(column.data.iloc[start:stop].reset_index(drop=True), column.dtype)

    def concat(self, columns: Sequence[NativeColumn]) -> Column:
        filled = [column.data for column in columns if len(column)] or [columns[0].data]
        joined = self._library.frames.concat(filled, ignore_index=True)
        return NativeColumn(joined, columns[0].dtype)

    def valid(self, column: NativeColumn) -> Array | None:
        if pat.is_null(column.dtype):
            return self._backend.xp.zeros(len(column), bool) if len(column) else None
        return series.validity(self._library, column.data)

    def fill(self, column: NativeColumn, value: pa.Scalar) -> Column:
        return NativeColumn(column.data.fillna(value.as_py()), column.dtype)

    def cast(self, column: Column, dtype: pa.DataType) -> Column:
        backend = self._backend
        if (cast := text.cast(backend, self._library, column, dtype)) is not None:
            return cast
        result = CPU.cast(backend.downloaded([column])[0], dtype)
        source, target = dtypes.type_name(column.dtype), dtypes.type_name(dtype)
        _warn_of_host(f"cuDF could read or spell values otherwise, so {source} is cast to {target}")
        return backend.uploaded(result)

    def nbytes(self, column: NativeColumn) -> int:
        if not pat.is_string(column.dtype) or not len(column):
            return len(column) * (16 if pat.is_decimal(column.dtype) else 1)
        return 4 * len(column) + self._library.text_bytes(column.data)

    def hash_text(self, column: NativeColumn) -> Array:
        return self._library.to_array(self._library.hash_text(column.data, 0))

    def text_index(self, dtype: pa.DataType) -> KeyIndex:
        return HashedIndex(self._backend, self._library, dtype)

    def sort_words(self, column: NativeColumn) -> list[Array]:
        return [text.ranks(self._backend, self._library, column)]

    def split_text(self, column: NativeColumn, separator: str) -> ListColumn:
        return text.split(self._backend, self._library, column, separator)

    def parse_hex(self, column: NativeColumn) -> Column:
        return text.parse_hex(self._backend, self._library, column)


def _warn_of_host(reason: str) -> None:
    warnings.warn(f"{reason} on the host, which is slower.", NvtabWarning, stacklevel=2)
