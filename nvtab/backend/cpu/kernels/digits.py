"""Numbers written as text."""

import numpy as np
from numpy import uint64

from nvtab.backend.cpu.kernels.jit import ONES, TOPS, helper, kernel, load_prefix

_NOT_HEX = 16
HEX_DIGITS = np.array(
    [int(chr(c), 16) if chr(c) in "0123456789abcdefABCDEF" else _NOT_HEX for c in range(256)],
    "uint8",
)
_ZEROS, _ABOVE_NINE = ONES * uint64(ord("0")), ONES * uint64(0x76)


@kernel("out")
def parse_hex(offsets: np.ndarray, data: np.ndarray, digits: np.ndarray, out: np.ndarray) -> int:
    """Returns the first row that is not up to 16 hexadecimal digits, or -1."""
    for i in range(len(out)):
        start, stop = offsets[i], offsets[i + 1]
        if stop - start > 2 and data[start] == ord("0") and data[start + 1] | 32 == ord("x"):
            start += 2
        value, seen = uint64(0), 0
        for at in range(start, stop):
            digit = digits[data[uint64(at)]]
            value = value << uint64(4) | uint64(digit)
            seen |= digit
        if seen >= _NOT_HEX or stop - start > 16:
            return i
        out[i] = value
    return -1


@helper
def _eight_digits(digits: uint64) -> uint64:
    """The number whose digits are a word's bytes, the lowest byte leading."""
    pairs = (digits * uint64(10) + (digits >> uint64(8))) & uint64(0x00FF00FF00FF00FF)
    fours = (pairs * uint64(100) + (pairs >> uint64(16))) & uint64(0x0000FFFF0000FFFF)
    return (fours * uint64(10_000) + (fours >> uint64(32))) & uint64(0xFFFFFFFF)


@kernel("out")
def parse_short_integers(
    offsets: np.ndarray, data: np.ndarray, valid: np.ndarray, out: np.ndarray
) -> bool:
    """Returns whether all values are plain and fit eight bytes.

    Plain is digits with no leading zero, after an optional minus. Lengths and signs vary at random
    in a column of counts, so neither takes a branch.
    """
    for i in range(len(out)):
        known = np.int64(valid[i]) if len(valid) else 1
        start, length = offsets[i], (offsets[i + 1] - offsets[i]) * known
        if length > 8:
            return False
        word = load_prefix(data, start, length)
        minus = np.int64(word & uint64(0xFF) == ord("-"))
        count, digits = length - minus, (word >> uint64(8 * minus)) ^ _ZEROS
        is_padded = (count > 1) & (digits & uint64(0xFF) == 0)
        # Two shifts, as one by all 64 bits is undefined.
        digits = digits << uint64(32 - 4 * count) << uint64(32 - 4 * count)
        if is_padded | (count < known) | ((digits | (digits + _ABOVE_NINE)) & TOPS != 0):
            return False
        out[i] = np.int64(_eight_digits(digits)) * (1 - 2 * minus)
    return True


@kernel()
def first_padded(offsets: np.ndarray, data: np.ndarray) -> int:
    """The first row that starts like 01 or 0x, after any sign, or -1. Such text is an id."""
    for i in range(len(offsets) - 1):
        start, stop = offsets[i], offsets[i + 1]
        if stop - start > 1:
            start += data[uint64(start)] == ord("-") or data[uint64(start)] == ord("+")
            if stop - start > 1 and data[uint64(start)] == ord("0"):
                second = data[uint64(start + 1)]
                if ord("0") <= second <= ord("9") or second | 32 == ord("x"):
                    return i
    return -1
