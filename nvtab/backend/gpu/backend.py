"""The backend protocol on a GPU."""

import importlib
import importlib.util
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import as_uint64, casting
from nvtab.backend.base import Backend, KeyIndex, ParquetWriter, Reduction, Rescaling
from nvtab.backend.columns import Array, ArrayColumn, Column, ListColumn, NativeColumn
from nvtab.backend.cpu import CPU
from nvtab.backend.decimal_keys import DecimalIndex
from nvtab.backend.gpu import arrays, ranges, spilling, times, transfer
from nvtab.backend.gpu.keys import SortedIndex
from nvtab.backend.gpu.on_cudf import CudfSupplier
from nvtab.backend.gpu.on_host import HostSupplier
from nvtab.backend.gpu.supplier import Supplier
from nvtab.backend.hash_constants import NULL_HASH
from nvtab.backend.keys import TupleIndex, has_places
from nvtab.backend.range_totals import Merging
from nvtab.schema import Schema


class GpuBackend(Backend):
    """It can be made and pickled where there is no GPU, as by the client of a GPU cluster."""

    name = "gpu"

    def __init__(self, home: str, cupy: str, cudf: str) -> None:
        """The package `home` has the modules `cuda` and `rapids`, which need the other two."""
        self._home, self._cupy, self._cudf = home, cupy, cudf

    @staticmethod
    @cache
    def of(home: str, cupy: str, cudf: str) -> "GpuBackend":
        return GpuBackend(home, cupy, cudf)

    def __reduce__(self) -> tuple[Any, ...]:
        return GpuBackend.of, (self._home, self._cupy, self._cudf)

    def package_for(self, cpu: bool | None) -> str:
        """What must be installed for a Dataset with this `cpu=` to take the GPU."""
        return self._cupy if cpu is False else self._cudf

    def is_installed_for(self, cpu: bool | None) -> bool:
        return importlib.util.find_spec(self.package_for(cpu)) is not None

    def lacking(self, cpu: bool | None) -> str:
        extras = "'cuda12' and 'cuda13'" if cpu is False else "'gpu' and 'gpu-cuda13'"
        return f"{self.package_for(cpu)} is not installed (nvtab's extras {extras} have it)"

    @cached_property
    def has_cudf(self) -> bool:  # type: ignore[override]
        return self.is_installed_for(cpu=None)

    @cached_property
    def problem(self) -> str | None:  # type: ignore[override]
        if not self.is_installed_for(cpu=False):
            return self.lacking(cpu=False)
        try:
            if not self.device.is_usable():
                return "CUDA finds no GPU"
            self.supplier  # noqa: B018 (cuDF may be there, yet fail to load)
        except Exception as error:  # a broken driver shows in errors of many kinds
            return f"CUDA fails to start: {error!r}"
        return None

    @cached_property
    def device(self) -> Any:
        spilling.register()
        return importlib.import_module(f"{self._home}.cuda")

    @cached_property
    def supplier(self) -> Supplier:
        if not self.has_cudf:
            return HostSupplier(self)
        library: Any = importlib.import_module(f"{self._home}.rapids")
        library.pool_memory()
        return CudfSupplier(self, library)

    @cached_property
    def xp(self) -> Any:
        return self.device.xp

    def device_setter(self) -> Callable[[], Any]:
        return self.device.setter()

    # In and out

    def to_host(self, array: Array) -> Any:
        return self.device.to_host(array)

    def uploaded(self, column: Column) -> Column:
        return transfer.uploaded(self, column)

    def downloaded(self, columns: Sequence[Column]) -> Sequence[Column]:
        return transfer.downloaded(self, columns)

    def from_arrow(self, array: pa.Array | pa.ChunkedArray) -> Column:
        return self.uploaded(CPU.from_arrow(array))

    def to_arrow(self, column: Column) -> pa.Array:
        return CPU.to_arrow(*self.downloaded([column]))

    def from_series(self, values: Any) -> Column:
        return self.supplier.from_series(values)

    def to_frame(self, columns: Mapping[str, Column], schema: Schema, num_rows: int) -> Any:
        return self.supplier.to_frame(columns, schema, num_rows)

    def read_row_groups(
        self,
        file: Any,
        footer: Any,
        groups: Sequence[int],
        names: Sequence[str],
        max_rows: int,
        keep_codes: bool = True,
    ) -> Iterator[dict[str, Column]]:
        assert isinstance(self.supplier, CudfSupplier), "without cuDF, the host decodes"
        return self.supplier.read_row_groups(file, footer, groups, names, max_rows)

    def parquet_writer(self, file: Any, schema: pa.Schema, compression: Any) -> ParquetWriter:
        return self.supplier.parquet_writer(file, schema, compression)

    # Arithmetic

    def scale(self, values: Array, centre: float, spread: float, dtype: pa.DataType) -> Array:
        return arrays.scale(values, centre, spread, dtype)

    def rescale(self, column: ArrayColumn, how: Rescaling) -> tuple[Array, int]:
        return arrays.rescale(self.xp, self.floats(column), how)

    def shift(self, integers: Array, amount: int, dtype: pa.DataType) -> Array:
        return (integers.astype("int64") + amount).astype(dtypes.storage(dtype), copy=False)

    def moments(
        self, values: Array, counts: Array | None = None
    ) -> tuple[int, float, float, float, float]:
        return arrays.moments(self, values, counts)

    def reduce_at(self, how: Reduction, totals: Array, groups: Array, values: Array | None) -> None:
        arrays.reduce_at(self.xp, how, totals, groups, values)

    def sum_rows(self, cells: Array, width: int, rows: Array, skipped: Array | None) -> Array:
        return arrays.sum_rows(self.xp, cells, width, rows, skipped)

    # Keys and order

    def hash(self, column: Column) -> Array:
        if isinstance(column, NativeColumn) and dtypes.family(column.dtype) == "text":
            hashes = self.supplier.hash_text(column)
        else:
            hashes = arrays.hash_words(as_uint64.hashed_words(self, column))
        valid, of_null = self.valid(column), np.uint64(NULL_HASH)
        return hashes if valid is None else self.xp.where(valid, hashes, of_null)

    def draw(self, positions: Array, seed: int, count: int) -> Array:
        return arrays.draw(self.xp, positions, seed, count)

    def key_index(self, types: Sequence[pa.DataType], capacity: int = 0) -> KeyIndex:
        if len(types) > 1:
            return TupleIndex(self, types, capacity)
        if has_places(types[0]):
            return DecimalIndex(self, types[0], capacity)
        is_text = dtypes.family(types[0]) == "text"
        return self.supplier.text_index(types[0]) if is_text else SortedIndex(self, types[0])

    def sort_order(self, keys: Sequence[Any], descending: Sequence[bool] = ()) -> Array:
        order = self.xp.arange(len(keys[0]), dtype="int64")
        for index in reversed(range(len(keys))) if len(order) > 1 else ():
            column, valid = keys[index], self.valid(keys[index])
            if isinstance(column, ArrayColumn):
                fields = [as_uint64.ordered_words(self.xp, column.values)]
            else:
                fields = self.supplier.sort_words(column)
            if index < len(descending) and descending[index]:
                fields = [~field for field in fields]
            if valid is not None:
                fields = [~valid, *(field * valid for field in fields)]
            for field in reversed(fields):
                order = order[self.xp.argsort(field[order], kind="stable")]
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
        return self.supplier.split_text(column, separator)

    def parse_hex(self, column: Any) -> Column:
        return self.supplier.parse_hex(column)

    def date_part(self, column: Column, part: str) -> Column:
        return times.date_part(self, column, part)

    # The halves of the general primitives

    def gather(self, values: Array, rows: Array) -> Array:
        return arrays.gather(self.xp, values, rows)

    def valid(self, column: Column) -> Array | None:
        if isinstance(column, ArrayColumn) and column.values.dtype.kind == "f":
            return column.values == column.values  # to ask whether all are would be a wait
        return super().valid(column)

    def fill_array(self, column: ArrayColumn, value: Any) -> Array:
        valid, values = self.valid(column), column.values
        return values if valid is None else self.xp.where(valid, values, values.dtype.type(value))

    def expand_ranges(self, starts: Array, offsets: Array) -> Array:
        return arrays.expand_ranges(self.xp, starts, offsets)

    def take_native(self, column: NativeColumn, rows: Array) -> Column:
        return self.supplier.take(column, rows)

    def slice(self, column: Column, start: int, stop: int) -> Column:
        if isinstance(column, NativeColumn):
            return self.supplier.slice(column, start, stop)
        return super().slice(column, start, stop)

    def concat_native(self, columns: Sequence[NativeColumn]) -> Column:
        return self.supplier.concat(columns)

    def valid_native(self, column: NativeColumn) -> Array | None:
        return self.supplier.valid(column)

    def fill_native(self, column: NativeColumn, value: pa.Scalar) -> Column:
        return self.supplier.fill(column, value)

    def cast_native(self, column: Column, dtype: pa.DataType) -> Column:
        cast = casting.cast_times(self, column, dtype)
        return self.supplier.cast(column, dtype) if cast is None else cast

    def compact(self, column: Column) -> Column:
        return column

    def nbytes(self, column: Column) -> int:
        if isinstance(column, ListColumn):
            return column.offsets.nbytes + self.nbytes(column.values)
        return self.supplier.nbytes(column) if isinstance(column, NativeColumn) else column.nbytes
