"""The documented hash, XXH64, in arithmetic on uint64."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import pyarrow as pa

from nvtab import dtypes
from nvtab.backend import casting
from nvtab.backend.hash_constants import NULL_HASH, PRIMES
from nvtab.export.columns import UUID_TEXT, Flat, Lists
from nvtab.export.text_bytes import text_bytes
from nvtab.export.values import (
    NotExportableError,
    Subgraph,
    Value,
    arange,
    clip,
    concat,
    constant,
    node,
    require_exact,
    where,
)

_P1, _P2, _P3, _P4, _P5 = PRIMES
_STRIPE = 32
_UINT64 = np.dtype("uint64")


def hash_column(column: Flat) -> Value:
    if column.dtype == UUID_TEXT:
        raise NotExportableError("ONNX cannot hash a UUID. Put Cast('str') before the hash.")
    is_text = column.dtype == pa.string()
    hashes = hash_bytes(text_bytes(column)) if is_text else _hash_word(_words(column))
    return where(column.nulls, NULL_HASH, hashes)


def hash_rows(columns: Sequence[Flat]) -> Value:
    return reduce(lambda folded, more: _hash_word(folded * _P1 + more), map(hash_column, columns))


def float_bits(floats: Value) -> Value:
    """Return the bits of each float64 as int64, with -0.0 as 0.0. Opset 20 cannot reinterpret."""
    require_exact(floats)
    powers = constant(np.ldexp(1.0, np.arange(-1022, 1024)))
    size = where(floats.call("IsNaN", bool), 0, floats.call("Abs"))
    # The logarithm may be one out, so start one too low and correct that.
    rough = (size.call("Log") / np.log(2) - 0.5).call("Floor") + 1022
    exponent = clip(rough, 0, 2044).astype("int64")
    exponent += (size >= powers[exponent + 1]).astype("int64")
    # Infinity gets the bits after those of the largest float.
    fraction = clip(size / powers[exponent], high=2) * 2.0**52
    bits = exponent * 2**52 + fraction.astype("int64")
    return where(floats < 0, bits | -(2**63), bits)


def _words(column: Flat) -> Value:
    """Return the eight bytes that stand for each value, as `hashed_words` does."""
    values = column.values
    if values.dtype.kind == "f":
        floats = values.astype("float64")
        is_whole = floats.equals(floats.call("Floor")) & (floats >= -(2.0**63)) & (floats < 2.0**64)
        wrapped = where(is_whole, where(floats >= 2.0**63, floats - 2.0**64, floats), 0)
        values = where(is_whole, wrapped.astype("int64"), float_bits(floats))
    elif dtypes.family(column.dtype) != "numbers":
        unit = casting.nanoseconds(column.dtype)
        values = values // 1000 if unit == 1 else values.astype("int64") * (unit // 1000)
    return values.astype(_UINT64)


def _rotate(word: Value, bits: int | Sequence[int]) -> Value:
    return (word << bits) | (word >> 64 - np.asarray(bits))


def _round(mixed: Value) -> Value:
    return _rotate(mixed, 31) * _P1


def _absorb(state: Value, word: Value) -> Value:
    return _rotate(state ^ _round(word * _P2), 27) * _P1 + _P4


def _avalanche(state: Value) -> Value:
    state = (state ^ (state >> 33)) * _P2
    state = (state ^ (state >> 29)) * _P3
    return state ^ (state >> 32)


def _hash_word(word: Value) -> Value:
    return _avalanche(_absorb(constant(_P5 + 8, _UINT64), word))


def hash_bytes(texts: Lists) -> Value:
    """Hash what `text_bytes` gives. Every row takes every step, and keeps those that it needs."""
    data, lengths, stops = texts.items.values.astype(_UINT64), texts.lengths, texts.offsets[1:]
    # The word that starts at each byte, and at the few places past the end that a step looks at.
    words = concat(data, constant(np.zeros(8), _UINT64))
    for size in (1, 2, 4):
        words |= concat(words[size:], constant(np.zeros(size), _UINT64)) << 8 * size
    state = where(lengths >= _STRIPE, _hash_stripes(words, texts), _P5) + lengths.astype(_UINT64)
    at = stops - lengths % _STRIPE
    for size in (8, 8, 8, 4, 1, 1, 1):
        word, is_there = words[at] & (2 ** (8 * size) - 1), at + size <= stops
        if size == 8:
            mixed = _absorb(state, word)
        elif size == 4:
            mixed = _rotate(state ^ (word * _P1), 23) * _P2 + _P3
        else:
            mixed = _rotate(state ^ (word * _P5), 11) * _P1
        state, at = where(is_there, mixed, state), where(is_there, at + size, at)
    return _avalanche(state)


def _hash_stripes(words: Value, texts: Lists) -> Value:
    """Return the state after each text's whole stripes, which four lanes take in turn."""
    # One more row, with no stripes, spares the loop an empty tensor.
    counts = concat(texts.lengths / _STRIPE, constant([0])).with_last_axis()
    turns = arange(node("ReduceMax", counts) + 1).reshape(-1, 1, 1)
    is_there = turns < counts
    places = texts.offsets.with_last_axis() + turns * _STRIPE + [0, 8, 16, 24]
    first = constant([(_P1 + _P2) % 2**64, _P2, 0, 2**64 - _P1], _UINT64)
    lanes = first.expand(counts.measure(), None)
    stripes = words[where(is_there, places, 0)]
    lanes = node("Scan", lanes, stripes, is_there, body=_stripe_step(), num_scan_inputs=2)[:-1]
    turned = _rotate(lanes, [1, 7, 12, 18])
    state = reduce(Value.__add__, (_lane(turned, number) for number in range(4)))
    for number in range(4):
        state = (state ^ _round(_lane(lanes, number) * _P2)) * _P1 + _P4
    return state


def _lane(lanes: Value, number: int) -> Value:
    return node("Gather", lanes, constant(number), axis=1)


def _stripe_step() -> Subgraph:
    kinds = {"lanes": _UINT64, "stripe": _UINT64, "is_there": np.dtype(bool)}
    lanes, stripe, is_there = inputs = [
        Value("Input", (), dtype, (None, None), {"name": f"nvtab/stripes/{name}"})
        for name, dtype in kinds.items()
    ]
    return Subgraph(inputs, [where(is_there, _round(lanes + stripe * _P2), lanes)])
