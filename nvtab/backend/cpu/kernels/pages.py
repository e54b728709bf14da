"""The parts of parquet's format that a plain or dictionary-encoded column chunk uses, for reading.

Each kernel checks every position that it takes from the data, and reports a failure instead of
reading or writing out of bounds.
"""

import numpy as np
from numpy import uint64

from nvtab.backend.cpu.kernels.jit import as_int64, helper, kernel, load_word, scratch, store_word
from nvtab.backend.cpu.parquet_format import (
    ABSENT,
    CELLS,
    COUNT,
    DATA_PAGE,
    DICTIONARY_PAGE,
    ENCODING,
    IS_COMPRESSED,
    KIND,
    LEVEL_ENCODING,
    LEVEL_SIZE,
    NULLS,
    PLAIN,
    PLAIN_DICTIONARY,
    REPEAT_SIZE,
    RLE,
    RLE_DICTIONARY,
    SECOND_DATA_PAGE,
    SECOND_ENCODING,
    SIZE,
    START,
    STORED_SIZE,
)

_TRUE, _FALSE, _INT16, _INT64, _BINARY, _STRUCT = 1, 2, 4, 6, 8, 12


@helper
def read_varint(data: np.ndarray, at: int, stop: int) -> tuple[int, int]:
    """The value, and the position after it, which is beyond `stop` if there is none."""
    value = 0
    for shift in range(0, 63, 7):
        if at >= stop:
            break
        byte, at = as_int64(data[at]), at + 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, at
    return 0, stop + 1


@helper
def _header(data: np.ndarray, at: int, page: np.ndarray) -> int:
    """Read one header in Thrift's compact form. Returns its end, or -1."""
    fields, depth = scratch(3, np.int64), 0
    fields[0] = 0
    while depth >= 0:
        if at >= len(data):
            return -1
        step, kind, at = as_int64(data[at]) >> 4, as_int64(data[at]) & 15, at + 1
        if kind == 0:
            depth -= 1
            continue
        if step == 0:
            return -1
        fields[depth] += step
        value = as_int64(kind == _TRUE)
        if kind == _STRUCT and depth < 2:
            depth += 1
            fields[depth] = 0
        elif kind == _BINARY:
            length, at = read_varint(data, at, len(data))
            at += length if length < len(data) else len(data)
        elif _INT16 <= kind <= _INT64:
            zigzag, at = read_varint(data, at, len(data))
            value = (zigzag >> 1) ^ -(zigzag & 1)
        elif kind not in (_TRUE, _FALSE):
            return -1
        if kind <= _INT64 and depth < 2 and fields[depth] <= (7 if depth else 4):
            page[4 * depth + fields[depth]] = value
    return at


@kernel("pages")
def list_pages(data: np.ndarray, pages: np.ndarray) -> int:
    """Fill a row of `pages` for each page of a chunk. Returns how many there are, or -1."""
    at = as_int64(0)
    for number in range(len(pages)):
        page = pages[number]
        for cell in range(CELLS):
            page[cell] = ABSENT
        at = page[START] = _header(data, at, page)
        if at < 0 or not 0 <= page[STORED_SIZE] <= len(data) - at:
            break
        if not (0 <= page[SIZE] < 2**31 and 0 <= page[COUNT] < 2**31):
            break
        if page[KIND] != SECOND_DATA_PAGE:
            page[LEVEL_SIZE], page[IS_COMPRESSED] = 0, 1
        elif (
            page[REPEAT_SIZE]
            or not 0 <= page[LEVEL_SIZE] <= page[SIZE]
            or page[LEVEL_SIZE] > page[STORED_SIZE]
        ):
            break
        else:
            page[NULLS], page[LEVEL_ENCODING] = page[ENCODING], RLE
            page[ENCODING] = page[SECOND_ENCODING]
        at += page[STORED_SIZE]
        if at == len(data):
            return number + 1
    return -1


@helper
def _bits_at(data: np.ndarray, at: int, bit: int) -> uint64:
    return load_word(data, uint64(at + (bit >> 3))) >> uint64(bit & 7)


@helper
def _unpack(data: np.ndarray, at: int, stop: int, width: int, out: np.ndarray) -> bool:
    """Fill `out` from runs that each repeat one value, or pack values of `width` bits."""
    done, mask = 0, (uint64(1) << uint64(width)) - uint64(1)
    while done < len(out):
        header, at = read_varint(data, at, stop)
        if header < 2 or header >= 2**32:
            return False
        if header & 1:
            count = (header >> 1) * 8
            count = count if count < len(out) - done else len(out) - done
            if at + (count * width + 7) // 8 > stop:
                return False
            fours, step = count // 4 if width <= 14 else 0, uint64(width)
            for i in range(fours):  # one load serves four narrow values
                word, row = _bits_at(data, at, 4 * i * width), uint64(done + 4 * i)
                for j in range(4):
                    out[row + uint64(j)] = word >> uint64(j) * step & mask
            for i in range(4 * fours, count):
                out[uint64(done + i)] = _bits_at(data, at, i * width) & mask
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
    return as_int64(load_word(data, at) & uint64(0xFFFFFFFF))


@kernel("pages", "valid", "codes")
def decode_codes(
    data: np.ndarray, pages: np.ndarray, rows: int, valid: np.ndarray, codes: np.ndarray
) -> int:
    """The entry of each value that is not null. Returns how many there are, or -1.

    Entries are the dictionary's values and then those of the plain pages that a writer falls back
    to. Each page's START, SIZE and COUNT are narrowed to its entries. `valid` is empty for a column
    that cannot be null, and `codes` may be if there is no dictionary.
    """
    first = as_int64(pages[0, KIND] == DICTIONARY_PAGE)
    row, known = 0, 0
    entries = in_dictionary = first * pages[0, COUNT]
    for number in range(first, len(pages)):
        page = pages[number]
        at, stop, count = page[START], page[START] + page[SIZE], page[COUNT]
        if count > rows - row:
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
                count += as_int64(levels[i])
        if page[KIND] == SECOND_DATA_PAGE and page[NULLS] != page[COUNT] - count:
            return -1
        at, out, known = end, codes[known : known + count], known + count
        page[START], page[SIZE], page[COUNT] = at, 0, 0
        if page[ENCODING] == PLAIN:
            for i in range(len(out)):
                out[i] = entries + i
            entries, page[SIZE], page[COUNT] = entries + count, stop - at, count
        elif not first or page[ENCODING] not in (PLAIN_DICTIONARY, RLE_DICTIONARY):
            return -1
        elif count:
            if at >= stop or data[at] > 31 or not _unpack(data, at + 1, stop, data[at], out):
                return -1
            greatest = out[0]
            for i in range(count):
                greatest = out[i] if out[i] > greatest else greatest
            if greatest >= in_dictionary:
                return -1
    return known if row == rows and entries < 2**31 else -1


@kernel("out")
def spread(known: np.ndarray, valid: np.ndarray, null: np.ndarray, out: np.ndarray) -> None:
    """Give the valid rows the `known` values, which has one to spare, and the others `null`."""
    other, used = uint64(null[0]), uint64(0)
    for row in range(len(out)):
        is_valid, value = uint64(valid[row]), uint64(known[used])
        out[row] = value ^ (value ^ other) & (is_valid - uint64(1))  # no branch to mispredict
        used += is_valid


@kernel("offsets", "heap")
def split_texts(data: np.ndarray, pages: np.ndarray, offsets: np.ndarray, heap: np.ndarray) -> bool:
    """Copy the pages' entries, each of which follows its length. `heap` holds them and PADDING."""
    entry = used = offsets[0] = 0
    for number in range(len(pages)):
        page = pages[number]
        at, stop = page[START], page[START] + page[SIZE]
        for _ in range(page[COUNT]):
            length, at = _length_at(data, at), at + 4
            if length > stop - at:
                return False
            for i in range(0, length, 8):
                store_word(heap, used + i, load_word(data, at + i))
            at, used, entry = at + length, used + length, entry + 1
            offsets[uint64(entry)] = used
    return True
