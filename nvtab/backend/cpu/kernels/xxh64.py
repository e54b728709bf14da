"""XXH64 with seed 0. Saved workflows depend on these values, so they can never change."""

import numpy as np
from numpy import uint64

from nvtab.backend.cpu.kernels.jit import helper, kernel, load_prefix, load_word
from nvtab.backend.hash_constants import PRIMES

P1, P2, P3, P4, P5 = map(uint64, PRIMES)
ZERO = uint64(0)


@helper
def _rotate(word: uint64, bits: int) -> uint64:
    return (word << uint64(bits)) | (word >> uint64(64 - bits))


@helper
def _round(lane: uint64, word: uint64) -> uint64:
    return _rotate(lane + word * P2, 31) * P1


@helper
def _absorb(state: uint64, word: uint64) -> uint64:
    return _rotate(state ^ _round(ZERO, word), 27) * P1 + P4


@helper
def _avalanche(state: uint64) -> uint64:
    state = (state ^ (state >> uint64(33))) * P2
    state = (state ^ (state >> uint64(29))) * P3
    return state ^ (state >> uint64(32))


@helper
def _hash_word(word: uint64) -> uint64:
    return _avalanche(_absorb(P5 + uint64(8), word))


@helper
def hash_bytes(data: np.ndarray, start: int, stop: int) -> uint64:
    at = start
    state = P5
    if stop - start >= 32:
        a, b, c, d = P1 + P2, P2, ZERO, ZERO - P1
        while at + 32 <= stop:
            a = _round(a, load_word(data, at))
            b = _round(b, load_word(data, at + 8))
            c = _round(c, load_word(data, at + 16))
            d = _round(d, load_word(data, at + 24))
            at += 32
        state = _rotate(a, 1) + _rotate(b, 7) + _rotate(c, 12) + _rotate(d, 18)
        for lane in (a, b, c, d):
            state = (state ^ _round(ZERO, lane)) * P1 + P4
    state += uint64(stop - start)
    while at + 8 <= stop:
        state = _absorb(state, load_word(data, at))
        at += 8
    if at + 4 <= stop:
        state = _rotate(state ^ (load_prefix(data, at, 4) * P1), 23) * P2 + P3
        at += 4
    while at < stop:
        state = _rotate(state ^ (uint64(data[at]) * P5), 11) * P1
        at += 1
    return _avalanche(state)


@kernel("out")
def hash_words(words: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(words)):
        out[i] = _hash_word(words[i])


@kernel("out")
def hash_texts(offsets: np.ndarray, data: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = hash_bytes(data, offsets[i], offsets[i + 1])


@kernel("out")
def draw(positions: np.ndarray, seed: uint64, count: uint64, out: np.ndarray) -> None:
    salt = _hash_word(seed)
    for i in range(len(positions)):
        out[i] = (_hash_word(positions[i] + salt) >> uint64(32)) * count >> uint64(32)
