"""What users hold to serve features from a key's past."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from nvtab import dtypes, engine
from nvtab.backend import Batch, Column, host_backend, ticks
from nvtab.backend.keys import compared_type, has_places
from nvtab.dataset import Dataset
from nvtab.errors import ArgumentError
from nvtab.extras import described_type
from nvtab.graph.blame import Label, blaming
from nvtab.graph.input_types import input_type
from nvtab.graph.program import Recall
from nvtab.graph.windows import Member, Windows
from nvtab.ops.support import durations
from nvtab.schema import ColumnSchema, Schema, missing_column
from nvtab.stats.events import Questions
from nvtab.workflow.arrays import is_one_value
from nvtab.workflow.fields import Field
from nvtab.workflow.fitted import Fit
from nvtab.workflow.flows import whole_frame
from nvtab.workflow.records import Records, are_records
from nvtab.workflow.saved.store import Store
from nvtab.workflow.state import saved
from nvtab.workflow.state.layout import Layout
from nvtab.workflow.state.runs import Past, Run


class State:
    """What a workflow's windows need of each key's events. `Workflow.state` makes one.

    It lives in this process's memory. Threads may read it while another updates it.
    """

    def __init__(self, fit: Fit, as_dataset: Callable[[Any, Schema], Dataset]) -> None:
        self._fit, self._layout, self._as_dataset = fit, Layout.of(fit), as_dataset
        self._fields = {column.name: Field(column) for column in self._layout.inputs}
        self._updating = threading.Lock()
        self._pasts: Sequence[Past] = self._empty()

    def __repr__(self) -> str:
        return f"<State of {', '.join(map(repr, self._layout.inputs.column_names))}>"

    def __reduce__(self) -> tuple[Any, ...]:
        contents = [{"runs": past.runs, "lateness": past.lateness} for past in self._pasts]
        return State, (self._fit, self._as_dataset), contents

    def __setstate__(self, contents: Sequence[Mapping[str, Any]]) -> None:
        self._pasts = [replace(p, **own) for p, own in zip(self._pasts, contents, strict=True)]

    def update(self, events: Any) -> None:
        """Add a record, a list of them, a frame or a Dataset. Late events are placed by their time.

        Readers see all of the events or none. If it fails, the state stays as it was.
        """
        with self._updating:
            pasts = self._pasts
            for batch in self._batches(events):
                pasts = self._with(pasts, batch)
            self._pasts = pasts

    def save(self, path: Any, *, storage_options: Mapping[str, Any] | None = None) -> None:
        """Write a folder for `Workflow.load_state`. An earlier state there is replaced whole."""
        saved.save(Store(path, storage_options, saved.STATE), self._layout, self._pasts)

    # For the workflow

    def _filled(self, events: Any, lateness: Any) -> State:
        lateness = durations.checked("state", "lateness", lateness)

        def allowing(past: Past) -> Past:
            window = past.windows.members[0].window
            time = ColumnSchema(window.time, window.time_type)
            return replace(past, lateness=durations.in_ticks("state", "lateness", lateness, time))

        self._pasts = list(map(allowing, self._pasts))
        self.update(events)
        self._pasts = [past.as_one_run() for past in self._pasts]
        return self

    def _loaded(self, path: Any, storage_options: Mapping[str, Any] | None) -> State:
        store = Store(path, storage_options, saved.STATE)
        self._pasts = saved.load(store, self._layout, self._pasts)
        return self

    @staticmethod
    def _recall(state: Any, fit: Fit) -> Recall:
        """Return what answers a fit's questions from the state as it is now."""
        if not isinstance(state, State):
            raise ArgumentError(
                f"state must come from workflow.state(events), but is {described_type(state)}."
            )
        layout, own = Layout.of(fit), state._layout
        if layout is not own and not fit.remembered(own, partial(_are_alike, own, layout)):
            raise ArgumentError(f"This state was made with {saved.OTHER_FIT}")
        return partial(_answers, state._pasts, layout)

    # Taking events in

    def _empty(self) -> list[Past]:
        pasts = []

        def start(windows: Windows, batch: Batch) -> Mapping[str, Column]:
            types = [_widest(key.dtype) for key in windows.keys_of(batch)]
            pasts.append(Past(windows, types, [Run.of(windows, batch, types)]))
            return windows.apply(batch)

        self._run(Batch.empty(self._layout.inputs, host_backend()), start)
        return pasts

    def _with(self, earlier: Sequence[Past], events: Batch) -> list[Past]:
        pasts, layout = list(earlier), self._layout

        def add(windows: Windows, batch: Batch) -> Mapping[str, Column]:
            number, _ = layout.places[windows.members[0].identity]
            made: Mapping[str, Column] = {}
            pasts[number] = pasts[number].added(batch)
            if number in layout.chained:  # no row sees itself, so it may be added before it asks
                earlier[number].require_in_order(batch)
                made = _answers(pasts, layout, windows, batch)
            pasts[number] = pasts[number].tidied()
            return made

        self._run(events, add)
        return pasts

    def _run(self, events: Batch, recall: Recall) -> None:
        self._layout.program.run(engine.with_positions(events, 0), recall=recall)

    def _batches(self, events: Any) -> Iterable[Batch]:
        inputs = self._layout.inputs
        events = list(events) if isinstance(events, Iterator) else events
        if are_records(events):
            rows = Records(events, self._fit)
            for number, record in enumerate(events):
                _require_all(inputs, record, f"record {number} of the events")
            return [Batch(rows.columns(self._fields), rows.count, host_backend())]
        if isinstance(events, Mapping) and _is_record(events, inputs):
            _require_all(inputs, events)
            columns = {name: field.of_value(events[name]) for name, field in self._fields.items()}
            return [Batch(columns, 1, host_backend())]
        dataset = self._as_dataset(events, self._fit.schema)
        given, flow, names = dataset.schema, dataset._flow, inputs.column_names
        _require_all(inputs, given.column_names)
        types = {column.name: input_type(column, given[column.name]) for column in inputs}
        batches: Iterable[Batch]
        if (source := whole_frame(flow)) is not None:
            source.check_readable(names)
            batches = [source.batch.conform(given.select_by_name(names))]
        elif self._layout.chained:  # partitions need not be in time order
            batches = [engine.compute(flow, names, dataset._workers())]
        else:
            batches = engine.iterate(flow, names, dataset._workers())
        return (_read_as(batch.on(host_backend()), types) for batch in batches)


def _are_alike(made_with: Layout, used_with: Layout) -> bool:
    return used_with.agrees_with(made_with.description)


def _is_record(events: Mapping[str, Any], inputs: Schema) -> bool:
    values = [events[c.name] for c in inputs if c.name in events and not c.is_list]
    return bool(values) and all(map(is_one_value, values))


def _require_all(inputs: Schema, given: Iterable[str], where: str = "the events") -> None:
    for name in inputs.column_names:
        if name not in given:
            raise missing_column(name, given, where)


def _read_as(batch: Batch, types: Mapping[str, pa.DataType]) -> Batch:
    columns = {}
    for name, dtype in types.items():
        with blaming(Label(f"Column {name!r}"), batch.origin):
            columns[name] = batch.backend.cast(batch[name], dtype)
    return batch.with_columns(columns)


def _widest(key: pa.DataType) -> pa.DataType:
    """Return a type that holds the keys which later events may bring."""
    if dtypes.family(key) == "times":
        return ticks.tick_type(key)
    if has_places(key):
        return pa.decimal128(38, key.scale) if key.precision <= 38 else key
    return pa.int64() if pa.types.is_integer(key) and key.bit_width < 64 else compared_type(key)


def _answers(
    pasts: Sequence[Past], layout: Layout, windows: Windows, batch: Batch
) -> Mapping[str, Column]:
    """Return the outputs of rows that see only these pasts, and not one another."""
    if batch.backend is not host_backend():
        made = _answers(pasts, layout, windows, batch.on(host_backend()))
        return Batch(made, batch.num_rows, host_backend()).on(batch.backend).columns
    by_past: dict[int, dict[int, Member]] = {}
    for member in windows.members:
        timeline, number = layout.places[member.identity]
        by_past.setdefault(timeline, {})[number] = member

    def answered(keys: Sequence[Column], questions: Questions) -> dict[str, Column]:
        parts = (pasts[i].answers(members, keys, questions) for i, members in by_past.items())
        return {slot: column for part in parts for slot, column in part.items()}

    if batch.num_rows == 1:  # which needs no sort
        times = windows.times_of(batch)
        has_time = times.valid is None or times.valid[0]
        return answered(windows.keys_of(batch), Questions(np.array([0 if has_time else -1]), times))
    rows = windows.timeline(batch)
    return rows.restored(answered(rows.index.keys(), rows.questions))
