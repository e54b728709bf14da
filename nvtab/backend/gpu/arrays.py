"""The primitives that whole-array operations settle."""

from typing import Any

import numpy as np

from nvtab.backend.columns import Array, ArrayColumn

_P1, _P2, _P3, _P4, _P5 = map(
    np.uint64,
    (
        0x9E3779B185EBCA87,
        0xC2B2AE3D27D4EB4F,
        0x165667B19E3779F9,
        0x85EBCA77C2B2AE63,
        0x27D4EB2F165667C5,
    ),
)
_SIGN = np.uint64(1 << 63)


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


def log1p(xp: Any, column: ArrayColumn) -> tuple[Array, int]:
    values = ArrayColumn(column.values.astype("float64"), column.valid).values
    undefined = values <= -1
    logs = xp.log1p(xp.where(undefined, np.nan, values))
    return logs.astype("float32"), int(xp.count_nonzero(undefined))


def moments(values: Array) -> tuple[int, float, float, float, float]:
    known = values[values == values].astype("float64")
    if not len(known):
        return 0, np.nan, 0.0, np.nan, np.nan
    with np.errstate(invalid="ignore", over="ignore"):
        centre = float(known.sum()) / len(known)
        gaps = known - centre
        drift, squares = float(gaps.sum()), float((gaps * gaps).sum())
    mean, squares = centre + drift / len(known), squares - drift * drift / len(known)
    return len(known), mean, squares, float(known.min()), float(known.max())


def reduce_at(xp: Any, how: str, totals: Array, groups: Array, values: Array | None) -> None:
    """CuPy's atomics take few types, so all the work is in float64 or uint64."""
    values = xp.ones(len(groups), "int64") if values is None else values
    if values.dtype.kind == "f":
        known = values == values
        groups, values = groups[known], values[known]
    if not len(groups):
        return
    if how == "first":
        firsts = xp.full(len(totals), len(values), "uint64")
        xp.minimum.at(firsts, groups, xp.arange(len(values), dtype="uint64"))
        fresh = (firsts < len(values)) & (totals != totals)
        totals[fresh] = values[firsts[fresh].view("int64")]
        return
    if totals.dtype.kind == "f":
        work, values = totals.astype("float64"), values.astype("float64")
    else:
        # Flipping the sign bit makes signed integers compare as unsigned ones do.
        flip = _SIGN if totals.dtype.kind == "i" and how != "add" else np.uint64(0)
        work, values = (each.astype("int64").view("uint64") ^ flip for each in (totals, values))
    {"add": xp.add, "min": xp.minimum, "max": xp.maximum}[how].at(work, groups, values)
    totals[:] = (
        work if totals.dtype.kind == "f" else (work ^ flip).view("int64").astype(totals.dtype)
    )


def gather(xp: Any, values: Array, rows: Array) -> Array:
    if not len(values):
        return xp.zeros(len(rows), values.dtype)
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
