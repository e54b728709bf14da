"""The record that looks up what a table said of a key at a row's time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from nvtab.arithmetic import ceil_div
from nvtab.backend import Batch, Column, ticks
from nvtab.backend.columns import all_valid
from nvtab.graph.bound.base import Bound
from nvtab.stats import versions


@dataclass(frozen=True)
class AsOf(Bound):
    """`joined` gives the stored column for each output.

    Times and `tolerance` are counted in `tick_type`, of which `scale` make a tick of the table's.
    """

    keys: tuple[str, ...]
    time: str
    tick_type: pa.DataType
    scale: int
    tolerance: int | None
    exact: bool
    table: versions.Versions
    joined: Mapping[str, str]

    @property
    def outputs(self) -> Sequence[str]:
        return tuple(self.joined)

    def apply(self, batch: Batch) -> Mapping[str, Column]:
        backend, keys = batch.backend, [batch[name] for name in self.keys]
        times = ticks.to_ticks(batch[self.time], self.tick_type, backend)
        now = limits = times.values
        if self.scale > 1:
            limits = now // self.scale if self.exact else ceil_div(now, self.scale)
        rows, table = versions.latest(self.table, keys, limits, self.exact, backend)
        is_recent = None
        if self.tolerance is not None:
            oldest = backend.xp.maximum(now, self.tolerance - 2**63) - self.tolerance
            then = backend.gather(table.array(versions.TIME, backend), rows)
            is_recent = then >= ceil_div(oldest, self.scale)
        if (is_seen := all_valid(times.valid, is_recent)) is not None:
            rows = backend.xp.where(is_seen, rows, -1)
        return {
            name: backend.take(table.column(stored, backend), rows, missing=True)
            for name, stored in self.joined.items()
        }
