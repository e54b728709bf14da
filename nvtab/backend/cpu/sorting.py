"""Stable multi-column sorts on NumPy's vectorised sort of plain words.

Each key becomes an unsigned field of as few bits as its range needs. Fields and the row number
are packed into 64-bit words and sorted, least significant first, in as few rounds as they fit.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from nvtab import dtypes
from nvtab.backend.as_uint64 import ordered_words
from nvtab.backend.base import Backend
from nvtab.backend.columns import ArrayColumn, CodedColumn, Column, NativeColumn
from nvtab.backend.cpu import arrays, arrow
from nvtab.backend.cpu.kernels import rows
from nvtab.backend.cpu.memory import allocate
from nvtab.deferred import pc

_MOST_COUNTED_BITS = 12  # so narrow a digit is quicker to sort by counting


def sort_order(backend: Backend, keys: Sequence[Column], descending: Sequence[bool]) -> np.ndarray:
    if len(keys[0]) < 2:
        return np.arange(len(keys[0]))
    fields = []
    for index, column in enumerate(keys):
        valid, words = backend.valid(column), sort_words(column)
        if valid is not None:
            fields.append((~valid).astype("uint64"))
            words = [arrays.fill(word, valid, word[valid.argmax()]) for word in words]
        falling = index < len(descending) and descending[index]
        fields += [~word for word in words] if falling else words
    return _sort_fields(fields, len(keys[0]))


def _sort_fields(fields: Sequence[np.ndarray], size: int) -> np.ndarray:
    if size < 2:
        return np.arange(size)
    row_bits, order = (size - 1).bit_length(), None
    numbers = np.arange(size, dtype="uint32" if size < 2**32 else "uint64")
    for digit, bits in _digits(fields, 64 - row_bits):
        packed = digit if order is None else arrays.gather(digit, order)
        if bits <= min(row_bits, _MOST_COUNTED_BITS):
            ranked = arrays.group_order(packed.astype("int32"), 1 << bits)[0]
        else:
            packed <<= row_bits
            packed |= numbers
            packed.sort()
            packed &= (1 << row_bits) - 1
            ranked = packed.view("int64")
        order = ranked if order is None else arrays.gather(order, ranked)
    return np.arange(size) if order is None else order


def _digits(fields: Sequence[np.ndarray], width: int) -> Iterator[tuple[np.ndarray, int]]:
    """The fields' bits in words of up to `width` bits, and how many; least significant first."""
    digit, filled = None, 0
    for field in reversed(fields):
        least = field.min()
        bits = int(field.max() - least).bit_length()
        rest = np.subtract(field, least, out=allocate(len(field), "uint64"))
        while bits:
            taken = min(bits, width - filled)
            part, bits = rest, bits - taken
            if bits:
                part = np.bitwise_and(rest, (1 << taken) - 1, out=allocate(len(rest), "uint64"))
                rest >>= taken
            if digit is None:
                digit = part
            else:
                part <<= filled
                digit |= part
            filled += taken
            if filled == width:
                yield digit, filled
                digit, filled = None, 0
    if digit is not None:
        yield digit, filled


def sort_words(column: Column) -> list[np.ndarray]:
    """Unsigned words, most significant first, that sort as the values do."""
    if isinstance(column, ArrayColumn):
        return [ordered_words(np, column.values)]
    if isinstance(column, CodedColumn):
        return [arrays.gather(word, column.codes) for word in sort_words(column.entries)]
    assert isinstance(column, NativeColumn)
    if column.data.null_count == len(column):
        return []
    if dtypes.family(column.dtype) != "text":
        return [pc.rank(column.data, tiebreaker="dense").to_numpy()]
    offsets, data = arrow.text_buffers(column.data)
    words, rest = _prefixes(offsets, data, np.arange(len(column)), 0)
    return [words, rest] if rest.max() <= 8 else [_text_ranks(offsets, data)]


def _prefixes(
    offsets: np.ndarray, data: np.ndarray, picked: np.ndarray, depth: int
) -> tuple[np.ndarray, np.ndarray]:
    words, rest = allocate(len(picked), "uint64"), allocate(len(picked), "uint64")
    rows.text_prefixes(offsets, data, picked, depth, words, rest)
    return words.byteswap(inplace=True), rest


def _text_ranks(offsets: np.ndarray, data: np.ndarray) -> np.ndarray:
    """How many texts sort before each one. Each round sorts the ties by eight more bytes."""
    ranks = np.zeros(len(offsets) - 1, "uint64")
    tied, depth = np.arange(len(ranks)), 0
    while len(tied):
        fields = [ranks[tied], *_prefixes(offsets, data, tied, depth)]
        order = _sort_fields(fields, len(tied))
        tied, (old, words, rest) = tied[order], (field[order] for field in fields)
        old_run = np.r_[True, old[1:] != old[:-1]]
        new_run = old_run | np.r_[True, (words[1:] != words[:-1]) | (rest[1:] != rest[:-1])]
        ranks[tied] = old + (_run_starts(new_run) - _run_starts(old_run))
        alone = new_run & np.r_[new_run[1:], True]
        tied, depth = tied[~alone & (rest > 8)], depth + 8
    return ranks


def _run_starts(is_start: np.ndarray) -> np.ndarray:
    return np.maximum.accumulate(np.arange(len(is_start), dtype="uint64") * is_start)
