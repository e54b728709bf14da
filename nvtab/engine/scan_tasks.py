"""What the tasks of a pass do: scan partitions, merge states and finish them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nvtab.arithmetic import ceil_div, even_ranges
from nvtab.backend import Backend, Batch
from nvtab.engine.memory_budget import MemoryBudget, SpilledState
from nvtab.graph.blame import Label, blaming
from nvtab.stats import Statistic
from nvtab.stats.keyed import KeyedAccumulator, KeyedStatistic
from nvtab.stats.table import ROW

# Eight bytes of keys can take ten times that in a table, and one step should fill half at most.
_GROWTH = 20


@dataclass(frozen=True)
class Member:
    """A statistic within a scan."""

    statistic: Statistic
    slots: Mapping[str, str]
    label: Label


def scan(batches: Iterable[Batch], members: Sequence[Member], budget: MemoryBudget) -> list[Any]:
    """Return each member's state for a run of partitions."""
    shared: dict[Any, Any] = {}
    accumulators = [member.statistic._accumulator(member.slots, shared) for member in members]
    spilled: dict[KeyedAccumulator, list[SpilledState]] = {
        s: [] for s in accumulators if isinstance(s, KeyedAccumulator)
    }
    for batch in batches:
        steps = ceil_div(_GROWTH * batch.__sizeof__(), max(budget.task_bytes, 1)) if spilled else 1
        for rows in even_ranges(batch.num_rows, max(min(steps, batch.num_rows), 1)):
            _spill_if_full(spilled, budget)
            part = batch.slice(rows.start, rows.stop)
            for member, each in zip(members, accumulators, strict=True):
                with blaming(member.label, batch.origin):
                    each.add(part.with_columns({n: part[s] for n, s in member.slots.items()}))
        del batch, part  # free them before the next is made
    return [
        budget.merged(each.statistic, [*spilled[each], each.drained()])
        if isinstance(each, KeyedAccumulator)
        else each.state()
        for each in accumulators
    ]


def _spill_if_full(
    spilled: Mapping[KeyedAccumulator, list[SpilledState]], budget: MemoryBudget
) -> None:
    is_full = sum(each.footprint for each in spilled) > budget.task_bytes
    share = budget.task_bytes // (2 * len(spilled)) if is_full else budget.task_bytes
    large = {
        each.index_key
        for each in spilled
        if each.footprint > min(share, budget.table_bytes(each.statistic))
    }
    # Accumulators that share an index start afresh together, which frees it before the copy.
    states = [(each, each.drained()) for each in spilled if each.index_key in large]
    while states:
        each, state = states.pop()
        spilled[each].append(SpilledState.of(each.statistic, state, budget.scratch))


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


def merge(
    members: Sequence[Member], index: int, states: Sequence[Any], budget: MemoryBudget
) -> Any:
    statistic = members[index].statistic
    with blaming(members[index].label):
        if isinstance(statistic, KeyedStatistic):
            return budget.merged(statistic, states)
        return states[0] if len(states) == 1 else statistic.merge(states)


def finalize(
    members: Sequence[Member], index: int, states: Sequence[Any], budget: MemoryBudget
) -> Any:
    """Return the result; or the spilled state, if that must be finished in shards."""
    statistic, state = members[index].statistic, merge(members, index, states, budget)
    if isinstance(state, SpilledState):
        return state
    if isinstance(statistic, KeyedStatistic) and not budget.admits(state.footprint):
        return SpilledState.of(statistic, state, budget.scratch)
    with blaming(members[index].label):
        return statistic.finalize(state)
