"""Looking keys up in a fitted table. A key's place is its row counted from 1, or 0 if it has none.

So a table of values needs no mask for unseen keys, only a first row for them.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab.backend import ArrayColumn, host_backend, uuids
from nvtab.backend.cpu.arrow import text_buffers
from nvtab.backend.keys import comparable
from nvtab.export import hashes
from nvtab.export.columns import UUID_TEXT, Flat, offsets_of, ranges
from nvtab.export.text_bytes import text_bytes
from nvtab.export.values import TEXT, NotExportableError, Value, clip, constant, node, where

# LabelEncoder is standard ONNX, but takes 400 bytes of memory a key, and cannot leave the file.
MOST_ENCODER_KEYS = 1_000_000
_MOST_ENCODER_BYTES = 32 * 2**20
_MOST_EVICTIONS = 300

Index = Callable[[Sequence[Flat]], Value]


def index_of(keys: Sequence[Any], types: Sequence[pa.DataType]) -> Index:
    """Return a function from columns of these types to places among the distinct `keys`."""
    if len(keys) == 1:
        single = _single_index(keys[0], types[0])
        return lambda columns: single(columns[0])
    # As in the backends: number the last column and the rest apart, then look the pair up.
    (rest, rest_places, _), (last, last_places, width) = (
        _distinct(keys[part], types[part]) for part in (slice(-1), slice(-1, None))
    )
    pairs = _integer_index(rest_places * width + last_places, np.arange(len(last_places)) + 1)
    return lambda columns: pairs(rest(columns[:-1]) * width + last(columns[-1:]))


def _distinct(keys: Sequence[Any], types: Sequence[pa.DataType]) -> tuple[Index, np.ndarray, int]:
    """Return an index of the distinct keys, each row's place in it, and the number of places."""
    numbering = host_backend().key_index([key.dtype for key in keys])
    places = numbering.add(keys).astype("int64") + 1
    return index_of(numbering.keys(), types), places, len(numbering) + 1


def _single_index(keys: Any, dtype: pa.DataType) -> Callable[[Flat], Value]:
    backend = host_backend()
    valid = backend.valid(keys)
    valid = np.ones(len(keys), bool) if valid is None else valid
    rows = np.flatnonzero(valid)
    null_place = 0 if valid.all() else int(np.argmin(valid)) + 1
    keys = backend.take(keys, rows) if len(rows) else None
    find: Callable[[Flat], Value]
    if keys is None:
        find = _nowhere
    elif dtype in (pa.string(), UUID_TEXT):
        find = _text_index(_as_text(backend.to_arrow(keys), dtype), rows + 1)
    else:
        find = _number_index(keys, dtype, rows + 1)
    return lambda column: where(column.nulls, null_place, find(column))


def _nowhere(column: Flat) -> Value:
    return constant(0).expand(column.values.measure(), column.values.shape)


def _number_index(keys: Any, dtype: pa.DataType, places: np.ndarray) -> Callable[[Flat], Value]:
    """Keys match by value, so those that the column's type cannot hold are never found."""
    alike, lost = comparable(host_backend(), keys, dtype)
    assert isinstance(alike, ArrayColumn)
    is_temporal = pa.types.is_timestamp(dtype) or pa.types.is_duration(dtype)
    if (
        is_temporal
        and getattr(keys.dtype, "unit", None) == "ns"
        and lost is not None
        and lost.any()
    ):
        raise NotExportableError(
            "some of its keys have nanoseconds, and the file takes times in microseconds."
        )
    values, places = (a if lost is None else a[~lost] for a in (alike.values, places))
    if values.dtype.kind != "f":
        find = _integer_index(values.astype("int64"), places)
        return lambda column: find(column.values.astype("int64"))
    find = _integer_index((values.astype("float64") + 0.0).view("int64"), places)
    return lambda column: find(hashes.float_bits(column.values.astype("float64")))


def _integer_index(keys: np.ndarray, places: np.ndarray) -> Callable[[Value], Value]:
    """A cuckoo table: a key lies at its remainder by one of two numbers.

    Unlike LabelEncoder it is plain arrays, which load at once and may lie in a mapped file.
    """
    for attempt in itertools.count():
        size = int((2.1 * len(keys) + 9) * 1.1**attempt)
        first, second = size | 1, (size | 1) - 2  # which have no common factor
        if (slots := _settled(keys % first, keys % second, first)) is not None:
            break
    # An empty slot has place 0, so it does not matter what key it seems to hold.
    stored_keys = constant(np.append(keys, 0)[slots])
    stored_places = constant(np.append(places, 0).astype("int32")[slots])

    def find(values: Value) -> Value:
        def probe(slot: Value) -> Value:
            return where(stored_keys[slot].equals(values), stored_places[slot], 0)

        return (probe(values % first) | probe(values % second)).astype("int64")

    return find


def _settled(first: np.ndarray, second: np.ndarray, size: int) -> np.ndarray | None:
    """Return the key in each slot or -1, or None if they keep evicting one another."""
    slots, waiting, wanted = np.full(size, -1), np.arange(len(first)), first
    for _ in range(_MOST_EVICTIONS):
        if not len(waiting):
            return slots
        earlier = slots[wanted]
        slots[wanted] = waiting
        # Of those that want one slot, the winner evicts its holder and the others move on.
        waiting = np.where(slots[wanted] == waiting, earlier, waiting)
        waiting, left = waiting[waiting >= 0], wanted[waiting >= 0]
        wanted = first[waiting] + second[waiting] - left
    return None


def _as_text(keys: pa.Array, dtype: pa.DataType) -> pa.Array:
    if dtype == UUID_TEXT:
        keys = uuids.converted(keys, uuids.AS_TEXT)
    try:
        return keys.cast(pa.large_string())
    except pa.ArrowInvalid:
        raise NotExportableError("ONNX has no type for keys that are bytes.") from None


def _text_index(keys: pa.Array, places: np.ndarray) -> Callable[[Flat], Value]:
    if len(keys) > MOST_ENCODER_KEYS or keys.nbytes > _MOST_ENCODER_BYTES:
        return _hashed_text_index(keys, places)
    table = {
        "keys_tensor": np.asarray(keys.to_numpy(zero_copy_only=False), TEXT),
        "values_tensor": places.astype("int64"),
        "default_tensor": np.zeros(1, "int64"),
    }
    return lambda column: node(
        "LabelEncoder", column.values, dtype="int64", shape=column.values.shape, **table
    )


def _hashed_text_index(keys: pa.Array, places: np.ndarray) -> Callable[[Flat], Value]:
    """The hash finds the one key that a text can be, and their bytes then decide."""
    backend = host_backend()
    known = backend.hash(backend.from_arrow(keys)).view("int64")
    if (np.diff(np.sort(known)) == 0).any():
        raise NotExportableError(
            "two of its texts have one hash. Leave one of them out of the fit."
        )
    find_hash = _integer_index(known, np.arange(len(keys)) + 1)
    offsets, data = text_buffers(keys)
    ends = constant(np.r_[0, offsets])  # entry 0 is for no key
    heap = constant(np.append(data, np.uint8(0)))
    entry_places = constant(np.r_[0, places].astype("int32"))

    def find(column: Flat) -> Value:
        texts = text_bytes(column)
        entries = find_hash(hashes.hash_bytes(texts).astype("int64"))
        starts = ends[entries]
        theirs = heap[clip(ranges(starts, texts.offsets), high=int(offsets[-1]))]
        faults = offsets_of((~theirs.equals(texts.items.values[:-1])).astype("int64"))[
            texts.offsets
        ]
        is_same = faults[1:].equals(faults[:-1]) & texts.lengths.equals(ends[entries + 1] - starts)
        return where(is_same, entry_places[entries], 0).astype("int64")

    return find
