"""Snappy for all the pages of a chunk at once.

pyarrow takes one call and one copy for each page, and threads queue for the GIL between them.
"""

import numpy as np
from numpy import uint64

from nvtab.backend.cpu.kernels.jit import as_int64, helper, kernel, load_word, store_word
from nvtab.backend.cpu.kernels.pages import read_varint
from nvtab.backend.cpu.parquet_format import IS_COMPRESSED, LEVEL_SIZE, SIZE, START, STORED_SIZE


@helper
def _copy(source: np.ndarray, start: int, length: int, out: np.ndarray, at: int) -> None:
    """Whole words, so up to seven bytes too many."""
    for i in range(0, length, 8):
        store_word(out, at + i, load_word(source, start + i))


@helper
def _inflate(source: np.ndarray, at: int, stop: int, out: np.ndarray, first: int, end: int) -> bool:
    """Fill `out[first:end]`. Each element is a literal, or a copy of earlier output."""
    size, at = read_varint(source, at, stop)
    done = first
    while at < stop:
        word = as_int64(load_word(source, at))
        kind, length, rest = word & 3, (word >> 2 & 63) + 1, word >> 8
        # Masks of all ones in place of branches, as kinds follow one another with no pattern.
        is_literal, is_near = -as_int64(kind == 0), -as_int64(kind == 1)
        step = kind + 1 + (length & is_literal)
        length = (length & ~is_near) | (((word >> 2 & 7) + 4) & is_near)
        back = (rest & ((1 << 8 * kind) - 1)) | (((word & 224) << 3) & is_near)
        is_inside = (back <= done - first) & (length <= end - done)
        if is_inside & (kind < 3) & (length <= 16) & ((length <= back) | (kind == 0)):
            for i in (0, 8):
                own = load_word(source, at + 1 + i) & uint64(is_literal)
                earlier = load_word(out, done - back + i) & uint64(~is_literal)
                store_word(out, done + i, own | earlier)
        elif is_literal:
            if length > 60:
                step, length = length - 59, (rest & ((1 << 8 * (length - 60)) - 1)) + 1
                step += length
            if step > stop - at or length > end - done:
                return False
            _copy(source, at + step - length, length, out, done)
        else:
            if kind == 3:
                back, step = rest & 0xFFFFFFFF, 5
            if not 0 < back <= done - first or length > end - done:
                return False
            if back >= 8:
                _copy(out, done - back, length, out, done)
            else:
                for i in range(done, done + length):
                    out[uint64(i)] = out[uint64(i - back)]
        at, done = at + step, done + length
    return at == stop and done == end and size == end - first


@kernel("pages", "out")
def inflate_pages(stored: np.ndarray, pages: np.ndarray, out: np.ndarray) -> bool:
    """Put the pages' bodies in a row, and move their START to match. Both arrays have PADDING."""
    at = 0
    for number in range(len(pages)):
        page = pages[number]
        start, stop, end = page[START], page[START] + page[STORED_SIZE], at + page[SIZE]
        kept = page[LEVEL_SIZE] if page[IS_COMPRESSED] else page[STORED_SIZE]
        if kept > page[SIZE]:
            return False
        _copy(stored, start, kept, out, at)
        if at + kept < end and not _inflate(stored, start + kept, stop, out, at + kept, end):
            return False
        page[START], at = at, end
    return True
