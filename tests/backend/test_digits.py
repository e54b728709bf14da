"""The integer kernel against Python's own parser."""

import itertools
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from hypothesis import given
from hypothesis import strategies as st

from nvtab.backend.cpu.text import short_integers


def cells(values):
    return pa.array(values, pa.large_string())


@given(st.lists(st.none() | st.integers(-9_999_999, 99_999_999)), st.integers(0, 9))
def test_short_integers_keep_their_values_and_nulls(numbers, skipped):
    text = cells([None if number is None else str(number) for number in numbers])
    assert short_integers(text[skipped:]).to_pylist() == numbers[skipped:]


def test_only_plain_short_integers_are_taken():
    short = ("".join(c) for n in range(5) for c in itertools.product("019-+ /:.é", repeat=n))
    long = ["99999999", "100000000", "-9999999", "-10000000", "01234567", "1234567x", "0x10"]
    for cell in [*short, *long]:
        is_plain = re.fullmatch("-?(0|[1-9][0-9]*)", cell) and len(cell) <= 8
        # In the middle of the bytes, and at their end.
        for before, after in (([], [12345678]), ([7], [])):
            found = short_integers(cells([*map(str, before), cell, *map(str, after)]))
            expected = [*before, int(cell), *after] if is_plain else None
            assert (found and found.to_pylist()) == expected, cell


def test_the_bytes_under_a_null_do_not_count():
    _, offsets, data = cells(["not a number", "5", "-3"]).buffers()
    valid = pa.py_buffer(np.packbits([0, 0, 1], bitorder="little"))
    text = pa.Array.from_buffers(pa.large_string(), 3, [valid, offsets, data])
    assert short_integers(text).to_pylist() == [None, None, -3]
    assert short_integers(pc.fill_null(text, "")) is None
