"""Records that map each value by itself.

Numbers may come in another type than in the fit. `fitted_output` is the type that the fit gave.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import ArrayColumn, Backend, Column
from nvtab.graph.bound.base import Elementwise
from nvtab.graph.bound.widening import clip_bounds, type_with


@dataclass(frozen=True)
class Cast(Elementwise):
    """x in another type. Floats may round; any other loss is an error."""

    dtype: pa.DataType

    def map(self, values: Column, backend: Backend) -> Column:
        return backend.cast(values, self.dtype)


@dataclass(frozen=True)
class CastAsFitted(Cast):
    """A cast in which the fitted type decides: how a number is spelt, or what a time counts."""

    fitted_type: pa.DataType

    def map(self, values: Column, backend: Backend) -> Column:
        if not pa.types.is_integer(self.fitted_type):
            values = backend.cast(values, self.fitted_type)
        elif not pa.types.is_integer(values.dtype):
            values = backend.cast(values, pa.int64())
        return backend.cast(values, self.dtype)


@dataclass(frozen=True)
class Fill(Elementwise):
    """x if it is not null, else `value`. The type widens if it cannot hold that value."""

    value: Any
    fitted_output: pa.DataType | None = None

    def map(self, values: Column, backend: Backend) -> Column:
        widened = backend.cast(values, type_with(values.dtype, self.value, self.fitted_output))
        return backend.fill_null(widened, self.value)


@dataclass(frozen=True)
class IsNull(Elementwise):
    """Whether x is null."""

    def map(self, values: Column, backend: Backend) -> Column:
        valid = backend.valid(values)
        return ArrayColumn(backend.xp.zeros(len(values), bool) if valid is None else ~valid)


@dataclass(frozen=True)
class Clip(Elementwise):
    """min(max(x, low), high). A bound of None does not apply."""

    low: float | None
    high: float | None
    fitted_output: pa.DataType | None = None

    def map(self, values: Column, backend: Backend) -> Column:
        dtype, low, high = clip_bounds(self.low, self.high, values.dtype, self.fitted_output)
        numbers = backend.numbers(backend.cast(values, dtype))
        clipped = numbers.values
        if low is not None:
            clipped = backend.xp.maximum(clipped, low)
        if high is not None:
            clipped = backend.xp.minimum(clipped, high)
        return ArrayColumn(clipped, numbers.valid, dtype)


@dataclass(frozen=True)
class Log1p(Elementwise):
    """ln(1 + x), as float32. A value of -1 or less gives null and a warning."""

    warn: Callable[[str], None] = field(compare=False, repr=False)

    def map(self, values: Column, backend: Backend) -> Column:
        logs, undefined = backend.log1p(backend.numbers(values))
        if undefined:
            self.warn_of_nulls()
        return ArrayColumn(logs)

    def warn_of_nulls(self) -> None:
        self.warn(
            f"LogOp gave null for values of {self.input!r} that are -1 or less. "
            "Put Clip(min_value=0) before it."
        )


@dataclass(frozen=True)
class Affine(Elementwise):
    """(x - centre) / spread. `fitted_range` is the least and greatest x of the fit.

    For large integers, `centre_error` is the rest of the centre, and x is centred before rounding.
    """

    centre: float
    spread: float
    dtype: pa.DataType
    fitted_range: tuple[float, float]
    centre_error: float | None = None

    def map(self, values: Column, backend: Backend) -> Column:
        if self.centre_error is None:
            floats, centre = backend.floats(values), self.centre
        else:
            floats, centre = backend.distances(values, self.centre), self.centre_error
        return ArrayColumn(backend.scale(floats, centre, self.spread, self.dtype), None, self.dtype)


@dataclass(frozen=True)
class Midpoint(Elementwise):
    """0.5 unless x is null: the scaling to [0, 1] of a column that held only `fitted_value`."""

    fitted_value: float
    dtype: pa.DataType

    def map(self, values: Column, backend: Backend) -> Column:
        halves = backend.xp.full(len(values), 0.5, dtypes.storage(self.dtype))
        return ArrayColumn(halves, backend.valid(values))


@dataclass(frozen=True)
class Bucket(Elementwise):
    """The number of `boundaries` that are <= x, as int64. Null gets the id after the last."""

    boundaries: tuple[float, ...]

    def map(self, values: Column, backend: Backend) -> Column:
        xp, numbers = backend.xp, backend.numbers(values)
        edges = xp.asarray(self.edges_for(numbers.values.dtype))
        ids = xp.searchsorted(edges, numbers.values, side="right")
        column = ArrayColumn(ids.astype("int64", copy=False), backend.valid(numbers))
        return backend.fill_null(column, len(self.boundaries) + 1)

    def edges_for(self, dtype: np.dtype) -> np.ndarray:
        """Return the boundaries to compare with. Integers stay so, lest large ones round."""
        if dtype.kind == "f":
            return self._float_edges
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        return np.array([math.ceil(max(e, least)) for e in self.boundaries if e <= most], dtype)

    @cached_property
    def _float_edges(self) -> np.ndarray:
        """A large integer is rounded up, so that the float just below it stays below."""
        edges = (
            math.nextafter(e, math.inf) if isinstance(e, int) and float(e) < e else e
            for e in self.boundaries
        )
        return np.fromiter(edges, "float64")


@dataclass(frozen=True)
class DatePart(Elementwise):
    """A part of a date or time, such as "hour", as int32."""

    part: str

    def map(self, values: Column, backend: Backend) -> Column:
        if not pa.types.is_null(values.dtype):
            values = backend.date_part(values, self.part)
        return backend.cast(values, pa.int32())
