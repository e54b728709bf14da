"""Open-addressing hash tables that number their keys in order of arrival.

A slot is two neighbouring words: the key, and its number plus one (zero marks a free slot).
Text of up to eight bytes is its own key word. Longer text is keyed by its hash and then compared
in full; either way its length rides in the upper half of the second word.

Indexes are unsigned, which spares Numba's check for negative ones.
"""

import numpy as np
from numpy import uint64

from nvtab.backend.cpu.kernels.jit import (
    array_at,
    helper,
    kernel,
    load_prefix,
    load_word,
    prefetch,
    scratch,
)
from nvtab.backend.cpu.kernels.xxh64 import hash_bytes

# Rows whose slots are fetched together, so that their cache misses overlap.
BLOCK = 64
ONE, TWO, HALF, LOW = uint64(1), uint64(2), uint64(32), uint64(0xFFFFFFFF)


@helper
def _home(word: uint64, slots: np.ndarray) -> uint64:
    """Where the search for a key starts. Scaling the hash lets a table have any size."""
    mixed = uint64(word) * uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> HALF)) * uint64(0xD6E8FEB86659FD93)
    return (mixed >> HALF) * (uint64(len(slots)) >> ONE) >> HALF << ONE


@helper
def _next(at: uint64, slots: np.ndarray) -> uint64:
    return at + TWO if at + TWO < uint64(len(slots)) else uint64(0)


@helper
def _fetch_homes(slots: np.ndarray, words: np.ndarray, start: int, homes: np.ndarray) -> int:
    count = BLOCK if start + BLOCK < len(words) else len(words) - start
    for j in range(count):
        home = _home(words[uint64(start + j)], slots)
        homes[j] = home
        prefetch(slots, home)
    return count


@helper
def _probe_word(slots: np.ndarray, home: int, word: uint64) -> uint64:
    at = uint64(home)
    while slots[at] != word and slots[at + ONE] != 0:
        at = _next(at, slots)
    return at


@kernel("slots", "keys", "codes")
def add_words(
    slots: np.ndarray,
    keys: np.ndarray,
    size: int,
    null_code: int,
    words: np.ndarray,
    valid: np.ndarray,
    codes: np.ndarray,
) -> tuple[int, int, int]:
    """Add rows while `keys` has room. Returns the rows done, the size and the number of null."""
    homes = scratch(BLOCK, np.int64)
    for start in range(0, len(words), BLOCK):
        if size + BLOCK > len(keys):
            return start, size, null_code
        for j in range(_fetch_homes(slots, words, start, homes)):
            i = uint64(start + j)
            if len(valid) and not valid[i]:
                if null_code < 0:
                    null_code, keys[size] = size, 0
                    size += 1
                codes[i] = null_code
                continue
            at = _probe_word(slots, homes[j], words[i])
            if slots[at + ONE] == 0:
                slots[at] = keys[size] = words[i]
                size += 1
                slots[at + ONE] = size
            codes[i] = slots[at + ONE] - ONE
    return len(words), size, null_code


@kernel("codes")
def find_words(slots: np.ndarray, words: np.ndarray, codes: np.ndarray) -> None:
    homes = scratch(BLOCK, np.int64)
    for start in range(0, len(words), BLOCK):
        for j in range(_fetch_homes(slots, words, start, homes)):
            i = uint64(start + j)
            codes[i] = slots[_probe_word(slots, homes[j], words[i]) + ONE] - ONE


@kernel("new")
def move_slots(old: np.ndarray, new: np.ndarray) -> None:
    for source in range(0, len(old), 2):
        if old[source + 1] != 0:
            at = _home(old[source], new)
            while new[at + ONE] != 0:
                at = _next(at, new)
            new[at], new[at + ONE] = old[source], old[source + 1]


@helper
def _text_word(data: np.ndarray, start: int, stop: int) -> uint64:
    if stop - start <= 8:
        return load_prefix(data, start, stop - start)
    return hash_bytes(data, start, stop)


@kernel("words")
def text_words(offsets: np.ndarray, data: np.ndarray, words: np.ndarray) -> None:
    for i in range(len(words)):
        words[i] = _text_word(data, offsets[i], offsets[i + 1])


@helper
def _same_long_text(left: np.ndarray, i: int, right: np.ndarray, j: int, length: int) -> bool:
    for step in range(0, length - 8, 8):
        if load_word(left, i + step) != load_word(right, j + step):
            return False
    return load_word(left, i + length - 8) == load_word(right, j + length - 8)


@helper
def _probe_text(
    slots: np.ndarray,
    ends: np.ndarray,
    heap: np.ndarray,
    home: int,
    word: uint64,
    data: np.ndarray,
    start: int,
    length: int,
) -> uint64:
    at = uint64(home)
    while True:
        entry = slots[at + ONE]
        if entry == 0:
            return at
        if slots[at] == word and entry >> HALF == uint64(length):
            if length <= 8:
                return at
            if _same_long_text(heap, ends[(entry & LOW) - ONE], data, start, length):
                return at
        at = _next(at, slots)


@kernel("slots", "ends", "heap", "codes")
def add_texts(
    slots: np.ndarray,
    ends: np.ndarray,
    heap: np.ndarray,
    size: int,
    null_code: int,
    words: np.ndarray,
    offsets: np.ndarray,
    data: np.ndarray,
    valid: np.ndarray,
    codes: np.ndarray,
) -> tuple[int, int, int]:
    """As `add_words`. Key k is `heap[ends[k]:ends[k + 1]]`, and the heap has room for all rows."""
    homes = scratch(BLOCK, np.int64)
    for first in range(0, len(words), BLOCK):
        if size + BLOCK >= len(ends):
            return first, size, null_code
        for j in range(_fetch_homes(slots, words, first, homes)):
            i = uint64(first + j)
            if len(valid) and not valid[i]:
                if null_code < 0:
                    null_code, ends[size + 1] = size, ends[size]
                    size += 1
                codes[i] = null_code
                continue
            start, length = offsets[i], offsets[i + ONE] - offsets[i]
            at = _probe_text(slots, ends, heap, homes[j], words[i], data, start, length)
            if slots[at + ONE] == 0:
                end = ends[size]
                for k in range(length):
                    heap[uint64(end + k)] = data[uint64(start + k)]
                size += 1
                ends[size] = end + length
                slots[at], slots[at + ONE] = words[i], uint64(length) << HALF | uint64(size)
            codes[i] = (slots[at + ONE] & LOW) - ONE
    return len(words), size, null_code


@kernel("codes")
def find_texts(
    slots: np.ndarray,
    ends: np.ndarray,
    heap: np.ndarray,
    words: np.ndarray,
    offsets: np.ndarray,
    data: np.ndarray,
    codes: np.ndarray,
) -> None:
    homes = scratch(BLOCK, np.int64)
    for first in range(0, len(words), BLOCK):
        for j in range(_fetch_homes(slots, words, first, homes)):
            i = uint64(first + j)
            start, length = offsets[i], offsets[i + ONE] - offsets[i]
            at = _probe_text(slots, ends, heap, homes[j], words[i], data, start, length)
            codes[i] = (slots[at + ONE] & LOW) - ONE


# Many tables at once. Each has a row of `out`, and an equal share of the keys. Its row of `lanes`
# has what to add to a key's number, the result for null, and each of its arrays' address and size.


@kernel("out")
def find_words_in_each(
    lanes: np.ndarray, words: np.ndarray, valid: np.ndarray, out: np.ndarray
) -> None:
    count = out.shape[1]
    for lane in range(len(lanes)):
        slots = array_at(words, lanes[lane, 2], lanes[lane, 3])
        for j in range(count):
            i = uint64(lane * count + j)
            prefetch(slots, _home(words[i], slots))
    for lane in range(len(lanes)):
        slots = array_at(words, lanes[lane, 2], lanes[lane, 3])
        for j in range(count):
            i = uint64(lane * count + j)
            entry = slots[_probe_word(slots, _home(words[i], slots), words[i]) + ONE]
            is_null = len(valid) and not valid[i]
            out[lane, j] = lanes[lane, 1] if is_null else np.int64(entry) - 1 + lanes[lane, 0]


@kernel("words", "out")
def find_texts_in_each(
    lanes: np.ndarray,
    offsets: np.ndarray,
    data: np.ndarray,
    valid: np.ndarray,
    words: np.ndarray,
    out: np.ndarray,
) -> None:
    count = out.shape[1]
    for lane in range(len(lanes)):
        slots = array_at(words, lanes[lane, 2], lanes[lane, 3])
        for j in range(count):
            i = uint64(lane * count + j)
            words[i] = _text_word(data, offsets[i], offsets[i + ONE])
            prefetch(slots, _home(words[i], slots))
    for lane in range(len(lanes)):
        slots = array_at(words, lanes[lane, 2], lanes[lane, 3])
        ends = array_at(offsets, lanes[lane, 4], lanes[lane, 5])
        heap = array_at(data, lanes[lane, 6], lanes[lane, 7])
        for j in range(count):
            i = uint64(lane * count + j)
            start, length, word = offsets[i], offsets[i + ONE] - offsets[i], words[i]
            at = _probe_text(slots, ends, heap, _home(word, slots), word, data, start, length)
            number = np.int64(slots[at + ONE] & LOW) - 1
            is_null = len(valid) and not valid[i]
            out[lane, j] = lanes[lane, 1] if is_null else number + lanes[lane, 0]
