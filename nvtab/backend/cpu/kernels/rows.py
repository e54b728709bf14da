"""Moving rows about."""

import numpy as np
from numpy import uint64

from nvtab.backend.cpu.kernels.jit import kernel, load_like, load_prefix, prefetch

TILE_ROWS = 256
_AHEAD = 12
_GATHER_AHEAD = 32
_CACHED_BYTES = 1 << 19


@kernel("out")
def gather(values: np.ndarray, rows: np.ndarray, out: np.ndarray) -> bool:
    """Row -1 gives zero. Returns whether every other row lay within `values`."""
    within, size = True, uint64(len(values))
    # Fetching ahead pays only if the values are too many for the cache.
    fetched = len(rows) - _GATHER_AHEAD if len(values) * values.itemsize > _CACHED_BYTES else 0
    for i in range(len(rows)):
        if i < fetched:
            prefetch(values, np.int64(rows[uint64(i + _GATHER_AHEAD)]))
        row = uint64(np.int64(rows[i]))
        if row < size:
            out[i] = values[row]
        else:
            out[i] = 0
            within &= rows[i] == -1
    return within


@kernel("out")
def narrow(words: np.ndarray, out: np.ndarray) -> uint64:
    """Copy the words' low bits. Returns every bit that is set in any word."""
    seen = uint64(0)
    for i in range(len(words)):
        out[i] = words[i]
        seen |= words[i]
    return seen


@kernel("out")
def compress(values: np.ndarray, kept: np.ndarray, out: np.ndarray) -> int:
    count = 0
    for i in range(len(values)):
        out[uint64(count)] = values[i]
        count += kept[i]
    return count


@kernel("out")
def permute(state: uint64, out: np.ndarray) -> None:
    """Fisher and Yates' shuffle of 0..n-1, drawing from SplitMix64."""
    for i in range(len(out)):
        state += uint64(0x9E3779B97F4A7C15)
        draw = (state ^ (state >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
        draw = (draw ^ (draw >> uint64(27))) * uint64(0x94D049BB133111EB)
        other = uint64(np.int64(draw >> uint64(12)) * 2.0**-52 * (i + 1))
        out[i] = out[other]
        out[other] = i


@kernel("out")
def expand_ranges(starts: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(starts)):
        shift = starts[i] - offsets[i]
        for at in range(offsets[i], offsets[i + 1]):
            out[uint64(at)] = at + shift


@kernel("words", "rest")
def text_prefixes(
    offsets: np.ndarray,
    data: np.ndarray,
    rows: np.ndarray,
    depth: int,
    words: np.ndarray,
    rest: np.ndarray,
) -> None:
    """Eight bytes of each row's text from `depth` on, and how many are left there, up to nine."""
    for i in range(len(rows)):
        start = offsets[rows[i]] + depth
        length = offsets[rows[i] + 1] - start
        words[i] = load_prefix(data, start, length)
        rest[i] = min(length, 9)


@kernel("numbers", "used", "out")
def renumber(codes: np.ndarray, numbers: np.ndarray, used: np.ndarray, out: np.ndarray) -> int:
    """Number codes in order of first use, and list them. `numbers` starts as all -1."""
    count = 0
    for i in range(len(codes)):
        at = uint64(codes[i])
        if numbers[at] < 0:
            numbers[at], used[count] = count, codes[i]
            count += 1
        out[i] = numbers[at]
    return count


@kernel("free", "order")
def place_by_group(groups: np.ndarray, free: np.ndarray, order: np.ndarray) -> None:
    """The second half of a counting sort; `free` holds each group's first place."""
    for i in range(len(groups)):
        group = uint64(groups[i])
        order[uint64(free[group])] = i
        free[group] += 1


@kernel("tile", "out")
def interleave(
    addresses: np.ndarray, places: np.ndarray, tile: np.ndarray, out: np.ndarray
) -> None:
    """Row i of the columns at `addresses` becomes row `places[i]` of a flat matrix.

    Addresses, because a tuple of arrays would be compiled anew for each count of columns.
    Rows pass through `tile`, so that both reads and writes are in runs.
    """
    width, line = len(addresses), 64 // out.itemsize
    for first in range(0, len(places), TILE_ROWS):
        count = min(TILE_ROWS, len(places) - first)
        for j in range(width):
            address = addresses[j]
            for i in range(count):
                tile[uint64(i * width + j)] = load_like(out, address, first + i)
        for i in range(count):
            if first + i + _AHEAD < len(places):
                ahead = np.int64(places[uint64(first + i + _AHEAD)]) * width
                for j in range(0, width + line - 1, line):
                    prefetch(out, ahead + j)
            start = np.int64(places[uint64(first + i)]) * width
            for j in range(width):
                out[uint64(start + j)] = tile[uint64(i * width + j)]


@kernel("places")
def invert(order: np.ndarray, places: np.ndarray) -> None:
    for i in range(len(order)):
        if uint64(order[i]) < uint64(len(places)):
            places[uint64(order[i])] = i
