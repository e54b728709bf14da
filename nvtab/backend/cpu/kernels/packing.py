"""Parquet's encodings, for writing. The caller makes `out` large enough, with SLACK to spare."""

import numpy as np
from numpy import uint64

from nvtab.backend.cpu.kernels.jit import as_int64, helper, kernel, scratch, store_word

SLACK = 32  # whole words are stored, also where only their first byte counts
BLOCK, _MINIBLOCK = 256, 64  # cuDF reads no longer miniblocks
_ONE, _TWO, _THREE = uint64(1), uint64(2), uint64(3)


@helper
def _pack(values: np.ndarray, start: int, stop: int, width: int, out: np.ndarray, at: int) -> None:
    """Store the low `width` bits of each value, at most 56, one after another."""
    word, filled, place, step = uint64(0), uint64(0), uint64(at), uint64(width)
    # Several at a time where they fit, as each store waits for the one before.
    together, i = 4 if width <= 14 else 2 if width <= 28 else 1, uint64(start)
    while i < uint64(stop):
        together = 1 if i + uint64(together) > uint64(stop) else together
        bits = uint64(values[i])
        if together > 1:
            bits |= uint64(values[i + _ONE]) << step
        if together > 2:
            bits |= (uint64(values[i + _TWO]) | uint64(values[i + _THREE]) << step) << _TWO * step
        word |= bits << filled
        store_word(out, place, word)
        filled, i = filled + uint64(together) * step, i + uint64(together)
        word, place = word >> (filled & uint64(56)), place + (filled >> _THREE)
        filled &= uint64(7)


@kernel("out")
def pack_codes(codes: np.ndarray, width: int, out: np.ndarray) -> None:
    _pack(codes, 0, len(codes), width, out, 0)


@helper
def _put_varint(number: uint64, out: np.ndarray, at: int) -> int:
    while number > uint64(127):
        out[at], number, at = number | uint64(128), number >> uint64(7), at + 1
    out[at] = number
    return at + 1


@helper
def _zigzag(number: int) -> uint64:
    return uint64(number << 1 ^ number >> 63)


@kernel("out")
def pack_deltas(values: np.ndarray, out: np.ndarray) -> int:
    """Write a DELTA_BINARY_PACKED page, and return its size."""
    deltas = scratch(BLOCK, np.int64)
    at = _put_varint(uint64(BLOCK), out, as_int64(0))
    at = _put_varint(uint64(BLOCK // _MINIBLOCK), out, at)
    at = _put_varint(uint64(len(values)), out, at)
    at = _put_varint(_zigzag(as_int64(values[0]) if len(values) else 0), out, at)
    spare = 64 - 8 * values.itemsize  # a difference wraps around in the values' own type
    for first in range(1, len(values), BLOCK):
        count, least = BLOCK if first + BLOCK < len(values) else len(values) - first, 2**63 - 1
        for i in range(count):
            row = uint64(first + i)
            delta = (as_int64(values[row]) - as_int64(values[row - _ONE])) << spare >> spare
            deltas[i], least = delta, delta if delta < least else least
        for i in range(count, BLOCK):
            deltas[i] = least
        widths = _put_varint(_zigzag(least), out, at)
        at = widths + BLOCK // _MINIBLOCK
        for start in range(0, BLOCK, _MINIBLOCK):
            seen, width = uint64(0), 0
            for i in range(start, start + _MINIBLOCK):
                deltas[uint64(i)] -= least
                seen |= uint64(deltas[uint64(i)])
            for bits in (32, 16, 8, 4, 2, 1):
                if seen >> uint64(bits):
                    seen, width = seen >> uint64(bits), width + bits
            width += as_int64(seen)
            if width > 56:
                width = 64
                for i in range(_MINIBLOCK):
                    store_word(out, at + 8 * i, uint64(deltas[start + i]))
            else:
                _pack(deltas, start, start + _MINIBLOCK, width, out, at)
            out[widths + start // _MINIBLOCK], at = width, at + width * _MINIBLOCK // 8
    return at


@kernel("out")
def join_texts(offsets: np.ndarray, data: np.ndarray, out: np.ndarray) -> None:
    """Write each text after its length."""
    at = 0
    for entry in range(len(offsets) - 1):
        start, length = offsets[entry], offsets[entry + 1] - offsets[entry]
        for i in range(4):
            out[at + i] = length >> 8 * i
        for i in range(length):
            out[uint64(at + 4 + i)] = data[uint64(start + i)]
        at += 4 + length
