"""A request's tensors as a dict of arrays, or else an error that names the tensor at fault."""

import difflib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from mlserver.types import RequestInput

from nvtab.errors import ColumnError, NvtabError
from nvtab.schema import Schema
from nvtab.serving.server.signature import ANY_LENGTH, TEXT, ColumnTensors, Tensor, by_name
from nvtab.serving.server.tensor_data import read_data

# Single values, once repeated, may take this many times the bytes that a request may have.
_GROWTH = 16


class TooLargeError(NvtabError):
    """A request is past one of the `Limits`."""


@dataclass(frozen=True)
class Limits:
    """The most that one request may hold."""

    bytes: int
    rows: int


class Inputs:
    """Reads requests for these columns.

    Attributes:
        tensors: All that a request may hold.
        times: The names of those that hold times, which may come as ISO text instead.
    """

    def __init__(self, schema: Schema, limits: Limits) -> None:
        self.columns = [ColumnTensors.of(column, is_input=True) for column in schema]
        self.tensors, self._limits = by_name(self.columns), limits
        self.times = {c.values.name for c in self.columns if pa.types.is_timestamp(c.dtype)}

    def arrays(self, request: Sequence[RequestInput]) -> dict[str, Any]:
        """Return an array for each column. Columns of one row are repeated to match the others."""
        given = self._declared(request)
        counts = {column.name: self._rows_of(column, given) for column in self.columns}
        rows = self._common_rows(counts)
        arrays = {column.name: self._column(column, given) for column in self.columns}
        single = {name: arrays[name] for name, count in counts.items() if count != rows}
        return arrays | self._repeated(single, rows)

    def _declared(self, request: Sequence[RequestInput]) -> dict[str, RequestInput]:
        """Check all that can be seen without reading the data."""
        given: dict[str, RequestInput] = {}
        for each in request:
            name, shape = each.name, each.shape
            if (wanted := self.tensors.get(name)) is None:
                raise unknown_tensor("input", name, self.tensors)
            if given.setdefault(name, each) is not each:
                raise ColumnError(f"The input {name!r} is given twice.")
            if each.datatype != wanted.datatype and not self._is_time_as_text(each):
                raise _fault(
                    name, f"its datatype must be {wanted.datatype}, not {each.datatype:.20}."
                )
            if not shape or shape[0] < 0 or tuple(shape[1:]) != wanted.shape[1:]:
                sizes = ", ".join("n" if size == ANY_LENGTH else str(size) for size in wanted.shape)
                raise _fault(name, f"its shape must be [{sizes}], not {shape!s:.80}.")
        return given

    def _is_time_as_text(self, given: RequestInput) -> bool:
        return given.datatype == "BYTES" and given.name in self.times

    def _rows_of(self, column: ColumnTensors, given: Mapping[str, RequestInput]) -> int:
        for needed in filter(None, (column.values, column.offsets)):
            if needed.name not in given:
                raise ColumnError(f"The input {needed.name!r} ({needed.datatype}) is missing.")
        name = (column.offsets or column.values).name
        rows = max(given[name].shape[0] - 1, 0) if column.offsets else given[name].shape[0]
        if rows > self._limits.rows:
            raise TooLargeError(
                f"The input {name!r} has {rows:,} rows, but the limit is {self._limits.rows:,}. "
                "Send fewer, or start the server with a larger --max-rows."
            )
        return rows

    @staticmethod
    def _common_rows(counts: Mapping[str, int]) -> int:
        lengths = {count: name for name, count in counts.items() if count != 1}
        if len(lengths) > 1:
            found = " and ".join(f"{name!r} has {count:,}" for count, name in lengths.items())
            raise ColumnError(f"The inputs must have equally many rows, or else one, but {found}.")
        return next(iter(lengths), 1)

    def _column(self, column: ColumnTensors, given: Mapping[str, RequestInput]) -> Any:
        sent = given[column.values.name]
        values = _read(sent, TEXT if self._is_time_as_text(sent) else column.values.dtype)
        nulls = _mask(column.value_nulls, given, sent.shape)
        if nulls is not None and values.dtype == TEXT:
            values[nulls] = None
        elif nulls is not None:
            values = np.ma.masked_array(values, nulls | np.ma.getmask(values))
        is_temporal = pa.types.is_temporal(column.dtype)
        if column.list_nulls is None and not is_temporal:
            return values
        items = pa.array(values, pa.string() if values.dtype == TEXT else column.dtype)
        if column.list_nulls is None:
            return items
        if column.offsets is None:
            offsets = np.arange(sent.shape[0] + 1) * sent.shape[1]
        else:
            offsets = _offsets(given[column.offsets.name], len(items))
        nulls = _mask(column.list_nulls, given, [len(offsets) - 1])
        mask = None if nulls is None else pa.array(nulls)
        return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), items, mask=mask)

    def _repeated(self, single: Mapping[str, Any], rows: int) -> dict[str, Any]:
        """A long text or list in a small request must not grow into gigabytes."""
        sizes = {name: _repeated_size(array) * rows for name, array in single.items()}
        if sum(sizes.values()) > _GROWTH * self._limits.bytes:
            name = max(sizes, key=sizes.__getitem__)
            raise TooLargeError(
                f"The one value of {name!r} is too large to repeat for {rows:,} rows. Send fewer "
                "rows, or start the server with a larger --max-request-size."
            )
        firsts = np.zeros(rows, "int32")
        return {name: array.take(firsts) for name, array in single.items()}


def _repeated_size(array: Any) -> int:
    is_text = isinstance(array, np.ndarray) and array.dtype == TEXT
    return len((array[0] or "").encode()) if is_text else array.nbytes


def _read(given: RequestInput, dtype: np.dtype) -> np.ndarray:
    try:
        return read_data(given, dtype)
    except ColumnError as error:
        raise _fault(given.name, str(error)) from None


def _read_without_nulls(given: RequestInput, dtype: np.dtype) -> np.ndarray:
    if np.ma.is_masked(values := _read(given, dtype)):
        raise _fault(given.name, "it cannot hold null.")
    return values


def _mask(
    tensor: Tensor | None, given: Mapping[str, RequestInput], shape: list[int]
) -> np.ndarray | None:
    """Return a flag for each value of a tensor of this shape, or None if no flag is set."""
    if tensor is None or (sent := given.get(tensor.name)) is None:
        return None
    if sent.shape[0] not in (1, shape[0]):
        raise _fault(sent.name, f"its shape must be {shape}, like its column's, not {sent.shape}.")
    flags = _read_without_nulls(sent, tensor.dtype)
    return np.broadcast_to(flags.reshape(sent.shape), shape).ravel() if flags.any() else None


def _offsets(given: RequestInput, count: int) -> np.ndarray:
    offsets = _read_without_nulls(given, np.dtype("int64"))
    if not len(offsets) or offsets[0] or offsets[-1] != count or (offsets[1:] < offsets[:-1]).any():
        raise _fault(
            given.name, f"it must rise from 0 to the number of values, which is {count:,}."
        )
    return offsets


def _fault(name: str, what: str) -> ColumnError:
    return ColumnError(f"The input {name!r}: {what}")


def unknown_tensor(role: str, name: str, known: Collection[str]) -> ColumnError:
    close = difflib.get_close_matches(name[:200], known, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else "The model's metadata lists those there are."
    return ColumnError(f"There is no {role} {name!r:.200}. {hint}")
