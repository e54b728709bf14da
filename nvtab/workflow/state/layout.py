"""What a fit needs of a state: its timelines, and how their inputs are made from events."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from nvtab.backend import Batch, host_backend
from nvtab.dtypes import type_to_json
from nvtab.engine import with_positions
from nvtab.errors import GraphError, SavedWorkflowError
from nvtab.graph.pipeline import Pipeline
from nvtab.graph.plan import NeededStep
from nvtab.graph.resolve import Ref
from nvtab.graph.windows import Windows
from nvtab.schema import Schema
from nvtab.stats.digest import Digest
from nvtab.workflow.fitted import Fit
from nvtab.workflow.saved.encoder import Encoder
from nvtab.workflow.transform import warn_now


class Layout:
    """`program` takes events, which have the columns `inputs`, to each of `timelines`.

    Attributes:
        places: For each member's identity, the number of its timeline and its number there.
        chained: The numbers of the timelines whose outputs go into a later one.
    """

    def __init__(self, fit: Fit) -> None:
        schema = Schema(replace(column, nullable=True) for column in fit.schema)
        plan = replace(fit, schema=schema).plan(warn=warn_now)
        if not plan.looking_back:
            raise GraphError(
                "This workflow needs no state: it has no Rolling, History, TimeSince or Sessionize."
            )
        outputs = {ref.slot: ref for each in plan.looking_back for ref in each.writes.values()}
        whole = Pipeline.of(plan, outputs, None).whole
        self._steps, self.inputs = whole.steps, schema.select_by_name(whole.inputs)
        self._check()
        self.program = replace(whole.program(), outputs={})
        instructions = self.program.instructions
        self.timelines = [each.bound for each in instructions if type(each.bound) is Windows]
        self.places = {
            member.identity: (timeline, number)
            for timeline, windows in enumerate(self.timelines)
            for number, member in enumerate(windows.members)
        }
        read = {slot for each in instructions for slot in each.reads.values()}
        self.chained = {i for i, each in enumerate(self.timelines) if read & {*each.outputs}}

    @staticmethod
    def of(fit: Fit) -> "Layout":
        return fit.remembered("layout", lambda: Layout(fit))

    def _check(self) -> None:
        for planned in (each.planned for each in self._steps):
            if not planned.row_needs.serves_one_row:
                raise GraphError(
                    f"{planned.label} needs other rows, so a state cannot take in its events one "
                    "by one. Put it after the ops that look into the past, or in another workflow."
                )
        for column in self.inputs:
            if pa.types.is_null(column.dtype):
                raise GraphError(
                    f"{column.name!r} held only nulls in the fit, so a state has no type for it. "
                    "Fit on data that has its values."
                )

    @cached_property
    def description(self) -> Any:
        """All that decides what the state keeps of an event, as JSON's values."""
        encoder = _Describer(_content_digest, allow_pickle=False, needs_names=False)
        numbers = {each.planned: number for number, each in enumerate(self._steps)}
        return json.loads(json.dumps([_described(each, numbers, encoder) for each in self._steps]))

    def agrees_with(self, description: Any) -> bool:
        return _agree(description, self.description)


class _Describer(Encoder):
    def encode(self, value: Any, label: str | None = None) -> Any:
        try:
            return super().encode(value, label)
        except SavedWorkflowError:  # it would take pickle, whose bytes differ from run to run
            return type(value).__name__


def _described(needed: NeededStep, numbers: Mapping[Any, int], encoder: Encoder) -> dict[str, Any]:
    def source(ref: Ref) -> list[Any]:
        made_as = ref.made_as if ref.maker else ref.slot
        return [numbers.get(ref.maker), made_as, type_to_json(ref.schema.arrow_type)]

    return {
        "op": encoder.encode(needed.planned.op),
        "rows": numbers.get(needed.planned.row_set),
        "reads": [[name, *source(ref)] for name, ref in needed.reads.items()],
        "makes": list(needed.writes),
        "fitted": encoder.encode(needed.planned.step.stats),
    }


def _content_digest(table: Any) -> str:
    """Return what a table is known by. Its parquet bytes would change with pyarrow's version."""
    if isinstance(table, tuple):  # a shard, which is only ever copied
        return table[1].digest
    batch = with_positions(Batch.from_arrow(table, host_backend()), 0)
    digests = (Digest((name,)) for name in batch)
    return json.dumps([each.finalize(each.partial(batch)) for each in digests], sort_keys=True)


def _agree(saved: Any, own: Any) -> bool:
    """Return whether two descriptions are equal, but for options that a later release has added."""
    if isinstance(saved, list) and isinstance(own, list):
        return len(saved) == len(own) and all(map(_agree, saved, own))
    if not isinstance(saved, dict) or not isinstance(own, dict):
        return saved == own
    if saved.get("$") == own.get("$") == "op":
        own = {**own, "fields": {name: own["fields"].get(name) for name in saved["fields"]}}
    return saved.keys() == own.keys() and all(_agree(saved[key], own[key]) for key in saved)
