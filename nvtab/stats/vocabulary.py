"""The values of a categorical column, ranked by how often they occur."""

from collections.abc import Sequence
from dataclasses import dataclass

from nvtab.backend import Array, ArrayColumn, Backend, Batch, Column
from nvtab.backend.columns import all_valid, flat_values
from nvtab.stats.keyed import KeyedState, KeyedStatistic, Tally
from nvtab.stats.table import Table
from nvtab.stats.totals import ROWS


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
            tally.totals.add_rows(tally.number(keys))

    def finalize(self, state: KeyedState) -> dict[str, Table]:
        backend, keys, counts = state.keys.backend, state.keys, state.totals[ROWS]
        cut_now = self.min_count > 1 and not self.keep_cut
        frequent = counts >= self.min_count if cut_now else None
        wanted = all_valid(frequent, any_valid(list(keys.values()), backend))
        if wanted is not None:
            rows = backend.xp.flatnonzero(wanted)
            keys, counts = keys.take(rows), backend.gather(counts, rows)

        def table(rows: Array) -> Table:
            values = {"count": ArrayColumn(backend.gather(counts, rows))}
            return Table.from_columns(list(keys.take(rows).values()), values, backend)

        order = backend.sort_order([ArrayColumn(counts), *keys.values()], [True])
        kept = order[: int((counts >= self.min_count).sum())][: self.max_keys]
        cut = {"cut": table(order[len(kept) :])} if self.keep_cut else {}
        return {"kept": table(kept), **cut}


def any_valid(parts: Sequence[Column], backend: Backend) -> Array | None:
    """False where a key is null, which a tuple is only if all its parts are."""
    known = None
    for part in parts:
        valid = backend.valid(part)
        if valid is None:
            return None
        known = valid if known is None else known | valid
    return known
