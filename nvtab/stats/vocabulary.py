"""The values of a categorical column, ranked by how often they occur."""

from collections.abc import Sequence
from dataclasses import dataclass

from nvtab.backend import Array, ArrayColumn, Backend, Batch, CodedColumn, Column, coded
from nvtab.backend.columns import all_valid, flat_values
from nvtab.stats.keyed import KeyedState, KeyedStatistic, Tally
from nvtab.stats.table import ROW, Table
from nvtab.stats.totals import ROWS, Arrays

# A key's rank in the earlier fit. It is merged as a minimum, which starts at the greatest
# integer, so new keys sort after all the earlier ones.
_EARLIER = ("", "min")


@dataclass(frozen=True)
class Vocabulary(KeyedStatistic):
    """Gives `kept`, a Table of keys and their `count`, by falling count and then rising key.

    With one key type, all the columns feed one vocabulary; with several, they form tuples.
    Values are cut by `min_count` and `max_keys` only after the last merge; with `keep_cut` they
    are given as a second table, `cut`.
    """

    min_count: int = 0
    max_keys: int | None = None
    keep_cut: bool = False

    @property
    def key_columns(self) -> tuple[str, ...]:
        return self.columns

    def update(self, tally: Tally, batch: Batch) -> None:
        columns = [flat_values(batch[name]) for name in self.columns]
        for keys in [[column] for column in columns] if len(self.key_types) == 1 else [columns]:
            if len(keys) == 1 and isinstance(keys[0], CodedColumn):
                column = coded.counted(batch.backend, keys[0])
                tally.totals.add_rows(tally.number([column.entries]), column.counts)
            else:
                tally.totals.add_rows(tally.number(keys))

    def finalize(self, state: KeyedState) -> dict[str, Table]:
        rows = self.candidates(state)
        return self.split(rows.take(self.order(rows)[: None if self.keep_cut else self.max_keys]))

    def candidates(self, state: KeyedState) -> Batch:
        """Return the keys that may belong in a table, and their `count`."""
        backend, keys, counts = state.keys.backend, state.keys, state.totals[ROWS]
        cut_now = self.min_count > 1 and not self.keep_cut
        frequent = counts >= self.min_count if cut_now else None
        wanted = all_valid(frequent, any_valid(list(keys.values()), backend))
        earlier = (
            {"earlier": ArrayColumn(state.totals[_EARLIER])} if _EARLIER in state.totals else {}
        )
        rows = keys.with_columns({**keys, "count": ArrayColumn(counts), **earlier})
        return rows if wanted is None else rows.take(backend.xp.flatnonzero(wanted))

    def order(self, rows: Batch) -> Array:
        first = [rows["earlier"]] if "earlier" in rows else []
        falling = [False] * len(first) + [True]
        return rows.backend.sort_order([*first, rows["count"], *self._keys(rows)], falling)

    def totals_of(self, rows: Batch) -> Arrays:
        names = {ROWS: "count", _EARLIER: ROW}
        return {key: rows.backend.numbers(rows[n]).values for key, n in names.items() if n in rows}

    def split(self, rows: Batch) -> dict[str, Table]:
        """Return the tables, from candidates in order. Those of a shard come with their ranks."""
        backend, kept = rows.backend, rows.num_rows
        if self.min_count > 0:
            kept = int((backend.numbers(rows["count"]).values >= self.min_count).sum())
        if self.max_keys is not None:
            ranks = backend.numbers(rows[ROW]).values if ROW in rows else None
            kept = min(kept, self.max_keys if ranks is None else int((ranks < self.max_keys).sum()))

        def table(part: Batch, names: Sequence[str]) -> Table:
            values = {name: part[name] for name in names if name in part}
            return Table.from_columns(self._keys(part), values, backend)

        cut = {"cut": table(rows.slice(kept, rows.num_rows), ["count"])} if self.keep_cut else {}
        return {"kept": table(rows.slice(0, kept), ["count", ROW]), **cut}

    def _keys(self, rows: Batch) -> list[Column]:
        return [rows[str(i)] for i in range(len(self.key_types))]


def any_valid(parts: Sequence[Column], backend: Backend) -> Array | None:
    """False where a key is null, which a tuple is only if all its parts are."""
    known = None
    for part in parts:
        valid = backend.valid(part)
        if valid is None:
            return None
        known = valid if known is None else known | valid
    return known
