"""Choosing rows for training and validation: by time, by key, or by how common their keys are."""

import datetime
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from itertools import accumulate, pairwise
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab import dtypes, engine
from nvtab.arithmetic import ceil_div
from nvtab.backend import Array, ArrayColumn, Batch, casting, ticks
from nvtab.backend.as_uint64 import ordered_words
from nvtab.backend.columns import all_valid
from nvtab.backend.keys import compared_type
from nvtab.dataset.keys import key_names
from nvtab.deferred import pd
from nvtab.engine import Flow, LastRows, RandomShare, Subset, Workers
from nvtab.errors import ArgumentError, ColumnError
from nvtab.graph.blame import Label, blaming
from nvtab.graph.passes import Measurement
from nvtab.graph.plan import Plan
from nvtab.io.sizes import as_count, as_seed
from nvtab.pickling import SafeToSend
from nvtab.schema import ColumnSchema, Names, Schema
from nvtab.stats import Vocabulary

_SALT = 0x9E3779B97F4A7C15
# Times are compared as uint64 words: an int64 plus this. Null's word is the least.
_INT64_TO_WORD, _NULL_WORD, _END_OF_WORDS = 2**63, 0, 2**64


def _time_column(call: str, schema: Schema, name: str) -> ColumnSchema:
    if not isinstance(name, str):
        raise ArgumentError(f"{call}: time must be one column's name, but is {name!r}.")
    column = schema[name]
    is_plain = not column._extension and column.dtype != pa.bool_()
    if dtypes.family(column.arrow_type) not in ("times", "numbers") or not is_plain:
        raise ColumnError(
            f"{call} needs times or numbers, but {name!r} is {column._type_name}. Convert it "
            f"first, as with dtypes={{{name!r}: 'datetime64[us]'}}."
        )
    return column


def _edges(fractions: Any) -> list[float]:
    """Return the running sums of the shares, but for the last."""
    given: list[Any] = list(fractions) if isinstance(fractions, Iterable) else []
    are_shares = all(isinstance(f, Real) and float(f) >= 0 for f in given)
    if not are_shares or not math.isclose(sum(given), 1, abs_tol=1e-6):
        raise ArgumentError(f"fractions must be shares that add up to 1, but are {fractions!r}.")
    return list(accumulate(map(float, given[:-1])))


# At random


def at_random(flow: Flow, fractions: Any, seed: Any, by: Names | None) -> list[Flow]:
    spans, seed = list(pairwise([0.0, *_edges(fractions), 1.0])), as_seed(seed)
    if by is None:
        counts: dict[int, int] = {}
        return [RandomShare(flow, low, high, seed, counts) for low, high in spans]
    keys = key_names("random_split", flow.schema, by)
    # Splitting a share again needs new draws, as its keys' old ones all lie in that share's span.
    seed = (seed + sum(isinstance(each, _KeyShare) for each in flow.lineage()) * _SALT) % 2**64
    return [_KeyShare(flow, keys, partial(_is_drawn, keys, seed, *span)) for span in spans]


class _KeyShare(Subset):
    """The rows of the keys that were drawn."""


def _is_drawn(keys: Sequence[str], seed: int, low: float, high: float, batch: Batch) -> Array:
    hashes = batch.backend.hash_rows([batch[name] for name in keys])
    draws = batch.backend.draw(hashes.view("int64"), seed, 2**32)
    return (draws >= round(low * 2**32)) & (draws < round(high * 2**32))


# By time


def by_time(flow: Flow, time: str, at: Any, fractions: Any, workers: Workers) -> list[Flow]:
    column = _time_column("split_by_time", flow.schema, time)
    if (at is None) == (fractions is None):
        raise ArgumentError("split_by_time takes either at= or fractions=.")
    if at is None:
        shares = [min(edge, 1) for edge in _edges(fractions)]
        cuts = engine.cuts_at(flow, time, partial(_words_on_host, column), shares, workers)
        cuts = [max(cut, _NULL_WORD + 1) for cut in cuts]  # nulls stay in the first share
    else:
        given = list(at) if isinstance(at, Iterable) and not isinstance(at, str) else [at]
        cuts = [_word_at(column, each) for each in given]
        if not cuts or cuts != sorted(cuts):
            raise ArgumentError(f"at must be one or more times in rising order, but is {at!r}.")
        if not _is_float(column) and all(
            isinstance(each, float) and 0 < each < 1 for each in given
        ):
            raise ArgumentError(f"at is {at!r}, but {time!r} holds integers. Is that fractions=?")
    spans = pairwise([_NULL_WORD, *cuts, _END_OF_WORDS])
    return [Subset(flow, [time], partial(_is_between, column, *span)) for span in spans]


def _is_float(column: ColumnSchema) -> bool:
    return pa.types.is_floating(compared_type(column.dtype))


def _words(column: ColumnSchema, batch: Batch) -> Array:
    """Return uint64 values that sort as the times do. Null comes first."""
    backend, times = batch.backend, batch[column.name]
    if _is_float(column):
        values = backend.floats(times)
    else:
        with blaming(Label(f"split_by_time on {column.name!r}"), batch.origin):
            values = ticks.to_ticks(times, ticks.tick_type(column.dtype), backend).values
    return backend.fill_array(
        ArrayColumn(ordered_words(backend.xp, values), backend.valid(times)), _NULL_WORD
    )


def _words_on_host(column: ColumnSchema, batch: Batch) -> np.ndarray:
    return batch.backend.to_host(_words(column, batch))


def _is_between(column: ColumnSchema, low: int, high: int, batch: Batch) -> Array:
    words = _words(column, batch)
    return (words > low - 1) & (words <= high - 1)  # either may be 2**64, which CuPy refuses


def _word_at(column: ColumnSchema, cut: Any) -> int:
    """Return the first word of the rows that lie at a cut or after it."""
    if dtypes.family(column.dtype) == "times":
        tick = casting.nanoseconds(ticks.tick_type(column.dtype))
        whole = ceil_div(_nanoseconds(column, cut), tick)
    elif not isinstance(cut, Real | Decimal) or isinstance(cut, bool) or not math.isfinite(cut):
        raise ArgumentError(f"{column.name!r} holds numbers, so at must too, but it has {cut!r}.")
    elif _is_float(column):
        # A float32 that was written as 0.1 lies at the cut 0.1.
        held = (isinstance(cut, float) and dtypes.storage(column.dtype)) or "float64"
        return int(ordered_words(np, np.array([cut], held))[0])
    else:
        whole = math.ceil(np.asarray(cut).item())
    return min(max(whole + _INT64_TO_WORD, _NULL_WORD + 1), _END_OF_WORDS)


def _nanoseconds(column: ColumnSchema, cut: Any) -> int:
    """A time with no zone is taken to be in the column's."""
    zone = getattr(column.dtype, "tz", None)
    try:
        if not isinstance(cut, str | datetime.date | np.datetime64):
            raise ValueError("it is no time")
        time = pd.to_datetime(cut, format="ISO8601") if isinstance(cut, str) else pd.Timestamp(cut)
        if time is pd.NaT or (time.tz and not zone):
            raise ValueError("it is null" if time is pd.NaT else "only one of them has a zone")
        time = time if time.tz else time.tz_localize(zone)
    except Exception as error:  # pytz's errors, for hours that a zone skips or repeats, are plain
        raise ArgumentError(
            f"at has {cut!r:.80}, which cannot be compared with {column.name!r}: "
            f"{str(error).partition('. ')[0]}. Give a time such as '2025-03-01 12:00'."
        ) from None
    return int(time.asm8.view("int64")) * casting.nanoseconds(pa.timestamp(time.unit))


def last_rows(flow: Flow, by: Names, time: str, count: Any) -> list[Flow]:
    keys, count = key_names("split_last", flow.schema, by), as_count("n", count, most=2**62)
    _time_column("split_last", flow.schema, time)
    return [LastRows(flow, keys, time, count, is_rest=is_rest) for is_rest in (True, False)]


# By how common keys are


@dataclass(frozen=True)
class _AllKnown(SafeToSend):
    """Tests whether each column's value is in that column's table."""

    tables: Mapping[str, Any]

    def __call__(self, batch: Batch) -> Array:
        found = (table.find([batch[name]], batch.backend) for name, table in self.tables.items())
        return all_valid(*(rows >= 0 for rows in found))


def k_core(flow: Flow, columns: Names, min_count: Any, workers: Workers) -> Flow:
    """Count the rows that are left, again and again, until a pass drops no key."""
    names, plan = key_names("k_core", flow.schema, columns), Plan.of_columns(flow.schema)
    least = min_count if isinstance(min_count, Mapping) else dict.fromkeys(names, min_count)
    if set(least) != set(names):
        raise ArgumentError(f"min_count must have a count for each of {names}, but is {least!r}.")
    requests = [
        Vocabulary((name,), (flow.schema[name].dtype,), as_count("min_count", least[name]))
        for name in names
    ]
    asked = [Measurement.of_inputs(plan, each, "k_core") for each in requests]
    core, sizes = flow, None
    while True:
        tables = [found["kept"] for found in engine.measure(plan, asked, core, workers)]
        if list(map(len, tables)) == sizes:
            return core
        core = Subset(flow, names, _AllKnown(dict(zip(names, tables, strict=True))))
        sizes = list(map(len, tables))
