"""A table in which a key has a row for each time that its values changed, and its look-up.

In memory it is `keys`, with each one's span in `rows`. A large one is `rows` in shards, in order
of hash and time, and the `firsts` of those shards. So one key's rows can fill several shards.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab.arithmetic import ceil_div, even_ranges
from nvtab.backend import Array, ArrayColumn, Backend, Batch, Column, host_backend, ticks
from nvtab.backend.columns import all_valid
from nvtab.errors import ColumnError
from nvtab.io.scratch import Scratch
from nvtab.stats.events import Timeline
from nvtab.stats.sharded import HASH, Shard, ShardedTable
from nvtab.stats.table import Table, key_name

Versions = Mapping[str, Any]

TIME = "time"
_SHARD_BYTES = 32 * 2**20


def stored_name(number: int) -> str:
    """Return the name under which a joined column is stored, as its own could be any."""
    return f"value_{number}"


@dataclass(frozen=True)
class VersionColumns:
    """The columns of a user's table from which its versions are made."""

    keys: Sequence[str]
    time: str
    tick_type: pa.DataType
    values: Sequence[str]

    @property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys([*self.keys, self.time, *self.values]))

    @property
    def _stored_keys(self) -> list[str]:
        return [key_name(number) for number in range(len(self.keys))]

    def _times(self, batch: Batch) -> ArrayColumn:
        try:
            return ticks.to_ticks(batch[self.time], self.tick_type, batch.backend)
        except ColumnError as error:
            raise ColumnError(f"The table's time {self.time!r}: {error}") from None

    def _values(self, batch: Batch) -> dict[str, Column]:
        return {stored_name(number): batch[name] for number, name in enumerate(self.values)}

    def in_memory(self, batch: Batch) -> Versions:
        backend, keys = batch.backend, [batch[name] for name in self.keys]
        timeline = Timeline.of(keys, self._times(batch), backend)
        events = timeline.events(self._values(batch))
        spans = dict(zip(("start", "stop"), map(ArrayColumn, events.spans), strict=True))
        rows = {TIME: ArrayColumn(events.times), **events.columns}
        return {
            "keys": Table.from_columns(timeline.index.keys(), spans, backend),
            "rows": Table.from_columns([], rows, backend),
        }

    def hashed(self, batch: Batch) -> Batch:
        """Return the rows that have a key and a time, to be sorted by HASH and TIME."""
        backend, keys, times = batch.backend, [batch[n] for n in self.keys], self._times(batch)
        columns = dict(zip(self._stored_keys, keys, strict=True))
        columns |= {HASH: ArrayColumn(backend.hash_rows(keys)), TIME: times, **self._values(batch)}
        rows, valid = batch.with_columns(columns), all_valid(*map(backend.valid, [*keys, times]))
        return rows if valid is None else rows.take(backend.xp.flatnonzero(valid))

    def in_shards(self, in_order: Iterable[Batch], scratch: Scratch) -> Versions:
        shards, firsts = [], []
        for batch in in_order:
            data = batch.on(host_backend()).to_arrow()
            stored = data.drop_columns(HASH)
            for rows in filter(None, even_ranges(len(data), ceil_div(data.nbytes, _SHARD_BYTES))):
                shards.append(Shard.write(stored[rows.start : rows.stop], scratch))
                firsts.append((data[HASH][rows.start].as_py(), data[TIME][rows.start].as_py()))
        hashes, times = zip(*firsts, strict=True) if firsts else ((), ())
        starts = {"hash": pa.array(hashes, pa.uint64()), TIME: pa.array(times, pa.int64())}
        return {
            "firsts": Table(pa.table(starts), ()),
            "rows": ShardedTable(
                scratch.place[0], shards, stored.schema, self._stored_keys, scratch
            ),
        }


def gathered(versions: Versions) -> tuple[Table, Table]:
    """Return the `keys` and the `rows` in memory, even of a table in shards."""
    if "firsts" not in versions:
        return versions["keys"], versions["rows"]
    backend, table = host_backend(), versions["rows"].gathered()
    keys = [table.column(name, backend) for name in table.keys]
    index = backend.key_index([key.dtype for key in keys])
    order, offsets = backend.group_order(index.add(keys), len(index))
    spans = {"start": ArrayColumn(offsets[:-1]), "stop": ArrayColumn(offsets[1:])}
    return Table.from_columns(index.keys(), spans, backend), Table(table.data.take(order), ())


def latest(
    versions: Versions, keys: Sequence[Column], times: Array, inclusive: bool, backend: Backend
) -> tuple[Array, Table]:
    """Return each key's last row before its time, or -1, and a table in memory with those rows."""
    shift = -1 if inclusive else 0
    if "firsts" in versions:
        return _latest_in_shards(versions["firsts"], versions["rows"], keys, times, shift, backend)
    index, table = versions["keys"], versions["rows"]
    found = index.find(keys, backend)
    starts, stops = (backend.gather(index.array(n, backend), found) for n in ("start", "stop"))
    places = backend.search(table.array(TIME, backend), times, (shift,), (starts, stops))[0]
    return backend.xp.where(places > starts, places - 1, -1), table


def _latest_in_shards(
    firsts: Table,
    table: ShardedTable,
    keys: Sequence[Column],
    times: Array,
    shift: int,
    backend: Backend,
) -> tuple[Array, Table]:
    host, hashes, times = host_backend(), *map(backend.to_host, (backend.hash_rows(keys), times))
    order = np.argsort(hashes)  # so that searches go through a shard from its start to its end

    def last_before(known: np.ndarray, known_times: np.ndarray, own: np.ndarray) -> np.ndarray:
        spans = np.searchsorted(known, hashes[own]), np.searchsorted(known, hashes[own], "right")
        return host.search(known_times, times[own], (shift,), spans)[0] - 1

    homes = last_before(firsts.array("hash", host), firsts.array(TIME, host), order)
    by_home, offsets = host.group_order(homes + 1, len(firsts) + 1)
    asking, parts = [order[:0]], [table.schema.empty_table()]
    for number, (start, stop) in enumerate(pairwise(offsets[1:].tolist())):
        if start < stop:
            own, shard = order[by_home[start:stop]], table.mapped(number)
            rows = last_before(shard[HASH].to_numpy(), shard[TIME].to_numpy(), own)
            is_found = shard[HASH].to_numpy()[rows] == hashes[own]
            asking.append(own[is_found])
            parts.append(pa.table(shard.drop_columns(HASH).take(rows[is_found])))
    found, near = backend.xp.asarray(np.concatenate(asking)), Table(pa.concat_tables(parts), ())
    theirs = [near.column(name, backend) for name in table.keys]
    _require_equal([backend.take(key, found) for key in keys], theirs, backend)
    places = backend.xp.full(len(hashes), -1, "int64")
    places[found] = backend.xp.arange(len(found))
    return places, near


def _require_equal(ours: Sequence[Column], theirs: Sequence[Column], backend: Backend) -> None:
    index = backend.key_index([column.dtype for column in theirs])
    if (index.add(theirs) != index.find(ours)).any():
        raise ColumnError(
            "two different keys have one hash, so a table of this size cannot tell them apart. "
            "Cast the keys of both sides to text."
        )
