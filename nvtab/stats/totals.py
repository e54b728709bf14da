"""Running totals for numbered groups, from which counts, sums, means and spreads follow."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab.backend import Array, ArrayColumn, Backend, Column
from nvtab.backend.base import Reduction
from nvtab.errors import ColumnError

AGGREGATES = ("count", "sum", "mean", "std", "var", "min", "max")

# A total is named by its column and its part; the count of rows belongs to no column.
ROWS = ("", "rows")
Arrays = Mapping[tuple[str, str], Array]


class Totals:
    """Spreads are summed about each group's first value, as raw squares cancel to nonsense."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._arrays: dict[tuple[str, str], Array] = {}
        self.size = 0

    @property
    def nbytes(self) -> int:
        return self.size * sum(array.itemsize for array in self._arrays.values())

    def arrays(self) -> Arrays:
        return {key: self._array(key, a.dtype)[: self.size] for key, a in self._arrays.items()}

    def add_rows(self, groups: Array, counts: Array | None = None) -> None:
        self._backend.reduce_at("add", self._array(ROWS, "int64"), groups, counts)

    def add_sum(self, name: str, column: Column, groups: Array) -> None:
        """Fold a column into its `total`, and count its `nulls` if it has any."""
        backend, numbers = self._backend, self._backend.numbers(column)
        if (valid := backend.valid(numbers)) is not None:
            backend.reduce_at("add", self._array((name, "nulls"), "int64"), groups[~valid], None)
        self._add_total(name, numbers, groups)

    def add_values(self, name: str, column: Column, groups: Array, wanted: Collection[str]) -> None:
        """Fold a column into the totals that the `wanted` aggregates need."""
        backend = self._backend
        valid = backend.valid(column)
        ones = None if valid is None else valid.view("uint8")
        backend.reduce_at("add", self._array((name, "count"), "int64"), groups, ones)
        if set(wanted) == {"count"}:
            return
        numbers = backend.numbers(column)
        if {"sum", "mean"} & set(wanted):
            known = self._add_total(name, numbers, groups)
            if "sum" in wanted and known.dtype.kind != "f":
                exact = backend.numbers(backend.cast(ArrayColumn(known), pa.int64()))
                self._fold((name, "sum"), "add", groups, exact.values, "int64")
        if {"std", "var"} & set(wanted):
            errors = backend.rounding_errors(numbers)
            gap = 0.0 if errors is None else errors
            self._add_spread(name, groups, backend.floats(numbers), 1, gap, gap * gap)
        for part in ("min", "max"):
            if part in wanted:
                known = backend.fill_array(numbers, _initial(part, numbers.values.dtype))
                self._fold((name, part), part, groups, known, known.dtype)

    def add_totals(self, other: Arrays, groups: Array) -> None:
        """Fold in other totals, whose i-th group is `groups[i]` here."""
        for (name, part), values in other.items():
            if part == "centre":
                count, gap, squares = (other[name, each] for each in ("count", "gap", "squares"))
                added = self._add_spread(name, groups, values, count, gap, squares)
                self._spoil((name, "squares"), groups, (added != added) & (count > 0))
            elif part not in ("gap", "squares"):
                how: Any = part if part in ("min", "max") else "add"
                self._fold((name, part), how, groups, values, values.dtype)
                if part == "total":
                    self._spoil((name, part), groups, values != values)

    def _spoil(self, key: tuple[str, str], groups: Array, is_undefined: Array) -> None:
        """A fold skips NaN as null, but a total that inf - inf has made NaN must stay so."""
        if is_undefined.any():
            self._arrays[key][groups[is_undefined]] = np.nan

    def _add_total(self, name: str, numbers: ArrayColumn, groups: Array) -> Array:
        known = numbers.values if numbers.valid is None else self._backend.fill_array(numbers, 0)
        self._fold((name, "total"), "add", groups, known, "float64")
        return known

    def _add_spread(self, name: str, groups: Array, centres: Array, *sums: Any) -> Array:
        """Return what was added to the squares."""
        count, gap, squares = sums
        self._fold((name, "centre"), "first", groups, centres, "float64")
        with np.errstate(invalid="ignore", over="ignore"):
            shift = centres - self._backend.gather(self._arrays[name, "centre"], groups)
            moved = gap + count * shift
            added = squares + shift * (gap + moved)
        self._fold((name, "squares"), "add", groups, added, "float64")
        self._fold((name, "gap"), "add", groups, moved, "float64")
        return added

    def _fold(
        self, key: tuple[str, str], how: Reduction, groups: Array, values: Array, dtype: Any
    ) -> None:
        self._backend.reduce_at(how, self._array(key, dtype), groups, values)

    def _array(self, key: tuple[str, str], dtype: Any) -> Array:
        old = self._arrays.get(key)
        if old is None or len(old) < self.size:
            # Zeroed pages cost nothing until they are used, so growth can be generous.
            room = self.size if old is None else max(self.size, 4 * len(old))
            xp, initial = self._backend.xp, _initial(key[1], dtype)
            self._arrays[key] = (
                xp.zeros(room, dtype) if initial == 0 else xp.full(room, initial, dtype)
            )
            if old is not None:
                self._arrays[key][: len(old)] = old
        return self._arrays[key]


def _initial(part: str, dtype: Any) -> Any:
    if part not in ("min", "max"):
        return np.nan if part == "centre" else 0
    if np.dtype(dtype).kind == "f":
        return np.inf if part == "min" else -np.inf
    return np.iinfo(dtype).max if part == "min" else np.iinfo(dtype).min


def aggregate_type(how: str, dtype: pa.DataType) -> pa.DataType:
    """Return the type of an aggregate of values of a type."""
    whole = pa.types.is_integer(dtype) or pa.types.is_boolean(dtype)
    if how == "count" or (how == "sum" and whole):
        return pa.int64()
    exact = whole or pa.types.is_floating(dtype) or pa.types.is_temporal(dtype)
    return dtype if how in ("min", "max") and exact else pa.float64()


def aggregate(totals: Arrays, name: str, how: str, dtype: pa.DataType, backend: Backend) -> Column:
    """Return one aggregate of the column `name`, whose values have the type `dtype`."""
    xp, count = backend.xp, totals[name, "count"]
    if how == "count":
        return ArrayColumn(count)
    if how in ("min", "max"):
        stored = dtype if pa.types.is_temporal(dtype) else None
        extreme = ArrayColumn(totals[name, how], count > 0, stored)
        return backend.cast(extreme, aggregate_type(how, dtype))
    if how == "sum":
        if (name, "sum") not in totals:
            return ArrayColumn(totals[name, "total"])
        # The float total cannot wrap around, so it shows when the exact one has.
        if (xp.abs(totals[name, "total"] - totals[name, "sum"]) > 2.0**63).any():
            raise ColumnError(
                f"a sum of {name!r} does not fit in int64. Round the column first, with "
                "LambdaOp(lambda column: column.astype('float64'))."
            )
        return ArrayColumn(totals[name, "sum"])
    with np.errstate(invalid="ignore", divide="ignore"):
        if how == "mean":
            return ArrayColumn(totals[name, "total"] / count)
        squares = totals[name, "squares"] - totals[name, "gap"] ** 2 / count
        variance = xp.maximum(squares, 0.0) / (count - 1)
    defined = (count > 1) & xp.isfinite(totals[name, "centre"])
    return ArrayColumn(xp.sqrt(variance) if how == "std" else variance, defined)


def resumable(wanted: Collection[str]) -> tuple[str, ...]:
    """Return these aggregates, and the others from which their totals can be worked out again."""
    needed = {*wanted, "count"}
    if needed & {"std", "var"}:
        needed.add("mean")
    return tuple(how for how in AGGREGATES if how in needed)


def totals_behind(
    aggregates: Mapping[str, Column], name: str, dtype: pa.DataType, backend: Backend
) -> Arrays:
    """Do the reverse of `aggregate`, for a column whose values now have the type `dtype`."""
    found = {
        how: backend.numbers(backend.cast(column, aggregate_type(how, dtype)))
        for how, column in aggregates.items()
    }
    totals = {"count": (count := found["count"].values)}
    if "sum" in found:
        totals["total"] = found["sum"].values.astype("float64")
        totals |= {"sum": found["sum"].values} if found["sum"].values.dtype.kind != "f" else {}
    elif "mean" in found:
        totals["total"] = backend.xp.where(count > 0, found["mean"].values, 0.0) * count
    if "var" in found or "std" in found:
        variance = found["var"].values if "var" in found else found["std"].values ** 2
        totals["centre"], totals["gap"] = found["mean"].values, backend.xp.zeros(len(count))
        totals["squares"] = backend.xp.where(count > 1, variance * (count - 1), 0.0)
    for part in {"min", "max"} & found.keys():
        totals[part] = backend.fill_array(found[part], _initial(part, found[part].values.dtype))
    return {(name, part): values for part, values in totals.items()}
