"""The parts of parquet's format that a dictionary-encoded column chunk uses.

Each kernel checks every position that it takes from the data, and reports a failure instead of
reading or writing out of bounds.
"""

from typing import Any

import numpy as np
from numpy import uint64

from nvtab.backend.cpu.kernels.jit import helper, kernel, load_word

# The cells in a page's row. All but the first are fields of its header, by their Thrift numbers.
START, KIND, SIZE, STORED_SIZE, _CHECKSUM, COUNT, ENCODING, LEVEL_ENCODING = range(8)
_SECOND_ENCODING, LEVEL_SIZE, _REPEAT_SIZE, IS_COMPRESSED = range(8, 12)  # of the second version
_NULLS = _REPEAT_SIZE  # once that is known to be zero
CELLS = 12
ABSENT = 1 << 40
PADDING = 8  # bytes after the last page, so that a word can be loaded from anywhere within it

DATA_PAGE, DICTIONARY_PAGE, SECOND_DATA_PAGE = 0, 2, 3
PLAIN, PLAIN_DICTIONARY, RLE, RLE_DICTIONARY = 0, 2, 3, 8
_TRUE, _FALSE, _INT16, _INT64, _BINARY, _STRUCT = 1, 2, 4, 6, 8, 12
_int64: Any = np.int64  # in a kernel, `int` would leave a byte as narrow as it is


@helper
def _varint(data: np.ndarray, at: int, stop: int) -> tuple[int, int]:
    """The value, and the position after it, which is beyond `stop` if there is none."""
    value = 0
    for shift in range(0, 63, 7):
        if at >= stop:
            break
        byte, at = _int64(data[at]), at + 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, at
    return 0, stop + 1


@helper
def _header(data: np.ndarray, at: int, page: np.ndarray) -> int:
    """Read one header in Thrift's compact form. Returns its end, or -1."""
    fields, depth = np.zeros(3, np.int64), 0
    while depth >= 0:
        if at >= len(data):
            return -1
        step, kind, at = _int64(data[at]) >> 4, _int64(data[at]) & 15, at + 1
        if kind == 0:
            depth -= 1
            continue
        if step == 0:
            return -1
        fields[depth] += step
        value = _int64(kind == _TRUE)
        if kind == _STRUCT and depth < 2:
            depth += 1
            fields[depth] = 0
        elif kind == _BINARY:
            length, at = _varint(data, at, len(data))
            at += min(length, len(data))
        elif _INT16 <= kind <= _INT64:
            zigzag, at = _varint(data, at, len(data))
            value = (zigzag >> 1) ^ -(zigzag & 1)
        elif kind not in (_TRUE, _FALSE):
            return -1
        if kind <= _INT64 and depth < 2 and fields[depth] <= (7 if depth else 4):
            page[4 * depth + fields[depth]] = value
    return at


@kernel("pages")
def list_pages(data: np.ndarray, pages: np.ndarray) -> int:
    """Fill a row of `pages` for each page of a chunk. Returns how many there are, or -1."""
    at = 0
    for number in range(len(pages)):
        page = pages[number]
        page[:] = ABSENT
        at = page[START] = _header(data, at, page)
        if at < 0 or not 0 <= page[STORED_SIZE] <= len(data) - at:
            break
        if not (0 <= page[SIZE] < 2**31 and 0 <= page[COUNT] < 2**31):
            break
        if page[KIND] != SECOND_DATA_PAGE:
            page[LEVEL_SIZE], page[IS_COMPRESSED] = 0, 1
        elif page[_REPEAT_SIZE] or not 0 <= page[LEVEL_SIZE] <= min(page[SIZE], page[STORED_SIZE]):
            break
        else:
            page[_NULLS], page[LEVEL_ENCODING] = page[ENCODING], RLE
            page[ENCODING] = page[_SECOND_ENCODING]
        at += page[STORED_SIZE]
        if at == len(data):
            return number + 1
    return -1


@helper
def _unpack(data: np.ndarray, at: int, stop: int, width: int, out: np.ndarray) -> bool:
    """Fill `out` from runs that each repeat one value, or pack values of `width` bits."""
    done, mask = 0, (uint64(1) << uint64(width)) - uint64(1)
    while done < len(out):
        header, at = _varint(data, at, stop)
        if header < 2 or header >= 2**32:
            return False
        if header & 1:
            count = min((header >> 1) * 8, len(out) - done)
            if at + (count * width + 7) // 8 > stop:
                return False
            for i in range(count):
                bit = uint64(i * width)
                word = load_word(data, uint64(at) + (bit >> uint64(3)))
                out[uint64(done + i)] = (word >> (bit & uint64(7))) & mask
            at += (header >> 1) * width
        else:
            count, size = header >> 1, (width + 7) // 8
            if at + size > stop or count > len(out) - done:
                return False
            value = load_word(data, at) & ((uint64(1) << uint64(8 * size)) - uint64(1))
            if value > mask:
                return False
            for i in range(count):
                out[uint64(done + i)] = value
            at += size
        done += count
    return at >= stop


@helper
def _length_at(data: np.ndarray, at: int) -> int:
    return _int64(load_word(data, at) & uint64(0xFFFFFFFF))


@kernel("pages", "valid", "codes")
def decode_codes(data: np.ndarray, pages: np.ndarray, valid: np.ndarray, codes: np.ndarray) -> int:
    """The entry of each value that is not null. Returns how many there are, or -1.

    Entries are the dictionary's values and then those of the plain pages that a writer falls back
    to. Each page's START, SIZE and COUNT are narrowed to its entries. `valid` is empty for a column
    that cannot be null.
    """
    row, known, entries = 0, 0, pages[0, COUNT]
    for page in pages[1:]:
        at, stop, count = page[START], page[START] + page[SIZE], page[COUNT]
        if count > len(codes) - row:
            return -1
        levels, row = valid[row : row + count], row + count
        end = at + page[LEVEL_SIZE]
        if len(valid):
            if page[KIND] == DATA_PAGE:
                at, end = at + 4, at + 4 + _length_at(data, at)
            if page[LEVEL_ENCODING] != RLE or end > stop or not _unpack(data, at, end, 1, levels):
                return -1
            count = 0
            for i in range(len(levels)):
                count += _int64(levels[i])
        if page[KIND] == SECOND_DATA_PAGE and page[_NULLS] != page[COUNT] - count:
            return -1
        at, out, known = end, codes[known : known + count], known + count
        page[START], page[SIZE], page[COUNT] = at, 0, 0
        if page[ENCODING] == PLAIN:
            for i in range(count):
                out[i] = entries + i
            entries, page[SIZE], page[COUNT] = entries + count, stop - at, count
        elif page[ENCODING] not in (PLAIN_DICTIONARY, RLE_DICTIONARY):
            return -1
        elif count:
            if at >= stop or data[at] > 31 or not _unpack(data, at + 1, stop, data[at], out):
                return -1
            greatest = out[0]
            for i in range(count):
                greatest = max(greatest, out[i])
            if greatest >= pages[0, COUNT]:
                return -1
    return known if row == len(codes) and entries < 2**31 else -1


@kernel("codes")
def spread(valid: np.ndarray, known: int, null_code: int, codes: np.ndarray) -> None:
    """Move the first `known` codes to the valid rows."""
    for step in range(len(codes)):
        row = uint64(len(codes) - 1 - step)
        is_valid, code = _int64(valid[row]), codes[uint64(max(known - 1, 0))]
        codes[row] = null_code + is_valid * (code - null_code)  # with no branch to mispredict
        known -= is_valid


@kernel("offsets", "heap")
def split_texts(data: np.ndarray, pages: np.ndarray, offsets: np.ndarray, heap: np.ndarray) -> bool:
    """Copy the pages' entries, each of which follows its length. `heap` is as large as they are."""
    entry = used = offsets[0] = 0
    for page in pages:
        at, stop = page[START], page[START] + page[SIZE]
        for _ in range(page[COUNT]):
            length, at = _length_at(data, at), at + 4
            if length > stop - at:
                return False
            for i in range(length):
                heap[uint64(used + i)] = data[uint64(at + i)]
            at, used, entry = at + length, used + length, entry + 1
            offsets[uint64(entry)] = used
    return True
