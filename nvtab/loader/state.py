"""A loader's state as plain values, and reading those back."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import Any

from nvtab.errors import ArgumentError
from nvtab.io.sizes import as_count
from nvtab.loader.plan import Leg, Plan
from nvtab.loader.position import Pass, Position, Share

FORMAT_VERSION = 2
WORKER = "worker"  # only the state of one of a DataLoader's workers has this key


def state_at(position: Position) -> dict[str, Any]:
    legs = [[leg.ranks, list(map(list, leg.taken))] for leg in position.earlier]
    return {
        "format_version": FORMAT_VERSION,
        "epoch": position.epoch,
        "step": position.step,
        "ranks": position.ranks,
        "earlier": legs,
    }


def position_in(state: Any) -> Position:
    if not isinstance(state, Mapping) or not {"format_version", "epoch", "step"} <= set(state):
        raise ArgumentError(f"This is not the state_dict of a loader: {state!r}.")
    if state["format_version"] > FORMAT_VERSION:
        raise ArgumentError(
            f"This state is in format {state['format_version']}, but this nvtab reads formats "
            f"up to {FORMAT_VERSION}. Upgrade nvtab."
        )
    epoch, step = (as_count(name, state[name], 0) for name in ("epoch", "step"))
    if not step and WORKER not in state:
        return Position(epoch)
    try:
        earlier = tuple(
            Leg(as_count("ranks", ranks), tuple((int(first), int(last)) for first, last in taken))
            for ranks, taken in state.get("earlier", ())  # format 1 has none
        )
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"This state's 'earlier' is damaged: {error}") from None
    as_count("step", step, sum(leg.steps for leg in earlier))
    return Position(epoch, step, as_count("ranks", state.get("ranks")), earlier)


def options_of(plan: Plan) -> dict[str, Any]:
    """What decides an epoch's order, apart from the partitions and the ranks."""
    names = ("batch_size", "shuffle", "seed", "parts_per_chunk", "drop_last")
    return {name: getattr(plan, name) for name in names}


def worker_part(current: Pass, worker: int) -> dict[str, Any]:
    """What a worker adds to the state at the start of its pass."""
    return {WORKER: [worker, len(current.shares)], "share": list(astuple(current.shares[worker]))}


def share_in(state: Mapping[str, Any]) -> Share:
    return Share(*state["share"])


def from_torchdata(state: Any) -> Any:
    """The loader's state within a StatefulDataLoader's. Any other state is returned as it is."""
    if not isinstance(state, Mapping):
        return state
    if "_snapshot" not in state:  # it had no workers
        return state.get("dataset_state", state)
    if state["_steps_since_snapshot"]:
        raise ArgumentError(
            f"This state is {state['_steps_since_snapshot']} batches past its workers' snapshots, "
            "so those would come again. Save at a multiple of snapshot_every_n_steps."
        )
    return _joined([w["dataset_state"] for w in state["_snapshot"]["_worker_snapshots"].values()])


def _joined(states: Sequence[Any]) -> dict[str, Any]:
    """One state from those of all the workers of a DataLoader."""
    if not all(isinstance(state, Mapping) and WORKER in state for state in states):
        raise ArgumentError(f"These are not the states of a loader's workers: {states!r}.")
    states = sorted(states, key=lambda state: state[WORKER])
    position = Pass(position_in(states[0]), list(map(share_in, states))).position()
    shared = {name: value for name, value in states[0].items() if name not in (WORKER, "share")}
    return shared | state_at(position)
