"""Numbers written as text."""

import numpy as np
from numpy import uint64

from nvtab.backend.cpu.kernels.jit import kernel

_NOT_HEX = 16
HEX_DIGITS = np.array(
    [int(chr(c), 16) if chr(c) in "0123456789abcdefABCDEF" else _NOT_HEX for c in range(256)],
    "uint8",
)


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
