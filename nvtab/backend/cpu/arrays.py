"""The kernels for plain arrays, with their allocation and checks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nvtab import dtypes
from nvtab.backend.base import Rescaling
from nvtab.backend.columns import ArrayColumn
from nvtab.backend.cpu.kernels import numeric
from nvtab.backend.cpu.kernels import rows as row_kernels
from nvtab.backend.cpu.memory import allocate, mask_or_empty

# Counts are mostly small, and a look-up is several times as fast as a logarithm.
_SMALL_LOGS = np.log1p(np.arange(8192)).astype("float32")
_NONE = np.empty(0, "int64")

_CACHED_WORDS = 1 << 16


def bits(values: np.ndarray) -> np.ndarray:
    """Kernels that only move values are compiled once for each width, not for each type."""
    return values.view(f"u{values.itemsize}")


def fill(values: np.ndarray, valid: np.ndarray, value: Any) -> np.ndarray:
    out = allocate(len(values), values.dtype)
    numeric.fill_masked(bits(values), valid, bits(np.array([value], values.dtype)), bits(out))
    return out


def gather(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    out, words = allocate(len(rows), values.dtype), bits(values)
    if values.itemsize == 8 and _CACHED_WORDS < len(words) <= len(rows):
        words = _narrowed(words)
    if not row_kernels.gather(words, rows, bits(out)):
        raise IndexError(f"A row lies outside a column of {len(values)} rows.")
    return out


def _narrowed(words: np.ndarray) -> np.ndarray:
    """Ids seldom fill their 64 bits, and in fewer they stay in the cache while being shuffled."""
    seen = int(np.bitwise_or.reduce(words[:256]))
    for dtype, limit in (("uint16", 2**16), ("uint32", 2**32)):
        if seen < limit:
            narrow = allocate(len(words), dtype)
            if (seen := row_kernels.narrow(words, narrow)) < limit:
                return narrow
    return words


def compress(values: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """`values[kept]`, which NumPy is slow at when the mask has no pattern."""
    out = allocate(len(values), values.dtype)
    return out[: row_kernels.compress(bits(values), kept, bits(out))]


def permutation(size: int, seed: Sequence[int]) -> np.ndarray:
    out = allocate(size, "int32" if size < 2**31 else "int64")
    row_kernels.permute(np.random.SeedSequence(list(seed)).generate_state(1, np.uint64)[0], out)
    return out


def inverse_order(order: np.ndarray) -> np.ndarray:
    if len(order) and bits(order).max() >= len(order):
        raise IndexError(f"A row lies outside a permutation of {len(order)} rows.")
    out = allocate(len(order), "int32" if len(order) < 2**31 else "int64")
    row_kernels.invert(order, out)
    return out


def expand_ranges(starts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    out = allocate(int(offsets[-1]), "int64")
    row_kernels.expand_ranges(starts.astype("int64", copy=False), offsets, out)
    return out


def rescale(column: ArrayColumn, how: Rescaling) -> tuple[np.ndarray, int]:
    out = allocate(len(column.values), dtypes.storage(how.dtype))
    return out, rescale_into(out, column, rescaling_steps([how]))


def rescaling_steps(hows: Sequence[Rescaling]) -> np.ndarray:
    return np.array([how[:6] for how in hows], "float64")


def rescale_into(out: np.ndarray, column: ArrayColumn, steps: np.ndarray) -> int:
    """Give each row of `steps` an equal share of the values. Returns how many have no logarithm."""
    return numeric.rescale(column.values, mask_or_empty(column.valid), steps, _SMALL_LOGS, out)


def buckets(values: np.ndarray, edges: np.ndarray, offsets: np.ndarray, count: int) -> np.ndarray:
    """The bucket of each value, with `count` values in turn for each list of edges."""
    out = np.empty((len(offsets) - 1, count), "int64")
    if out.size != len(values):
        raise IndexError(f"There are {len(values)} values for {out.size} cells.")
    numeric.buckets(values, edges, offsets, out)
    return out


class ArrayStack:
    """Arrays of one type to gather from in one call, each with a value for row -1."""

    def __init__(self, arrays: Sequence[np.ndarray], absent: Sequence[Any]) -> None:
        self._held = [np.ascontiguousarray(each) for each in arrays]
        self._addresses = np.array([each.ctypes.data for each in self._held], "uint64")
        self._absent = np.array(absent, arrays[0].dtype)

    def gather(self, rows: np.ndarray) -> np.ndarray:
        """`rows` has a row for each array. The caller knows that they lie within it."""
        out = np.empty(rows.shape, self._absent.dtype)
        numeric.gather_lanes(self._addresses, self._absent, rows, out)
        return out


def moments(
    values: np.ndarray, counts: np.ndarray | None = None
) -> tuple[int, float, float, float, float]:
    weights = _NONE if counts is None else counts
    if counts is not None and len(counts) != len(values):
        raise IndexError(f"There are {len(counts)} counts for {len(values)} values.")
    count, total, _ = numeric.centred_sums(values, weights, 0.0)
    if not count:
        return 0, np.nan, 0.0, np.nan, np.nan
    centre = total / count
    # The second pass also takes the rounding error of the first out of the mean.
    _, drift, squares = numeric.centred_sums(values, weights, centre)
    least, greatest = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
    return count, centre + drift / count, squares - drift * drift / count, least, greatest


def reduce_at(how: str, totals: np.ndarray, groups: np.ndarray, values: np.ndarray | None) -> None:
    if len(groups) and bits(groups).max() >= len(totals):
        raise IndexError(f"A group lies outside the {len(totals)} totals.")
    if values is None:
        numeric.count_at(totals, groups)
    elif len(values) == len(groups):
        getattr(numeric, f"{how}_at")(totals, groups, values)
    else:
        raise IndexError(f"There are {len(values)} values for {len(groups)} rows.")


def renumber(codes: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct codes (below `size`) in order of first use, and each row's place."""
    used, out = allocate(size, "int32"), allocate(len(codes), "int32")
    count = row_kernels.renumber(codes, np.full(size, -1, "int32"), used, out)
    return used[:count], out


def shift(integers: np.ndarray, amount: int, dtype: Any) -> np.ndarray:
    out = allocate(len(integers), dtype)
    numeric.shift(integers, amount, out)
    return out


def group_order(groups: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    offsets, order = np.zeros(count + 1, "int64"), allocate(len(groups), "int64")
    reduce_at("add", offsets[1:], groups, None)
    np.cumsum(offsets, out=offsets)
    row_kernels.place_by_group(groups, offsets[:-1].copy(), order)
    return order, offsets


def sum_rows(
    cells: np.ndarray, width: int, rows: np.ndarray, skipped: np.ndarray | None
) -> np.ndarray:
    if len(rows) and (int(rows.max()) + 1) * width > len(cells):
        raise IndexError(f"A row lies outside a matrix of {len(cells) // width} rows.")
    out = allocate(len(rows), "float64")
    unrolled = (0,) * (width if width <= 10 else 1)
    numeric.sum_rows(cells, unrolled, width, rows, _NONE if skipped is None else skipped, out)
    return out


def stack(columns: Sequence[np.ndarray], order: np.ndarray | None) -> np.ndarray:
    size, dtype = len(columns[0]), columns[0].dtype
    if any(len(column) != size or column.dtype != dtype for column in columns):
        raise ValueError("The columns of a matrix need one length and one type.")
    if len(columns) == 1:
        return (columns[0].copy() if order is None else gather(columns[0], order))[:, None]
    places = np.arange(size, dtype="int32" if size < 2**31 else "int64")
    if order is not None:
        row_kernels.invert(order, places)
    held = [np.ascontiguousarray(column) for column in columns]
    out = allocate(size * len(held), dtype)
    addresses = np.array([each.ctypes.data for each in held], "u8")
    tile = np.empty(row_kernels.TILE_ROWS * len(held), dtype)
    row_kernels.interleave(addresses, places, bits(tile), bits(out))
    return out.reshape(size, len(held))
