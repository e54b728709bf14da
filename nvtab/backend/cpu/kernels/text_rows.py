"""Where the rows of delimited text end, by the quoting rules of pyarrow's parser."""

import numpy as np
from numpy import uint64

from nvtab.backend.cpu.kernels.jit import ONES, TOPS, helper, kernel, load_word

FEED, RETURN, SPACE, TAB = 10, 13, 32, 9


@helper
def _holds(word: uint64, byte: int) -> uint64:
    """Not zero if any of the word's bytes is this one."""
    differences = word ^ (ONES * uint64(byte))
    return (differences - ONES) & ~differences & TOPS


@helper
def _next_special(data: np.ndarray, at: int, quote: int) -> int:
    while at + 8 <= len(data):
        word = load_word(data, at)
        if _holds(word, FEED) | _holds(word, RETURN) | _holds(word, quote):
            break
        at += 8
    while at < len(data) and data[at] != FEED and data[at] != RETURN and data[at] != quote:
        at += 1
    return at


@helper
def _is_blank(data: np.ndarray, start: int, stop: int, separator: int, quote: int) -> bool:
    at = start
    while at < stop:
        byte = data[at]
        if byte == quote and at + 1 < stop and data[at + 1] == quote:
            at += 1
        elif byte != separator and byte != SPACE and byte != TAB:
            return False
        at += 1
    return True


@helper
def _ends_cell(data: np.ndarray, at: int, separator: int) -> bool:
    """If text follows a closing quote, the parser would drop the quotes, or swallow rows."""
    while at < len(data) and data[at] != separator and (data[at] == SPACE or data[at] == TAB):
        at += 1
    return at == len(data) or data[at] == separator or data[at] == FEED or data[at] == RETURN


@helper
def _is_title(data: np.ndarray, start: int, at: int, separator: int) -> bool:
    """Whether the line from `start` has no separator, and reaches as far as `at`."""
    while start < len(data) and data[start] != FEED and data[start] != RETURN:
        if data[start] == separator:
            return False
        start += 1
    return start >= at


@kernel("ends", "blank")
def find_rows(
    data: np.ndarray,
    separator: int,
    quote: int,
    is_last: bool,
    has_titles: bool,
    ends: np.ndarray,
    blank: np.ndarray,
) -> tuple[int, int]:
    """Fill in each whole row's end and whether its cells are all empty, while there is room.

    Returns the count of rows, and the start of a row with a stray quote or else -1. With no
    quoting, `quote` is the line feed. If it `has_titles`, a line of one cell is no data, so its
    quotes do not matter.
    """
    count = start = at = 0
    size = len(data)
    while count < len(ends) and start < size:
        at = _next_special(data, at, quote)
        if at < size and data[at] != FEED and data[at] != RETURN:
            opens = is_quoted = at == start or data[at - 1] == separator
            at += 1
            while opens:
                at = _next_special(data, at, quote)
                if at == size:
                    return count, start if is_last else -1
                if data[at] == quote:
                    opens = at + 1 < size and data[at + 1] == quote
                    at += opens
                at += 1
            if is_quoted and not _ends_cell(data, at, separator):  # noqa: SIM102
                if not (has_titles and _is_title(data, start, at, separator)):
                    return count, start
            continue
        if not is_last and (at == size or (at == size - 1 and data[at] == RETURN)):
            break
        blank[count] = _is_blank(data, start, at, separator, quote)
        is_pair = at + 1 < size and data[at] == RETURN and data[at + 1] == FEED
        start = at = min(at + (2 if is_pair else 1), size)
        ends[count] = at
        count += 1
    return count, -1
