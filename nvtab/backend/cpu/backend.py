"""The backend protocol on the CPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import coded
from nvtab.backend.base import Backend, KeyIndex, ParquetWriter, Rescaling
from nvtab.backend.columns import ArrayColumn, CodedColumn, Column, ListColumn, NativeColumn
from nvtab.backend.cpu import arrays, arrow, frames, hashing, keys, parquet, ranges, sorting, text
from nvtab.backend.cpu.memory import allocate
from nvtab.deferred import pc
from nvtab.errors import ColumnError

_DATE_PARTS = {"weekday": "day_of_week", "dayofyear": "day_of_year", "week": "iso_week"}


class CpuBackend(Backend):
    name = "cpu"
    xp = np
    keeps_codes = True

    from_arrow = staticmethod(arrow.from_arrow)
    to_arrow = staticmethod(arrow.to_arrow)
    to_frame = staticmethod(frames.to_frame)
    read_row_groups = staticmethod(parquet.read_row_groups)
    rescale = staticmethod(arrays.rescale)
    moments = staticmethod(arrays.moments)
    reduce_at = staticmethod(arrays.reduce_at)
    permutation = staticmethod(arrays.permutation)
    group_order = staticmethod(arrays.group_order)
    search = staticmethod(ranges.search)
    sum_ranges = staticmethod(ranges.sum_ranges)
    total_ranges = staticmethod(ranges.total_ranges)
    draw = staticmethod(hashing.draw)
    sum_rows = staticmethod(arrays.sum_rows)
    empty = staticmethod(allocate)
    gather = staticmethod(arrays.gather)
    inverse_order = staticmethod(arrays.inverse_order)
    stack = staticmethod(arrays.stack)
    expand_ranges = staticmethod(arrays.expand_ranges)
    take_native = staticmethod(arrow.take)
    concat_native = staticmethod(arrow.concat)
    compact = staticmethod(arrow.compact)
    nbytes = staticmethod(arrow.nbytes)

    def __reduce__(self) -> str:
        return "CPU"

    def from_series(self, values: Any) -> Column:
        return arrow.from_arrow(frames.series_to_arrow(values))

    def parquet_writer(self, file: Any, schema: pa.Schema, compression: Any) -> ParquetWriter:
        return parquet.Writer(self, file, schema, compression)

    def scale(self, values: Any, centre: float, spread: float, dtype: pa.DataType) -> np.ndarray:
        how = Rescaling(centre=float(centre), spread=float(spread), dtype=dtype)
        return arrays.rescale(ArrayColumn(values), how)[0]

    def shift(self, integers: Any, amount: int, dtype: pa.DataType) -> np.ndarray:
        return arrays.shift(integers, amount, dtypes.storage(dtype))

    def hash(self, column: Column) -> np.ndarray:
        return hashing.hash_column(self, column)

    def key_index(self, types: Sequence[pa.DataType], capacity: int = 0) -> KeyIndex:
        return keys.key_index(self, types, capacity)

    def sort_order(self, keys: Sequence[Column], descending: Sequence[bool] = ()) -> np.ndarray:
        return sorting.sort_order(self, keys, descending)

    def split_text(self, column: Any, separator: str) -> ListColumn:
        return text.split(self, column, separator)

    def parse_hex(self, column: Any) -> Column:
        if isinstance(column, CodedColumn):
            return coded.map_entries(self, column, text.parse_hex)
        return text.parse_hex(column)

    def date_part(self, column: Column, part: str) -> Column:
        times = arrow.to_arrow(column)
        if pa.types.is_date(times.type):
            times = times.cast(pa.timestamp("s"))
        return arrow.from_arrow(getattr(pc, _DATE_PARTS.get(part, part))(times))

    def fill_array(self, column: ArrayColumn, value: Any) -> np.ndarray:
        valid = self.valid(column)
        return column.values if valid is None else arrays.fill(column.values, valid, value)

    def valid_native(self, column: NativeColumn) -> np.ndarray | None:
        return arrow.validity(column.data)

    def fill_native(self, column: NativeColumn, value: pa.Scalar) -> Column:
        if not column.data.null_count:
            return column
        return NativeColumn(column.data.fill_null(value.cast(column.data.type)), column.dtype)

    def cast_native(self, column: Column, dtype: pa.DataType) -> Column:
        array = arrow.to_arrow(column)
        try:
            if pa.types.is_decimal(array.type) and pa.types.is_floating(dtype):
                array = array.cast(pa.string())  # Arrow's direct cast misses the nearest float
            elif pa.types.is_decimal(dtype) and pa.types.is_integer(array.type):
                array = array.cast(pa.decimal128(38, 0))
            elif pa.types.is_temporal(dtype) and dtypes.family(array.type) == "numbers":
                array = array.cast(f"int{dtype.bit_width}")
            elif pa.types.is_temporal(array.type) and dtypes.family(dtype) == "numbers":
                array = array.cast(f"int{array.type.bit_width}")
            elif pa.types.is_timestamp(dtype) and pa.types.is_string(array.type):
                array = text.iso_times(array, dtype, may_drop_utc=True)
            cast = array.cast(dtype)
            if pa.types.is_date(dtype) and pa.types.is_timestamp(array.type):
                local = pc.local_timestamp(array)
                if not cast.cast(local.type).equals(local):
                    raise pa.ArrowInvalid("the time of day would be lost")
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
            source, target = dtypes.type_name(column.dtype), dtypes.type_name(dtype)
            raise ColumnError(f"{source} cannot be cast to {target}: {error}.") from None
        return arrow.from_arrow(cast)


CPU = CpuBackend()
