"""What the tasks of a pass do: scan partitions, merge states and finish them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nvtab.backend import Backend, Batch
from nvtab.engine.flow import even_ranges
from nvtab.engine.spilling import Room, Spilled
from nvtab.graph.program import blaming
from nvtab.stats import Statistic
from nvtab.stats.keyed import KeyedScan, KeyedStatistic
from nvtab.stats.table import ROW

# Eight bytes of keys can take ten times that in a table, and one step should fill half at most.
_GROWTH = 20


@dataclass(frozen=True)
class Member:
    """A statistic within a scan."""

    statistic: Statistic
    slots: Mapping[str, str]
    label: str


def scan(batches: Iterable[Batch], members: Sequence[Member], room: Room) -> list[Any]:
    shared: dict[Any, Any] = {}
    scans = [member.statistic._scan(member.slots, shared) for member in members]
    spilled: dict[KeyedScan, list[Spilled]] = {s: [] for s in scans if isinstance(s, KeyedScan)}
    for batch in batches:
        steps = -(-_GROWTH * batch.__sizeof__() // max(room.task_bytes, 1)) if spilled else 1
        for rows in even_ranges(batch.num_rows, max(min(steps, batch.num_rows), 1)):
            _spill_if_full(spilled, room)
            part = batch.slice(rows.start, rows.stop)
            for member, each in zip(members, scans, strict=True):
                with blaming(member.label, batch.origin):
                    each.add(part.with_columns({n: part[s] for n, s in member.slots.items()}))
        del batch, part  # free them before the next is made
    return [
        room.merged(each.statistic, [*spilled[each], each.drained()])
        if isinstance(each, KeyedScan)
        else each.state()
        for each in scans
    ]


def _spill_if_full(spilled: Mapping[KeyedScan, list[Spilled]], room: Room) -> None:
    if sum(each.footprint for each in spilled) > room.task_bytes:
        share = room.task_bytes // (2 * len(spilled))
        large = {each.index_key for each in spilled if each.footprint > share}
        # Scans that share an index start afresh together, and it is freed before the copying.
        states = [(each, each.drained()) for each in spilled if each.index_key in large]
        while states:
            each, state = states.pop()
            spilled[each].append(Spilled.of(each.statistic, state, room.scratch))


def pick(states: Sequence[Any], index: int) -> Any:
    return states[index]


def resume(members: Sequence[Member], index: int, result: Any) -> Any:
    return members[index].statistic.resume(result)


def resume_piece(
    members: Sequence[Any], index: int, table: Any, is_ranked: bool, backend: Backend, piece: int
) -> Any:
    rows = Batch.from_arrow(table.piece(piece), backend)
    with blaming(members[index].label):
        return members[index].statistic.resumed(
            rows.select(n for n in rows if is_ranked or n != ROW)
        )


def merge(members: Sequence[Member], index: int, states: Sequence[Any], room: Room) -> Any:
    statistic = members[index].statistic
    with blaming(members[index].label):
        if isinstance(statistic, KeyedStatistic):
            return room.merged(statistic, states)
        return states[0] if len(states) == 1 else statistic.merge(states)


def finalize(members: Sequence[Member], index: int, states: Sequence[Any], room: Room) -> Any:
    """The result; or the state in files, if that must be finished in shards."""
    statistic, state = members[index].statistic, merge(members, index, states, room)
    if isinstance(state, Spilled):
        return state
    if isinstance(statistic, KeyedStatistic) and not room.admits(state.footprint):
        return Spilled.of(statistic, state, room.scratch)
    with blaming(members[index].label):
        return statistic.finalize(state)
