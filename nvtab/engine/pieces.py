"""A partition cut by destination, and its pieces as bytes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import pyarrow as pa

from nvtab.backend import ArrayColumn, Backend, Batch

_POSITIONS = "\0positions"


@dataclass(frozen=True)
class Cut:
    """Partition number `source`, with its rows in order of their destinations."""

    source: int
    rows: Batch
    offsets: list[int]

    def spans(self) -> Iterator[tuple[int, int, int]]:
        """Destination, start and stop. The first partition gives empty ones too, for the types."""
        for place, (start, stop) in enumerate(pairwise(self.offsets)):
            if stop > start or self.source == 0:
                yield place, start, stop

    def packed(self) -> Iterator[tuple[int, pa.Buffer]]:
        # Through Arrow, a piece costs one call however many columns it has.
        rows = self.rows
        positions = {} if rows.positions is None else {_POSITIONS: ArrayColumn(rows.positions)}
        columns = {**rows, **positions} or {"": rows.backend.nulls(pa.null(), rows.num_rows)}
        table = rows.with_columns(columns).to_arrow()
        for place, start, stop in self.spans():
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, table.schema) as writer:
                writer.write_table(table.slice(start, stop - start))
            yield place, sink.getvalue()


def unpacked(pieces: Iterable[Any], backend: Backend) -> Batch:
    table = pa.concat_tables(pa.ipc.open_stream(piece).read_all() for piece in pieces)
    batch = Batch.from_arrow(table, backend)
    positions = backend.numbers(batch[_POSITIONS]).values if _POSITIONS in batch else None
    return replace(batch.select(name for name in batch if name != _POSITIONS), positions=positions)
