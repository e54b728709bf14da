"""The CPU backend as the supplier. It works on a dictionary, and the device on the rows."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import coded
from nvtab.backend.base import Backend, KeyIndex, ParquetWriter
from nvtab.backend.columns import Array, CodedColumn, Column, NativeColumn
from nvtab.backend.cpu import CPU, sorting
from nvtab.backend.gpu.on_host.dictionary import Coded, DictionaryIndex
from nvtab.backend.gpu.on_host.writer import HostWriter
from nvtab.errors import ColumnError
from nvtab.schema import Schema

_SPARE_ENTRIES = 1024


class HostSupplier:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def uploaded(self, column: Any) -> NativeColumn:
        return NativeColumn(Coded.of(self._backend.xp, column), column.dtype)

    def arrays_in(self, column: NativeColumn) -> Sequence[Array]:
        return [column.data.codes]

    def downloaded(self, column: NativeColumn, *arrays: Any) -> Column:
        (codes,), entries = arrays, column.data.entries
        is_text = dtypes.family(column.dtype) == "text"
        return coded.of(CPU, codes, entries) if is_text else CPU.take(entries, codes)

    def from_series(self, values: Any) -> Column:
        if hasattr(values, "__cuda_array_interface__"):
            values = self._backend.to_host(values)
        return self._backend.uploaded(CPU.from_series(values))

    def to_frame(self, columns: Mapping[str, Column], schema: Schema, num_rows: int) -> Any:
        fetched = self._backend.downloaded([columns[name] for name in schema.column_names])
        plain = (coded.plain(CPU, column) for column in fetched)
        return CPU.to_frame(dict(zip(schema.column_names, plain, strict=True)), schema, num_rows)

    def parquet_writer(self, file: Any, schema: pa.Schema, compression: Any) -> ParquetWriter:
        return HostWriter(self._backend, file, schema, compression)

    def take(self, column: NativeColumn, rows: Array) -> Column:
        return self._with_codes(column, self._backend.gather(column.data.codes, rows))

    def slice(self, column: NativeColumn, start: int, stop: int) -> Column:
        return self._with_codes(column, column.data.codes[start:stop])

    def _with_codes(self, column: NativeColumn, codes: Array) -> Column:
        """A few rows get a dictionary of their own, lest they keep a large one alive."""
        rows = NativeColumn(Coded(codes, column.data.entries), column.dtype)
        is_sparse = len(column.data.entries) > 2 * len(codes) + _SPARE_ENTRIES
        return self._each_row(rows, lambda values: values) if is_sparse else rows

    def concat(self, columns: Sequence[NativeColumn]) -> Column:
        parts = [column.data for column in columns]
        return NativeColumn(Coded.joined(self._backend.xp, parts), columns[0].dtype)

    def valid(self, column: NativeColumn) -> Array | None:
        return column.data.codes > 0

    def fill(self, column: NativeColumn, value: pa.Scalar) -> Column:
        return self._each_entry(column, lambda entries: CPU.fill_native(entries, value))

    def cast(self, column: Column, dtype: pa.DataType) -> Column:
        each = self._each_entry if isinstance(column, NativeColumn) else self._each_row
        return each(column, lambda values: CPU.cast(values, dtype))

    def nbytes(self, column: NativeColumn) -> int:
        """As on the CPU, it is judged from the entries. The codes' values play no part."""
        return max(CPU.nbytes(CodedColumn(column.data.codes, column.data.entries)), 4 * len(column))

    def hash_text(self, column: NativeColumn) -> Array:
        return column.data.by_row(self._backend.xp, CPU.hash(column.data.entries))

    def text_index(self, dtype: pa.DataType) -> KeyIndex:
        return DictionaryIndex(self._backend, dtype)

    def sort_words(self, column: NativeColumn) -> list[Array]:
        of_entries = sorting.sort_words(column.data.entries)
        return [column.data.by_row(self._backend.xp, words) for words in of_entries]

    def split_text(self, column: NativeColumn, separator: str) -> Any:
        return self._each_entry(column, lambda entries: CPU.split_text(entries, separator))

    def parse_hex(self, column: NativeColumn) -> Column:
        return self._each_entry(column, CPU.parse_hex)

    def _each_entry(self, column: Any, function: Callable[[Any], Column]) -> Column:
        try:
            results = function(column.data.entries)
        except ColumnError:  # perhaps for an entry that no row uses
            return self._each_row(column, function)
        return self._backend.take(self._backend.uploaded(results), column.data.codes)

    def _each_row(self, column: Any, function: Callable[[Any], Column]) -> Column:
        return self._backend.uploaded(function(*self._backend.downloaded([column])))
