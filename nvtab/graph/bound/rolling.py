"""Counts, sums, means, spreads and extremes of a key's earlier values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from nvtab.backend import Array, ArrayColumn, Backend, Column
from nvtab.backend.range_totals import Merging
from nvtab.errors import ColumnError
from nvtab.graph.bound.past import Window, extreme_rows, values_of
from nvtab.stats.events import Events, Questions
from nvtab.stats.totals import aggregate_type

# The totals that each aggregate follows from. Saved states hold them under these names.
_SUMS = ("sum", "sum_error")
_SPREADS = ("weight", "first", "mean_from_first", "squares")
_TOTALS = {
    "count": ("count",),
    "sum": _SUMS,
    "mean": ("count", *_SUMS),
    "std": _SPREADS,
    "min": ("min",),
    "max": ("max",),
}
_MERGED: dict[Merging, Sequence[str]] = {"sums": _SUMS, "spreads": _SPREADS}
# Such integers are read as int32. No sum of those overflows, so prefixes can be subtracted.
_SMALL_BITS = 16
AGGREGATES = tuple(_TOTALS)


@dataclass(frozen=True)
class Aggregates(Window):
    """Each of `aggs` over each of the windows that reach back so far, as `names[window][agg]`.

    An event holds totals, so that one can stand for a single row or for many.
    """

    input: str
    dtype: pa.DataType
    reaches: tuple[int | None, ...]
    aggs: tuple[str, ...]
    names: tuple[tuple[str, ...], ...]

    @property
    def inputs(self) -> Sequence[str]:
        return (self.input,)

    @property
    def outputs(self) -> Sequence[str]:
        return [name for names in self.names for name in names]

    @property
    def edges(self) -> Sequence[int]:
        return (self.delay, *(reach for reach in self.reaches if reach is not None))

    @cached_property
    def _totals(self) -> Sequence[str]:
        names = dict.fromkeys(name for how in self.aggs for name in _TOTALS[how])
        if "sum" in names and self._has_whole_sums and self.dtype.bit_width <= _SMALL_BITS:
            return [*(name for name in names if name not in _SUMS), "whole_sum"]
        return list(names)

    def events(self, rows: Events) -> Events:
        backend, column = rows.backend, rows.columns[self.input]
        valid, totals = backend.valid(column), dict[str, Column]()
        known = backend.xp.ones(len(rows), bool) if valid is None else valid
        if "count" in self._totals:
            totals["count"] = ArrayColumn(known.view("int8"))
        if "whole_sum" in self._totals:
            totals["whole_sum"] = backend.fill_null(values_of(rows, self.input, pa.int32()), 0)
        if "sum" in self._totals or "squares" in self._totals:
            if (
                "sum" in self.aggs
                and self._has_whole_sums
                and not pa.types.is_integer(column.dtype)
            ):
                column = backend.cast(column, pa.int64())  # refuse a fraction before it is kept
            zeros, errors = backend.xp.zeros(len(rows), "float64"), backend.rounding_errors(column)
            floats = ArrayColumn(backend.floats(column).astype("float64", copy=False))
            totals["sum"] = backend.fill_null(floats, 0)
            totals["sum_error"] = ArrayColumn(zeros if errors is None else errors)
        if "squares" in self._totals:
            totals["weight"] = ArrayColumn(known.astype("float64"))
            # One value is its own mean, which lies as far from its float as rounding moved it.
            totals |= {"first": totals["sum"], "mean_from_first": totals["sum_error"]}
            totals["squares"] = ArrayColumn(zeros)
        if "min" in self.aggs or "max" in self.aggs:
            dtype = aggregate_type("min", self.dtype)
            totals["min"] = totals["max"] = values_of(rows, self.input, dtype)
        return rows.with_columns({name: totals[name] for name in self._totals})

    def condensed(self, events: Events) -> Events:
        last = events.last(1)
        starts, stops = events.spans_of(last.groups)
        return last.with_columns(self._totalled(events, starts[None], stops))

    def answers(self, events: Events, questions: Questions) -> Mapping[str, Column]:
        backend, places = events.backend, questions.places(events, (self.delay, *self.reaches))
        totals = events.with_columns(self._totalled(events, places[1:], places[0]))
        size = len(questions.groups)
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            columns = [self._aggregate(how, totals) for how in self.aggs]
        return {
            name: backend.slice(column, number * size, (number + 1) * size)
            for number, names in enumerate(self.names)
            for name, column in zip(names, columns, strict=True)
        }

    def _totalled(self, events: Events, starts: Array, stops: Array) -> dict[str, Column]:
        """Return the totals of each range of events."""
        backend, totals = events.backend, dict[str, Column]()
        for name in ("count", "whole_sum"):
            if name in self._totals:
                totals[name] = ArrayColumn(backend.sum_ranges(events.array(name), starts, stops))
        for how, names in _MERGED.items():
            if names[0] in self._totals:
                merged = backend.total_ranges(how, list(map(events.array, names)), starts, stops)
                totals.update(zip(names, map(ArrayColumn, merged), strict=True))
        for extreme in (name for name in ("min", "max") if name in self.aggs):
            column = events.columns[extreme]
            rows = extreme_rows(backend.numbers(column), extreme, starts, stops, backend)
            totals[extreme] = backend.take(column, rows, missing=True)
        return totals

    def _aggregate(self, how: str, totals: Events) -> Column:
        backend, xp = totals.backend, totals.backend.xp
        if how == "std":
            weights = totals.array("weight")
            return ArrayColumn(xp.sqrt(totals.array("squares") / (weights - 1)), weights > 1)
        if how not in ("sum", "mean"):
            return totals.columns[how]
        if "whole_sum" in self._totals:
            sums = totals.array("whole_sum")
        elif how == "sum" and self._has_whole_sums:
            return _whole(totals.array("sum"), totals.array("sum_error"), backend)
        else:
            sums, errors = map(totals.array, _SUMS)
            sums = xp.where(xp.isinf(sums), sums, sums + errors)
        return ArrayColumn(sums if how == "sum" else sums / totals.array("count"))

    @cached_property
    def _has_whole_sums(self) -> bool:
        return pa.types.is_integer(aggregate_type("sum", self.dtype))


def _whole(sums: Array, errors: Array, backend: Backend) -> Column:
    """Return sums of integers exactly, from their floats and what rounding took from those."""
    xp, whole = backend.xp, sums.astype("int64")
    if not errors.any() and (whole == sums).all() and not (sums == 2.0**63).any():
        return ArrayColumn(whole)
    high = xp.floor(sums / 2**32)
    low = backend.numbers(backend.cast(ArrayColumn(sums - high * 2**32 + errors), pa.int64()))
    whole = (high.astype("int64") << 32) + low.values
    # The float cannot wrap around, so it shows when the integer has.
    if not (xp.abs(sums - whole) < 2.0**63).all():
        raise ColumnError(
            "a sum does not fit in int64. Round the column first, with "
            "LambdaOp(lambda column: column.astype('float64'))."
        )
    return ArrayColumn(whole)
