"""The UTF-8 bytes of text, which standard ONNX cannot see. It takes two of onnxruntime's own nodes.

One cuts text into characters. The other gives each its MurmurHash3, which for four bytes or
fewer can be undone.
"""

import numpy as np

from nvtab.export.columns import Flat, Lists, offsets_of
from nvtab.export.values import TEXT, Value, compress, concat, constant, elementwise, node, where

_LAST_OF_EACH_SIZE = (0x7F, 0x7FF, 0xFFFF)


def text_bytes(column: Flat) -> Lists:
    """Return each text as a list of uint8. The items end with one byte that no list has."""
    # One more text spares the nodes an empty tensor, which they give the wrong shape.
    texts = concat(column.blanked(), constant(["x"], TEXT))
    padded = node("Tokenizer", texts, mark=0, mincharnum=1, pad_value="", separators=[""])
    is_present = ~padded.equals("")
    characters, sizes = compress(padded, is_present), constant(1)
    for last in _LAST_OF_EACH_SIZE:
        pattern = rf"[^\x00-\x{{{last:x}}}]"
        sizes += elementwise("RegexFullMatch", characters, dtype=bool, pattern=pattern).astype(int)
    hashes = node("MurmurHash3", characters, dtype="uint32", seed=0, positive=1)
    fours = (_unhashed(hashes, sizes).with_last_axis() >> [0, 8, 16, 24]) & 0xFF
    data = compress(fours, sizes.with_last_axis() > np.arange(4)).astype("uint8")
    counts = node("ReduceSum", is_present.astype("int64"), constant([1]), keepdims=0)
    return Lists(offsets_of(sizes)[offsets_of(counts)][:-1], Flat.of(data), column.mask)


def _unhashed(state: Value, sizes: Value) -> Value:
    """Run MurmurHash3 backwards, and return the bytes as one word."""
    state = _divided(state ^ (state >> 16), 0xC2B2AE35)
    state = _divided(state ^ (state >> 13) ^ (state >> 26), 0x85EBCA6B)
    state = state ^ (state >> 16) ^ sizes.astype("uint32")
    # Four bytes are a whole block, which is mixed once more than a shorter tail.
    state = where(sizes.equals(4), _rotated_right(_divided(state - 0xE6546B64, 5), 13), state)
    return _divided(_rotated_right(_divided(state, 0x1B873593), 15), 0xCC9E2D51)


def _divided(words: Value, factor: int) -> Value:
    return words * pow(factor, -1, 2**32)


def _rotated_right(words: Value, bits: int) -> Value:
    return (words >> bits) | (words << (32 - bits))
