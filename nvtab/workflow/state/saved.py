"""A state as a folder: a table of keys for each timeline, and one of events for each member."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from nvtab.backend import ArrayColumn, Batch, host_backend
from nvtab.errors import SavedWorkflowError
from nvtab.stats import Table
from nvtab.stats.events import Events
from nvtab.workflow.saved.decoder import Decoder
from nvtab.workflow.saved.encoder import Encoder
from nvtab.workflow.saved.store import Form, Store
from nvtab.workflow.state.layout import Layout
from nvtab.workflow.state.runs import Past, Run

STATE = Form("state", 1, "_events", "make it again from the events")
OTHER_FIT = (
    "other ops, or another fit of those that lead to Rolling, History, TimeSince or Sessionize. "
    "Make a new one with workflow.state(events)."
)


def save(store: Store, layout: Layout, pasts: Sequence[Past]) -> None:
    timelines = [_as_tables(past) for past in pasts]
    encoded = Encoder(store.add_table, allow_pickle=False).encode(timelines)
    store.commit({"steps": layout.description, "timelines": encoded})


def _as_tables(past: Past) -> dict[str, Any]:
    backend, (run,) = host_backend(), past.as_one_run().runs
    arrays = {"latest": run.latest, "earliest": run.earliest}
    arrays |= {f"stop_{number}": each.offsets[1:] for number, each in enumerate(run.events)}
    by_key = {name: ArrayColumn(array) for name, array in arrays.items()}
    events = ({"time": ArrayColumn(each.times), **each.columns} for each in run.events)
    return {
        "keys": Table.from_columns(run.index.keys(), by_key, backend),
        "events": [Table.from_columns([], columns, backend) for columns in events],
        "lateness": past.lateness,
    }


def load(store: Store, layout: Layout, empty: Sequence[Past]) -> list[Past]:
    def rebuild(body: Mapping[str, Any]) -> list[Past]:
        if not layout.agrees_with(body["steps"]):
            raise SavedWorkflowError(f"The state in {store} was made with {OTHER_FIT}")
        timelines = Decoder(store, {}, allow_pickle=False).decode(body["timelines"])
        return [_from_tables(past, **each) for past, each in zip(empty, timelines, strict=True)]

    return store.read(rebuild)


def _from_tables(past: Past, keys: Table, events: Sequence[Table], lateness: int) -> Past:
    backend = host_backend()
    index, members = backend.key_index(past.key_types, len(keys)), []
    index.add([keys.column(name, backend) for name in keys.keys])
    for number, table in enumerate(events):
        offsets = backend.xp.concatenate([[0], keys.array(f"stop_{number}", backend)])
        columns = Batch.from_arrow(table.data.drop_columns("time"), backend).columns
        members.append(Events(offsets, table.array("time", backend), columns, backend))
    latest, earliest = (keys.array(name, backend) for name in ("latest", "earliest"))
    return replace(past, runs=[Run(index, latest, earliest, members)], lateness=lateness)
