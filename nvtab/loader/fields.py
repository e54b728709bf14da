"""A column as a plain array of the type that a model gets."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import Array, ArrayColumn, Backend, Batch, Column, ListColumn, coded
from nvtab.backend.cpu.frames import to_objects
from nvtab.errors import ColumnError
from nvtab.loader.blocks import Ragged
from nvtab.schema import ColumnSchema, Tags


@dataclass(frozen=True)
class Field:
    """`dtype` is None for values that are not numbers, which only NumPy can hold."""

    column: ColumnSchema
    dtype: pa.DataType | None
    may_round: bool = False

    @staticmethod
    def categorical(column: ColumnSchema) -> "Field":
        _require_numbers(column)
        return Field(column, pa.int64())

    @staticmethod
    def continuous(column: ColumnSchema, may_round: bool = True) -> "Field":
        _require_numbers(column)
        return Field(column, pa.float32(), may_round)

    @staticmethod
    def by_tags(column: ColumnSchema, only_numbers: bool) -> "Field":
        if Tags.CATEGORICAL in column.tags:
            return Field.categorical(column)
        if Tags.CONTINUOUS in column.tags:
            return Field.continuous(column)
        if only_numbers or dtypes.is_list(column.dtype):
            _require_numbers(column)
        if not _holds_numbers(column):
            return Field(column, None)
        is_plain = dtypes.storage(column.dtype) is not None
        return Field(column, column.dtype if is_plain else pa.float64())

    @property
    def name(self) -> str:
        return self.column.name

    def flat(self, batch: Batch) -> Array:
        """A scalar column in its own order. It may share memory with the data."""
        return self._values(batch[self.name], batch)

    def array(self, batch: Batch, order: Array | None, as_ragged: bool = False) -> Any:
        """`[rows]`, `[rows, length]` or a Ragged, in memory of its own."""
        backend, column = batch.backend, batch[self.name]
        if not isinstance(column, ListColumn):
            return _own(self._values(column, batch), order, backend)
        values, length = self._values(column.values, batch), self.column.list_length
        if length is None or as_ragged:
            if order is None:
                return Ragged(values.copy(), column.offsets.copy())
            offsets = backend.offsets(backend.gather(column.lengths, order))
            rows = backend.expand_ranges(backend.gather(column.offsets, order), offsets)
            return Ragged(_own(values, rows, backend), offsets)
        if len(values) == len(column) * length:
            return _own(values.reshape(len(column), length), order, backend)
        if values.dtype.kind != "f":
            raise self._null_error(batch, "Pad it with ListSlice(pad=True)")
        matrix = backend.xp.full((len(column), length), float("nan"), values.dtype)
        matrix[column.valid] = values.reshape(-1, length)
        return matrix if order is None else matrix[order]

    def _values(self, column: Column, batch: Batch) -> Array:
        backend = batch.backend
        if self.dtype is None:
            return to_objects(backend.to_arrow(column), self.column)
        try:
            if self.may_round and column.dtype != self.dtype:
                numbers = backend.numbers(column)
                if numbers.values.dtype.kind != "f":
                    return ArrayColumn(numbers.values.astype("float32"), numbers.valid).values
            cast = coded.plain(backend, backend.cast(column, self.dtype))
        except ColumnError as error:
            raise ColumnError(f"The loader cannot convert {self._where(batch)}: {error}") from None
        if cast.valid is not None and not cast.valid.all():
            raise self._null_error(batch, "Put FillMissing or Categorify on it")
        return cast.values

    def _where(self, batch: Batch) -> str:
        return f"{self.name!r} ({batch.origin})" if batch.origin else repr(self.name)

    def _null_error(self, batch: Batch, fix: str) -> ColumnError:
        return ColumnError(
            f"{self._where(batch)} holds a null, which a tensor of {self.dtype} cannot. {fix}."
        )


def _own(values: Array, order: Array | None, backend: Backend) -> Array:
    if order is None:
        return values.copy()
    is_plain = values.ndim == 1 and values.dtype.kind in "biuf"
    return backend.gather(values, order) if is_plain else values.take(order, axis=0)


def _holds_numbers(column: ColumnSchema) -> bool:
    return not column._extension and dtypes.family(column.dtype) in ("numbers", "nulls")


def _require_numbers(column: ColumnSchema) -> None:
    if not _holds_numbers(column):
        raise ColumnError(
            f"A tensor holds numbers or lists of them, but {column.name!r} is "
            f"{column._type_name}. Encode it with Categorify or DateParts, or "
            "leave it out of the loader's columns."
        )
