"""The primitives that whole-array operations settle.

They choose with `where` rather than by a mask, whose count the host would have to wait for.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import as_uint64
from nvtab.backend.base import Backend, Rescaling
from nvtab.backend.columns import Array
from nvtab.backend.hash_constants import PRIMES

_P1, _P2, _P3, _P4, _P5 = map(np.uint64, PRIMES)


def _rotated(words: Array, bits: int) -> Array:
    return (words << np.uint64(bits)) | (words >> np.uint64(64 - bits))


def hash_words(words: Array) -> Array:
    """XXH64 of each uint64's eight bytes."""
    state = _rotated((_rotated(words * _P2, 31) * _P1) ^ (_P5 + np.uint64(8)), 27) * _P1 + _P4
    state = (state ^ (state >> np.uint64(33))) * _P2
    state = (state ^ (state >> np.uint64(29))) * _P3
    return state ^ (state >> np.uint64(32))


def draw(xp: Any, positions: Array, seed: int, count: int) -> Array:
    salt = hash_words(xp.asarray([seed % 2**64], "uint64"))
    high = hash_words(positions.view("uint64") + salt) >> np.uint64(32)
    return (high * np.uint64(count) >> np.uint64(32)).view("int64")


def scale(values: Array, centre: float, spread: float, dtype: pa.DataType) -> Array:
    with np.errstate(invalid="ignore", over="ignore"):
        return ((values.astype("float64") - centre) / spread).astype(dtypes.storage(dtype))


def rescale(xp: Any, floats: Array, how: Rescaling) -> tuple[Array, int]:
    floats, undefined = floats.astype("float64", copy=False), 0
    floats = xp.where(floats == floats, floats, how.fill)
    floats = xp.minimum(xp.maximum(floats, how.low), how.high)
    if how.takes_log:
        if min(how.low, how.high) <= -1:
            undefined = int(xp.count_nonzero(floats <= -1))
            floats = xp.where(floats <= -1, np.nan, floats)
        floats = xp.log1p(floats).astype("float32")
    return scale(floats, how.centre, how.spread, how.dtype), undefined


def moments(
    backend: Backend, values: Array, counts: Array | None
) -> tuple[int, float, float, float, float]:
    xp, values, found = backend.xp, values.astype("float64", copy=False), [0.0]
    if len(values):
        known = values == values
        weights = (known if counts is None else known * counts).astype("float64")
        count = weights.sum()
        centre = (xp.where(known, values, 0.0) * weights).sum() / count
        gaps = xp.where(known, values - centre, 0.0)
        sums = [(gaps * weights).sum(), (gaps * gaps * weights).sum()]
        ends = [xp.where(known, values, np.inf).min(), xp.where(known, values, -np.inf).max()]
        found = backend.to_host(xp.stack([count, centre, *sums, *ends])).tolist()
    if not found[0]:
        return 0, np.nan, 0.0, np.nan, np.nan
    count, centre, drift, squares, least, greatest = found
    return int(count), centre + drift / count, squares - drift * drift / count, least, greatest


def reduce_at(xp: Any, how: str, totals: Array, groups: Array, values: Array | None) -> None:
    """CuPy's atomics take few types, so all the work is in float64 or uint64."""
    if not len(groups):
        return
    values = xp.ones(len(groups), "int64") if values is None else values
    if how == "first":
        _first_at(xp, totals, groups, values)
    elif how == "add":
        _add_at(xp, totals, groups, values)
    else:
        _extreme_at(xp, how, totals, groups, values.astype(totals.dtype, copy=False))


def _first_at(xp: Any, totals: Array, groups: Array, values: Array) -> None:
    none = np.uint64(len(values))
    rows = xp.where(values == values, xp.arange(len(values), dtype="uint64"), none)
    firsts = xp.full(len(totals), none, "uint64")
    xp.minimum.at(firsts, groups, rows)
    found = values[xp.minimum(firsts, np.uint64(len(values) - 1)).view("int64")]
    totals[:] = xp.where((firsts < none) & (totals != totals), found, totals)


def _add_at(xp: Any, totals: Array, groups: Array, values: Array) -> None:
    if totals.dtype.kind == "f":
        work = totals.astype("float64")
        xp.add.at(work, groups, xp.where(values == values, values.astype("float64"), 0.0))
    else:
        work = totals.astype("int64")
        xp.add.at(work.view("uint64"), groups, values.astype("int64", copy=False).view("uint64"))
    totals[:] = work


def _extreme_at(xp: Any, how: str, totals: Array, groups: Array, values: Array) -> None:
    """On words even for floats, as CuPy's atomic minimum and maximum round float64 to float32."""
    if values.dtype.kind == "f":
        values = xp.where(values == values, values, np.inf if how == "min" else -np.inf)
    work, words = (as_uint64.ordered_words(xp, each) for each in (totals, values))
    (xp.minimum if how == "min" else xp.maximum).at(work, groups, words)
    totals[:] = as_uint64.from_ordered_words(xp, work, totals.dtype)


def gather(xp: Any, values: Array, rows: Array) -> Array:
    if not len(values):
        return xp.zeros(len(rows), values.dtype)
    if rows.dtype.kind == "u":
        return values[rows]
    return xp.where(rows >= 0, values[rows], values.dtype.type(0))


def sum_rows(xp: Any, cells: Array, width: int, rows: Array, skipped: Array | None) -> Array:
    total, starts = xp.zeros(len(rows), "float64"), rows.astype("int64") * width
    for place in range(width):
        counts = rows >= 0 if skipped is None else (rows >= 0) & (skipped != place)
        total += gather(xp, cells, xp.where(counts, starts + place, -1))
    return total


def expand_ranges(xp: Any, starts: Array, offsets: Array) -> Array:
    places = xp.arange(int(offsets[-1]), dtype="int64")
    if not len(places):
        return places
    owners = xp.searchsorted(offsets, places, side="right") - 1
    return starts[owners].astype("int64") + places - offsets[owners]
