"""Categorify's ids: from keys to ids, and back."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
import pyarrow as pa

from nvtab.backend import ArrayColumn, Backend, Batch, Column, ListColumn, host_backend
from nvtab.backend.columns import flat_values, shaped_like
from nvtab.errors import ColumnError
from nvtab.schema import Schema
from nvtab.stats.table import ROW
from nvtab.stats.vocabulary import any_valid

NULL_ID = 1
FIRST_UNSEEN_ID = 2


@dataclass(frozen=True)
class Encoding:
    """One output: the inputs that form its keys, and where its table's ids start."""

    parts: tuple[str, ...]
    table: Any
    buckets: int
    offset: int
    dtype: pa.DataType

    @cached_property
    def first_known(self) -> int:
        return self.offset + FIRST_UNSEEN_ID + self.buckets

    def ids(self, batch: Batch) -> Column:
        backend, first = batch.backend, batch.columns[self.parts[0]]
        if len(self.parts) > 1:
            return self._ids([batch[part] for part in self.parts], backend)
        if type(first) is ListColumn:
            return shaped_like(first, self._ids([first.values], backend))
        return self._ids([first], backend)

    def _ids(self, keys: list[Column], backend: Backend) -> Column:
        rows = self.table.find(keys, backend)
        unseen = backend.xp.flatnonzero(rows < 0) if self.buckets > 1 else None
        # Row -1 lands on the last unseen id, which is right when there is only one.
        ids = backend.shift(rows, self.first_known, self.dtype)
        if unseen is not None:
            hashes = backend.hash_rows([backend.take(key, unseen) for key in keys])
            ids[unseen] = hashes % self.buckets + (self.offset + FIRST_UNSEEN_ID)
        valid = any_valid(keys, backend)
        column = ArrayColumn(ids, valid, self.dtype)
        return column if valid is None else backend.fill_null(column, self.offset + NULL_ID)

    def values(self, column: Column, backend: Backend) -> dict[str, Column]:
        """Each part's values, with null for the reserved ids and for padding."""
        xp, last = backend.xp, self.first_known + len(self.table) - 1
        ids = backend.fill_array(backend.numbers(backend.cast(flat_values(column), pa.int64())), 0)
        if (alien := (ids != 0) & ((ids < self.offset) | (ids > last))).any():
            raise ColumnError(f"{int(ids[alien][0])} is not among its ids, which end at {last}.")
        ranks = ids - self.first_known
        table = self.table.ranked(backend.to_host(ranks[ranks >= 0]))
        rows = xp.where(ranks >= 0, xp.cumsum(ranks >= 0) - 1, -1)
        keys = (
            backend.take(backend.from_arrow(table[key]), rows, missing=True)
            for key in self.table.keys
        )
        return {part: shaped_like(column, key) for part, key in zip(self.parts, keys, strict=True)}

    def vocabulary(self) -> pd.DataFrame:
        """A combo's values are tuples."""
        data, keys = pa.concat_tables(self.table.pieces()).sort_by(ROW), self.table.keys
        frame = pd.DataFrame({"id": data[ROW].to_numpy() + self.first_known})
        if len(keys) > 1:
            frame["value"] = list(zip(*(data[key].to_pylist() for key in keys), strict=True))
        columns = {"value": data[keys[0]]} if len(keys) == 1 else {}
        fields = [
            pa.field(n, c.type, c.null_count > 0)
            for n, c in {**columns, "count": data["count"]}.items()
        ]
        batch = Batch.from_arrow(pa.table({**columns, "count": data["count"]}), host_backend())
        return frame.join(batch.to_frame(Schema.from_arrow(pa.schema(fields))))
