"""Flows that are made of several others: end to end, or joined by key."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby

from nvtab.backend import Array, Batch, Column
from nvtab.backend.keys import paired_rows
from nvtab.engine.flow import Flow
from nvtab.engine.job import Job
from nvtab.engine.partitions import Partitions
from nvtab.engine.shuffle.routing import route_by_keys, shuffle
from nvtab.engine.tasks import Task
from nvtab.engine.workers import Workers
from nvtab.io.partitions import Capacity
from nvtab.io.schemas import unify_columns
from nvtab.schema import ColumnSchema, Schema


class _Combined(Flow):
    def __init__(
        self, parents: Sequence[Flow], schema: Schema, columnar: bool, has_lengths: bool
    ) -> None:
        super().__init__([file for each in parents for file in each.files], columnar, has_lengths)
        self._parents = parents
        self._schema = schema

    @property
    def schema(self) -> Schema:
        return self._schema

    def lineage(self) -> Iterator[Flow]:
        yield self
        for each in self._parents:
            yield from each.lineage()

    def needs_survey(self, capacity: Capacity) -> bool:
        return any(each.needs_survey(capacity) for each in self._parents)

    def survey(self, workers: Workers) -> None:
        for each in self._parents:
            each.survey(workers)


class Concatenated(_Combined):
    """The partitions of one flow after another's. A column that one lacks is null there."""

    def __init__(self, parents: Sequence[Flow]) -> None:
        schema, columnar = _united([p.schema for p in parents]), all(p.columnar for p in parents)
        super().__init__(parents, schema, columnar, all(each.has_lengths for each in parents))

    def _expecting(self, names: Collection[str], fitted: Schema) -> Flow:
        return self._over([each.expecting(names, fitted) for each in self._parents])

    def sized_for(self, added: float) -> Flow:
        return self._over([each.sized_for(added) for each in self._parents])

    def _over(self, parents: Sequence[Flow]) -> Flow:
        return self if list(parents) == list(self._parents) else Concatenated(parents)

    def open(self, job: Job, names: Sequence[str]) -> Partitions:
        tables = [each.open(job, [n for n in names if n in each.schema]) for each in self._parents]
        homes = [(number, i) for number, table in enumerate(tables) for i in range(table.count)]

        def stream(indices: Sequence[int]) -> Task:
            runs = groupby((homes[i] for i in indices), lambda home: home[0])
            return Task(None, chain, *(tables[n].stream([i for _, i in run]) for n, run in runs))

        lengths = [rows for table in tables for rows in table.rows or ()]
        return Partitions(
            stream,
            tables[0].backend,
            [follows for table in tables for follows in table.follows],
            sum(table.nbytes for table in tables),
            lengths if len(lengths) == len(homes) else None,
            any(table.held for table in tables),
        ).map(_filled, self.schema.select_by_name(names))


def _united(schemas: Sequence[Schema]) -> Schema:
    found: dict[str, tuple[ColumnSchema, str]] = {}
    for number, schema in enumerate(schemas):
        for column in schema:
            known, first = found.setdefault(column.name, (column, f"datasets[{number}]"))
            if known != column:
                both = unify_columns(known, first, column, f"datasets[{number}]", "Cast one.")
                found[column.name] = both, first
    return Schema(
        column if all(name in schema for schema in schemas) else replace(column, nullable=True)
        for name, (column, _) in found.items()
    )


def _filled(batch: Batch, schema: Schema) -> Batch:
    lacking = (column for column in schema if column.name not in batch)
    nulls = {c.name: batch.backend.nulls(c.arrow_type, batch.num_rows) for c in lacking}
    return batch.with_columns({**batch, **nulls}).conform(schema)


@dataclass(frozen=True)
class Side:
    """One table of a join. `outputs` gives its column for each of the join's that it fills.

    Its `keys` have the types in which both sides' are compared.
    """

    keys: Schema
    outputs: Mapping[str, str]
    keeps_unmatched: bool

    def giving(self, names: Iterable[str]) -> Side:
        return replace(self, outputs={n: self.outputs[n] for n in names if n in self.outputs})

    @property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys([*self.keys.column_names, *self.outputs.values()]))

    def keys_of(self, batch: Batch) -> list[Column]:
        return list(batch.conform(self.keys).values())


class Merged(_Combined):
    """A row for each pair of rows with equal keys. Null matches null."""

    def __init__(self, parents: Sequence[Flow], sides: Sequence[Side], schema: Schema) -> None:
        super().__init__(parents, schema, columnar=False, has_lengths=False)
        self._sides = sides
        self.order_follows_partitions = True
        self._is_right_small: bool | None = None  # settled once, as the rows' order depends on it

    def open(self, job: Job, names: Sequence[str]) -> Partitions:
        sides, schema = [s.giving(names) for s in self._sides], self.schema.select_by_name(names)
        left, right = (f.open(job, s.inputs) for f, s in zip(self._parents, sides, strict=True))
        if self._is_right_small is None:
            self._is_right_small = right.count == 1
        if self._is_right_small and not sides[1].keeps_unmatched:  # every partition can have it all
            whole = job.add("merge-right", Batch.concat, right.gathered(job, "merge-read"))
            whole = job.run_first("Reading", whole)
            joined = left.map(_joined, whole, *sides, schema, same_rows=False)
        else:
            count = max(left.count, right.count)
            ours, theirs = (
                shuffle(job, table, partial(_route, side), count)
                for table, side in zip((left, right), sides, strict=True)
            )
            joined = ours.zipped([theirs]).map(_pair_joined, *sides, schema, same_rows=False)
        return replace(joined, nbytes=left.nbytes + right.nbytes)


def _route(side: Side, batch: Batch, index: int, count: int) -> Array:
    return route_by_keys(side.keys.column_names, batch.conform(side.keys), index, count)


def _pair_joined(pair: tuple[Batch, Batch], left: Side, right: Side, schema: Schema) -> Batch:
    return _joined(*pair, left, right, schema)


def _joined(ours: Batch, theirs: Batch, left: Side, right: Side, schema: Schema) -> Batch:
    backend, xp = ours.backend, ours.backend.xp
    index = backend.key_index([key.dtype for key in right.keys], theirs.num_rows)
    groups = index.add(right.keys_of(theirs))
    order, offsets = backend.group_order(groups, len(index))
    found = index.find(left.keys_of(ours))
    counts = offsets[1:] - offsets[:-1]
    rows, places = paired_rows(found, offsets[:-1], counts, left.keeps_unmatched, backend)
    others = xp.where(places < 0, -1, backend.gather(order, places))
    parts = [_rows_of([(left, ours, rows), (right, theirs, others)], schema)]
    if right.keeps_unmatched:
        is_matched = xp.zeros(len(index), bool)
        is_matched[found[found >= 0]] = True
        parts.append(_rows_of([(right, theirs, xp.flatnonzero(~is_matched[groups]))], schema))
    return Batch.concat(parts)


def _rows_of(picks: Sequence[tuple[Side, Batch, Array]], schema: Schema) -> Batch:
    """Return each side's chosen rows beside one another. A shared key comes from the first."""
    _, first, rows = picks[0]
    columns: dict[str, Column] = {}
    for side, batch, own in picks:
        for name in side.outputs.keys() - columns.keys():
            columns[name] = batch.backend.take(batch[side.outputs[name]], own, missing=True)
    return _filled(Batch(columns, len(rows), first.backend), schema)
