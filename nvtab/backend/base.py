"""What a backend must offer, and the parts of that which its array module already settles."""

from __future__ import annotations

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import casting, coded, uuids
from nvtab.backend.columns import (
    Array,
    ArrayColumn,
    CodedColumn,
    Column,
    ListColumn,
    NativeColumn,
    all_valid,
)
from nvtab.backend.hash_constants import PRIMES
from nvtab.backend.range_totals import Merging
from nvtab.errors import ColumnError
from nvtab.schema import Schema

Reduction = Literal["add", "min", "max", "first"]


class Rescaling(NamedTuple):
    """Fill nulls, clip, perhaps take ln(1 + x) as float32, and give (x - centre) / spread."""

    fill: float = math.nan
    low: float = -math.inf
    high: float = math.inf
    takes_log: bool = False
    centre: float = 0.0
    spread: float = 1.0
    dtype: pa.DataType = dtypes.interned(pa.float32())


_LOG = Rescaling(takes_log=True)


class KeyIndex(Protocol):
    """Numbers distinct keys from 0, in order of first appearance. Null is a key like any other."""

    def __len__(self) -> int: ...

    def add(self, keys: Sequence[Column]) -> Array:
        """Each row's number, with new numbers for new keys."""

    def find(self, keys: Sequence[Column]) -> Array:
        """Each row's number, or -1. Keys match by value. Safe from many threads at once."""

    def keys(self) -> list[Column]:
        """The distinct keys, in the order of their numbers."""


class ParquetWriter(Protocol):
    def write(self, columns: Mapping[str, Column]) -> None:
        """Append one row group."""

    def close(self) -> Any:
        """Finish the file, and return its footer as pyarrow's FileMetaData."""


class Backend(ABC):
    """Column primitives. Ops compute with these and with `xp`, which is NumPy or CuPy."""

    name: str
    xp: Any
    keeps_codes = False  # whether every primitive takes a CodedColumn
    has_cudf = False  # whether cuDF gives it parquet, text and users' frames
    problem: str | None = None  # why it cannot run in this process

    # In and out

    @abstractmethod
    def from_arrow(self, array: pa.Array | pa.ChunkedArray) -> Column: ...

    @abstractmethod
    def to_arrow(self, column: Column) -> pa.Array: ...

    @abstractmethod
    def from_series(self, values: Any) -> Column: ...

    @abstractmethod
    def to_frame(self, columns: Mapping[str, Column], schema: Schema, num_rows: int) -> Any: ...

    @abstractmethod
    def read_row_groups(
        self,
        file: Any,
        footer: Any,
        groups: Sequence[int],
        names: Sequence[str],
        max_rows: int,
        keep_codes: bool = True,
    ) -> Iterator[dict[str, Column]]:
        """Decode those of the named columns that the file has, `max_rows` rows at a time.

        The row groups are adjacent, and only a backend with cuDF is given more than one.
        Without `keep_codes`, the caller has no use for the file's dictionaries.
        """

    @abstractmethod
    def parquet_writer(self, file: Any, schema: pa.Schema, compression: Any) -> ParquetWriter: ...

    # Arithmetic

    def log1p(self, column: ArrayColumn) -> tuple[Array, int]:
        """ln(1 + x) as float32, and how many values were -1 or less. Those and nulls give NaN."""
        return self.rescale(column, _LOG)

    @abstractmethod
    def rescale(self, column: ArrayColumn, how: Rescaling) -> tuple[Array, int]:
        """The values, worked out in float64, and how many had no logarithm."""

    @abstractmethod
    def scale(self, values: Array, centre: float, spread: float, dtype: pa.DataType) -> Array:
        """(x - centre) / spread, worked out in float64."""

    @abstractmethod
    def shift(self, integers: Array, amount: int, dtype: pa.DataType) -> Array:
        """x + amount, in a new array of an integer type that the caller knows to be wide enough."""

    @abstractmethod
    def moments(
        self, values: Array, counts: Array | None = None
    ) -> tuple[int, float, float, float, float]:
        """Count, mean, centred squares, least and greatest of the floats that are not NaN.

        `counts` says how often each value occurs, which is at least once.
        """

    @abstractmethod
    def reduce_at(self, how: Reduction, totals: Array, groups: Array, values: Array | None) -> None:
        """Fold each value into `totals[group]`, skipping NaN. No values means ones.

        "first" stores a value only where the total is still NaN.
        """

    @abstractmethod
    def sum_rows(self, cells: Array, width: int, rows: Array, skipped: Array | None) -> Array:
        """The float64 sum of each given row of a flat matrix, or 0 for row -1.

        Each sum leaves out its cell in `skipped`; it is not subtracted, so it leaves no trace.
        """

    # Keys and order

    @abstractmethod
    def hash(self, column: Column) -> Array:
        """The documented XXH64 of each value, as uint64."""

    @abstractmethod
    def draw(self, positions: Array, seed: int, count: int) -> Array:
        """A number below `count` (2**32 at most) for each position.

        It is `(hash(position + hash(seed)) >> 32) * count >> 32`, in uint64. Folds are drawn so,
        which makes this part of the saved format.
        """

    @abstractmethod
    def key_index(self, types: Sequence[pa.DataType], capacity: int = 0) -> KeyIndex: ...

    @abstractmethod
    def sort_order(self, keys: Sequence[Column], descending: Sequence[bool] = ()) -> Array:
        """The rows in stable order of the keys, with nulls last."""

    @abstractmethod
    def group_order(self, groups: Array, count: int) -> tuple[Array, Array]:
        """The rows in stable order of their group numbers, and where each group starts in it."""

    @abstractmethod
    def permutation(self, size: int, seed: Sequence[int]) -> Array: ...

    # Ranges of sorted rows

    @abstractmethod
    def search(
        self,
        values: Array,
        targets: Array,
        shifts: Sequence[int] = (0,),
        within: tuple[Array, Array] | None = None,
    ) -> Array:
        """For each shift and target, the first row whose value is at least `target - shift`.

        All are int64, and the difference stops at that type's limits. The values rise, either
        throughout or `within` each target's start and stop.
        """

    @abstractmethod
    def total_ranges(
        self, how: Merging, parts: Sequence[Array], starts: Array, stops: Array
    ) -> list[Array]:
        """The totals of each range of rows, from the float64 parts of each row's own.

        `starts` has a row for each window, and the windows' results lie end to end.
        """

    def sum_ranges(self, values: Array, starts: Array, stops: Array) -> Array:
        """As `total_ranges`, for integers whose sums fit in int64."""
        before = self.offsets(values)
        return (before[stops] - before[starts]).ravel()

    # Text and times

    @abstractmethod
    def split_text(self, column: Column, separator: str) -> ListColumn: ...

    @abstractmethod
    def parse_hex(self, column: Column) -> Column:
        """Text of up to 16 hexadecimal digits as the int64 of those bits. Empty text is null."""

    @abstractmethod
    def date_part(self, column: Column, part: str) -> Column: ...

    # The halves of the general primitives below that depend on the backend

    @abstractmethod
    def gather(self, values: Array, rows: Array) -> Array:
        """`values[rows]`, with zero where a row is -1."""

    @abstractmethod
    def fill_array(self, column: ArrayColumn, value: Any) -> Array: ...

    @abstractmethod
    def expand_ranges(self, starts: Array, offsets: Array) -> Array:
        """For each i, the `offsets[i + 1] - offsets[i]` integers from `starts[i]` up."""

    @abstractmethod
    def take_native(self, column: NativeColumn, rows: Array) -> Column: ...

    @abstractmethod
    def concat_native(self, columns: Sequence[NativeColumn]) -> Column: ...

    @abstractmethod
    def valid_native(self, column: NativeColumn) -> Array | None: ...

    @abstractmethod
    def fill_native(self, column: NativeColumn, value: pa.Scalar) -> Column: ...

    @abstractmethod
    def cast_native(self, column: Column, dtype: pa.DataType) -> Column:
        """A checked cast in which either side is not a plain number."""

    @abstractmethod
    def compact(self, column: Column) -> Column:
        """The column without the memory that it shares with others, ready to be sent."""

    # General primitives

    def nbytes(self, column: Column) -> int:
        """The column's size once every value is spelt out."""
        return column.nbytes

    def device_setter(self) -> Callable[[], Any]:
        """What a new thread must call to compute where this one does."""
        return lambda: None

    def empty(self, size: int, dtype: Any) -> Array:
        return self.xp.empty(size, dtype)

    def inverse_order(self, order: Array) -> Array:
        """Where each row stands in a permutation."""
        places = self.xp.empty(len(order), "int64")
        places[order] = self.xp.arange(len(order))
        return places

    def one_text(self, value: str) -> Column:
        return self.from_arrow(pa.array([value], pa.large_string()))

    def to_host(self, array: Array) -> Any:
        """An array as NumPy's."""
        return array

    def uploaded(self, column: Column) -> Column:
        """One of the host's columns as this backend's."""
        return column

    def downloaded(self, columns: Sequence[Column]) -> Sequence[Column]:
        """Columns as the host's. A GPU sends them together."""
        return columns

    def nulls(self, dtype: pa.DataType, size: int) -> Column:
        return self.from_arrow(pa.nulls(size, dtype))

    def valid(self, column: Column) -> Array | None:
        """False at nulls. None means that there are none, but a mask may be all True too."""
        if isinstance(column, NativeColumn):
            return self.valid_native(column)
        if isinstance(column, CodedColumn):
            known = self.valid(column.entries)
            rows = None if known is None else self.gather(known, column.codes)
            return None if rows is None or rows.all() else rows
        if isinstance(column, ArrayColumn) and column.values.dtype.kind == "f":
            known = column.values == column.values
            return None if known.all() else known
        return column.valid

    def null_count(self, column: Column) -> int:
        valid = self.valid(column)
        return 0 if valid is None else len(column) - int(self.xp.count_nonzero(valid))

    def fill_null(self, column: Column, value: Any) -> Column:
        """Replace nulls by a value that the column's type can hold."""
        if isinstance(column, NativeColumn):
            return self.fill_native(column, pa.scalar(value).cast(column.dtype))
        if isinstance(column, ListColumn):
            return ListColumn(column.offsets, self.fill_null(column.values, value), column.valid)
        if isinstance(column, CodedColumn):
            return column.with_entries(self.fill_null(column.entries, value))
        if column.valid is None and column.values.dtype.kind != "f":
            return column
        if dtypes.family(column.dtype) != "numbers":
            value = pa.scalar(value).cast(column.dtype).value
        return ArrayColumn(self.fill_array(column, value), None, column.dtype)

    def cast(self, column: Column, dtype: pa.DataType) -> Column:
        """Change the type. Floats may round; any other loss is a ColumnError."""
        if column.dtype is dtype or column.dtype == dtype:
            return column
        if isinstance(column, ListColumn) and dtypes.is_list(dtype):
            values = self.cast(column.values, dtype.value_type)
            return ListColumn(column.offsets, values, column.valid)
        if isinstance(column, CodedColumn) and not dtypes.is_list(dtype):
            return coded.map_entries(self, column, lambda entries: self.cast(entries, dtype))
        if isinstance(dtype, pa.BaseExtensionType) and dtype in (uuids.FROM_TEXT, uuids.AS_TEXT):
            return self.from_arrow(uuids.converted(self.to_arrow(column), dtype))
        if isinstance(column, ArrayColumn) and casting.both_plain_numbers(column.dtype, dtype):
            cast, lost = casting.cast_numbers(self, column, dtype, may_round=True)
            if lost is not None:
                value = column.values[lost][0].item()
                raise ColumnError(f"{value!r} does not fit in {dtypes.type_name(dtype)}.")
            return cast
        if self.null_count(column) == len(column):
            return self.nulls(dtype, len(column))
        return self.cast_native(column, dtype)

    def numbers(self, column: Column) -> ArrayColumn:
        """A column of numbers as integers or floats, whatever type it came in."""
        if isinstance(column, ArrayColumn) and column.values.dtype.kind != "b":
            return column
        if isinstance(column, CodedColumn):
            return coded.plain(self, coded.map_entries(self, column, self.numbers))
        cast = self.cast(column, pa.int8() if column.dtype == pa.bool_() else pa.float64())
        assert isinstance(cast, ArrayColumn)
        return cast

    def floats(self, column: Column) -> Array:
        """A column of numbers as floats, with NaN at nulls. Large integers round."""
        if isinstance(column, CodedColumn):
            column = coded.counted(self, column)
            return self.gather(self.floats(column.entries), column.codes)
        numbers = self.numbers(column)
        if numbers.values.dtype.kind == "f":
            return numbers.values
        floats = numbers.values.astype("float64")
        return (
            floats if numbers.valid is None else self.xp.where(numbers.valid, floats, float("nan"))
        )

    def rounding_errors(self, column: Column) -> Array | None:
        """What `floats` loses of each value, or None if there is no integer so large."""
        if column.dtype not in (pa.int64(), pa.uint64()):
            return None
        values = self.fill_array(self.numbers(column), 0)
        if not len(values) or max(int(values.max()), -int(values.min())) <= 2**53:
            return None
        low = values & 0xFFFFFFFF  # each half is exact as a float
        return (values - low).astype("float64") - values.astype("float64") + low.astype("float64")

    def distances(self, column: Column, origin: float) -> Array:
        """x - origin as float64, with large integers rounded only after the subtraction."""
        if getattr(column.dtype, "scale", None) == 0:  # a decimal of no places
            with contextlib.suppress(ColumnError):
                column = self.cast(column, pa.int64())
        distances = self.floats(column).astype("float64") - origin
        errors = self.rounding_errors(column)
        return distances if errors is None else distances + errors

    def take(self, column: Column, rows: Array, *, missing: bool = False) -> Column:
        """The given rows. With `missing`, a row of -1 gives null."""
        if isinstance(column, NativeColumn):
            return self.take_native(column, rows)
        if isinstance(column, CodedColumn):
            codes = self.gather(column.codes, rows)
            if missing:
                codes = self.xp.where(rows < 0, -1, codes.astype("int32"))
                return self.take(column.entries, codes, missing=True)
            return coded.of(self, codes, column.entries)
        kept = None if column.valid is None else self.gather(column.valid, rows)
        valid = all_valid(kept, rows >= 0 if missing else None)
        if isinstance(column, ArrayColumn):
            return ArrayColumn(self.gather(column.values, rows), valid, column.dtype)
        starts, lengths = self.gather(column.offsets, rows), self.gather(column.lengths, rows)
        return self.lists_from(column.values, starts, lengths, valid)

    def lists_from(
        self, values: Column, starts: Array, lengths: Array, valid: Array | None = None
    ) -> ListColumn:
        """Lists of `values[start:start + length]`."""
        offsets = self.offsets(lengths)
        return ListColumn(offsets, self.take(values, self.expand_ranges(starts, offsets)), valid)

    def offsets(self, lengths: Array) -> Array:
        offsets = self.xp.zeros(len(lengths) + 1, "int64")
        self.xp.cumsum(lengths, out=offsets[1:])
        return offsets

    def slice(self, column: Column, start: int, stop: int) -> Column:
        if isinstance(column, NativeColumn):
            return NativeColumn(column.data[start:stop], column.dtype)
        if isinstance(column, CodedColumn):
            return coded.of(self, column.codes[start:stop], column.entries)
        valid = None if column.valid is None else column.valid[start:stop]
        if isinstance(column, ArrayColumn):
            return ArrayColumn(column.values[start:stop], valid, column.dtype)
        offsets = column.offsets[start : stop + 1]
        first, last = int(offsets[0]), int(offsets[-1])
        return ListColumn(offsets - first, self.slice(column.values, first, last), valid)

    def concat(self, columns: Sequence[Any]) -> Column:
        """Columns of one type, or integers of widths that int64 holds, end to end."""
        first, xp = columns[0], self.xp
        if len(columns) == 1:
            return first
        if any(isinstance(column, CodedColumn) for column in columns):
            return coded.concat(self, columns)
        if isinstance(first, NativeColumn):
            return self.concat_native(columns)
        valid = None
        if any(column.valid is not None for column in columns):
            masks = [xp.ones(len(c), bool) if c.valid is None else c.valid for c in columns]
            valid = xp.concatenate(masks)
        if isinstance(first, ArrayColumn):
            arrays = [column.values for column in columns]
            values = self.empty(sum(map(len, arrays)), np.result_type(*{a.dtype for a in arrays}))
            xp.concatenate(arrays, out=values)
            is_wider = values.dtype != first.values.dtype
            return ArrayColumn(values, valid, None if is_wider else first.dtype)
        offsets = self.offsets(xp.concatenate([column.lengths for column in columns]))
        return ListColumn(offsets, self.concat([column.values for column in columns]), valid)

    def stack(self, columns: Sequence[Array], order: Array | None) -> Array:
        """Arrays of one type as the columns of a new matrix, with its rows permuted by `order`."""
        matrix = self.xp.stack(columns, axis=1)
        return matrix if order is None else matrix[order]

    def hash_rows(self, columns: Sequence[Column]) -> Array:
        """The hash of a cross: h = hash(h * 0x9E3779B185EBCA87 + the next column's hash)."""
        folded = self.hash(columns[0])
        for column in columns[1:]:
            mixed = folded * self.xp.uint64(PRIMES[0]) + self.hash(column)
            folded = self.hash(ArrayColumn(mixed))
        return folded

    def repeat(self, values: Array, offsets: Array) -> Array:
        """Each value once for every item of its list."""
        starts = self.xp.zeros(int(offsets[-1]) + 1, "int64")
        self.reduce_at("add", starts, offsets[1:], None)
        return self.gather(values, self.xp.cumsum(starts[:-1]))
