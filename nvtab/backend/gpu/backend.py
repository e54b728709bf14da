"""The backend protocol on a GPU."""

import importlib
import importlib.util
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.types as pat

from nvtab import dtypes
from nvtab.backend import as_uint64, casting, coded
from nvtab.backend.base import Backend, KeyIndex, ParquetWriter, Reduction
from nvtab.backend.columns import Array, ArrayColumn, Column, ListColumn, NativeColumn
from nvtab.backend.cpu import CPU
from nvtab.backend.gpu import arrays, parquet, ranges, series, text, times
from nvtab.backend.gpu.keys import MergeIndex
from nvtab.backend.keys import TupleIndex
from nvtab.backend.range_totals import Merging
from nvtab.errors import NvtabWarning
from nvtab.schema import Schema


class GpuBackend(Backend):
    """It can be made and pickled where there is no GPU, as by the client of a GPU cluster."""

    name = "gpu"

    def __init__(self, module: str, package: str) -> None:
        """`module` is a Library, which needs `package`."""
        self.module, self.package = module, package

    @staticmethod
    @cache
    def of(module: str, package: str) -> "GpuBackend":
        return GpuBackend(module, package)

    def __reduce__(self) -> tuple[Any, ...]:
        return GpuBackend.of, (self.module, self.package)

    @cached_property
    def library(self) -> Any:
        return importlib.import_module(self.module)

    @cached_property
    def xp(self) -> Any:
        return self.library.xp

    @cached_property
    def problem(self) -> str | None:  # type: ignore[override]
        if importlib.util.find_spec(self.package) is None:
            return f"{self.package} is not installed (nvtab's extra 'gpu' has it)"
        try:
            return None if self.library.is_usable() else "CUDA finds no GPU"
        except Exception as error:  # a broken driver shows in errors of many kinds
            return f"RAPIDS fails to start: {error!r}"

    def device_setter(self) -> Callable[[], Any]:
        return self.library.device_setter()

    # In and out

    def to_host(self, array: Array) -> Any:
        return self.library.to_host(array)

    def from_arrow(self, array: pa.Array | pa.ChunkedArray) -> Column:
        series.require_supported(dtypes.canonical(array.type))
        return self._uploaded(coded.plain(CPU, CPU.from_arrow(array)))

    def _uploaded(self, column: Any) -> Column:
        if isinstance(column, NativeColumn):
            if pat.is_null(column.dtype):
                return series.to_column(self.library, range(len(column)), column.dtype)
            return NativeColumn(self.library.from_arrow(CPU.to_arrow(column)), column.dtype)
        valid = None if column.valid is None else self.xp.asarray(column.valid)
        if isinstance(column, ListColumn):
            return ListColumn(self.xp.asarray(column.offsets), self._uploaded(column.values), valid)
        return ArrayColumn(self.xp.asarray(column.values), valid, column.dtype)

    def to_arrow(self, column: Column) -> pa.Array:
        return CPU.to_arrow(self._downloaded(column))

    def _downloaded(self, column: Any) -> Column:
        if isinstance(column, NativeColumn):
            if pat.is_null(column.dtype) or not len(column):
                return CPU.nulls(column.dtype, len(column))
            return CPU.from_arrow(self.library.to_arrow(column.data).cast(column.dtype))
        valid = None if column.valid is None else self.to_host(column.valid)
        if isinstance(column, ListColumn):
            return ListColumn(self.to_host(column.offsets), self._downloaded(column.values), valid)
        return ArrayColumn(self.to_host(column.values), valid, column.dtype)

    def from_series(self, values: Any) -> Column:
        own = self.library.from_user(values)
        if own is None:
            return self.from_arrow(CPU.to_arrow(CPU.from_series(values)))
        library, is_coded = self.library, str(own.dtype) == "category"
        typed = library.frames.Series(own.cat.categories) if is_coded else own
        dtype = dtypes.canonical(library.arrow_type(typed))
        return series.to_column(library, text.decoded(self, own) if is_coded else own, dtype)

    def to_frame(self, columns: Mapping[str, Column], schema: Schema, num_rows: int) -> Any:
        made = {name: series.to_series(self.library, columns[name]) for name in schema.column_names}
        return self.library.to_user(made, num_rows)

    def read_row_group(
        self,
        file: Any,
        footer: Any,
        group: int,
        names: Sequence[str],
        max_rows: int,
        keep_codes: bool = True,
    ) -> Iterator[dict[str, Column]]:
        return parquet.read_row_group(self.library, file, footer, group, names, max_rows)

    def parquet_writer(self, file: Any, schema: pa.Schema, compression: Any) -> ParquetWriter:
        if reason := parquet.unwritable(schema, compression):
            _warn_of_host(f"cuDF cannot write {reason} as it is, so the files are encoded")
            return _HostWriter(self, CPU.parquet_writer(file, schema, compression))
        return parquet.Writer(self, file, schema, compression)

    # Arithmetic

    def log1p(self, column: ArrayColumn) -> tuple[Array, int]:
        return arrays.log1p(self.xp, column)

    def scale(self, values: Array, centre: float, spread: float, dtype: pa.DataType) -> Array:
        with np.errstate(invalid="ignore", over="ignore"):
            return ((values.astype("float64") - centre) / spread).astype(dtypes.storage(dtype))

    def shift(self, integers: Array, amount: int, dtype: pa.DataType) -> Array:
        return (integers.astype("int64") + amount).astype(dtypes.storage(dtype), copy=False)

    def moments(
        self, values: Array, counts: Array | None = None
    ) -> tuple[int, float, float, float, float]:
        return arrays.moments(
            values if counts is None else self.repeat(values, self.offsets(counts))
        )

    def reduce_at(self, how: Reduction, totals: Array, groups: Array, values: Array | None) -> None:
        arrays.reduce_at(self.xp, how, totals, groups, values)

    def sum_rows(self, cells: Array, width: int, rows: Array, skipped: Array | None) -> Array:
        return arrays.sum_rows(self.xp, cells, width, rows, skipped)

    # Keys and order

    def hash(self, column: Column) -> Array:
        if isinstance(column, NativeColumn) and dtypes.family(column.dtype) == "text":
            hashes = self.library.to_array(self.library.hash_text(column.data))
        else:
            hashes = arrays.hash_words(as_uint64.hashed_words(self, column))
        valid = self.valid(column)
        return (
            hashes
            if valid is None
            else self.xp.where(valid, hashes, np.uint64(as_uint64.NULL_HASH))
        )

    def draw(self, positions: Array, seed: int, count: int) -> Array:
        return arrays.draw(self.xp, positions, seed, count)

    def key_index(self, types: Sequence[pa.DataType], capacity: int = 0) -> KeyIndex:
        return TupleIndex(self, types, capacity) if len(types) > 1 else MergeIndex(self, types[0])

    def sort_order(self, keys: Sequence[Column], descending: Sequence[bool] = ()) -> Array:
        order = self.xp.arange(len(keys[0]), dtype="int64")
        for index in reversed(range(len(keys))) if len(order) > 1 else ():
            column, valid = keys[index], self.valid(keys[index])
            if isinstance(column, ArrayColumn):
                field = as_uint64.ordered_words(self.xp, column.values)
            else:
                field = text.ranks(self, column)
            field = ~field if index < len(descending) and descending[index] else field
            for each in [field] if valid is None else [field * valid, ~valid]:
                order = order[self.xp.argsort(each[order], kind="stable")]
        return order

    def group_order(self, groups: Array, count: int) -> tuple[Array, Array]:
        sizes = self.xp.zeros(count, "int64")
        self.reduce_at("add", sizes, groups, None)
        return self.sort_order([ArrayColumn(groups)]), self.offsets(sizes)

    def permutation(self, size: int, seed: Sequence[int]) -> Array:
        # Drawn on the host, which sees no data for it, so that both backends shuffle alike.
        return self.xp.asarray(CPU.permutation(size, seed))

    # Ranges of sorted rows

    def search(
        self,
        values: Array,
        targets: Array,
        shifts: Sequence[int] = (0,),
        within: tuple[Array, Array] | None = None,
    ) -> Array:
        return self.xp.stack([ranges.search(self.xp, values, targets, s, within) for s in shifts])

    def total_ranges(
        self, how: Merging, parts: Sequence[Array], starts: Array, stops: Array
    ) -> list[Array]:
        return ranges.total_ranges(self.xp, how, parts, starts, stops)

    # Text and times

    def split_text(self, column: Any, separator: str) -> ListColumn:
        return text.split(self, column, separator)

    def parse_hex(self, column: Any) -> Column:
        return text.parse_hex(self, column)

    def date_part(self, column: Column, part: str) -> Column:
        return times.date_part(self, column, part)

    # The halves of the general primitives

    def gather(self, values: Array, rows: Array) -> Array:
        return arrays.gather(self.xp, values, rows)

    def fill_array(self, column: ArrayColumn, value: Any) -> Array:
        valid, values = self.valid(column), column.values
        return values if valid is None else self.xp.where(valid, values, values.dtype.type(value))

    def expand_ranges(self, starts: Array, offsets: Array) -> Array:
        return arrays.expand_ranges(self.xp, starts, offsets)

    def take_native(self, column: NativeColumn, rows: Array) -> Column:
        if not len(column) or not len(rows):
            return self.nulls(column.dtype, len(rows))
        beyond = self.xp.where(rows < 0, len(column), rows).astype("int32")
        return NativeColumn(self.library.take(column.data, beyond), column.dtype)

    def slice(self, column: Column, start: int, stop: int) -> Column:
        if not isinstance(column, NativeColumn):
            return super().slice(column, start, stop)
        return NativeColumn(column.data.iloc[start:stop].reset_index(drop=True), column.dtype)

    def concat_native(self, columns: Sequence[NativeColumn]) -> Column:
        filled = [column.data for column in columns if len(column)] or [columns[0].data]
        return NativeColumn(self.library.frames.concat(filled, ignore_index=True), columns[0].dtype)

    def valid_native(self, column: NativeColumn) -> Array | None:
        if pat.is_null(column.dtype):
            return self.xp.zeros(len(column), bool) if len(column) else None
        return series.validity(self.library, column.data)

    def fill_native(self, column: NativeColumn, value: pa.Scalar) -> Column:
        return NativeColumn(column.data.fillna(value.as_py()), column.dtype)

    def cast_native(self, column: Column, dtype: pa.DataType) -> Column:
        cast = casting.cast_times(self, column, dtype)
        cast = text.cast(self, column, dtype) if cast is None else cast
        if cast is not None:
            return cast
        result = CPU.cast(self._downloaded(column), dtype)
        source, target = dtypes.type_name(column.dtype), dtypes.type_name(dtype)
        _warn_of_host(f"cuDF could read or spell values otherwise, so {source} is cast to {target}")
        return self.from_arrow(CPU.to_arrow(result))

    def compact(self, column: Column) -> Column:
        return column

    def nbytes(self, column: Column) -> int:
        if isinstance(column, ListColumn):
            return column.offsets.nbytes + self.nbytes(column.values)
        if isinstance(column, NativeColumn):
            return self.library.text_bytes(column.data)
        return column.nbytes


class _HostWriter:
    def __init__(self, backend: GpuBackend, writer: ParquetWriter) -> None:
        self._backend, self._writer = backend, writer

    def write(self, columns: Mapping[str, Column]) -> None:
        self._writer.write({name: self._backend._downloaded(c) for name, c in columns.items()})

    def close(self) -> Any:
        return self._writer.close()


def _warn_of_host(reason: str) -> None:
    warnings.warn(f"{reason} on the host, which is slower.", NvtabWarning, stacklevel=2)
